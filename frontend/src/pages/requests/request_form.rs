//! The form that asks for leases, and its answer.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{LeaseRequest, RequestStatus};
use migdeck_shared::capacity::{SharingMode, Term};
use migdeck_shared::names::{self, Name};
use migdeck_shared::{Problem, text};

use super::Desk;
use crate::components::{Choice, Copyable, Field, Notice, Section, TimeField, api_word};
use crate::state::page;
use crate::{api, browser};

#[component]
pub fn Asking(desk: Desk) -> impl IntoView {
    let live = page().live;
    let [size, way, count, users, reason] = [(); 5].map(|()| RwSignal::new(String::new()));
    let (until, answer, is_sending) = (
        RwSignal::new(None),
        RwSignal::new(None::<Result<RequestStatus, Problem>>),
        RwSignal::new(false),
    );
    let read = move || {
        let given = |field: RwSignal<String>| {
            Some(field.get_untracked()).filter(|text| !text.trim().is_empty())
        };
        let is_profile = Name::parse(&size.get_untracked()).is_ok();
        Ok(LeaseRequest {
            memory: given(size).filter(|_| !is_profile),
            profile: given(size).filter(|_| is_profile),
            way: SharingMode::ALL
                .into_iter()
                .find(|known| api_word(known) == way.get_untracked()),
            count: given(count).map(|count| count.parse().unwrap_or(0)),
            users: given(users)
                .map(|users| names::roster(&users))
                .transpose()?
                .unwrap_or_default(),
            term: until.get_untracked().map(Term::UntilMs),
            reason: given(reason),
            ..LeaseRequest::default()
        })
    };
    let ask = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        if !std::mem::replace(&mut *is_sending.write(), true) {
            let request: Result<LeaseRequest, Problem> = read();
            spawn_local(async move {
                answer.try_set(Some(async { api::request(&request?).await }.await));
                is_sending.try_set(false);
            });
        }
    };
    let ways = [(String::new(), "the best there is".to_owned())]
        .into_iter()
        .chain(SharingMode::ALL.map(|way| (api_word(way), way.label().to_owned())));
    let forbidden = Memo::new(move |_| live.role().may_lease().err());
    let shown = move || {
        answer.get().map(|answer| match answer {
            Ok(answer) => view! { <Answered desk answer /> }.into_any(),
            Err(about) => view! { <Notice about tone="gone" /> }.into_any(),
        })
    };
    view! {
        <Section
            title="Ask"
            about="You get the smallest instance that has the memory. G and GB are decimal, Gi and MiB binary."
        >
            {move || forbidden.get().map(|about| view! { <Notice about tone="idle" /> })}
            <form
                class="grid grid-cols-2 items-end gap-2.5 md:grid-cols-4"
                class:hidden=move || forbidden.read().is_some()
                on:submit=ask
            >
                <Field label="Memory or profile" value=size placeholder="10G, or 1g.10gb" />
                <Choice
                    label="Way"
                    options=Vec::from_iter(ways)
                    value=way
                    on_choose=move |chosen| way.set(chosen)
                />
                <TimeField
                    label="Until (else 8 hours)"
                    value=until
                    on_choose=move |time: String| until.set(browser::parse_time(&time))
                />
                <Field
                    label="Reason"
                    value=reason
                    placeholder="For the audit log"
                    may_be_empty=true
                />
                <Field
                    label="How many, all or none"
                    value=count
                    kind="number"
                    placeholder="One each"
                    may_be_empty=true
                />
                <div class="md:col-span-2">
                    <Field
                        label="For"
                        value=users
                        placeholder="You, or: ana, bo, chen"
                        may_be_empty=true
                    />
                </div>
                <button class="button main max-md:col-span-2">
                    {move || {
                        if is_sending.get() { "Finding a place…" } else { "Ask for a lease" }
                    }}
                </button>
            </form>
            <div role="status" aria-label="Answer" class="empty:hidden">
                {shown}
            </div>
        </Section>
    }
}

/// It follows the ledger, so a request that waited shows its leases when it gets them.
#[component]
fn Answered(desk: Desk, answer: RequestStatus) -> impl IntoView {
    let (id, offer) = (StoredValue::new(answer.id), answer.offer);
    let standing = Memo::new(move |_| {
        desk.ledger.with(|ledger| {
            let id = id.read_value();
            let leases: Vec<_> = ledger
                .leases
                .iter()
                .filter(|lease| lease.request == *id)
                .cloned()
                .collect();
            (
                leases,
                ledger
                    .waiting
                    .iter()
                    .find(|request| request.id == *id)
                    .map(|request| request.waits_for.clone()),
            )
        })
    });
    move || {
        let (leases, waits_for) = standing.get();
        let (tone, body) = match (&leases[..], waits_for) {
            ([], why) => (
                "unknown",
                view! {
                    <p>
                        <b>"It waits in the queue. "</b>
                        {text::plain(&why?)}
                    </p>
                }
                .into_any(),
            ),
            ([only], _) => {
                let line = Vec::from_iter(
                    only.variables
                        .iter()
                        .map(|(name, value)| format!("{name}={value}")),
                )
                .join(" ");
                (
                    "new",
                    view! {
                        <p>
                            <b>{format!("Leased {}.", only.grant)}</b>
                        </p>
                        <Copyable text=line />
                    }
                    .into_any(),
                )
            }
            (all, _) => (
                "new",
                view! {
                    <p>
                        <b>{format!("Granted {} leases. ", all.len())}</b>
                        {super::leases::csv_link(&id.read_value(), "Users and UUIDs as CSV")}
                    </p>
                }
                .into_any(),
            ),
        };
        Some(view! {
            <div class="notice grid grid-cols-1 gap-2" data-tone=tone>
                {body}
                {offer.clone().map(|offer| view! { <p class="text-dim">{offer}</p> })}
            </div>
        })
    }
}
