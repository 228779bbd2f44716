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
    let has_failed = move || {
        outcome
            .get()
            .is_some_and(|outcome| outcome != Outcome::Applied)
    };
    let footer = move || {
        view! {
            <CloseButton />
            <Show when=has_failed>
                <PlanAgainButton />
            </Show>
        }
    };
    view! {
        <DialogFrame title=move || title(outcome.get()).to_owned() footer>
            <Show when=move || outcome.get().is_none() && !live.is_live()>
                <Notice message=not_live() />
            </Show>
            {sections}
        </DialogFrame>
    }
}

fn title(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        None => "Applying…",
        Some(Outcome::Applied) => "Applied, and read back",
        Some(Outcome::RolledBack) => "It failed, and was undone",
        Some(Outcome::Partial) => "Only partly applied",
        Some(Outcome::Refused) => "Refused: nothing was changed",
    }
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
        let outcome = finished.get()?.outcome?;
        Some(view! { <OutcomePill outcome /> })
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
        let failure = finished
            .problem
            .map(|message| view! { <Notice message tone="gone" /> });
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
            <Steps plan=plan.clone() reports=move || progress.get().steps />
            {move || view! { <Stages stages=progress.get().stages /> }}
            <div role="alert" class="*:mt-2">
                {problems}
            </div>
        </section>
    }
}
