//! Layouts as small bars, for the rows of the table.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind, Outcome};
use migdeck_shared::{GpuPlan, Instance, Mode, Shape, State, text};

use crate::components::{columns_of, grid_columns};

/// How an instance is drawn. One that has changed is an outline, so it differs not only in colour.
const DESTROYED: &str = "border-2 border-gone bg-gone/35";
const CREATED: &str = "border-2 border-new bg-new/35";
const BUSY: &str = "bg-busy";
const RESERVED: &str = "bg-held";
const OTHER: &str = "bg-edge";

#[component]
pub fn Legend() -> impl IntoView {
    let items = [
        (BUSY, "Busy"),
        (RESERVED, "Reserved"),
        (OTHER, "Idle or unknown"),
        (DESTROYED, "Destroyed"),
        (CREATED, "Created"),
    ]
    .map(|(class, label)| {
        view! {
            <span class="flex items-center gap-1.5">
                <span class=format!("size-2.5 rounded-xs {class}") />
                {label}
            </span>
        }
    });
    view! {
        <div class="ml-auto flex gap-3 max-sm:hidden" aria-hidden="true">
            {items}
        </div>
    }
}

pub struct LayoutBars {
    pub before: AnyView,
    /// Absent for a refusal, and if the GPU could not be read.
    pub after: Option<AnyView>,
}

/// Returns `None` for an entry that is not about a change of layout.
pub fn layout_bars(entry: &Entry) -> Option<LayoutBars> {
    let change = entry.change.as_ref()?;
    if entry.outcome.is_none() && entry.kind != EntryKind::OutsideChange {
        return None;
    }
    let plan = &change.plan;
    let after = change
        .result
        .as_ref()
        .filter(|_| entry.outcome != Some(Outcome::Refused));
    Some(LayoutBars {
        before: bar(plan, &plan.before, after.unwrap_or(&plan.before), DESTROYED),
        after: after.map(|after| bar(plan, after, &plan.before, CREATED)),
    })
}

/// Draws `shape`. Its instances that `other` lacks, or splits differently, get the class `changed`.
fn bar(plan: &GpuPlan, shape: &Shape, other: &Shape, changed: &'static str) -> AnyView {
    let is_mig_on = shape.mig.is_some_and(|mig| mig.current == Mode::On);
    let description = text::escape_unsafe(&shape.to_string());
    let Some(board) = plan.board.as_ref().filter(|_| is_mig_on) else {
        return view! {
            <div class="truncate text-[11px] text-dim" title=description.clone()>
                {description.clone()}
            </div>
        }
        .into_any();
    };
    let segments = shape.layout.instances().iter().map(|instance| {
        let other_split = other.layout.get(&instance.place).map(Instance::split);
        let class = match plan.state_of(&instance.place) {
            _ if other_split != Some(instance.split()) => changed,
            State::Busy => BUSY,
            State::Reserved => RESERVED,
            State::Idle | State::Unknown => OTHER,
        };
        view! {
            <span
                class=format!("row-start-1 rounded-xs {class}")
                style:grid-column=columns_of(board, &instance.place)
            />
        }
    });
    view! {
        <div
            class="grid h-3 gap-0.5 rounded-xs bg-line/50"
            role="img"
            aria-label=description.clone()
            title=description.clone()
            style:grid-template-columns=grid_columns(board.memory_slices())
        >
            {segments.collect_view()}
        </div>
    }
    .into_any()
}
