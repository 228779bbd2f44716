//! The Layouts page: presets, copying one GPU's layout, and the gallery of possible layouts.
//!
//! Each of them opens a review of its own, and leaves the draft of the GPUs page alone.

mod copy;
mod gallery;
mod gpu_picker;
mod gpu_select;
mod preset_card;
mod presets;
mod save_form;
mod saved_presets;
mod schedule_form;
mod schedules;

use leptos::prelude::*;
use migdeck_shared::draft::{Edit, Replay};
use migdeck_shared::{GpuPlan, text};

use self::copy::CopyLayout;
use self::gallery::Gallery;
use self::presets::Presets;
use self::schedules::Schedules;
use crate::components::{PageFrame, SubTabs};
use crate::navigation::{Tab, use_navigator};
use crate::state::Review;

const VIEWS: &[(&str, &str)] = &[
    ("", "Presets"),
    ("copy", "Copy a layout"),
    ("gallery", "Gallery"),
    ("schedules", "Schedules"),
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
        "schedules" => view! { <Schedules /> }.into_any(),
        _ => view! { <Presets /> }.into_any(),
    };
    let description = move || {
        let sentence = match current.get().as_str() {
            "schedules" => "Give GPUs a complete layout at set times of the week.",
            _ => {
                "Give GPUs a complete layout in one step. You review each change before it is applied."
            }
        };
        sentence.to_owned()
    };
    view! {
        <PageFrame title="Layouts" description>
            <SubTabs tab=Tab::Layouts views=VIEWS current />

            {content}
        </PageFrame>
    }
}

/// Opens the review of exactly these plans. The draft of the GPUs page is not part of it.
fn review_plans(review: Review, layout_name: &str, plans: &[GpuPlan]) {
    let what = format!("Apply {}", text::escape_unsafe(layout_name));
    review.start_with(Edit::following(&what, plans, &Replay::default()));
}
