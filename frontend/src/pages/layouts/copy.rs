//! Copies one GPU's layout to other GPUs.

use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::preset::PresetEntry;

use super::gpu_picker::GpuPicker;
use super::gpu_select::{GpuSelect, watch_selected_gpu};
use crate::state::use_app;

#[component]
pub fn CopyLayout() -> impl IntoView {
    let live = use_app().live;
    let source = watch_selected_gpu();
    let entries = Memo::new(move |_| match source.get() {
        Some(source) => vec![entry_for_others(&source, &live.gpus.read())],
        None => Vec::new(),
    });
    let name = move || {
        source
            .get()
            .map(|gpu| format!("the layout of {}", gpu.id))
            .unwrap_or_default()
    };
    let source_index = move || source.get().map(|gpu| gpu.id.index);
    view! {
        <GpuSelect label="Copy from" gpu=source />
        <Show when=move || source.read().is_some()>
            <GpuPicker name entries source=source_index />
        </Show>
    }
}

/// A preset entry that gives the layout of `source` to every other GPU.
fn entry_for_others(source: &Gpu, gpus: &[Gpu]) -> PresetEntry {
    let others = gpus
        .iter()
        .map(|gpu| gpu.id.index)
        .filter(|&index| index != source.id.index);
    PresetEntry {
        gpus: Some(others.collect()),
        filters: Vec::new(),
        ..PresetEntry::like(source, &source.shape())
    }
}
