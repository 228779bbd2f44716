//! The line above the cards: how many GPUs and instances there are, and what still fits.

use std::cmp::Reverse;

use leptos::prelude::*;
use migdeck_shared::{Gpu, State, slices, text};

use crate::browser;
use crate::state::{ids, use_app};

#[component]
pub fn Summary(#[prop(into)] hint_count: Signal<usize>) -> impl IntoView {
    let live = use_app().live;
    move || {
        let gpus = live.gpus.read();
        view! {
            <div class="flex flex-wrap items-baseline gap-x-6">
                {figure(gpus.len(), if gpus.len() == 1 { "GPU" } else { "GPUs" })}
                {State::ALL.map(|state| instance_count(&gpus, state))} <HintsLink hint_count />
                {largest_that_fits(&gpus)}
            </div>
        }
    }
}

#[component]
fn HintsLink(hint_count: Signal<usize>) -> impl IntoView {
    view! {
        <button
            type="button"
            class="link min-w-11 text-left"
            class:invisible=move || hint_count.get() == 0
            on:click=|_| browser::focus_soon(ids::HINTS)
        >
            {move || text::count(hint_count.get(), "hint")}
        </button>
    }
}

fn figure(number: usize, label: &'static str) -> impl IntoView {
    view! {
        <span>
            <b class="text-lg">{number}</b>
            <span class="text-dim">" " {label}</span>
        </span>
    }
}

/// Busy and idle instances are always counted. Other states appear only when there are some.
fn instance_count(gpus: &[Gpu], state: State) -> impl IntoView + use<> {
    let count = gpus
        .iter()
        .flat_map(|gpu| &gpu.instances)
        .filter(|instance| instance.state() == state)
        .count();
    let is_shown = count > 0 || matches!(state, State::Busy | State::Idle);
    is_shown.then(|| figure(count, state.label()))
}

fn largest_that_fits(gpus: &[Gpu]) -> Option<impl IntoView + use<>> {
    let (gpu, profile) = gpus
        .iter()
        .filter(|gpu| gpu.is_open_to_changes())
        .filter_map(|gpu| {
            let profile = slices::largest_that_fits(gpu.board.as_ref()?, &gpu.layout())?;
            Some((gpu, profile))
        })
        // Unlike `max_by_key`, this picks the first of several equal GPUs.
        .min_by_key(|(_, profile)| Reverse((profile.memory_mib, profile.compute_slices)))?;
    Some(view! {
        <span class="text-dim sm:ml-auto">
            "Largest that fits now: "<b class="font-mono text-ink">{profile.name.clone()}</b>
            {format!(" on {}", gpu.id)}
        </span>
    })
}
