//! The numbers of the memory slices, above each run of GPUs that have the same number of them.

use leptos::prelude::*;
use migdeck_shared::{Board, GpuUuid};

use crate::components::grid_columns;
use crate::state::use_app;

/// Shows nothing if the GPU before this one has the same ruler.
#[component]
pub fn Ruler(uuid: GpuUuid) -> impl IntoView {
    let live = use_app().live;
    let slice_count = Memo::new(move |_| {
        let mut previous = None;
        for gpu in live.gpus.read().iter() {
            let count = gpu.board.as_ref().map(Board::memory_slices);
            if gpu.id.uuid == uuid {
                return if count == previous { None } else { count };
            }
            previous = count.or(previous);
        }
        None
    });
    move || {
        let count = slice_count.get()?;
        let numbers = (0..count).map(|slice| view! { <span>{slice}</span> });
        Some(view! {
            <div
                class="gpu-row border-t border-line py-1 text-[11px] text-dim first:border-0"
                aria-hidden="true"
            >
                <span class="max-md:hidden">"Memory slice"</span>
                <div class="slices font-mono" style:grid-template-columns=grid_columns(count)>
                    {numbers.collect_view()}
                </div>
            </div>
        })
    }
}
