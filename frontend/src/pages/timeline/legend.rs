//! What the chart's colours and shapes mean, and what it leaves out.

use leptos::prelude::*;
use migdeck_shared::api::NodeTimeline;
use migdeck_shared::text;

use super::marks::{KINDS, style_of};
use super::state::TimelineState;
use crate::browser;
use crate::components::Colours;

const SHAPES: [(&str, &str); 4] = [
    ("border border-dim bg-dim/50", "Running"),
    ("border border-dim", "Reserved, not running"),
    ("bg-line", "Idle instance"),
    (
        "hatched border border-doubt/50 bg-doubt-fill text-doubt",
        "Not observed",
    ),
];

#[component]
pub fn Legend(colours: Memo<Colours>) -> impl IntoView {
    let shapes = SHAPES.map(|(class, label)| {
        view! {
            <li class="flex items-center gap-1.5">
                <span class=format!("swatch w-4 {class}") />
                {label}
            </li>
        }
    });
    let marks = KINDS.map(style_of).map(|style| {
        view! {
            <li class="flex items-center gap-1">
                <span class="mark" data-tone=style.tone aria-hidden="true">
                    {style.symbol}
                </span>
                {style.name}
            </li>
        }
    });
    view! {
        <div class="flex flex-wrap justify-between gap-x-6 gap-y-1.5 text-xs text-dim">
            <ul class="flex flex-wrap gap-x-3.5 gap-y-1" aria-label="Users">
                {move || colours.read().legend()}
            </ul>
            <ul class="flex flex-wrap gap-x-3.5 gap-y-1" aria-label="Legend">
                {shapes}
                {marks}
            </ul>
        </div>
    }
}

#[component]
pub fn Notes(state: TimelineState) -> impl IntoView {
    let limits = Memo::new(move |_| {
        let from_ms = state.scale.get().from_ms;
        state.chart.with(|chart| describe_limits(chart, from_ms))
    });
    view! {
        <p class="text-xs text-dim">
            <span class="block text-ink">{limits}</span>
            "Click a GPU at any time for its layout, or a mark for its audit entry. Drag to zoom in."
            <span class="max-sm:hidden">
                " Ctrl with the wheel zooms too. In the chart, the keys + and − zoom, and ← and → move."
            </span>
        </p>
    }
}

fn describe_limits(chart: &NodeTimeline, from_ms: u64) -> String {
    let mut notes = String::new();
    match chart.recorded_since_ms {
        None => notes += "No history has been recorded yet. ",
        Some(since_ms) if since_ms > from_ms => {
            notes += &format!(
                "The history begins at {}. ",
                browser::local_minute(since_ms)
            );
        }
        Some(_) => {}
    }
    if let Some(step_ms) = chart.step_ms {
        notes += &format!(
            "This range has too many jobs to draw, so each bar sums up {}: it shows who held the slice longest, and its length is how long anyone did. ",
            text::duration(step_ms)
        );
    }
    notes
}
