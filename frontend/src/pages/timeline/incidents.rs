//! The Xid errors and the gaps in the chart, as a list, newest first.

use leptos::prelude::*;
use migdeck_shared::api::{Event, Span};
use migdeck_shared::text;

use super::state::TimelineState;
use crate::browser;

#[derive(Clone, PartialEq)]
struct Incident {
    at_ms: u64,
    description: String,
}

#[component]
pub fn Incidents(state: TimelineState) -> impl IntoView {
    let incidents = Memo::new(move |_| match &*state.timeline.read() {
        Some(timeline) => timeline.events.iter().rev().filter_map(incident).collect(),
        None => Vec::new(),
    });
    view! {
        <Show when=move || !incidents.read().is_empty()>
            <section class="card px-3 pb-3" aria-label="Errors and gaps">
                <h2 class="caption">"Errors and gaps in the chart"</h2>
                <ul class="grid gap-1">
                    {move || incidents.get().into_iter().map(row).collect_view()}
                </ul>
            </section>
        </Show>
    }
}

fn row(incident: Incident) -> impl IntoView {
    view! {
        <li>
            <span class="mr-3 font-mono text-xs text-dim">
                {browser::local_time(incident.at_ms)}
            </span>
            " "
            {incident.description}
        </li>
    }
}

fn incident(span: &Span) -> Option<Incident> {
    let duration = match span.until_ms {
        Some(until_ms) => format!(
            " for {}",
            text::duration(until_ms.saturating_sub(span.from_ms))
        ),
        None => String::new(),
    };
    let description = match &span.event {
        Event::Hold(_) => return None,
        Event::Xid(xid) => match &xid.place {
            Some(place) => format!("{xid} in {place}"),
            None => xid.to_string(),
        },
        Event::Downtime { crashed: true } => {
            format!("The daemon was down{duration}, after a crash")
        }
        Event::Downtime { crashed: false } => format!("The daemon was down{duration}"),
        Event::Unread { cause } => {
            format!(
                "The GPU was not read{duration}. {}",
                text::escape_unsafe(cause)
            )
        }
    };
    Some(Incident {
        at_ms: span.from_ms,
        description,
    })
}
