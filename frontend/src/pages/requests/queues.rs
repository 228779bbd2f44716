//! The requests that wait for capacity, and the changes that wait for a GPU to be idle.

use leptos::prelude::*;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Ledger;
use migdeck_shared::text;

use super::CapacityState;
use crate::browser;
use crate::components::{Column, ConfirmButton, Section, TableHead};

/// A row of either queue.
#[derive(Clone, PartialEq, Eq, Hash)]
struct QueueItem {
    /// The id of a request or of a queued change.
    id: String,
    author: String,
    description: String,
    time_ms: u64,
    waits_for: String,
}

#[component]
pub fn Queues(state: CapacityState) -> impl IntoView {
    let requests = Memo::new(move |_| waiting_requests(&state.ledger.read()));
    let changes = Memo::new(move |_| queued_changes(&state.ledger.read()));
    view! {
        <Queue
            state
            title="Queue"
            description="In the order in which it is served. Whoever is under their fair share \
            goes first."
            time_heading="Since"
            items=requests
        />
        <Queue
            state
            title="To apply when idle"
            description="No new lease lands on what these wait for."
            time_heading="Gives up"
            items=changes
        />
    }
}

fn waiting_requests(ledger: &Ledger) -> Vec<QueueItem> {
    ledger
        .waiting
        .iter()
        .map(|request| QueueItem {
            id: request.id.to_string(),
            author: request.actor.name.clone(),
            description: request.to_string(),
            time_ms: request.asked_at_ms,
            waits_for: request.waits_for.to_string(),
        })
        .collect()
}

fn queued_changes(ledger: &Ledger) -> Vec<QueueItem> {
    ledger
        .queued
        .iter()
        .map(|change| QueueItem {
            id: change.id.to_string(),
            author: change.actor.name.clone(),
            description: change.summary.clone(),
            time_ms: change.gives_up_at_ms,
            waits_for: change.waits_for.to_string(),
        })
        .collect()
}

#[component]
fn Queue(
    state: CapacityState,
    title: &'static str,
    description: &'static str,
    time_heading: &'static str,
    items: Memo<Vec<QueueItem>>,
) -> impl IntoView {
    let columns = [
        Column::Always("By"),
        Column::Always("What, and why it waits"),
        Column::WideOnly(time_heading),
    ];
    view! {
        <Show when=move || !items.read().is_empty()>
            <Section title description>
                <table class="rows">
                    <TableHead columns />
                    <tbody>
                        <For each=move || items.get() key=QueueItem::clone let:item>
                            <QueueRow state item />
                        </For>
                    </tbody>
                </table>
            </Section>
        </Show>
    }
}

#[component]
fn QueueRow(state: CapacityState, item: QueueItem) -> impl IntoView {
    let cancellation = CapacityChange::Release {
        id: item.id.clone(),
    };
    view! {
        <tr>
            <td class="min-w-22 font-semibold">{text::escape_unsafe(&item.author)}</td>
            <td>
                {text::escape_unsafe(&item.description)}
                <p class="text-doubt">"○ "{text::escape_unsafe(&item.waits_for)}</p>
            </td>
            <td class="whitespace-nowrap text-dim max-sm:hidden">
                {browser::local_minute(item.time_ms)}
            </td>
            <td class="text-right whitespace-nowrap">
                <ConfirmButton
                    verb="Cancel"
                    name=item.id
                    on_confirm=move || state.change(cancellation.clone())
                />
            </td>
        </tr>
    }
}
