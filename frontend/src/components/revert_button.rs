//! Planning a return to an earlier layout.

use leptos::prelude::*;
use migdeck_shared::draft::{DropRefusal, Edit};
use migdeck_shared::{GpuUuid, Shape};

use crate::browser;
use crate::components::Button;
use crate::navigation::{Tab, use_navigator};
use crate::state::{Page, ids, page};

/// Adds the return to the draft, and goes to the GPUs, where it is reviewed as any other edit is.
#[component]
pub fn ReturnButton(uuid: GpuUuid, shape: Shape, words: &'static str) -> impl IntoView {
    let (Page { live, editor, .. }, navigator) = (page(), use_navigator());
    let plan_it = move || {
        let object = |cause: &str, advice: &str| {
            editor.objection.set(Some(DropRefusal {
                cause: cause.into(),
                advice: advice.into(),
            }))
        };
        match live.gpu(&uuid) {
            None => object(
                "This GPU is no longer there.",
                "The GPUs page shows those that are.",
            ),
            Some(gpu) if gpu.shape().matches(&shape) => object(
                &format!("{} has this layout now.", gpu.id),
                "There is nothing to plan.",
            ),
            Some(gpu) => {
                let drafted = editor.replay.read().layout_of(&gpu);
                if editor.edit(Edit::back_to(&gpu, &drafted, &shape)) {
                    navigator.open(Tab::Home);
                    browser::focus_soon(ids::gpu(&uuid));
                }
            }
        }
    };
    view! {
        <Button class="small" on_press=move || untrack(&plan_it)>
            {words}
        </Button>
    }
}
