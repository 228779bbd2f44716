//! The buttons that split an instance into compute instances.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::{Gpu, Place, planner, text};

use crate::components::Button;
use crate::state::use_app;

/// The size of each compute instance, in slices.
type Split = Vec<u8>;

#[component]
pub fn Splits(gpu: Memo<Gpu>, place: StoredValue<Place>) -> impl IntoView {
    let editor = use_app().editor;
    let drafted = Memo::new(move |_| {
        let layout = editor.replay.read().layout_of(&gpu.read());
        Some(layout.get(&place.read_value())?.split())
    });
    let splits = Memo::new(move |_| planner::full_splits(&gpu.read(), &place.read_value()));
    let has_alternative = move || {
        splits
            .get()
            .into_iter()
            .any(|split| Some(split) != drafted.get())
    };
    let button = move |(index, split): (usize, Split)| {
        let is_whole = index == 0 && split.len() == 1;
        let label = if is_whole {
            "Whole".to_owned()
        } else {
            text::split(&split)
        };
        view! { <SplitButton gpu place drafted split label /> }
    };
    view! {
        <Show when=has_alternative>
            <h3 class="caption">"Compute instances"</h3>
            <div class="flex flex-wrap gap-1.5" role="group" aria-label="Split">
                {move || splits.get().into_iter().enumerate().map(button).collect_view()}
            </div>
            <p class="mt-1.5 text-[11px] text-dim">
                "Compute instances have SMs of their own, and share the instance's memory."
            </p>
        </Show>
    }
}

#[component]
fn SplitButton(
    gpu: Memo<Gpu>,
    place: StoredValue<Place>,
    drafted: Memo<Option<Split>>,
    split: Split,
    label: String,
) -> impl IntoView {
    let editor = use_app().editor;
    let split = StoredValue::new(split);
    let edit = move || Edit::split(&gpu.read(), &place.read_value(), split.get_value());
    let is_drafted = move || drafted.get() == Some(split.get_value());
    let add_to_draft = move || {
        if !untrack(is_drafted) {
            editor.add_edit(untrack(edit));
        }
    };
    view! {
        <Button
            class="small font-mono"
            attr:aria-pressed=move || is_drafted().to_string()
            disabled_reason=move || editor.refusal_of(&edit())
            on_press=add_to_draft
        >
            {label}
        </Button>
    }
}
