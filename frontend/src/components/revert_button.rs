//! The button that drafts the change back to an earlier layout.

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::{GpuUuid, Shape};

use super::Button;
use crate::browser;
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Explanation, ids, use_app};

/// Adds the change to the draft, and opens the GPUs page, where it is reviewed like any edit.
#[component]
pub fn RevertButton(uuid: GpuUuid, shape: Shape, label: &'static str) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let navigator = use_navigator();
    let revert = move || {
        let Some(gpu) = untrack(|| live.gpu(&uuid)) else {
            editor.show_error(Explanation::new(
                "This GPU is no longer in the machine.",
                "Open the GPUs page to see the current GPUs.",
            ));
            return;
        };
        if gpu.shape().matches(&shape) {
            let cause = format!("{} already has this layout.", gpu.id);
            editor.show_error(Explanation::new(cause, "There is nothing to revert."));
            return;
        }
        let drafted = editor.replay.read_untracked().layout_of(&gpu);
        if editor.add_edit(Edit::back_to(&gpu, &drafted, &shape)) {
            navigator.open(Tab::Home);
            browser::focus_soon(ids::gpu(&uuid));
        }
    };
    view! {
        <Button class="small" on_press=revert>
            {label}
        </Button>
    }
}
