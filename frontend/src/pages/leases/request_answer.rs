//! The daemon's answer to a request or a booking.

use leptos::prelude::*;
use migdeck_shared::api::RequestStatus;
use migdeck_shared::capacity::{Lease, Ledger};
use migdeck_shared::{Problem, RequestId};

use super::CapacityState;
use super::bookings::booked_summary;
use super::instructions::{are_used_together, describe_devices, usage_instructions};
use super::table::csv_link;
use crate::components::with_code;

/// `None` until a request has been sent.
pub type Answer = RwSignal<Option<Result<RequestStatus, Problem>>>;

#[component]
pub fn RequestAnswer(state: CapacityState, answer: Answer) -> impl IntoView {
    let content = move || {
        Some(match answer.get()? {
            Ok(status) => view! { <RequestProgress state status /> }.into_any(),
            Err(problem) => refusal(&problem).into_any(),
        })
    };
    view! {
        <div role="status" aria-label="Answer" class="empty:hidden">
            {content}
        </div>
    }
}

/// The remedy stands out, because it names what would work instead.
fn refusal(problem: &Problem) -> impl IntoView + use<> {
    view! {
        <div class="notice grid grid-cols-1 gap-1" data-tone="gone">
            <p>{with_code(&problem.message)}</p>
            <p class="font-semibold">{with_code(&problem.remedy)}</p>
        </div>
    }
}

/// What has become of a request.
#[derive(Clone, PartialEq)]
enum Progress {
    Waiting { reason: String },
    Booked { summary: String },
    Granted(Vec<Lease>),
    NotGranted { cause: String },
}

/// `None` if the ledger does not have the request yet, or no longer has it.
fn progress_of(ledger: &Ledger, id: &RequestId) -> Option<Progress> {
    let leases: Vec<Lease> = ledger
        .leases
        .iter()
        .filter(|lease| lease.request == *id)
        .cloned()
        .collect();
    if !leases.is_empty() {
        return Some(Progress::Granted(leases));
    }
    if let Some(request) = ledger.unserved.iter().find(|request| request.id == *id) {
        return Some(Progress::NotGranted {
            cause: request.cause.clone(),
        });
    }
    if let Some(booking) = ledger.bookings.iter().find(|booking| booking.id == *id) {
        return Some(Progress::Booked {
            summary: booked_summary(booking),
        });
    }
    let request = ledger.waiting_request(id)?;
    Some(Progress::Waiting {
        reason: request.waits_for.to_string(),
    })
}

/// Follows the ledger, so a request that had to wait shows its leases when it gets them.
#[component]
fn RequestProgress(state: CapacityState, status: RequestStatus) -> impl IntoView {
    let RequestStatus { id, offer, .. } = status;
    let id = StoredValue::new(id);
    let progress = Memo::new(move |_| progress_of(&state.ledger.read(), &id.read_value()));
    move || {
        let (tone, content) = match progress.get()? {
            Progress::Waiting { reason } => {
                ("unknown", explained("Your request is waiting. ", &reason))
            }
            Progress::Booked { summary } => ("new", view! { <b>{summary}"."</b> }.into_any()),
            Progress::NotGranted { cause } => {
                ("gone", explained("Your request was not granted. ", &cause))
            }
            Progress::Granted(leases) => ("new", granted(&id.read_value(), &leases)),
        };
        let offer = offer
            .clone()
            .map(|offer| view! { <p class="text-dim">{offer}</p> });
        Some(view! {
            <div class="notice grid grid-cols-1 gap-2" data-tone=tone>
                {content}
                {offer}
            </div>
        })
    }
}

fn explained(heading: &'static str, explanation: &str) -> AnyView {
    view! {
        <p>
            <b>{heading}</b>
            {with_code(explanation)}
        </p>
    }
    .into_any()
}

fn granted(id: &RequestId, leases: &[Lease]) -> AnyView {
    if are_used_together(leases) {
        return view! {
            <p>
                <b>{format!("Leased {}.", describe_devices(leases))}</b>
            </p>
            {usage_instructions(leases)}
        }
        .into_any();
    }
    view! {
        <p>
            <b>{format!("Granted {} leases. ", leases.len())}</b>
            {csv_link(id, "Download the users and their UUIDs as CSV")}
        </p>
    }
    .into_any()
}
