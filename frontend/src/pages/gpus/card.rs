//! One GPU: its heading, what is being done to it, and its grid.

use leptos::prelude::*;
use migdeck_shared::api::StepStatus;
use migdeck_shared::slices::Slices;
use migdeck_shared::{Gpu, GpuUuid, Mode, text};

use super::grid::Grid;
use super::notices::Notices;
use crate::components::joined;
use crate::state::{Page, ids, page};

#[component]
pub fn Card(uuid: GpuUuid) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let uuid = StoredValue::new(uuid);
    // A GPU that has gone keeps its last state until its card has gone too.
    let gpu: Memo<Gpu> = Memo::new(move |last: Option<&Gpu>| {
        live.gpu(&uuid.read_value())
            .or(last.cloned())
            .unwrap_or_default()
    });
    let plan = Memo::new(move |_| editor.replay.read().plan_of(&uuid.read_value()).cloned());

    let slices = Memo::new(move |_| {
        gpu.with(|gpu| {
            gpu.board
                .as_ref()
                .filter(|_| gpu.mode() == Some(Mode::On) && gpu.problem.is_none())
                .map(|board| Slices::of(board, &gpu.layout()).summary())
        })
    });
    let figures = Memo::new(move |_| {
        let telemetry = live
            .reading(&uuid.read_value(), |gpu| Some(gpu.telemetry))
            .unwrap_or_default();
        joined([
            slices.get().or(telemetry.memory.map(text::memory_use)),
            telemetry
                .utilisation_percent
                .map(|percent| format!("{percent} %")),
            telemetry
                .temperature_c
                .map(|degrees| format!("{degrees} °C")),
            telemetry.power_w.map(|watts| format!("{watts} W")),
        ])
    });
    let mode_change = move || {
        let plan = plan.get()?;
        let step = plan.steps.iter().find(|step| step.concerns_mode())?;
        Some(view! {
            <span class="pill border-dashed" data-tone="new">
                {format!("→ {}", plan.describe(step))}
            </span>
        })
    };
    let applying = Memo::new(move |_| {
        live.operations.read().iter().find_map(|operation| {
            let progress = operation.gpus.iter().find(|progress| {
                progress.plan.gpu.uuid == *uuid.read_value() && progress.outcome.is_none()
            })?;
            let begun = progress
                .steps
                .iter()
                .filter(|step| step.status != StepStatus::Waiting)
                .count();
            let is_undoing = progress
                .steps
                .iter()
                .any(|step| step.status == StepStatus::Failed);
            let doing = if is_undoing {
                "undoing a change".to_owned()
            } else {
                format!(
                    "applying: step {} of {}",
                    begun.max(1),
                    progress.steps.len()
                )
            };
            Some(format!("◐ {} is {doing}", operation.actor.name))
        })
    });
    view! {
        <section class="card px-2 pt-2 pb-2 sm:px-3.5" aria-labelledby=ids::gpu(&uuid.read_value())>
            <div class="mb-2 flex flex-wrap items-center gap-x-2.5 gap-y-1">
                <h2>
                    <button
                        type="button"
                        id=ids::gpu(&uuid.read_value())
                        class="rounded-sm py-0.5 text-left underline-offset-4 hover:underline aria-pressed:underline"
                        aria-pressed=move || {
                            editor.is_selected(&uuid.read_value(), None).to_string()
                        }
                        on:click=move |_| editor.select(&gpu.get_untracked(), None)
                    >
                        <b class="mr-1.5">{move || gpu.read().id.to_string()}</b>
                        " "
                        <span class="text-dim">{move || gpu.read().id.model().to_owned()}</span>
                    </button>
                </h2>
                {move || {
                    gpu.read()
                        .mig
                        .map(|mig| {
                            view! {
                                <span
                                    class="pill"
                                    data-tone=(mig.pending != mig.current).then_some("unknown")
                                >
                                    {mig.to_string()}
                                </span>
                            }
                        })
                }}
                {move || {
                    gpu.read()
                        .on_demand
                        .then(|| {
                            view! {
                                <span
                                    class="pill"
                                    data-tone="reserved"
                                    title="Requests may reshape it"
                                >
                                    "On-demand"
                                </span>
                            }
                        })
                }}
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
                {mode_change}
                {move || {
                    applying
                        .get()
                        .map(|text| {
                            view! {
                                <span class="pill" data-tone="busy">
                                    {text}
                                </span>
                            }
                        })
                }}
                <span class="text-dim tabular-nums sm:ml-auto">{figures}</span>
            </div>
            <Notices gpu />
            <Grid gpu plan />
        </section>
    }
}
