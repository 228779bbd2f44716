//! The ruler under a grid: each memory slice's number, and a bar for its compute slice.

use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::slices::{Slice, Slices};

use crate::components::grid_columns;

#[component]
pub fn Ruler(gpu: Memo<Gpu>, slices: Slices) -> impl IntoView {
    let columns = grid_columns(slices.memory.len() as u8);
    let summary = slices.summary();
    let marks = move || {
        let gpu = gpu.read();
        (0..slices.memory.len())
            .map(|index| mark(&gpu, &slices, index))
            .collect_view()
    };
    view! {
        <div
            class="slices mt-1 font-mono text-[10px] text-dim"
            style:grid-template-columns=columns
            role="img"
            aria-label=summary
        >
            {marks}
        </div>
    }
}

fn mark(gpu: &Gpu, slices: &Slices, index: usize) -> impl IntoView + use<> {
    let bar = slices
        .compute
        .get(index)
        .map(|slice| compute_bar(gpu, index, slice));
    // The first memory slice that has no compute slice has room for the caption.
    let has_caption = index == slices.compute.len();
    let caption = has_caption
        .then(|| view! { <span class="ml-auto font-sans @max-[4.2rem]:hidden">"← compute"</span> });
    view! { <span class="@container flex items-center gap-1.5 pr-1">{index}{bar}{caption}</span> }
}

fn compute_bar(gpu: &Gpu, index: usize, slice: &Slice) -> impl IntoView + use<> {
    let (class, label) = match slice {
        Slice::Taken(_) => ("bg-(--rim) opacity-40", "taken"),
        Slice::Free => ("border border-line", "free"),
        Slice::Stranded => ("hatched border border-line text-ink", "stranded"),
    };
    let tone = match slice {
        Slice::Taken(place) => gpu
            .instance(place)
            .map_or("new", |instance| instance.state().label()),
        Slice::Free | Slice::Stranded => "idle",
    };
    let stranded_label = (*slice == Slice::Stranded)
        .then(|| view! { <span class="font-sans @max-[4.5rem]:hidden">"stranded"</span> });
    view! {
        <span
            class=format!("h-1.5 grow rounded-full {class}")
            data-tone=tone
            title=format!("Compute slice {index}: {label}")
        />
        {stranded_label}
    }
}
