//! The table of leases: who has which device, and until when.

use leptos::prelude::*;
use migdeck_shared::api::{CapacityChange, DEFAULT_LEASE_MS};
use migdeck_shared::capacity::{Lease, Term};
use migdeck_shared::{Hold, RequestId, text};

use super::CapacityState;
use crate::components::{Button, Column, ConfirmButton, Copyable, Section, Submission, TableHead};
use crate::state::{Live, use_app};
use crate::{api, browser};

const COLUMNS: &[Column] = &[
    Column::Always("Owner"),
    Column::Always("Device"),
    Column::WideOnly("Ends"),
];

#[component]
pub fn Leases(state: CapacityState) -> impl IntoView {
    let leases = Memo::new(move |_| state.ledger.read().leases.clone());
    // A row is redrawn when its lease is renewed or gets another device.
    let key = |lease: &Lease| (lease.id.clone(), lease.expires_at_ms, lease.uuid.clone());
    let no_leases = || view! { <p class="text-dim">"There are no leases."</p> };
    view! {
        <Section
            title="Leases"
            description="Leases are not enforced, but other users' processes on a leased device are \
            flagged here. Processes keep running when a lease expires."
        >
            <Show when=move || !leases.read().is_empty() fallback=no_leases>
                <table class="rows">
                    <TableHead columns=COLUMNS />
                    <tbody>
                        <For each=move || leases.get() key let:lease>
                            <LeaseRow state lease />
                        </For>
                    </tbody>
                </table>
            </Show>
        </Section>
    }
}

#[component]
fn LeaseRow(state: CapacityState, lease: Lease) -> impl IntoView {
    let live = use_app().live;
    let stored = StoredValue::new(lease.clone());
    let intruders = Memo::new(move |_| other_users_processes(live, &stored.read_value()));
    let intruder_warning = move || {
        let names = intruders.get()?;
        Some(
            view! { <p class="text-gone">{format!("! Used by someone other than the owner: {names}")}</p> },
        )
    };
    let reason = lease
        .reason
        .as_deref()
        .map(|reason| format!(" · {}", text::escape_unsafe(reason)));
    let is_one_of_several = state
        .ledger
        .read_untracked()
        .leases
        .iter()
        .any(|other| other.request == lease.request && other.id != lease.id);
    let group_link = is_one_of_several.then(|| {
        view! {
            " · "
            {csv_link(&lease.request, "CSV")}
        }
    });
    let until = match &lease.tether {
        Some(process) => format!("when PID {} exits", process.pid),
        None => browser::local_minute(lease.expires_at_ms),
    };
    view! {
        <tr>
            <td class="min-w-22">
                <b>{text::escape_unsafe(&lease.owner.name)}</b>
                <p class="font-mono text-[11px] text-dim">{lease.id.to_string()}</p>
            </td>
            <td>
                <span>{lease.grant.to_string()}</span>
                <span class="text-dim">{reason}{group_link}</span>
                <p>
                    <code class="text-[11px] text-dim select-all">{lease.uuid.clone()}</code>
                </p>
                <p class="text-dim sm:hidden">{format!("Ends {until}")}</p>
                {intruder_warning}
            </td>
            <td class="whitespace-nowrap text-dim max-sm:hidden">{until.clone()}</td>
            <td>
                <Show when=move || may_manage(live, &stored.read_value())>
                    <LeaseButtons state lease=stored.get_value() />
                </Show>
            </td>
        </tr>
        <tr>
            <td class="border-t-0 pt-0" colspan=COLUMNS.len() + 1>
                <details>
                    <summary class="w-fit text-xs text-busy">"How to use it"</summary>
                    <div class="mt-1 grid grid-cols-1 gap-1.5">{usage_instructions(&lease)}</div>
                </details>
            </td>
        </tr>
    }
}

#[component]
fn LeaseButtons(state: CapacityState, lease: Lease) -> impl IntoView {
    let submission = Submission::default();
    let renewal = CapacityChange::Renew {
        id: lease.id.to_string(),
        term: Term::UntilMs(lease.expires_at_ms.saturating_add(DEFAULT_LEASE_MS)),
    };
    let release = CapacityChange::Release {
        id: lease.id.to_string(),
    };
    // A lease that ends with a process has no end time to extend.
    let renew_button = lease.tether.is_none().then(|| {
        view! {
            <Button
                class="small"
                submission
                on_press=move || state.change(submission, renewal.clone())
            >
                "Add 8 hours"
            </Button>
        }
    });
    view! {
        <div class="flex justify-end gap-1.5 whitespace-nowrap max-sm:flex-col">
            {renew_button}
            <ConfirmButton
                verb="Release"
                name=lease.id.to_string()
                submission
                on_confirm=move || state.change(submission, release.clone())
            />
        </div>
    }
}

/// Whether the signed-in user may renew or release a lease.
fn may_manage(live: Live, lease: &Lease) -> bool {
    let Some(actor) = live.actor() else {
        return false;
    };
    actor
        .may_manage_leases_of(&[&lease.owner.name, &lease.asked_by])
        .is_ok()
}

/// Lists the processes on a leased device that are not its owner's, if there are any.
fn other_users_processes(live: Live, lease: &Lease) -> Option<String> {
    let gpu = live.gpu(&lease.grant.gpu.uuid)?;
    let mut names = Vec::new();
    for hold in gpu.holds_on(lease.grant.place.as_ref()) {
        if let Hold::Process(process) = hold
            && process.is_stranger
        {
            let user = process.user.as_deref().unwrap_or("another user");
            let name = format!("{} ({})", process.title(), text::escape_unsafe(user));
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    (!names.is_empty()).then(|| text::list(names, "and"))
}

/// The environment variables that a job needs in order to run on a lease.
pub fn usage_instructions(lease: &Lease) -> impl IntoView + use<> {
    let variables: Vec<String> = lease
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    view! {
        <p class="text-dim">"Start your job with these environment variables:"</p>
        <Copyable text=variables.join(" ") />
    }
}

/// A link to the users and the device UUIDs of one request's leases.
pub fn csv_link(request: &RequestId, label: &'static str) -> impl IntoView + use<> {
    let url = api::url(&format!("requests/{request}/csv"), &[]);
    view! {
        <a class="link" href=url download rel="external">
            {label}
        </a>
    }
}
