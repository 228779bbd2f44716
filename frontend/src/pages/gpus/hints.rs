//! Suggested edits. They are below the GPUs, so that a new one moves no grid under the pointer.

use leptos::prelude::*;
use migdeck_shared::hints::{self, Hint};
use migdeck_shared::history::History;
use migdeck_shared::{Gpu, GpuId};

use super::page_data::use_page_data;
use crate::browser;
use crate::components::{Button, Section, WhenIdleButton};
use crate::state::{AppState, ids, use_app};

#[derive(Clone, PartialEq)]
pub struct GpuHint {
    gpu: GpuId,
    hint: Hint,
}

/// The hints for the GPUs that the draft does not change.
pub fn watch_hints() -> Memo<Vec<GpuHint>> {
    let AppState { live, editor, .. } = use_app();
    let history = use_page_data().history;
    // Finding hints is slow, so it has its own memo that does not depend on the draft.
    let all_hints: Memo<Vec<GpuHint>> = Memo::new(move |_| {
        if !live.can_edit() {
            return Vec::new();
        }
        let history = history.read();
        live.gpus
            .read()
            .iter()
            .flat_map(|gpu| hints_for(gpu, &history))
            .collect()
    });
    Memo::new(move |_| {
        let mut hints = all_hints.get();
        hints.retain(|hint| editor.replay.read().plan_of(&hint.gpu.uuid).is_none());
        hints
    })
}

fn hints_for(gpu: &Gpu, history: &History) -> Vec<GpuHint> {
    hints::hints(gpu, history)
        .into_iter()
        .map(|hint| GpuHint {
            gpu: gpu.id.clone(),
            hint,
        })
        .collect()
}

#[component]
pub fn Hints(hints: Memo<Vec<GpuHint>>) -> impl IntoView {
    let rows = move || hints.get().into_iter().map(hint_row).collect_view();
    view! {
        <Show when=move || !hints.read().is_empty()>
            <Section
                title="Suggestions"
                description="Nothing changes until you apply a plan."
                attr:id=ids::HINTS
                attr:tabindex="-1"
            >
                <ul class="grid grid-cols-1 gap-2">{rows}</ul>
            </Section>
        </Show>
    }
}

fn hint_row(GpuHint { gpu, hint }: GpuHint) -> impl IntoView {
    let editor = use_app().editor;
    let gpu_name = gpu.to_string();
    let edit = hint.edit;
    let button = if hint.is_held {
        view! { <WhenIdleButton class="small shrink-0" edit=Some(edit) /> }.into_any()
    } else {
        let tooltip = edit.label.clone();
        let add_to_draft = move || {
            if editor.add_edit(edit.clone()) {
                browser::focus_soon(ids::gpu(&gpu.uuid));
            }
        };
        view! {
            <Button class="small shrink-0" attr:title=tooltip on_press=add_to_draft>
                "Add to draft"
            </Button>
        }
        .into_any()
    };
    view! {
        <li class="flex items-center gap-3 border-t border-line pt-2">
            <p class="grow">
                <b class="mr-1.5">{gpu_name}</b>
                " "
                {hint.text}
            </p>
            {button}
        </li>
    }
}
