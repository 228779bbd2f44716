//! An operation's steps as they happen, and how it ended.

use leptos::prelude::*;
use migdeck_shared::api::{Operation, Outcome};
use migdeck_shared::draft::DropRefusal;

use super::{Close, Frame, PlanAgain};
use crate::components::{BeforeAndAfter, Notice, OutcomePill, Stages, Steps};
use crate::navigation::audit_entry_href;
use crate::state::{Page, Stage, Status, page};

#[component]
pub fn Operating() -> impl IntoView {
    let Page { live, review, .. } = page();
    let operation = Memo::new(
        move |last: Option<&Option<Operation>>| match review.stage.get() {
            Stage::Operating(operation) => Some(operation),
            _ => last.cloned().flatten(),
        },
    );
    let outcome = Memo::new(move |_| {
        operation
            .read()
            .as_ref()
            .and_then(|operation| operation.outcome)
    });
    let title = Signal::derive(move || {
        match outcome.get() {
            None => "Applying…",
            Some(Outcome::Applied) => "Applied, and read back",
            Some(Outcome::RolledBack) => "It failed, and was undone",
            Some(Outcome::Partial) => "Only partly applied",
            Some(Outcome::Refused) => "Refused: nothing was changed",
        }
        .to_owned()
    });
    let section = move |(position, first): (usize, migdeck_shared::api::GpuProgress)| {
        let progress = Memo::new(move |_| {
            operation
                .read()
                .as_ref()
                .and_then(|operation| operation.gpus.get(position).cloned())
        });
        let ending =
            Memo::new(move |_| progress.get().filter(|progress| progress.outcome.is_some()));
        let plan = StoredValue::new(first.plan.clone());
        view! {
            <section>
                <h3 class="mb-2 flex flex-wrap items-center gap-2">
                    <b>{first.plan.gpu.to_string()}</b>
                    <span class="text-dim">{first.plan.gpu.model().to_owned()}</span>
                    {move || {
                        ending
                            .get()
                            .and_then(|ending| ending.outcome)
                            .map(|outcome| view! { <OutcomePill outcome /> })
                    }}
                    {move || {
                        ending
                            .get()
                            .and_then(|ending| ending.entry)
                            .map(|id| {
                                view! {
                                    <a
                                        class="link ml-auto"
                                        href=audit_entry_href(id)
                                        on:click=move |_| review.is_open.set(false)
                                    >
                                        {format!("Audit entry {id}")}
                                    </a>
                                }
                            })
                    }}
                </h3>
                {move || {
                    view! {
                        <BeforeAndAfter
                            plan=plan.get_value()
                            after=ending
                                .get()
                                .and_then(|ending| ending.result)
                                .unwrap_or_else(|| plan.get_value().after)
                        />
                    }
                }}
                <Steps
                    plan=first.plan.clone()
                    reports=Signal::derive(move || {
                        progress.get().map(|progress| progress.steps).unwrap_or_default()
                    })
                />
                {move || progress.get().map(|progress| view! { <Stages stages=progress.stages /> })}
                <div role="alert" class="*:mt-2">
                    {move || {
                        ending
                            .get()
                            .and_then(|ending| ending.problem)
                            .map(|about| view! { <Notice about tone="gone" /> })
                    }}
                    {move || {
                        ending
                            .get()
                            .map(|ending| {
                                ending
                                    .afterwards
                                    .into_iter()
                                    .map(|about| view! { <Notice about /> })
                                    .collect_view()
                            })
                    }}
                </div>
            </section>
        }
    };
    let sections = operation.get_untracked().map(|operation| {
        operation
            .gpus
            .into_iter()
            .enumerate()
            .map(section)
            .collect_view()
    });
    let out_of_touch = move || {
        let about = DropRefusal {
            cause: "The page is not live, so these steps may be out of date.".into(),
            advice: "The operation doesn't depend on the page. Its outcome appears when the daemon is back.".into(),
        };
        (outcome.get().is_none() && live.status.get() != Status::Live)
            .then(|| view! { <Notice about /> })
    };
    let actions = move || {
        view! {
            <Close />
            <Show when=move || outcome.get().is_some_and(|outcome| outcome != Outcome::Applied)>
                <PlanAgain />
            </Show>
        }
    };
    view! {
        <Frame title actions>
            {out_of_touch}
            {sections}
        </Frame>
    }
}
