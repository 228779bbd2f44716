//! A plan that waits to be applied.

use leptos::prelude::*;
use migdeck_shared::api::Plan;
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::{GpuPlan, Hold, Step, text};

use super::{Close, Frame, PlanAgain, Reason, WhenIdle};
use crate::components::{BeforeAndAfter, Button, Notice, Steps, with_code};
use crate::state::{Page, page};

#[component]
pub fn Planned(plan: Plan) -> impl IntoView {
    let Page { review, editor, .. } = page();
    let summary = StoredValue::new(GpuPlan::summarise(&plan.gpus));
    let sections = plan.gpus.iter().map(section).collect_view();
    let left_out = editor
        .replay
        .read_untracked()
        .conflicts
        .iter()
        .map(|conflict| {
            view! {
                <Notice about=DropRefusal {
                    cause: format!("Left out: {}", conflict.label),
                    advice: conflict.problem.message.clone(),
                } />
            }
        })
        .collect_view();
    let plan = StoredValue::new(plan);

    // Its own operation changes the GPU too, and the stream may show that before Apply has been answered.
    let overtaken = Memo::new(move |_| {
        review
            .overtaken(&plan.read_value())
            .filter(|_| !review.is_sending.get())
    });
    let obstacle = Memo::new(move |_| {
        review
            .obstacle_to_applying(&plan.read_value().gpus)
            .or(overtaken.get())
    });
    let sending = move || {
        review.is_sending.get().then(|| DropRefusal {
            cause: "The plan is being checked.".into(),
            advice: "Its steps appear in a moment.".into(),
        })
    };
    let actions = move || {
        view! {
            <div role="alert" class="w-full *:mb-1">
                {move || {
                    obstacle
                        .get()
                        .or(review.refusal.get().map(Into::into))
                        .map(|about| view! { <Notice about tone="gone" /> })
                }}
            </div>
            <Reason />
            <Close />
            <WhenIdle />
            <Show when=move || overtaken.read().is_some()>
                <PlanAgain />
            </Show>
            <Button
                class="main"
                objection=Signal::derive(move || obstacle.get().or_else(sending))
                on_press=move || review.apply(&plan.read_value())
            >
                {summary.get_value()}
            </Button>
        }
    };
    view! {
        <Frame title="Review plan" actions>
            {left_out}
            {sections}
        </Frame>
    }
}

pub fn section(plan: &GpuPlan) -> impl IntoView + use<> {
    let describe = |place| {
        let hold = Hold::foremost(
            plan.holds
                .iter()
                .filter(|at| at.place.as_ref() == Some(place))
                .map(|at| &at.hold),
        );
        format!(
            "{} ({})",
            text::place(plan.board.as_ref(), place),
            hold.map_or("idle".into(), |hold| format!(
                "{}: {}",
                hold.state().label(),
                hold.title()
            ))
        )
    };
    let untouched = text::list(plan.untouched().map(describe), "and");
    let is_move = |gone: &Step| {
        plan.steps.iter().any(|new| matches!((gone, new), (Step::Destroy { instance: a }, Step::Create { instance: b }) if a.place.profile == b.place.profile))
    };
    let moving = plan.steps.iter().any(is_move).then(|| {
        "A move destroys the instance and creates another, which may have another UUID.".to_owned()
    });
    let resetting = plan
        .steps
        .iter()
        .any(|step| matches!(step, Step::SetMode { .. }))
        .then(|| "On an A100 or A30, a mode change resets this GPU, and no other.".to_owned());
    let notes = plan
        .warnings
        .iter()
        .cloned()
        .chain(moving)
        .chain(resetting)
        .map(|note| view! { <p class="mt-1 text-doubt">"! "{with_code(&note)}</p> })
        .collect_view();
    view! {
        <section>
            <h3 class="mb-2">
                <b class="mr-2">{plan.gpu.to_string()}</b>
                <span class="text-dim">{plan.gpu.model().to_owned()}</span>
            </h3>
            <BeforeAndAfter plan=plan.clone() after=plan.after.clone() />
            <Steps plan=plan.clone() />
            {(!untouched.is_empty())
                .then(|| {
                    view! {
                        <p class="mt-1 text-dim">
                            <span class="text-ink">"Untouched: "</span>
                            {untouched}
                        </p>
                    }
                })}
            {notes}
        </section>
    }
}
