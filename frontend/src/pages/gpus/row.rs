//! One GPU's card: its heading, its notices and its grid.

use leptos::prelude::*;
use migdeck_shared::api::{Operation, StepStatus};
use migdeck_shared::slices::Slices;
use migdeck_shared::{Gpu, GpuPlan, GpuUuid, Mode, text};

use super::grid::Grid;
use super::notices::GpuNotices;
use crate::state::{AppState, ids, use_app};

#[component]
pub fn GpuCard(uuid: GpuUuid) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let title_id = ids::gpu(&uuid);
    let gpu = live.watch_gpu(uuid.clone());
    let plan = Memo::new(move |_| editor.replay.read().plan_of(&uuid).cloned());
    view! {
        <section class="card px-2 pt-2 pb-2 sm:px-3.5" aria-labelledby=title_id>
            <div class="mb-2 flex flex-wrap items-center gap-x-2.5 gap-y-1">
                <Title gpu />
                <StatusPills gpu plan />
                <Readings gpu />
            </div>
            <GpuNotices gpu />
            <Grid gpu plan />
        </section>
    }
}

/// The GPU's name. Pressing it shows the GPU in the inspector.
#[component]
fn Title(gpu: Memo<Gpu>) -> impl IntoView {
    let editor = use_app().editor;
    view! {
        <h2>
            <button
                type="button"
                id=ids::gpu(&gpu.read_untracked().id.uuid)
                class="rounded-sm py-0.5 text-left underline-offset-4 hover:underline \
                aria-pressed:underline"
                aria-pressed=move || editor.is_selected(&gpu.read().id.uuid, None).to_string()
                on:click=move |_| editor.select(&gpu.get_untracked(), None)
            >
                <b class="mr-1.5">{move || gpu.read().id.to_string()}</b>
                " "
                <span class="text-dim">{move || gpu.read().id.model().to_owned()}</span>
            </button>
        </h2>
    }
}

#[component]
fn StatusPills(gpu: Memo<Gpu>, plan: Memo<Option<GpuPlan>>) -> impl IntoView {
    let live = use_app().live;
    let mode = move || {
        let mig = gpu.read().mig?;
        let tone = (mig.pending != mig.current).then_some("unknown");
        Some(view! {
            <span class="pill" data-tone=tone>
                {mig.to_string()}
            </span>
        })
    };
    let drafted_mode_change = move || {
        let plan = plan.get()?;
        let step = plan.steps.iter().find(|step| step.concerns_mode())?;
        Some(view! {
            <span class="pill border-dashed" data-tone="new">
                {format!("→ {}", plan.describe(step))}
            </span>
        })
    };
    let progress = Memo::new(move |_| {
        let uuid = &gpu.read().id.uuid;
        live.operations
            .read()
            .iter()
            .find_map(|operation| describe_progress(operation, uuid))
    });
    view! {
        {mode}
        <Show when=move || gpu.read().on_demand>
            <span class="pill" data-tone="reserved" title="Requests may reshape it">
                "On-demand"
            </span>
        </Show>
        <Show when=move || gpu.read().read_only>
            <span class="pill" data-tone="unknown" title="migdeck may not change this GPU">
                "⊘ Read-only"
            </span>
        </Show>
        <Show when=move || gpu.read().cordon.is_some()>
            <span class="pill" data-tone="gone">
                "⊗ Cordoned"
            </span>
        </Show>
        {drafted_mode_change}
        {move || {
            progress
                .get()
                .map(|text| {
                    view! {
                        <span class="pill" data-tone="busy">
                            {text}
                        </span>
                    }
                })
        }}
    }
}

/// Says who is changing a GPU, if this operation is still at work on it.
fn describe_progress(operation: &Operation, uuid: &GpuUuid) -> Option<String> {
    let progress = operation
        .gpus
        .iter()
        .find(|progress| progress.plan.gpu.uuid == *uuid && progress.outcome.is_none())?;
    let steps = &progress.steps;
    let name = &operation.actor.name;
    if steps.iter().any(|step| step.status == StepStatus::Failed) {
        return Some(format!("◐ {name} is undoing a change"));
    }
    let started = steps
        .iter()
        .filter(|step| step.status != StepStatus::Waiting)
        .count();
    Some(format!(
        "◐ {name} is applying: step {} of {}",
        started.max(1),
        steps.len()
    ))
}

/// The free slices or the memory in use, then utilisation, temperature and power.
#[component]
fn Readings(gpu: Memo<Gpu>) -> impl IntoView {
    let live = use_app().live;
    let slice_summary = Memo::new(move |_| {
        let gpu = gpu.read();
        if gpu.mode() != Some(Mode::On) || gpu.problem.is_some() {
            return None;
        }
        Some(Slices::of(gpu.board.as_ref()?, &gpu.layout()).summary())
    });
    let readings = Memo::new(move |_| {
        let telemetry = live
            .with_telemetry(&gpu.read().id.uuid, |gpu| Some(gpu.telemetry))
            .unwrap_or_default();
        text::join_with_dots([
            slice_summary
                .get()
                .or(telemetry.memory.map(text::memory_use)),
            text::sensor_readings(telemetry),
        ])
    });
    view! { <span class="text-dim tabular-nums sm:ml-auto">{readings}</span> }
}
