//! A chart of the SM activity and the memory use of a GPU or an instance, for up to an hour.

use std::collections::VecDeque;

use leptos::prelude::*;
use migdeck_shared::history::{STEP_MS, STEPS, Track};
use migdeck_shared::{GpuUuid, Place, Problem, text};

use crate::api;
use crate::state::{load_into, use_app};

/// While the daemon has less than an hour of history, the chart grows by this many steps at a time.
const GROWTH_STEPS: usize = 6;
/// The y coordinate of 0 percent. The picture is 110 high, with a margin of 5 above and below.
const BASELINE: u8 = 105;

/// Percentages, oldest first. `None` where there was no reading.
type Series = VecDeque<Option<u8>>;

#[component]
pub fn UsageChart(uuid: GpuUuid, place: Option<Place>) -> impl IntoView {
    let track = RwSignal::new(Track::default());
    let ticker = use_app().live.ticker(STEP_MS / 2);
    Effect::new(move || {
        ticker.get();
        load_into(track, fetch_track(uuid.clone(), place.clone()));
    });
    let width = move || {
        let recorded = track.read().memory.len();
        recorded
            .next_multiple_of(GROWTH_STEPS)
            .clamp(GROWTH_STEPS, STEPS)
    };
    let title = move || format!("The last {}", text::duration(width() as u64 * STEP_MS));
    view! {
        <h3 class="caption">{title}</h3>
        <svg
            class="card h-20 w-full"
            viewBox=move || format!("0 0 {} 110", width())
            preserveAspectRatio="none"
            fill="none"
            stroke-width="1.5"
            role="img"
            aria-label=title
        >
            <path
                d=move || svg_path(&track.read().memory, width())
                class="stroke-held"
                stroke-dasharray="4 2"
                vector-effect="non-scaling-stroke"
            />
            <path
                d=move || svg_path(&track.read().activity, width())
                class="stroke-busy"
                vector-effect="non-scaling-stroke"
            />
        </svg>
        <p class="mt-1 flex flex-wrap justify-between gap-x-2 text-[11px]">
            <span class="text-busy">{move || legend("— SMs", &track.read().activity)}</span>
            <span class="text-held">{move || legend("- - Memory", &track.read().memory)}</span>
        </p>
    }
}

async fn fetch_track(uuid: GpuUuid, place: Option<Place>) -> Result<Track, Problem> {
    let history = api::history(Some(&uuid)).await?;
    Ok(history
        .track(&uuid, place.as_ref())
        .cloned()
        .unwrap_or_default())
}

fn legend(name: &str, series: &Series) -> String {
    match series.iter().flatten().max() {
        Some(peak) => format!("{name}, peak {peak}%"),
        None => format!("{name} unavailable"),
    }
}

/// A line that ends at the right edge, with a gap wherever a reading is missing.
fn svg_path(series: &Series, width: usize) -> String {
    let first_x = width.saturating_sub(series.len());
    let mut path = String::new();
    let mut is_after_gap = true;
    for (x, percent) in (first_x..).zip(series) {
        if let Some(percent) = percent {
            let y = BASELINE - percent.min(&100);
            path += &if is_after_gap {
                format!("M{x} {y}h1")
            } else {
                format!("L{} {y}", x + 1)
            };
        }
        is_after_gap = percent.is_none();
    }
    path
}
