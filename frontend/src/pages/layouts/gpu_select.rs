//! Chooses the GPU that a view is about, with the `gpu` query parameter.

use leptos::prelude::*;
use migdeck_shared::{Gpu, GpuUuid, Place};

use crate::components::{Badge, Select, SelectOption, layout_grid};
use crate::navigation::use_navigator;
use crate::state::use_app;

/// The GPU that the address names, or else the first one that has MIG.
pub fn watch_selected_gpu() -> Memo<Option<Gpu>> {
    let live = use_app().live;
    let navigator = use_navigator();
    Memo::new(move |_| {
        let gpus = live.gpus.read();
        let with_mig = || gpus.iter().filter(|gpu| gpu.mig.is_some());
        let uuid = navigator.param("gpu").map(GpuUuid::from);
        let named = with_mig().find(|gpu| uuid.as_ref() == Some(&gpu.id.uuid));
        named.or_else(|| with_mig().next()).cloned()
    })
}

/// A list of the GPUs that have MIG, beside the current layout of the selected one.
#[component]
pub fn GpuSelect(label: &'static str, gpu: Memo<Option<Gpu>>) -> impl IntoView {
    let live = use_app().live;
    let navigator = use_navigator();
    let options = move || {
        live.gpus
            .read()
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(|gpu| SelectOption::of_gpu(&gpu.id))
            .collect::<Vec<_>>()
    };
    let value = move || {
        gpu.get()
            .map(|gpu| gpu.id.uuid.to_string())
            .unwrap_or_default()
    };
    let on_change = move |uuid: String| navigator.set_params(&[("gpu", &uuid)]);
    let current_layout = move || {
        let Some(gpu) = gpu.get() else {
            let note = "None of the GPUs supports MIG. See the GPUs page for details.";
            return view! { <p class="text-dim">{note}</p> }.into_any();
        };
        let badge_of = |place: &Place| Badge::of_instance(&gpu.all_holds(), place);
        layout_grid(
            "Current layout",
            gpu.board.as_ref(),
            &gpu.shape(),
            &badge_of,
        )
        .into_any()
    };
    view! {
        <div class="card grid grid-cols-1 items-end gap-3 p-3 md:grid-cols-[16rem_1fr]">
            <Select label options value on_change />
            {current_layout}
        </div>
    }
}
