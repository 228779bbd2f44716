//! The fields and buttons that choose a GPU and a moment.

use leptos::prelude::*;
use migdeck_shared::api::Timeline;

use super::state::TimelineState;
use crate::browser;
use crate::components::{Button, Select, TimeField, gpu_options};
use crate::state::{Explanation, use_app};

#[component]
pub fn MomentControls(state: TimelineState) -> impl IntoView {
    let live = use_app().live;
    view! {
        <div class="grid grid-cols-[1fr_12.5rem] items-center gap-2 md:grid-cols-[14rem_13rem_1fr_auto]">
            <Select
                label="GPU"
                hide_label=true
                options=move || gpu_options(live, state.gpu.get())
                value=move || state.gpu.get().unwrap_or_default()
                on_change=move |uuid: String| state.select(&uuid, state.chosen_ms.get_untracked())
            />
            <TimeField
                label="Moment"
                hide_label=true
                with_seconds=true
                is_past=true
                placeholder="Moment, e.g. 2h ago"
                value=move || state.requested_ms()
                on_change=move |time| state.go_to(time)
            />
            <Slider state />
            <div class="flex gap-2 max-md:col-span-2">
                <JumpButton state label="‹ Before this change" destination=before_this_change />
                <JumpButton state label="Next change ›" destination=next_change />
            </div>
        </div>
    }
}

#[component]
fn Slider(state: TimelineState) -> impl IntoView {
    // It leaves out the time before the GPU's first layout, unless the moment is in that time.
    let range = Memo::new(move |_| {
        let range = state.details.with(|details| {
            let first_seen_ms = details.periods.first().map_or(0, |first| first.from_ms);
            let start_ms = match state.chosen_ms.get() {
                Some(chosen_ms) if chosen_ms < first_seen_ms => details.from_ms,
                _ => first_seen_ms.max(details.from_ms),
            };
            start_ms.min(details.to_ms)..details.to_ms
        });
        range.unwrap_or_default()
    });
    let value = move || {
        // The browser clamps the value to the range, so it must be set again when that changes.
        range.get();
        state.shown_ms() as f64
    };
    view! {
        <input
            type="range"
            class="min-w-0 accent-busy max-md:col-span-2"
            aria-label="Moment in the chart"
            step="any"
            aria-valuetext=move || browser::local_time(state.shown_ms())
            min=move || range.get().start
            max=move || range.get().end
            prop:value=value
            on:input=move |event| state.slider_ms.set(slider_value(&event))
            on:change=move |event| state.go_to(slider_value(&event))
        />
    }
}

fn slider_value(event: &web_sys::Event) -> Option<u64> {
    let ms: f64 = event_target_value(event).parse().ok()?;
    Some(ms as u64)
}

#[component]
fn JumpButton(
    state: TimelineState,
    label: &'static str,
    /// Finds the moment to jump to from the one that is shown.
    destination: fn(&Timeline, u64) -> Option<u64>,
) -> impl IntoView {
    let destination_ms =
        Memo::new(move |_| destination(state.details.value.read().as_ref()?, state.shown_ms()));
    let disabled_reason = move || {
        destination_ms.read().is_none().then(|| {
            Explanation::new(
                "There is no further change in this time range.",
                "Choose a longer time range, or another moment.",
            )
        })
    };
    let jump = move || state.go_to(destination_ms.get_untracked());
    view! {
        <Button class="small" disabled_reason on_press=jump>
            {label}
        </Button>
    }
}

fn before_this_change(timeline: &Timeline, at_ms: u64) -> Option<u64> {
    let period = timeline.period_at(at_ms)?;
    // A period without a cause is the first that migdeck saw.
    period
        .cause
        .is_some()
        .then(|| period.from_ms.saturating_sub(1))
}

fn next_change(timeline: &Timeline, at_ms: u64) -> Option<u64> {
    timeline
        .periods
        .iter()
        .map(|period| period.from_ms)
        .find(|&from_ms| from_ms > at_ms)
}
