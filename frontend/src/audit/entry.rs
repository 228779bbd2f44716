//! One audit entry: a line that opens into the layouts, the steps and what was running.

use leptos::prelude::*;
use migdeck_shared::api::{Channel, Entry, EntryKind, GpuProgress};
use migdeck_shared::{Hold, HoldAt, text};

use crate::browser;
use crate::ui::{BeforeAndAfter, Notice, OutcomePill, Steps, joined};

#[component]
pub fn Row(entry: Entry, is_open: bool) -> impl IntoView {
    let kind = match entry.kind {
        EntryKind::Recovery => Some("After a crash"),
        EntryKind::OutsideChange => Some("Outside change"),
        EntryKind::Setting => Some("Setting"),
        EntryKind::Access => Some("Access"),
        EntryKind::Operation | EntryKind::Refusal => None,
    };
    let actor = &entry.actor;
    let facts = joined([
        Some(match actor.channel {
            Channel::Boot => "done by migdeck itself".into(),
            Channel::Daemon => "noticed by migdeck".into(),
            channel => format!("{} role · through the {}", actor.role, channel.word()),
        }),
        actor.address.as_ref().map(|address| format!("from {address}")),
        entry.gpu.as_ref().map(|gpu| format!("{} {}", gpu.model(), gpu.uuid)),
        entry.operation.as_ref().map(|id| format!("operation {id}")),
    ]);
    view! {
        <li>
            <details class="card group" open=is_open>
                <summary class="grid list-none grid-cols-[1fr_auto] items-baseline gap-x-4 gap-y-1 rounded-[9px] px-3 py-2.5 hover:bg-well md:grid-cols-[13rem_1fr_auto]">
                    <span class="font-mono text-xs text-dim max-md:col-span-2">
                        <span class="mr-2 inline-block group-open:rotate-90" aria-hidden="true">"›"</span>
                        <span class="mr-2">{format!("#{}", entry.id)}</span>" " {browser::local_time(entry.at_ms)}
                    </span>
                    <span class="min-w-0 wrap-anywhere">
                        <b class="font-semibold">{entry.summary.clone()}</b>
                        <span class="text-dim">{format!(" · {}", actor.name)}</span>
                        {entry.reason.clone().map(|reason| view! { <q class="block text-dim">{reason}</q> })}
                    </span>
                    <span class="flex flex-wrap justify-end gap-1.5">
                        {kind.map(|kind| view! { <span class="pill text-dim">{kind}</span> })}
                        {entry.outcome.map(|outcome| view! { <OutcomePill outcome /> })}
                    </span>
                </summary>
                <div class="grid grid-cols-1 gap-3 border-t border-line p-3">
                    {entry.problem.clone().map(|about| view! { <Notice about tone="gone" /> })}
                    {entry.change.clone().map(|change| details(change, entry.at_ms))}
                    <p class="text-xs wrap-anywhere text-dim">{text::capitalised(&facts)}</p>
                </div>
            </details>
        </li>
    }
}

fn details(change: GpuProgress, at_ms: u64) -> impl IntoView {
    let plan = change.plan;
    let hold = |at: &HoldAt| {
        let on = at.place.as_ref().map_or("The whole GPU".into(), |place| text::place(plan.board.as_ref(), place));
        let facts = match &at.hold {
            Hold::Process(process) => format!(" · {}", process.facts(at_ms).join(" · ")),
            _ => String::new(),
        };
        let state = at.hold.state();
        view! { <li><span class="toned" data-tone=state.word()>{format!("{} {on}", state.symbol())}</span>": " {at.hold.title()}<span class="text-dim">{facts}</span></li> }
    };
    view! {
        <div>
            {match change.result {
                Some(after) => view! { <BeforeAndAfter plan=plan.clone() after /> }.into_any(),
                None => view! { <p class="text-dim">{format!("The GPU was not read back. When the plan was made: {}.", plan.before)}</p> }.into_any(),
            }}
            <Steps plan=plan.clone() reports=change.steps />
            <p class="caption">"Running at the time"</p>
            {plan.holds.is_empty().then(|| view! { <p class="text-dim">"Nothing."</p> })}
            <ul class="grid gap-1 wrap-anywhere">{plan.holds.iter().map(hold).collect_view()}</ul>
        </div>
    }
}
