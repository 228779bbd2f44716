//! The form that asks for leases, and the daemon's answer to it.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{LeaseRequest, RequestStatus};
use migdeck_shared::capacity::{Lease, Ledger, SharingMode, Term};
use migdeck_shared::names::{self, Name};
use migdeck_shared::{Problem, RequestId, text};

use super::leases::csv_link;
use super::{CapacityState, non_blank};
use crate::api;
use crate::components::{
    Copyable, Notice, Section, Select, SelectOption, TextField, TimeField, api_name,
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
        if Name::parse(&self.size.get_untracked()).is_ok() {
            request.profile = non_blank(self.size);
        } else {
            request.memory = non_blank(self.size);
        }
        if let Some(users) = non_blank(self.users) {
            request.users = names::parse_class_list(&users)?;
        }
        Ok(request)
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
            title="Ask"
            description="You get the smallest instance that has the memory. G and GB are \
            decimal, Gi and MiB binary."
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
    let is_sending = RwSignal::new(false);
    let send = move |request: LeaseRequest| {
        is_sending.set(true);
        spawn_local(async move {
            answer.try_set(Some(api::request_lease(&request).await));
            is_sending.try_set(false);
        });
    };
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        if is_sending.get_untracked() {
            return;
        }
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
            <button class="button main max-md:col-span-2">
                {move || if is_sending.get() { "Finding a place…" } else { "Ask for a lease" }}
            </button>
        </form>
    }
}

#[component]
fn RequestFields(fields: Fields) -> impl IntoView {
    let mut sharing_modes = vec![SelectOption::new("", "the best there is")];
    sharing_modes
        .extend(SharingMode::ALL.map(|mode| SelectOption::new(api_name(mode), mode.label())));
    view! {
        <TextField label="Memory or profile" value=fields.size placeholder="10G, or 1g.10gb" />
        <Select
            label="Way"
            options=sharing_modes
            value=fields.sharing_mode
            on_change=move |mode: String| fields.sharing_mode.set(mode)
        />
        <TimeField
            label="Until (else 8 hours)"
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
            label="How many, all or none"
            value=fields.count
            kind="number"
            placeholder="One each"
            may_be_empty=true
        />
        <div class="md:col-span-2">
            <TextField
                label="For"
                value=fields.users
                placeholder="You, or: ana, bo, chen"
                may_be_empty=true
            />
        </div>
    }
}

/// What has become of a request.
#[derive(Clone, PartialEq)]
enum Progress {
    Waiting { reason: String },
    Granted(Vec<Lease>),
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
    let request = ledger.waiting.iter().find(|request| request.id == *id)?;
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
            Progress::Waiting { reason } => ("unknown", waiting(&reason)),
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

fn waiting(reason: &str) -> AnyView {
    view! {
        <p>
            <b>"It waits in the queue. "</b>
            {text::escape_unsafe(reason)}
        </p>
    }
    .into_any()
}

fn granted(id: &RequestId, leases: &[Lease]) -> AnyView {
    if let [lease] = leases {
        let variables: Vec<String> = lease
            .variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        return view! {
            <p>
                <b>{format!("Leased {}.", lease.grant)}</b>
            </p>
            <Copyable text=variables.join(" ") />
        }
        .into_any();
    }
    view! {
        <p>
            <b>{format!("Granted {} leases. ", leases.len())}</b>
            {csv_link(id, "Users and UUIDs as CSV")}
        </p>
    }
    .into_any()
}
