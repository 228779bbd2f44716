//! The form that asks for leases, and the daemon's answer to it.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use migdeck_shared::api::{LeaseRequest, RequestStatus};
use migdeck_shared::capacity::{Lease, Ledger, SharingMode, Size, Term};

use migdeck_shared::{Problem, RequestId, names, text};

use super::leases::{csv_link, usage_instructions};
use super::{CapacityState, non_blank};
use crate::api;
use crate::components::{
    Notice, Section, Select, SelectOption, Submission, SubmitButton, TextField, TimeField,
    api_name, with_code,
};
use crate::state::use_app;

#[derive(Clone, Copy, Default)]
struct Fields {
    /// An amount of memory, or a profile's name.
    size: RwSignal<String>,
    sharing_mode: RwSignal<String>,
    until_ms: RwSignal<Option<u64>>,
    reason: RwSignal<String>,
    count: RwSignal<String>,
    users: RwSignal<String>,
}

impl Fields {
    fn to_request(self) -> Result<LeaseRequest, Problem> {
        let sharing_mode = self.sharing_mode.get_untracked();
        let mut request = LeaseRequest {
            way: SharingMode::ALL
                .into_iter()
                .find(|mode| api_name(mode) == sharing_mode),
            // The daemon refuses a count of 0, and says which counts it accepts.
            count: non_blank(self.count).map(|count| count.parse().unwrap_or(0)),
            term: self.until_ms.get_untracked().map(Term::UntilMs),
            reason: non_blank(self.reason),
            ..LeaseRequest::default()
        };
        let size = self.size.get_untracked();
        match names::parse_size(&size)? {
            Size::Profile(name) => request.profile = Some(name),
            Size::MemoryMib(_) => request.memory = Some(size),
        }
        if let Some(users) = non_blank(self.users) {
            request.users = names::parse_class_list(&users)?;
        }
        Ok(request)
    }

    fn clear(self) {
        for field in [
            self.size,
            self.sharing_mode,
            self.reason,
            self.count,
            self.users,
        ] {
            field.try_set(String::new());
        }
        self.until_ms.try_set(None);
    }
}

#[component]
pub fn RequestSection(state: CapacityState) -> impl IntoView {
    let live = use_app().live;
    let forbidden = Memo::new(move |_| live.role().may_lease().err());
    let answer = RwSignal::new(None);
    let answer_view = move || {
        Some(match answer.get()? {
            Ok(status) => view! { <RequestProgress state status /> }.into_any(),
            Err(problem) => view! { <Notice message=problem tone="gone" /> }.into_any(),
        })
    };
    view! {
        <Section
            title="New request"
            description="You get the smallest instance with enough memory. G and GB are decimal \
            units, and Gi and MiB are binary."
        >
            {move || forbidden.get().map(|message| view! { <Notice message tone="idle" /> })}
            <RequestForm answer is_hidden=move || forbidden.read().is_some() />
            <div role="status" aria-label="Answer" class="empty:hidden">
                {answer_view}
            </div>
        </Section>
    }
}

#[component]
fn RequestForm(
    answer: RwSignal<Option<Result<RequestStatus, Problem>>>,
    #[prop(into)] is_hidden: Signal<bool>,
) -> impl IntoView {
    let fields = Fields::default();
    let submission = Submission::default();
    let send = move |request: LeaseRequest| {
        submission.start(async move {
            let result = api::request_lease(&request).await;
            if result.is_ok() {
                fields.clear();
            }
            answer.try_set(Some(result));
        });
    };
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        match fields.to_request() {
            Ok(request) => send(request),
            Err(problem) => answer.set(Some(Err(problem))),
        }
    };
    view! {
        <form
            class="grid grid-cols-2 items-end gap-2.5 md:grid-cols-4"
            class:hidden=is_hidden
            on:submit=submit
        >
            <RequestFields fields />
            <SubmitButton class="main max-md:col-span-2" submission>
                {move || if submission.is_running() { "Requesting…" } else { "Request lease" }}
            </SubmitButton>
        </form>
    }
}

#[component]
fn RequestFields(fields: Fields) -> impl IntoView {
    let mut sharing_modes = vec![SelectOption::new("", "Automatic")];
    sharing_modes.extend(
        SharingMode::ALL
            .map(|mode| SelectOption::new(api_name(mode), text::capitalised(mode.label()))),
    );
    view! {
        <TextField label="Memory or profile" value=fields.size placeholder="10G or 1g.10gb" />
        <Select
            label="Isolation"
            options=sharing_modes
            value=fields.sharing_mode
            on_change=move |mode: String| fields.sharing_mode.set(mode)
        />
        <TimeField
            label="End time (default: in 8 hours)"
            value=fields.until_ms
            on_change=move |time| fields.until_ms.set(time)
        />
        <TextField
            label="Reason"
            value=fields.reason
            placeholder="For the audit log"
            may_be_empty=true
        />
        <TextField
            label="Number of leases"
            value=fields.count
            kind="number"
            placeholder="One for each user"
            may_be_empty=true
        />
        // A one-line input would drop the line breaks of a pasted class list.
        <label class="labelled col-span-2">
            "Users (default: you)"
            <textarea
                class="field h-auto max-h-40 min-h-8.5 py-1.5 field-sizing-content"
                rows="1"
                autocapitalize="off"
                spellcheck="false"
                placeholder="ana, bo, chen, or paste a class list"
                bind:value=fields.users
            />
        </label>
    }
}

/// What has become of a request.
#[derive(Clone, PartialEq)]
enum Progress {
    Waiting { reason: String },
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
    if let [lease] = leases {
        return view! {
            <p>
                <b>{format!("Leased {}.", lease.grant)}</b>
            </p>
            {usage_instructions(lease)}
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
