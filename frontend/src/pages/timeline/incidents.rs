//! The failed changes, the Xid errors and the gaps of one GPU, as a list, newest first.

use std::cmp::Reverse;

use leptos::prelude::*;
use migdeck_shared::api::{Cause, Event, Span, Timeline};
use migdeck_shared::text;

use super::moment::describe_cause;
use super::state::TimelineState;
use crate::browser;

#[derive(Clone, PartialEq)]
struct Incident {
    at_ms: u64,
    description: Description,
}

#[derive(Clone, PartialEq)]
enum Description {
    Event(String),
    FailedChange(Cause),
}

#[component]
pub fn Incidents(state: TimelineState) -> impl IntoView {
    let incidents = Memo::new(move |_| state.details.with(newest_first).unwrap_or_default());
    let heading = move || {
        state
            .details
            .with(|details| format!("Failed changes, errors and gaps of {}", details.gpu))
    };
    view! {
        <Show when=move || !incidents.read().is_empty()>
            <section class="card px-3 pb-3" aria-label="Errors and gaps">
                <h2 class="caption">{heading}</h2>
                <ul class="grid gap-1">
                    {move || incidents.get().into_iter().map(row).collect_view()}
                </ul>
            </section>
        </Show>
    }
}

fn newest_first(timeline: &Timeline) -> Vec<Incident> {
    let mut incidents: Vec<Incident> = timeline.events.iter().filter_map(incident).collect();
    incidents.extend(timeline.failed_changes.iter().map(|change| Incident {
        at_ms: change.at_ms,
        description: Description::FailedChange(change.cause.clone()),
    }));
    incidents.sort_by_key(|incident| Reverse(incident.at_ms));
    incidents
}

fn row(incident: Incident) -> impl IntoView {
    let description = match incident.description {
        Description::Event(text) => text.into_any(),
        Description::FailedChange(cause) => describe_cause(cause).into_any(),
    };
    view! {
        <li class="flex flex-wrap items-baseline gap-x-3">
            <span class="font-mono text-xs text-dim">{browser::local_time(incident.at_ms)}</span>
            <span class="min-w-0 grow basis-64 wrap-anywhere">{description}</span>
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
                "The GPU could not be read{duration}. {}",
                text::escape_unsafe(cause)
            )
        }
    };
    Some(Incident {
        at_ms: span.from_ms,
        description: Description::Event(description),
    })
}
