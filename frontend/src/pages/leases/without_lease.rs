//! Who is running without a lease or on another user's, and whether leases are enforced.

use leptos::prelude::*;
use migdeck_shared::lease_status::{ProcessWithoutOwnLease, processes_without_own_lease};
use migdeck_shared::text;

use crate::components::{Section, with_code};
use crate::state::use_app;

const ENFORCED: &str = "Leases are enforced: only its owner can open a leased device. That does not \
    stop root, privileged containers, or processes that were already running.";
const COOPERATIVE: &str = "Leases are cooperative: migdeck lists these processes, but does not stop \
    them. To keep other users off leased devices, start the daemon with `--enforce-leases`.";

#[component]
pub fn WithoutLease() -> impl IntoView {
    let live = use_app().live;
    let processes = Memo::new(move |_| processes_without_own_lease(&live.gpus.read()));
    let is_enforced = Memo::new(move |_| {
        live.node
            .read()
            .as_ref()
            .is_some_and(|node| node.enforces_leases)
    });
    let nobody = || view! { <p>"Nobody is running without a lease, or on someone else's."</p> };
    view! {
        <Show when=move || live.role().may_act_for_others().is_ok()>
            <Section title="Running without their own lease">
                <Show when=move || !processes.read().is_empty() fallback=nobody>
                    <table class="rows">
                        <thead>
                            <tr>
                                <th>"User"</th>
                                <th>"Process"</th>
                                <th>"Device"</th>
                                <th>"Lease"</th>
                            </tr>
                        </thead>
                        <tbody>{move || processes.get().into_iter().map(row).collect_view()}</tbody>
                    </table>
                </Show>
                <p class="text-dim">
                    {move || with_code(if is_enforced.get() { ENFORCED } else { COOPERATIVE })}
                </p>
            </Section>
        </Show>
    }
}

fn row(found: ProcessWithoutOwnLease) -> impl IntoView {
    let user = found.process.user_name().unwrap_or("unknown".into());
    let program = found.process.program.as_deref().map(text::escape_unsafe);
    let process = text::join_with_dots([program, Some(format!("PID {}", found.process.pid))]);
    let device = match &found.place {
        Some(place) => format!("{} on {}", place.profile, found.gpu),
        None => found.gpu.to_string(),
    };
    view! {
        <tr>
            <td class="font-semibold">{text::escape_unsafe(&user)}</td>
            <td>{process}</td>
            <td>{device}</td>
            <td class="text-doubt">{text::capitalised(&found.status.label())}</td>
        </tr>
    }
}
