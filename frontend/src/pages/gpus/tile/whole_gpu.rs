//! Fills the grid of a GPU that has MIG off, or has no MIG.

use leptos::prelude::*;
use migdeck_shared::{Gpu, Mode, State, planner};

use super::content::{Caption, TileLines, Usage};
use crate::pages::gpus::page_data::use_page_data;
use crate::state::{AppState, use_app};

#[component]
pub fn WholeGpu(gpu: Memo<Gpu>) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let data = use_page_data();
    let state = Memo::new(move |_| State::of(&gpu.read().holds));
    let caption = Memo::new(move |_| {
        let gpu = gpu.read();
        let holds: Vec<_> = gpu.holds.iter().collect();
        Caption::of_holds(&gpu, None, &holds, data)
            .unwrap_or_else(|| Caption::idle(advice(&gpu, live.can_edit())))
    });
    let usage = Memo::new(move |_| {
        if state.get() != State::Busy {
            return None;
        }
        live.with_telemetry(&gpu.read().id.uuid, |gpu| {
            Some(Usage {
                memory: gpu.telemetry.memory.map(|memory| memory.percent()),
                sm: gpu.telemetry.utilisation_percent,
            })
        })
    });
    let is_found = move || {
        let is_found = data.query.get()?.finds_whole_gpu(&gpu.read());
        Some(is_found.to_string())
    };
    view! {
        <button
            type="button"
            class="tile col-span-full"
            data-tone=move || state.get().label()
            data-found=is_found
            on:click=move |_| editor.select(&gpu.get_untracked(), None)
        >
            <span class="sr-only">{move || format!("Whole GPU, {},", state.get().label())}</span>
            <TileLines caption usage>
                <span class="truncate">{move || why_not_partitioned(&gpu.read())}</span>
            </TileLines>
        </button>
    }
}

fn why_not_partitioned(gpu: &Gpu) -> String {
    match gpu.mode() {
        None => planner::no_mig(gpu).message,
        Some(Mode::On) => "MIG will be off.".into(),
        Some(Mode::Off) => "MIG is off.".into(),
    }
}

/// What can be done with an idle GPU.
fn advice(gpu: &Gpu, can_edit: bool) -> &'static str {
    if gpu.mode() != Some(Mode::Off) || !can_edit {
        "one whole device"
    } else if gpu.read_only {
        "This GPU is read-only, so migdeck can't enable MIG."
    } else if gpu.board.is_some() {
        "Drop a profile here to enable MIG and create the instance."
    } else {
        "This driver lists profiles only when MIG is on. Select the GPU to enable it."
    }
}
