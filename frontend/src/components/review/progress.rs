//! An operation's steps as they run, and its outcome.

use leptos::prelude::*;
use migdeck_shared::api::{GpuProgress, Operation, Outcome};

use super::parts::{CloseButton, DialogFrame, PlanAgainButton};
use crate::components::{BeforeAndAfter, Notice, OutcomePill, Stages, Steps};
use crate::navigation::audit_entry_href;
use crate::state::{AppState, Explanation, ReviewStage, use_app};

#[component]
pub fn OperationProgress(initial: Operation) -> impl IntoView {
    let AppState { live, review, .. } = use_app();
    let initial_gpus = initial.gpus.clone();
    let operation = Memo::new(move |last: Option<&Operation>| match review.stage.get() {
        ReviewStage::Applying(operation) => operation,
        _ => last.unwrap_or(&initial).clone(),
    });
    let outcome = Memo::new(move |_| operation.read().outcome);
    let sections = initial_gpus
        .into_iter()
        .enumerate()
        .map(|(index, initial)| {
            let progress =
                Memo::new(move |_| operation.read().gpus.get(index).unwrap_or(&initial).clone());
            view! { <GpuSection progress /> }
        })
        .collect_view();
    let has_failed = move || has_failure(&operation.read());
    let footer = move || {
        view! {
            <CloseButton />
            <Show when=has_failed>
                <PlanAgainButton />
            </Show>
        }
    };
    view! {
        <DialogFrame title=move || title(&operation.read()).to_owned() footer>
            <Show when=move || outcome.get().is_none() && !live.is_live()>
                <Notice message=not_live() />
            </Show>
            {sections}
        </DialogFrame>
    }
}

fn title(operation: &Operation) -> &'static str {
    match operation.outcome {
        None => "Applying…",
        Some(Outcome::Applied) => "Applied and verified",
        Some(Outcome::RolledBack) => "The change failed and was undone",
        Some(Outcome::Partial) if !has_failure(operation) => "The new MIG mode is pending",
        Some(Outcome::Partial) => "The change was only partly applied",
        Some(Outcome::Refused) => "Refused: nothing was changed",
    }
}

/// A mode that waits for a reset or a reboot is no failure.
fn has_failure(operation: &Operation) -> bool {
    let has_failed = |gpu: &GpuProgress| gpu.outcome != Some(Outcome::Applied) && !gpu.is_pending();
    operation.outcome.is_some() && operation.gpus.iter().any(has_failed)
}

fn not_live() -> Explanation {
    Explanation::new(
        "The page is not live, so these steps may be out of date.",
        "The operation doesn't depend on the page. Its outcome appears when the daemon is back.",
    )
}

#[component]
fn GpuSection(progress: Memo<GpuProgress>) -> impl IntoView {
    let review = use_app().review;
    let plan = progress.get_untracked().plan;
    let finished =
        Memo::new(move |_| Some(progress.get()).filter(|progress| progress.outcome.is_some()));
    let outcome_pill = move || {
        let finished = finished.get()?;
        let outcome = finished.outcome?;
        Some(view! { <OutcomePill outcome is_pending=finished.is_pending() /> })
    };
    let audit_link = move || {
        let id = finished.get()?.entry?;
        Some(view! {
            <a class="link ml-auto" href=audit_entry_href(id) on:click=move |_| review.close()>
                {format!("Audit entry {id}")}
            </a>
        })
    };
    let layouts = move || {
        let plan = progress.get_untracked().plan;
        let read_back = finished.get().and_then(|finished| finished.result);
        let after = read_back.unwrap_or_else(|| plan.after.clone());
        view! { <BeforeAndAfter plan after /> }
    };
    let problems = move || {
        let finished = finished.get()?;
        let tone = if finished.is_pending() {
            "unknown"
        } else {
            "gone"
        };
        let failure = finished
            .problem
            .map(|message| view! { <Notice message tone /> });
        let warnings = finished
            .afterwards
            .into_iter()
            .map(|message| view! { <Notice message /> });
        Some((failure, warnings.collect_view()))
    };
    view! {
        <section>
            <h3 class="mb-2 flex flex-wrap items-center gap-2">
                <b>{plan.gpu.to_string()}</b>
                <span class="text-dim">{plan.gpu.model().to_owned()}</span>
                {outcome_pill}
                {audit_link}
            </h3>
            {layouts}
            <Steps
                plan=plan.clone()
                reports=move || progress.get().steps
                is_pending=move || progress.read().is_pending()
            />
            {move || view! { <Stages stages=progress.get().stages /> }}
            <div role="alert" class="*:mt-2">
                {problems}
            </div>
        </section>
    }
}
