//! An expanded entry: the layouts, the steps, what was running, and the buttons that revert it.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, GpuProgress};
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{GpuPlan, Place, Shape};

use super::search::entry_href;
use crate::components::{
    Badge, BeforeAndAfter, HoldList, Notice, RevertButton, Stages, Steps, layout_grid,
};
use crate::navigation::{Tab, use_navigator};
use crate::{address, browser};

#[component]
pub fn EntryDetails(entry: Entry) -> impl IntoView {
    let tone = if entry.is_pending() {
        "unknown"
    } else {
        "gone"
    };
    let failure = entry
        .problem
        .clone()
        .map(|message| view! { <Notice message tone /> });
    let warnings = entry
        .change
        .iter()
        .flat_map(|change| change.afterwards.clone())
        .map(|message| view! { <Notice message /> });
    let change = entry
        .change
        .as_ref()
        .map(|change| change_details(&entry, change));
    view! {
        <div class="grid grid-cols-1 gap-3">
            {failure} {warnings.collect_view()}
            <div class="flex flex-col gap-x-8 gap-y-3 lg:flex-row">
                {change}
                <div class="grid min-w-0 flex-2 grid-cols-1 content-start gap-3">
                    {facts(&entry)} {actions(&entry)}
                </div>
            </div>
        </div>
    }
}

fn facts(entry: &Entry) -> impl IntoView + use<> {
    let gpu = entry
        .gpu
        .as_ref()
        .map(|gpu| format!("{gpu} · {} · {}", gpu.model(), gpu.uuid));
    let facts = [
        ("What", Some(entry.summary.clone())),
        ("Requested", entry.requested.clone()),
        ("Reason", entry.reason.clone()),
        ("Who", Some(entry.describe_actor())),
        (
            "Kind",
            Some(text::capitalised(&entry.kind_name().replace('_', " "))),
        ),
        ("GPU", gpu),
        ("Operation", entry.operation.as_ref().map(|id| id.0.clone())),
        ("Hash", Some(entry.hash.clone())),
    ];
    let rows = facts.into_iter().filter_map(|(name, value)| {
        let value = escape_unsafe(&value?);
        Some(view! {
            <dt class="text-dim">{name}</dt>
            <dd class="wrap-anywhere">{value}</dd>
        })
    });
    view! { <dl class="grid grid-cols-[auto_1fr] gap-x-3 gap-y-1 text-xs">{rows.collect_view()}</dl> }
}

fn change_details(entry: &Entry, change: &GpuProgress) -> impl IntoView + use<> {
    view! {
        <div class="min-w-0 flex-3">
            {layouts(&change.plan, change.result.clone())}
            <Steps
                plan=change.plan.clone()
                reports=change.steps.clone()
                is_pending=change.is_pending()
            /> <Stages stages=change.stages.clone() /> {holds(entry, &change.plan)}
        </div>
    }
}

fn layouts(plan: &GpuPlan, read_back: Option<Shape>) -> AnyView {
    let Some(after) = read_back else {
        let note = format!(
            "The GPU was not read after the change. When the change was planned, it had {}.",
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

fn holds(entry: &Entry, plan: &GpuPlan) -> AnyView {
    if entry.has_unknown_holds() {
        return view! {
            <p class="caption">"Running at the time"</p>
            <p class="text-dim">"Not known. migdeck noticed this change only afterwards."</p>
        }
        .into_any();
    }
    let last_seen = entry.holds_seen_at_ms.map(|ms| {
        let note = format!(
            "These are the last known jobs, as seen at {}.",
            browser::local_time(ms)
        );
        view! { <p class="mt-1 text-dim">{note}</p> }
    });
    view! {
        <HoldList board=plan.board.clone() holds=plan.holds.clone() at_ms=entry.holds_at_ms() />
        {last_seen}
    }
    .into_any()
}

/// A hub has no draft and no timeline, so it links to the node for those.
fn actions(entry: &Entry) -> impl IntoView + use<> {
    let navigator = use_navigator();
    let id = entry.id;
    let change = entry.change.as_ref().filter(|_| !address::is_hub());
    let timeline_link = change.map(|change| {
        let time = browser::utc_time(entry.at_ms);
        let href = Tab::Timeline.href_with(&[("gpu", &change.plan.gpu.uuid), ("at", &time)]);
        view! {
            <a class="link" href=href>
                "Show on the timeline"
            </a>
        }
    });
    let node_link = entry.origin.as_ref().map(|origin| {
        let href = Tab::Audit.href_on_node(&origin.node, &[("entry", &origin.id.to_string())]);
        view! {
            <a class="link" rel="external" href=href>
                {format!("Open it on {}", origin.node)}
            </a>
        }
    });
    view! {
        <div class="flex flex-wrap items-center gap-x-3 gap-y-2 text-xs">
            {change.map(revert_buttons)} {timeline_link} {node_link}
            <a class="link" href=move || entry_href(navigator, id)>
                {format!("Entry {id}")}
            </a>
        </div>
    }
}

fn revert_buttons(change: &GpuProgress) -> AnyView {
    let uuid = change.plan.gpu.uuid.clone();
    let before = change.plan.before.clone();
    match change.result.clone().filter(|after| *after != before) {
        Some(after) => view! {
            <RevertButton uuid=uuid.clone() shape=before label="Revert…" />
            <RevertButton uuid shape=after label="Reapply this layout…" />
        }
        .into_any(),
        None => {
            view! { <RevertButton uuid shape=before label="Revert to this layout…" /> }.into_any()
        }
    }
}
