//! The last hour of an instance or a GPU.

use leptos::prelude::*;
use std::collections::VecDeque;

use leptos::task::spawn_local;
use migdeck_shared::history::{STEP_MS, STEPS, Track};
use migdeck_shared::{GpuUuid, Place, text};

use crate::api;
use crate::state::page;

#[component]
pub fn Chart(uuid: GpuUuid, place: Option<Place>) -> impl IntoView {
    let (live, track) = (page().live, RwSignal::new(Track::default()));
    let step = Memo::new(move |_| live.snapshot.read().now_ms / (STEP_MS / 2));
    Effect::new(move || {
        let (_, uuid, place) = (step.get(), uuid.clone(), place.clone());
        spawn_local(async move {
            _ = api::history(Some(&uuid)).await.map(|history| {
                track.try_set(
                    history
                        .track(&uuid, place.as_ref())
                        .cloned()
                        .unwrap_or_default(),
                )
            })
        });
    });
    // It widens with what the daemon has seen.
    let steps = move || {
        track
            .read()
            .memory
            .len()
            .next_multiple_of(6)
            .clamp(6, STEPS)
    };
    let title = move || format!("The last {}", text::duration(steps() as u64 * STEP_MS));
    let legend = move |name: &'static str, points: &VecDeque<Option<u8>>| {
        points
            .iter()
            .flatten()
            .max()
            .map_or(format!("{name} unavailable"), |peak| {
                format!("{name}, at most {peak}%")
            })
    };
    view! {
        <h3 class="caption">{title}</h3>
        <svg
            class="card h-20 w-full"
            viewBox=move || format!("0 0 {} 110", steps())
            preserveAspectRatio="none"
            fill="none"
            stroke-width="1.5"
            role="img"
            aria-label=title
        >
            <path
                d=move || line(&track.read().memory, steps())
                class="stroke-held"
                stroke-dasharray="4 2"
                vector-effect="non-scaling-stroke"
            />
            <path
                d=move || line(&track.read().activity, steps())
                class="stroke-busy"
                vector-effect="non-scaling-stroke"
            />
        </svg>
        <p class="mt-1 flex flex-wrap justify-between gap-x-2 text-[11px]">
            <span class="text-busy">{move || legend("— SMs", &track.read().activity)}</span>
            <span class="text-held">{move || legend("╌ Memory", &track.read().memory)}</span>
        </p>
    }
}

/// It ends at the right edge, and has a gap wherever a reading is lacking.
fn line(points: &VecDeque<Option<u8>>, steps: usize) -> String {
    let mut is_joined = false;
    let piece = |(x, point): (usize, &Option<u8>)| {
        let was_joined = std::mem::replace(&mut is_joined, point.is_some());
        let y = 105 - (*point)?.min(100);
        Some(if was_joined {
            format!("L{} {y}", x + 1)
        } else {
            format!("M{x} {y}h1")
        })
    };
    (steps.saturating_sub(points.len())..)
        .zip(points)
        .filter_map(piece)
        .collect()
}
