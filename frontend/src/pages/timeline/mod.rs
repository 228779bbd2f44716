//! The Timeline page: one GPU's past layouts and holds.

mod bars;
mod chart;
mod incidents;
mod moment;
mod state;

use leptos::prelude::*;

use self::chart::Chart;
use self::incidents::Incidents;
use self::moment::Moment;
use self::state::{CHART_WIDTHS, TimelineState};
use crate::browser;
use crate::components::{Button, Notice, PageFrame, Select, SelectOption, TimeField, gpu_options};
use crate::navigation::use_navigator;
use crate::state::use_app;

#[component]
pub fn TimelinePage() -> impl IntoView {
    let navigator = use_navigator();
    let state = TimelineState::new();
    let description = format!(
        "A GPU's layout and what ran on it at any moment. Times are in {}.",
        browser::time_zone()
    );
    let invalid_time = move || {
        let message = navigator.invalid_time(&["at"])?;
        Some(view! { <Notice message /> })
    };
    let load_failure = move || {
        let message = state.problem.get()?;
        Some(view! {
            <div role="alert">
                <Notice message tone="gone" />
            </div>
        })
    };
    view! {
        <PageFrame title="Timeline" description>
            <Controls state />
            {invalid_time}
            {load_failure}
            <Show when=move || state.gpu.read().is_none()>
                <p class="card p-6 text-center text-dim">
                    "There is no GPU to show. See the GPUs page for the reason."
                </p>
            </Show>
            <Show when=move || state.timeline.read().is_some()>
                <Chart state />
                <Moment state />
                <Incidents state />
            </Show>
        </PageFrame>
    }
}

#[component]
fn Controls(state: TimelineState) -> impl IntoView {
    let live = use_app().live;
    let navigator = use_navigator();
    let widths = CHART_WIDTHS.map(|(hours, label)| SelectOption::new(hours, label));
    view! {
        <div class="card grid grid-cols-2 items-start gap-2.5 p-3 md:grid-cols-[2fr_1fr_2fr_auto]">
            <Select
                label="GPU"
                options=move || gpu_options(live, state.gpu.get())
                value=move || state.gpu.get().unwrap_or_default()
                on_change=move |uuid: String| navigator.set_params(&[("gpu", &uuid)])
            />
            <Select
                label="Time range"
                options=widths.to_vec()
                value=move || state.hours.get().to_string()
                on_change=move |hours: String| navigator.set_params(&[("hours", &hours)])
            />
            <TimeField
                label="Moment"
                with_seconds=true
                is_past=true
                placeholder="e.g. 2h ago"
                value=move || state.requested_ms()
                on_change=move |time| state.go_to(time)
            />
            <Button
                class="mt-5"
                attr:aria-pressed=move || state.chosen_ms.read().is_none().to_string()
                on_press=move || state.go_to(None)
            >
                "Now"
            </Button>
        </div>
    }
}
