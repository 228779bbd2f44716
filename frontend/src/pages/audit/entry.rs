//! One audit entry: a line that expands to show the layouts, the steps and what was running.

use leptos::prelude::*;
use migdeck_shared::api::{Channel, Entry, EntryKind, GpuProgress};
use migdeck_shared::{GpuPlan, Place, Shape, text};

use crate::components::{
    Badge, BeforeAndAfter, HoldList, Notice, OutcomePill, RevertButton, Stages, Steps, layout_grid,
};
use crate::navigation::{Tab, audit_entry_href};
use crate::{address, browser};

#[component]
pub fn EntryRow(entry: Entry, is_open: bool) -> impl IntoView {
    let failure = entry
        .problem
        .clone()
        .map(|message| view! { <Notice message tone="gone" /> });
    let warnings = entry
        .change
        .iter()
        .flat_map(|change| change.afterwards.clone())
        .map(|message| view! { <Notice message /> });
    view! {
        <li>
            <details class="card group" open=is_open>
                {summary_line(&entry)}
                <div class="grid grid-cols-1 gap-3 border-t border-line p-3">
                    {failure} {warnings.collect_view()}
                    {entry.change.clone().map(|change| change_details(change, entry.at_ms))}
                    {footer(&entry)}
                </div>
            </details>
        </li>
    }
}

fn summary_line(entry: &Entry) -> impl IntoView + use<> {
    let kind = match entry.kind {
        // The outcome says enough about these.
        EntryKind::Operation | EntryKind::Refusal => None,
        EntryKind::Recovery => Some("After a crash"),
        other => Some(other.label()),
    };
    let kind =
        kind.map(|kind| view! { <span class="pill text-dim">{text::capitalised(kind)}</span> });
    let node = entry
        .origin
        .as_ref()
        .map(|origin| view! { <span class="pill mr-2 font-mono">{origin.node.clone()}</span> });
    let reason = entry
        .reason
        .as_deref()
        .map(|reason| view! { <q class="block text-dim">{text::escape_unsafe(reason)}</q> });
    view! {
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
                {node} <b class="font-semibold">{text::escape_unsafe(&entry.summary)}</b>
                <span class="text-dim">{format!(" · {}", entry.actor.label())}</span> {reason}
            </span>
            <span class="flex flex-wrap justify-end gap-1.5">
                {kind}{entry.outcome.map(|outcome| view! { <OutcomePill outcome /> })}
            </span>
        </summary>
    }
}

fn footer(entry: &Entry) -> impl IntoView + use<> {
    let link_to_node = entry.origin.as_ref().map(|origin| {
        let href = Tab::Audit.href_on_node(&origin.node, &[("entry", &origin.id.to_string())]);
        view! {
            <a class="link" rel="external" href=href>
                {format!("Open it on {}", origin.node)}
            </a>
            " · "
        }
    });
    view! {
        <p class="text-xs wrap-anywhere text-dim">
            {text::capitalised(&describe_source(entry))}<br /> {link_to_node}
            <a class="link" href=audit_entry_href(entry.id)>
                {format!("Entry {}", entry.id)}
            </a>" · hash "<code class="text-[11px]">{entry.hash.clone()}</code>
        </p>
    }
}

/// How the actor reached the daemon, and which GPU and operation the entry belongs to.
fn describe_source(entry: &Entry) -> String {
    let actor = &entry.actor;
    let channel = match actor.channel {
        Channel::Boot => "done by migdeck itself".into(),
        Channel::Daemon => "noticed by migdeck".into(),
        channel => format!("{} role · through the {}", actor.role, channel.label()),
    };
    text::join_with_dots([
        Some(channel),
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
            .map(|hub| format!("by way of {}", text::escape_unsafe(hub))),
        entry
            .gpu
            .as_ref()
            .map(|gpu| format!("{} {}", gpu.model(), gpu.uuid)),
        entry.operation.as_ref().map(|id| format!("operation {id}")),
    ])
}

fn change_details(change: GpuProgress, at_ms: u64) -> impl IntoView {
    let GpuProgress {
        plan,
        result,
        steps,
        stages,
        ..
    } = change;
    view! {
        <div>
            {layouts(&plan, result.clone())} <Steps plan=plan.clone() reports=steps />
            <Stages stages /> <HoldList board=plan.board.clone() holds=plan.holds.clone() at_ms />
            {change_actions(&plan, result, at_ms)}
        </div>
    }
}

fn layouts(plan: &GpuPlan, read_back: Option<Shape>) -> AnyView {
    let Some(after) = read_back else {
        let note = format!(
            "The GPU was not read back. When the plan was made: {}.",
            plan.before
        );
        return view! { <p class="text-dim">{note}</p> }.into_any();
    };
    if after == plan.before && plan.steps.is_empty() {
        let badge_of = |place: &Place| Badge::of_instance(&plan.holds, place);
        return layout_grid("Layout", plan.board.as_ref(), &after, &badge_of).into_any();
    }
    view! { <BeforeAndAfter plan=plan.clone() after /> }.into_any()
}

fn change_actions(plan: &GpuPlan, read_back: Option<Shape>, at_ms: u64) -> impl IntoView + use<> {
    let uuid = &plan.gpu.uuid;
    let changed_to = read_back.filter(|after| *after != plan.before);
    let before_label = match changed_to {
        Some(_) => "Plan a return to the layout before",
        None => "Plan a return to this layout",
    };
    let revert_to_before =
        view! { <RevertButton uuid=uuid.clone() shape=plan.before.clone() label=before_label /> };
    let after_label = "Plan a return to the layout after";
    let revert_to_after = changed_to
        .map(|shape| view! { <RevertButton uuid=uuid.clone() shape label=after_label /> });
    let moment = Tab::Timeline.href_with(&[("gpu", uuid), ("at", &browser::utc_time(at_ms))]);
    view! {
        <div class="mt-3 flex flex-wrap items-center gap-2" class:hidden=address::is_hub()>
            {revert_to_before}
            {revert_to_after}
            <a class="link ml-auto" href=moment>
                "This moment on the time line"
            </a>
        </div>
    }
}
