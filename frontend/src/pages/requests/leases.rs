//! Who has what, and until when.

use leptos::prelude::*;
use migdeck_shared::api::{Actor, CapacityChange, DEFAULT_LEASE_MS};
use migdeck_shared::capacity::{Lease, Term};
use migdeck_shared::{Hold, RequestId, text};

use super::{Desk, minute};
use crate::api;
use crate::components::{Button, Irrevocable, Section, headings};
use crate::state::page;

#[component]
pub fn Leases(desk: Desk) -> impl IntoView {
    let leases = Memo::new(move |_| desk.ledger.read().leases.clone());
    view! {
        <Section
            title="Leases"
            about="Leases are cooperative: nothing keeps another user off a device, but their processes are flagged here. A lease that runs out ends no process."
        >
            <Show
                when=move || !leases.read().is_empty()
                fallback=|| view! { <p class="text-dim">"Nobody has a lease."</p> }
            >
                <table class="rows">
                    {headings(["Owner", "Has", "?Until"])} <tbody>
                        <For
                            each=move || leases.get()
                            key=|lease| (lease.id.clone(), lease.expires_at_ms, lease.uuid.clone())
                            let:lease
                        >
                            <Row desk lease />
                        </For>
                    </tbody>
                </table>
            </Show>
        </Section>
    }
}

#[component]
fn Row(desk: Desk, lease: Lease) -> impl IntoView {
    let (live, stored) = (page().live, StoredValue::new(lease.clone()));
    let strangers = Memo::new(move |_| {
        let grant = stored.read_value().grant.clone();
        let name = |hold: &Hold| match hold {
            Hold::Process(process) if process.is_stranger => Some(format!(
                "{} ({})",
                process.title(),
                text::plain(process.user.as_deref().unwrap_or("another user"))
            )),
            _ => None,
        };
        Some(text::list(
            live.gpu(&grant.gpu.uuid)?
                .holds_on(grant.place.as_ref())
                .filter_map(name),
            "and",
        ))
        .filter(|names| !names.is_empty())
    });
    let may_touch = move || {
        stored.with_value(|lease| {
            let me = live
                .session
                .get()
                .and_then(|session| session.actor)
                .map(|actor| Actor::person(&actor.name));
            let is_mine = [&lease.owner.name, &lease.asked_by]
                .iter()
                .any(|name| Some(Actor::person(name)) == me);
            if is_mine {
                live.role().may_lease()
            } else {
                live.role().may_act_for_others()
            }
            .is_ok()
        })
    };
    let id = move || stored.read_value().id.clone();
    let renew = move || {
        desk.change(CapacityChange::Renew {
            id: id().to_string(),
            term: Term::UntilMs(stored.read_value().expires_at_ms + DEFAULT_LEASE_MS),
        })
    };
    let is_of_class = desk
        .ledger
        .read_untracked()
        .leases
        .iter()
        .filter(|other| other.request == lease.request)
        .count()
        > 1;
    let until = lease.tether.as_ref().map_or_else(
        || minute(lease.expires_at_ms),
        |tether| format!("PID {} ends", tether.pid),
    );
    view! {
        <tr>
            <td class="min-w-22">
                <b>{text::plain(&lease.owner.name)}</b>
                <p class="font-mono text-[11px] text-dim">{lease.id.to_string()}</p>
            </td>
            <td>
                {lease.grant.to_string()}
                <span class="text-dim">
                    {lease.reason.as_deref().map(|reason| format!(" · {}", text::plain(reason)))}
                    {is_of_class
                        .then(|| {
                            view! {
                                " · "
                                {csv_link(&lease.request, "CSV")}
                            }
                        })}
                </span> <p>
                    <code class="text-[11px] text-dim select-all">{lease.uuid.clone()}</code>
                </p> <p class="text-dim sm:hidden">{format!("until {until}")}</p>
                {move || {
                    strangers
                        .get()
                        .map(|names| {
                            view! {
                                <p class="text-gone">{format!("! Not the owner's: {names}")}</p>
                            }
                        })
                }}
            </td>
            <td class="whitespace-nowrap text-dim max-sm:hidden">{until.clone()}</td>
            <td>
                <Show when=may_touch>
                    <div class="flex justify-end gap-1.5 whitespace-nowrap max-sm:flex-col">
                        {stored
                            .read_value()
                            .tether
                            .is_none()
                            .then(|| {
                                view! {
                                    <Button class="small" on_press=renew>
                                        "8 hours more"
                                    </Button>
                                }
                            })}
                        <Irrevocable
                            verb="Release"
                            name=id().to_string()
                            on_press=move || {
                                desk.change(CapacityChange::Release {
                                    id: id().to_string(),
                                })
                            }
                        />
                    </div>
                </Show>
            </td>
        </tr>
    }
}

pub fn csv_link(request: &RequestId, words: &'static str) -> impl IntoView + use<> {
    view! {
        <a
            class="link"
            href=api::url(&format!("requests/{request}/csv"), &[])
            download
            rel="external"
        >
            {words}
        </a>
    }
}
