//! The chart, with time from left to right and slices from top to bottom, and its slider.

use std::ops::Range;

use leptos::prelude::*;
use migdeck_shared::Place;
use migdeck_shared::api::Timeline;

use super::bars::{Bar, bars};
use super::state::TimelineState;
use crate::browser;

const MIN_HEIGHT_PX: f64 = 224.0;
const MAX_HEIGHT_PX: f64 = 640.0;
/// The height that a bar needs for its text.
const BAR_HEIGHT_PX: f64 = 18.0;

#[component]
pub fn Chart(state: TimelineState) -> impl IntoView {
    let timeline = state.timeline;
    let slice_numbers = move || {
        let count = timeline.read().as_ref()?.board.as_ref()?.memory_slices();
        let number = |slice| view! { <span class="self-center">{slice}</span> };
        Some((0..count).map(number).collect_view())
    };
    let bar_views = move || {
        let timeline = timeline.read();
        let timeline = timeline.as_ref()?;
        Some(
            bars(timeline)
                .into_iter()
                .map(|bar| bar_view(timeline, bar))
                .collect_view(),
        )
    };
    let height = move || Some(format!("{}px", height_px(timeline.read().as_ref()?)));
    let cursor_position = move || {
        let percent = x_percent(timeline.read().as_ref()?, state.shown_ms());
        Some(format!("{percent}%"))
    };
    view! {
        <section class="card grid grid-cols-[auto_1fr] gap-x-2 p-3" aria-label="Chart">
            <div class="grid font-mono text-[11px] text-dim" aria-hidden="true">
                {slice_numbers}
            </div>
            <div
                class="relative overflow-hidden rounded-[5px] bg-well"
                style:height=height
                role="img"
                aria-label="The GPU's instances and their holds over time. The slider below \
                shows the details of each moment."
            >
                {bar_views}
                <div
                    class="absolute inset-y-0 z-3 -ml-0.5 w-0.5 bg-ink"
                    style:left=cursor_position
                />
            </div>
            <Slider state />
        </section>
    }
}

#[component]
fn Slider(state: TimelineState) -> impl IntoView {
    let range = Memo::new(move |_| state.timeline.read().as_ref().map_or(0..0, time_range));
    let value = move || {
        // The browser clamps the value to the range, so it must be set again when that changes.
        range.get();
        state.shown_ms() as f64
    };
    view! {
        <input
            type="range"
            class="col-start-2 -mx-2 mt-2 accent-busy"
            aria-label="Moment in the chart"
            step="any"
            aria-valuetext=move || browser::local_time(state.shown_ms())
            min=move || range.get().start
            max=move || range.get().end
            prop:value=value
            on:input=move |event| state.slider_ms.set(slider_value(&event))
            on:change=move |event| state.go_to(slider_value(&event))
        />
        <p class="col-start-2 flex justify-between font-mono text-[11px] text-dim">
            <span>{move || browser::local_time(range.get().start)}</span>
            <span>{move || browser::local_time(range.get().end)}</span>
        </p>
    }
}

fn slider_value(event: &web_sys::Event) -> Option<u64> {
    let ms: f64 = event_target_value(event).parse().ok()?;
    Some(ms as u64)
}

/// The times that the chart covers. It leaves out the time before migdeck first saw the GPU.
fn time_range(timeline: &Timeline) -> Range<u64> {
    let first_seen_ms = timeline.periods.first().map_or(0, |first| first.from_ms);
    first_seen_ms.clamp(timeline.from_ms, timeline.to_ms)..timeline.to_ms
}

fn x_percent(timeline: &Timeline, ms: u64) -> f64 {
    let Range { start, end } = time_range(timeline);
    100.0 * (ms.clamp(start, end) - start) as f64 / (end - start).max(1) as f64
}

/// From the top to the bottom of an instance, in percent.
fn y_percents(timeline: &Timeline, place: &Place) -> Option<Range<f64>> {
    let board = timeline.board.as_ref()?;
    let size = board.profile(&place.profile)?.size;
    let percent = |units: u8| 100.0 * f64::from(units) / f64::from(board.width);
    let top = percent(place.start);
    Some(top..top + percent(size))
}

/// From the top to the bottom of a bar, in percent.
fn bar_y_percents(timeline: &Timeline, bar: &Bar<'_>) -> Range<f64> {
    let whole = bar
        .place
        .and_then(|place| y_percents(timeline, place))
        .unwrap_or(0.0..100.0);
    let lane_height = (whole.end - whole.start) / bar.lane.count as f64;
    let top = whole.start + lane_height * bar.lane.index as f64;
    top..top + lane_height
}

/// The chart grows until its thinnest bar has room for its text.
fn height_px(timeline: &Timeline) -> f64 {
    let thinnest_percent = bars(timeline)
        .iter()
        .map(|bar| bar_y_percents(timeline, bar))
        .map(|y| y.end - y.start)
        .fold(100.0, f64::min);
    (BAR_HEIGHT_PX * 100.0 / thinnest_percent).clamp(MIN_HEIGHT_PX, MAX_HEIGHT_PX)
}

fn bar_view(timeline: &Timeline, bar: Bar<'_>) -> impl IntoView + use<> {
    let left = x_percent(timeline, bar.from_ms);
    let right = x_percent(timeline, bar.until_ms.unwrap_or(timeline.to_ms));
    let y = bar_y_percents(timeline, &bar);
    let tooltip = bar.badge.text.clone();
    view! {
        <div
            class=bar.class
            data-tone=bar.badge.tone
            title=tooltip
            style:left=format!("{left}%")
            style:width=format!("{}%", right - left)
            style:top=format!("{}%", y.start)
            style:height=format!("{}%", y.end - y.start)
        >
            <span class="px-1.5">{bar.badge.text}</span>
        </div>
    }
}
