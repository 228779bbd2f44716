//! One audit entry: a line that opens into the layouts, the steps and what was running.

use leptos::prelude::*;
use migdeck_shared::api::{Channel, Entry, EntryKind, GpuProgress};
use migdeck_shared::text::{self, plain};

use crate::components::ReturnButton;
use crate::components::{
    BeforeAndAfter, HoldList, Notice, OutcomePill, Stages, Steps, held_label, joined, layout_grid,
};
use crate::navigation::{Tab, audit_entry_href};
use crate::{address, browser};

#[component]
pub fn Row(entry: Entry, is_open: bool) -> impl IntoView {
    let kind = match entry.kind {
        EntryKind::Recovery => Some("After a crash"),
        EntryKind::Operation | EntryKind::Refusal => None,
        other => Some(other.label()),
    };
    let actor = &entry.actor;
    let facts = joined([
        Some(match actor.channel {
            Channel::Boot => "done by migdeck itself".into(),
            Channel::Daemon => "noticed by migdeck".into(),
            channel => format!("{} role · through the {}", actor.role, channel.label()),
        }),
        actor
            .method
            .map(|method| format!("with {}", method.label())),
        actor
            .address
            .as_ref()
            .map(|address| format!("from {address}")),
        actor
            .via
            .as_ref()
            .map(|hub| format!("by way of {}", plain(hub))),
        entry
            .gpu
            .as_ref()
            .map(|gpu| format!("{} {}", gpu.model(), gpu.uuid)),
        entry.operation.as_ref().map(|id| format!("operation {id}")),
    ]);
    view! {
        <li>
            <details class="card group" open=is_open>
                <summary class="grid list-none grid-cols-[1fr_auto] items-baseline gap-x-4 gap-y-1 rounded-[9px] px-3 py-2.5 hover:bg-well md:grid-cols-[13rem_1fr_auto]">
                    <span class="font-mono text-xs text-dim max-md:col-span-2">
                        <span class="mr-2 inline-block group-open:rotate-90" aria-hidden="true">
                            "›"
                        </span>
                        <span class="mr-2">{format!("#{}", entry.id)}</span>
                        " "
                        {browser::local_time(entry.at_ms)}
                    </span>
                    <span class="min-w-0 wrap-anywhere">
                        {entry
                            .origin
                            .as_ref()
                            .map(|origin| {
                                view! {
                                    <span class="pill mr-2 font-mono">{origin.node.clone()}</span>
                                }
                            })} <b class="font-semibold">{plain(&entry.summary)}</b>
                        <span class="text-dim">{format!(" · {}", actor.label())}</span>
                        {entry
                            .reason
                            .as_deref()
                            .map(plain)
                            .map(|reason| view! { <q class="block text-dim">{reason}</q> })}
                    </span>
                    <span class="flex flex-wrap justify-end gap-1.5">
                        {kind
                            .map(|kind| {
                                view! {
                                    <span class="pill text-dim">{text::capitalised(kind)}</span>
                                }
                            })} {entry.outcome.map(|outcome| view! { <OutcomePill outcome /> })}
                    </span>
                </summary>
                <div class="grid grid-cols-1 gap-3 border-t border-line p-3">
                    {entry.problem.clone().map(|about| view! { <Notice about tone="gone" /> })}
                    {entry
                        .change
                        .iter()
                        .flat_map(|change| change.afterwards.clone())
                        .map(|about| view! { <Notice about /> })
                        .collect_view()}
                    {entry.change.clone().map(|change| details(change, entry.at_ms))}
                    <p class="text-xs wrap-anywhere text-dim">
                        {text::capitalised(&facts)}<br />
                        {entry
                            .origin
                            .as_ref()
                            .map(|origin| {
                                view! {
                                    <a
                                        class="link"
                                        rel="external"
                                        href=Tab::Audit
                                            .href_on_node(
                                                &origin.node,
                                                &[("entry", &origin.id.to_string())],
                                            )
                                    >
                                        {format!("Open it on {}", origin.node)}
                                    </a>
                                    " · "
                                }
                            })} <a class="link" href=audit_entry_href(entry.id)>
                            {format!("Entry {}", entry.id)}
                        </a>" · hash "<code class="text-[11px]">{entry.hash.clone()}</code>
                    </p>
                </div>
            </details>
        </li>
    }
}

fn details(change: GpuProgress, at_ms: u64) -> impl IntoView {
    let plan = change.plan;
    let after = change.result.clone().filter(|after| *after != plan.before);
    let layouts = match change.result {
        Some(after) if after == plan.before && plan.steps.is_empty() => {
            layout_grid("Layout", plan.board.as_ref(), &after, &|place| {
                held_label(&plan.holds, place)
            })
            .into_any()
        }
        Some(after) => view! { <BeforeAndAfter plan=plan.clone() after /> }.into_any(),
        None => view! {
            <p class="text-dim">
                {format!("The GPU was not read back. When the plan was made: {}.", plan.before)}
            </p>
        }
        .into_any(),
    };
    let uuid = plan.gpu.uuid.clone();
    let moment = Tab::Timeline.href_with(&[
        ("gpu", &uuid.to_string()),
        ("at", &browser::utc_time(at_ms)),
    ]);
    view! {
        <div>
            {layouts} <Steps plan=plan.clone() reports=change.steps />
            <Stages stages=change.stages /> <HoldList board=plan.board holds=plan.holds at_ms />
            <div class="mt-3 flex flex-wrap items-center gap-2" class:hidden=address::is_hub()>
                <ReturnButton
                    uuid=uuid.clone()
                    shape=plan.before
                    words=if after.is_some() {
                        "Plan a return to the layout before"
                    } else {
                        "Plan a return to this layout"
                    }
                />
                {after
                    .map(|shape| {
                        view! {
                            <ReturnButton uuid shape words="Plan a return to the layout after" />
                        }
                    })}
                <a class="link ml-auto" href=moment>
                    "This moment on the time line"
                </a>
            </div>
        </div>
    }
}
