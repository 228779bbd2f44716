//! The frame and the controls that the stages of the review dialog share.

use leptos::prelude::*;
use migdeck_shared::api::MAX_REASON_CHARS;
use migdeck_shared::draft::Draft;

use crate::components::{Button, Notice};
use crate::state::{Explanation, use_app};

pub const TITLE_ID: &str = "review-title";

#[component]
pub fn DialogFrame(
    #[prop(into)] title: Signal<String>,
    #[prop(into)] footer: ViewFn,
    children: Children,
) -> impl IntoView {
    view! {
        <h2
            id=TITLE_ID
            tabindex="-1"
            class="border-b border-line px-3 py-3.5 text-base font-semibold outline-0 sm:px-5"
        >
            {title}
        </h2>
        <div
            class="grid grid-cols-1 gap-4 overflow-y-auto px-3 py-4 -outline-offset-2 sm:px-5"
            tabindex="0"
            role="group"
            aria-label="Details"
        >
            {children()}
        </div>
        <div class="flex flex-wrap items-end justify-end gap-2 border-t border-line px-3 py-3 sm:px-5">
            {footer.run()}
        </div>
    }
}

#[component]
pub fn CloseButton() -> impl IntoView {
    let review = use_app().review;
    view! { <Button on_press=move || review.close()>"Close"</Button> }
}

/// If every edit has a conflict there is nothing left to plan, so it offers to discard them instead.
#[component]
pub fn PlanAgainButton() -> impl IntoView {
    let review = use_app().review;
    let is_all_conflicts = move || {
        let replay = review.replay.read();
        replay.plans.is_empty() && !replay.conflicts.is_empty()
    };
    let discard = move || {
        review.update_draft(Draft::discard);
        review.close();
    };
    let discard_button = move || {
        view! {
            <Button class="main" on_press=discard>
                "Discard the edits"
            </Button>
        }
    };
    view! {
        <Show when=move || !is_all_conflicts() fallback=discard_button>
            <Button
                class="main"
                disabled_reason=move || review.obstacle_to_planning_again()
                on_press=move || review.plan()
            >
                "Plan again"
            </Button>
        </Show>
    }
}

#[component]
pub fn ReasonField() -> impl IntoView {
    let review = use_app().review;
    view! {
        <label class="mb-1 grid w-full gap-1">
            <span>
                <b>"Reason"</b>
                <span class="text-dim">" for the audit log"</span>
            </span>
            <input
                class="field"
                maxlength=MAX_REASON_CHARS
                placeholder="Why is this change needed?"
                autocomplete="off"
                bind:value=review.reason
            />
        </label>
    }
}

/// Shows why the change can't be sent, or else why the daemon refused it.
#[component]
pub fn ObstacleAlert(
    obstacle: Memo<Option<Explanation>>,
    #[prop(optional)] children: Option<Children>,
) -> impl IntoView {
    let review = use_app().review;
    let notice = move || {
        let message = obstacle
            .get()
            .or(review.refusal.get().map(Explanation::from))?;
        Some(view! { <Notice message tone="gone" /> })
    };
    view! {
        <div role="alert" class="w-full *:mb-1">
            {notice}
            {children.map(|children| children())}
        </div>
    }
}
