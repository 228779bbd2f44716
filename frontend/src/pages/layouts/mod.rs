//! The Layouts page: presets, copying one GPU's layout, and the gallery of possible layouts.
//!
//! Each of them adds an edit to the draft, and then opens the review.

mod copy;
mod gallery;
mod gpu_picker;
mod gpu_select;
mod preset_card;
mod presets;
mod save_form;

use leptos::prelude::*;
use migdeck_shared::draft::Edit;
use migdeck_shared::{GpuPlan, text};

use self::copy::CopyLayout;
use self::gallery::Gallery;
use self::presets::Presets;
use crate::components::{Button, PageFrame, SubTabs};
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, ids, use_app};

const VIEWS: &[(&str, &str)] = &[
    ("", "Presets"),
    ("copy", "Copy a GPU"),
    ("gallery", "Gallery"),
];

#[component]
pub fn LayoutsPage() -> impl IntoView {
    let navigator = use_navigator();
    let current = Memo::new(move |_| {
        navigator
            .param("view")
            .filter(|view| VIEWS.iter().any(|(known, _)| known == view))
            .unwrap_or_default()
    });
    let content = move || match current.get().as_str() {
        "copy" => view! { <CopyLayout /> }.into_any(),
        "gallery" => view! { <Gallery /> }.into_any(),
        _ => view! { <Presets /> }.into_any(),
    };
    view! {
        <PageFrame
            title="Layouts"
            description="Whole layouts at once. Nothing changes until you apply a plan."
        >
            <SubTabs tab=Tab::Layouts views=VIEWS current />
            <ExistingDraft />
            {content}
        </PageFrame>
    }
}

/// A review that starts on this page includes the existing draft, so the user must see that draft.
#[component]
fn ExistingDraft() -> impl IntoView {
    let AppState { editor, review, .. } = use_app();
    let summary = Memo::new(move |_| {
        let plans = &editor.replay.read().plans;
        (!plans.is_empty()).then(|| GpuPlan::summarise(plans))
    });
    view! {
        <Show when=move || summary.read().is_some()>
            <section
                class="notice flex flex-wrap items-center gap-2"
                data-tone="new"
                aria-label="Draft"
            >
                <p class="grow">
                    <b>"In your draft: "</b>
                    {move || summary.get()}
                </p>
                <Button class="small" on_press=move || editor.discard()>
                    "Discard"
                </Button>
                <Button
                    class="small"
                    attr:id=ids::REVIEW_BUTTON
                    disabled_reason=move || review.obstacle_to_planning()
                    on_press=move || review.start()
                >
                    "Review plan"
                </Button>
            </section>
        </Show>
    }
}

/// Adds plans to the draft as one edit, and opens the review.
fn draft_and_review(app: AppState, layout_name: &str, plans: &[GpuPlan]) {
    let AppState { editor, review, .. } = app;
    let label = format!("Apply {}", text::escape_unsafe(layout_name));
    let edit = Edit::following(&label, plans, &editor.replay.read_untracked());
    if !editor.add_edit(edit) {
        return;
    }
    match untrack(|| review.obstacle_to_planning()) {
        Some(obstacle) => editor.show_error(obstacle),
        None => review.start(),
    }
}
