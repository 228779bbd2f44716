//! The bar at the bottom: what the draft would do, its conflicts, and the button for the review.

use leptos::prelude::*;
use migdeck_shared::draft::Conflict;
use migdeck_shared::{Code, GpuPlan, text};

use crate::components::{Button, LastError, Notice, WhenIdleButton};
use crate::state::{AppState, Explanation, ids, use_app};

#[component]
pub fn DraftBar() -> impl IntoView {
    let editor = use_app().editor;
    let conflicts = Memo::new(move |_| editor.replay.read().conflicts.clone());
    view! {
        <section
            class="sticky bottom-0 z-30 border-t border-line bg-card px-2 py-1.5 sm:px-5"
            aria-label="Draft"
        >
            <div role="alert" class="grid max-h-[35dvh] gap-2 overflow-y-auto *:last:mb-2.5">
                {move || conflicts.get().into_iter().map(conflict_notice).collect_view()}
                <LastError />
            </div>
            <div class="flex flex-wrap items-center gap-x-3.5 gap-y-1.5">
                <DraftSummary />
                <div class="ml-auto flex gap-2 whitespace-nowrap max-sm:text-xs">
                    <HistoryButtons />
                    <ReviewButton />
                </div>
            </div>
        </section>
    }
}

fn conflict_notice(conflict: Conflict) -> impl IntoView {
    let editor = use_app().editor;
    let message = Explanation::new(
        format!("Conflict: {}", conflict.label),
        format!(
            "{} This edit is left out of the plan.",
            conflict.problem.message
        ),
    );
    let is_held = conflict.problem.code == Code::Held;
    let position = conflict.position;
    let drop_edit = move || editor.draft.update(|draft| draft.drop_edit(position));
    view! {
        <Notice message>
            {is_held.then(|| view! { <WhenIdleButton class="small shrink-0" /> })}
            <Button class="small shrink-0" on_press=drop_edit>
                "Discard the edit"
            </Button>
        </Notice>
    }
}

#[component]
fn HistoryButtons() -> impl IntoView {
    let editor = use_app().editor;
    let has_no_edits = move || editor.draft.read().last().is_none();
    let has_no_undone_edits = move || editor.draft.read().next().is_none();
    view! {
        <Button
            disabled_reason=move || has_no_edits().then(|| nothing_to("undo"))
            repeats=true
            on_press=move || editor.undo()
        >
            "Undo"
        </Button>
        <Button
            disabled_reason=move || has_no_undone_edits().then(|| nothing_to("redo"))
            repeats=true
            on_press=move || editor.redo()
        >
            "Redo"
        </Button>
        <Button
            disabled_reason=move || has_no_edits().then(|| nothing_to("discard"))
            on_press=move || editor.discard()
        >
            "Discard"
        </Button>
    }
}

fn nothing_to(verb: &str) -> Explanation {
    Explanation::new(
        format!("There is nothing to {verb}."),
        "Drag a profile onto a GPU to begin a draft.",
    )
}

#[component]
fn ReviewButton() -> impl IntoView {
    let AppState {
        editor,
        review,
        drag,
        ..
    } = use_app();
    let is_applying = Memo::new(move |_| review.running_operation.read().is_some());
    let disabled_reason = move || {
        if is_applying.get() {
            None
        } else {
            review.obstacle_to_planning()
        }
    };
    let open = move || {
        drag.clear();
        editor.clear_error();
        if is_applying.get_untracked() {
            review.is_open.set(true);
        } else {
            review.start();
        }
    };
    view! {
        <Button class="main" attr:id=ids::REVIEW_BUTTON disabled_reason on_press=open>
            {move || if is_applying.get() { "Show progress" } else { "Review plan" }}
        </Button>
    }
}

/// Says what a click or a key has picked up, or else what the draft changes.
#[component]
fn DraftSummary() -> impl IntoView {
    let AppState { editor, drag, .. } = use_app();
    move || {
        if let Some(item) = drag.item.get()
            && !drag.follows_pointer()
        {
            return view! { <PickedUp profile=item.profile /> }.into_any();
        }
        let plans = &editor.replay.read().plans;
        if plans.iter().all(|plan| plan.steps.is_empty()) {
            return view! { <EmptyDraft /> }.into_any();
        }
        describe_changes(plans).into_any()
    }
}

#[component]
fn PickedUp(profile: String) -> impl IntoView {
    let drag = use_app().drag;
    view! {
        <p>
            <b class="font-mono">{profile}</b>
            " is selected. "
            <span class="text-dim">"Choose one of the outlined places."</span>
        </p>
        <Button class="small" on_press=move || drag.cancel()>
            "Cancel"
        </Button>
    }
}

#[component]
fn EmptyDraft() -> impl IntoView {
    view! {
        <p class="text-dim">
            "No changes drafted. "
            <span class="max-sm:hidden">
                "Drag a profile onto a GPU, or click one and then a place."
            </span>
        </p>
    }
}

fn describe_changes(plans: &[GpuPlan]) -> impl IntoView + use<> {
    let step_count = plans.iter().map(|plan| plan.steps.len()).sum();
    let changes = plans.iter().map(|plan| match plans {
        [_] => plan.describe_briefly(),
        _ => format!("{}: {}", plan.gpu, plan.describe_briefly()),
    });
    let changes: Vec<String> = changes.collect();
    let changed_gpus = text::gpus(plans.iter().map(|plan| plan.gpu.index));
    view! {
        <b>{format!("{} on {changed_gpus}", text::count(step_count, "change"))}</b>
        <span class="min-w-0 flex-1 basis-40 truncate max-sm:hidden">
            <span class="mr-3 font-mono text-xs">{changes.join("; ")}</span>
            <span class="text-dim">"No running work is affected"</span>
        </span>
    }
}
