//! A GPU's grid of slices, with the draft drawn over the live layout.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Gpu, GpuPlan, Mode, Place, text};

use super::drop_zones::{DropPreview, DropZones};

use super::tile::{Tile, WholeGpu};
use crate::components::{column_span, columns_of, grid_columns};
use crate::state::use_app;

#[component]
pub fn Grid(
    gpu: Memo<Gpu>,
    plan: Memo<Option<GpuPlan>>,
    queued: Memo<Vec<GpuPlan>>,
) -> impl IntoView {
    let drafted = Memo::new(move |_| match plan.get() {
        Some(plan) => plan.after,
        None => gpu.read().shape(),
    });
    let board = Memo::new(move |_| gpu.read().board.clone());
    let slice_count = Memo::new(move |_| board.get().map_or(1, |board| board.memory_slices()));
    // `None` if the draft leaves MIG off.
    let slices = Memo::new(move |_| {
        let drafted = drafted.read();
        if drafted.mig?.current != Mode::On {
            return None;
        }
        Some(Slices::of(board.read().as_ref()?, &drafted.layout))
    });
    let places: Memo<Vec<Place>> =
        Memo::new(move |_| drafted.read().layout.places().cloned().collect());
    // The slices of a GPU that could not be read must not look free.
    let is_unread = move || gpu.with(|gpu| gpu.problem.is_some() && gpu.instances.is_empty());
    let unused_slices = move || {
        let numbered = (0..).zip(slices.get()?.memory);
        Some(
            numbered
                .map(|(index, slice)| unused_slice(index, slice))
                .collect_view(),
        )
    };
    view! {
        <div class="relative" class:hidden=is_unread>
            // `state::input` reads the data attributes to find the slice under the pointer.
            <div
                class="slices min-h-[58px]"
                style:grid-template-columns=move || grid_columns(slice_count.get())
                data-gpu=move || gpu.read().id.uuid.to_string()
                data-slices=slice_count
            >
                <Show when=move || slices.read().is_none()>
                    <WholeGpu gpu />
                </Show>
                {unused_slices}
                <For each=move || places.get() key=Place::clone let:place>
                    <Tile gpu drafted queued place />
                </For>
                <DropZones gpu />
            </div>
            <DropPreview gpu slice_count />
            <DestroyedInstances gpu plan slice_count />

        </div>
    }
}

fn unused_slice(index: u8, slice: Slice) -> Option<impl IntoView> {
    let (label, narrow_label) = match slice {
        Slice::Taken(_) => return None,
        Slice::Free => ("free", "free"),
        Slice::Stranded => ("stranded", "✕"),
    };
    let is_stranded = slice == Slice::Stranded;
    let tooltip = is_stranded
        .then_some("No profile can use this slice while its neighbours stay as they are.");
    Some(view! {
        <div
            class="slot"
            class:hatched=is_stranded
            title=tooltip
            style:grid-column=column_span(index, 1)
        >
            <span class="@max-[3.2rem]:sr-only">{label}</span>
            <span class="@[3.2rem]:hidden" aria-hidden="true">
                {narrow_label}
            </span>
        </div>
    })
}

/// A row under the grid, with the live instances that the draft destroys.
#[component]
fn DestroyedInstances(
    gpu: Memo<Gpu>,
    plan: Memo<Option<GpuPlan>>,
    slice_count: Memo<u8>,
) -> impl IntoView {
    let destroyed = Memo::new(move |_| {
        let Some(plan) = plan.get() else {
            return Vec::new();
        };
        let places = plan.before.layout.places();
        places
            .filter(|place| plan.after.layout.get(place).is_none())
            .cloned()
            .collect()
    });
    view! {
        <div class="slices" style:grid-template-columns=move || grid_columns(slice_count.get())>
            <For each=move || destroyed.get() key=Place::clone let:place>
                <DestroyedInstance gpu place />
            </For>
        </div>
    }
}

/// Pressing it takes the destruction out of the draft.
#[component]
fn DestroyedInstance(gpu: Memo<Gpu>, place: Place) -> impl IntoView {
    let editor = use_app().editor;
    let board = gpu.read_untracked().board.clone()?;
    let profile = place.profile.clone();
    let label = format!(
        "Destroy {}. Press to keep it",
        text::place(Some(&board), &place)
    );
    let columns = columns_of(&board, &place);
    let keep = move |_| {
        let gpu = gpu.get_untracked();
        let drafted = editor.replay.read_untracked().layout_of(&gpu);
        editor.add_edit(Edit::keep(&gpu, &drafted, &place));
    };
    Some(view! {
        <button
            type="button"
            class="hatched @container row-start-1 mt-1 h-5 truncate rounded-[5px] border \
            border-gone px-1.5 text-left text-[11px] text-gone"
            style:grid-column=columns
            title=label.clone()
            on:click=keep
        >
            <span class="sr-only">{label.clone()}</span>
            <span aria-hidden="true">
                "− "<span class="@max-[3rem]:hidden">"Destroy "</span>
                <s class="@max-[6.5rem]:hidden">{profile}</s>
            </span>
        </button>
    })
}
