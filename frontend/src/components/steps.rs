//! The steps of a plan and their progress. The review and the audit log both show them.

use leptos::prelude::*;
use migdeck_shared::GpuPlan;
use migdeck_shared::api::{Stage, StepReport, StepStatus};

#[component]
pub fn Steps(
    plan: GpuPlan,
    /// The progress of each step. It is empty until the plan is applied.
    #[prop(optional, into)]
    reports: Signal<Vec<StepReport>>,
    /// Whether the step that is reported as failed only waits for a reset or a reboot.
    #[prop(optional, into)]
    is_pending: Signal<bool>,
) -> impl IntoView {
    let rows = plan.steps.iter().enumerate().map(|(index, step)| {
        let report = Memo::new(move |_| reports.read().get(index).cloned());
        view! {
            <li class="flex gap-2 border-t border-line py-1.5 first:border-0">
                <span class="w-5 shrink-0 text-right font-mono text-dim" aria-hidden="true">
                    {format!("{}.", index + 1)}
                </span>
                <span class="grow">{plan.describe(step)}</span>
                {move || report.get().map(|report| step_status(report, is_pending.get()))}
            </li>
        }
    });
    view! {
        <ol class="mt-2" aria-label=format!("Steps on {}", plan.gpu)>
            {rows.collect_view()}
        </ol>
    }
}

fn step_status(report: StepReport, is_pending: bool) -> AnyView {
    if is_pending && report.status == StepStatus::Failed {
        return view! { <span class="shrink-0 text-doubt">"◔ pending"</span> }.into_any();
    }
    let tone = match report.status {
        StepStatus::Done => "new",
        StepStatus::Running => "busy",
        StepStatus::Failed => "gone",
        StepStatus::Undone => "unknown",
        StepStatus::Waiting | StepStatus::NotTried => "idle",
    };
    let duration = report
        .started_at_ms
        .zip(report.finished_at_ms)
        .map(|(start, end)| elapsed(start, end));
    view! {
        <span class="toned shrink-0" data-tone=tone>
            {format!("{} {}", report.status.symbol(), report.status.label())}
            <span class="text-dim">{duration}</span>
        </span>
    }
    .into_any()
}

/// What a Kubernetes node's agent does before and after the steps.
#[component]
pub fn Stages(stages: Vec<Stage>) -> impl IntoView {
    if stages.is_empty() {
        return None;
    }
    let rows = stages.iter().enumerate().map(|(index, stage)| {
        let duration = stages
            .get(index + 1)
            .map(|next| elapsed(stage.began_at_ms, next.began_at_ms));
        view! { <li>{stage.name.clone()}<span class="text-dim">{duration}</span></li> }
    });
    Some(view! {
        <p class="caption">"On the node"</p>
        <ol class="grid gap-1" aria-label="Stages">
            {rows.collect_view()}
        </ol>
    })
}

fn elapsed(start_ms: u64, end_ms: u64) -> String {
    format!(
        " · {:.1} s",
        end_ms.saturating_sub(start_ms) as f64 / 1000.0
    )
}
