//! The requests that wait for capacity, and the changes that wait for a GPU to be idle.

use leptos::prelude::*;
use migdeck_shared::api::{Actor, CapacityChange};
use migdeck_shared::capacity::{QueuedChange, Request};
use migdeck_shared::text;

use super::CapacityState;
use crate::browser;
use crate::components::{Column, ConfirmButton, Section, Submission, TableHead, with_code};
use crate::state::use_app;

/// A row of either queue.
#[derive(Clone, PartialEq)]
struct QueueItem {
    /// The id of a request or of a queued change.
    id: String,
    author: String,
    description: String,
    time_ms: u64,
    waits_for: String,
    /// Whether the signed-in user may cancel it.
    may_cancel: bool,
}

impl QueueItem {
    fn of_request(request: &Request, user: Option<&Actor>) -> Self {
        let author = &request.actor.name;
        Self {
            id: request.id.to_string(),
            author: author.clone(),
            description: request.describe_with_owners(),
            time_ms: request.asked_at_ms,
            waits_for: request.waits_for.clone(),
            may_cancel: user.is_some_and(|user| user.may_manage_leases_of(&[author]).is_ok()),
        }
    }

    fn of_change(change: &QueuedChange, user: Option<&Actor>, now_ms: u64) -> Self {
        // The daemon's text has the due time too, but not in the reader's time zone.
        let waits_for = if now_ms < change.not_before_ms {
            format!(
                "It is due at {}.",
                browser::local_minute(change.not_before_ms)
            )
        } else {
            change.waits_for.clone()
        };
        Self {
            id: change.id.to_string(),
            author: change.actor.name.clone(),
            description: change.summary.clone(),
            time_ms: change.gives_up_at_ms,
            waits_for,
            may_cancel: user.is_some_and(|user| user.role.may_repartition().is_ok()),
        }
    }
}

/// The signed-in user's waiting requests, each with its place in the queue.
#[component]
pub fn MyRequests(state: CapacityState) -> impl IntoView {
    let live = use_app().live;
    let items = Memo::new(move |_| {
        let Some(user) = live.actor() else {
            return Vec::new();
        };
        let ledger = state.ledger.read();
        let mut items = Vec::new();
        for (index, request) in ledger.waiting.iter().enumerate() {
            let is_owner = request
                .owners
                .iter()
                .any(|owner| user.is_named(&owner.name));
            if is_owner || user.is_named(&request.actor.name) {
                let place = format!("Number {} of {}", index + 1, ledger.waiting.len());
                items.push(QueueItem {
                    waits_for: format!("{place} in the queue. {}", request.waits_for),
                    ..QueueItem::of_request(request, Some(&user))
                });
            }
        }
        items
    });
    view! {
        <Queue
            state
            title="My waiting requests"
            description="Users below their fair share go first, so your place may change."
            item_heading="Request"
            time_heading="Waiting since"
            items
        />
    }
}

#[component]
pub fn Queues(state: CapacityState) -> impl IntoView {
    let live = use_app().live;
    let requests = Memo::new(move |_| {
        let user = live.actor();
        let item = |request: &Request| QueueItem::of_request(request, user.as_ref());
        state.ledger.read().waiting.iter().map(item).collect()
    });
    let changes = Memo::new(move |_| {
        let user = live.actor();
        let now_ms = live.now_ms();
        let item = |change: &QueuedChange| QueueItem::of_change(change, user.as_ref(), now_ms);
        state.ledger.read().queued.iter().map(item).collect()
    });
    view! {
        <Queue
            state
            title="Waiting requests"
            description="Listed in the order in which they are served. Users below their fair \
            share go first."
            item_heading="Request"
            time_heading="Waiting since"
            items=requests
        />
        <Queue
            state
            title="Queued changes"
            description="Each is applied when the instances that it affects are idle. Until then, \
            those instances get no new leases."
            item_heading="Change"
            time_heading="Expires"
            items=changes
        />
    }
}

#[component]
fn Queue(
    state: CapacityState,
    title: &'static str,
    description: &'static str,
    item_heading: &'static str,
    time_heading: &'static str,
    items: Memo<Vec<QueueItem>>,
) -> impl IntoView {
    let columns = [
        Column::Always("User"),
        Column::Always(item_heading),
        Column::WideOnly(time_heading),
    ];
    // The reason for waiting is left out. A new one must not reset a button that is in use.
    let key = |item: &QueueItem| (item.id.clone(), item.description.clone(), item.may_cancel);
    view! {
        <Show when=move || !items.read().is_empty()>
            <Section title description>
                <table class="rows">
                    <TableHead columns />
                    <tbody>
                        <For each=move || items.get() key let:item>
                            <QueueRow state item items />
                        </For>
                    </tbody>
                </table>
            </Section>
        </Show>
    }
}

#[component]
fn QueueRow(state: CapacityState, item: QueueItem, items: Memo<Vec<QueueItem>>) -> impl IntoView {
    let id = StoredValue::new(item.id);
    let waits_for = move || {
        let items = items.read();
        let current = items.iter().find(|item| item.id == *id.read_value())?;
        Some(with_code(&current.waits_for))
    };
    let submission = Submission::default();
    let cancel = move || state.change(submission, CapacityChange::Release { id: id.get_value() });
    let cancel_button = item.may_cancel.then(|| {
        view! { <ConfirmButton verb="Cancel" name=id.get_value() submission on_confirm=cancel /> }
    });
    view! {
        <tr>
            <td class="min-w-22 font-semibold">{text::escape_unsafe(&item.author)}</td>
            <td>
                {text::escape_unsafe(&item.description)} <p class="text-doubt">"○ "{waits_for}</p>
            </td>
            <td class="whitespace-nowrap text-dim max-sm:hidden">
                {browser::local_minute(item.time_ms)}
            </td>
            <td class="text-right whitespace-nowrap">{cancel_button}</td>
        </tr>
    }
}
