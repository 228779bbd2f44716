//! Puts the advisor's layouts into the draft.

use leptos::prelude::*;
use migdeck_shared::advisor::AdvisedChange;
use migdeck_shared::draft::Edit;
use migdeck_shared::{Gpu, Layout, Mig, Mode, Shape};

use crate::browser;
use crate::components::Button;
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Explanation, ids, use_app};

/// Opens the GPUs page, where the edits are reviewed like any others.
#[component]
pub fn DraftButton(changes: Vec<AdvisedChange>) -> impl IntoView {
    let app = use_app();
    let navigator = use_navigator();
    let draft = move || match untrack(|| edits_for(app, &changes)) {
        Ok(edits) => {
            if app.editor.add_edits_despite_holds(edits) {
                navigator.open(Tab::Home);
                if let Some(first) = changes.first() {
                    browser::focus_soon(ids::gpu(&first.gpu.uuid));
                }
            }
        }
        Err(refusal) => app.editor.show_error(refusal),
    };
    view! {
        <div class="flex flex-wrap items-center gap-x-3 gap-y-1">
            <Button class="main" on_press=draft>
                "Draft this layout"
            </Button>
            <p class="text-[11px] text-dim">"Nothing changes until you review and apply it."</p>
        </div>
    }
}

/// An edit for each GPU that does not have its layout yet, in reality or in the draft.
fn edits_for(app: AppState, changes: &[AdvisedChange]) -> Result<Vec<Edit>, Explanation> {
    // Edits that wait for a hold to end count as drafted, or a second press would repeat them.
    let idle_gpus: Vec<Gpu> = app
        .live
        .gpus
        .read()
        .iter()
        .map(Gpu::without_holds)
        .collect();
    let once_idle = app.editor.draft.read().replay(&idle_gpus);
    let mut edits = Vec::new();
    for change in changes {
        let Some(gpu) = app.live.gpu(&change.gpu.uuid) else {
            return Err(Explanation::new(
                format!("{} is no longer in the machine.", change.gpu),
                "Reload the page for new advice.",
            ));
        };
        if !once_idle
            .layout_of(&gpu)
            .places()
            .eq(change.proposed.places())
        {
            let drafted = app.editor.replay.read().layout_of(&gpu);
            edits.push(edit_to(&gpu, &drafted, &change.proposed));
        }
    }
    Ok(edits)
}

fn edit_to(gpu: &Gpu, drafted: &Layout, proposed: &Layout) -> Edit {
    let shape = Shape {
        mig: Some(Mig::settled(Mode::On)),
        layout: proposed.clone(),
    };
    let mut edit = Edit::back_to(gpu, drafted, &shape);
    edit.label = format!("Use the suggested layout on {}", gpu.id);
    // The advisor does not look at compute instances. An instance that stays keeps its own, and a
    // new one gets a single one.
    for wanted in edit.parts.iter_mut().flat_map(|part| &mut part.add) {
        let live = gpu.instance(&wanted.place());
        wanted.split = live.map(|live| live.geometry().split());
    }
    edit
}
