//! Choosing the GPUs that get a layout, each with its plan or what blocks it.

use leptos::prelude::*;
use migdeck_shared::draft::{DropRefusal, Edit, Replay};
use migdeck_shared::preset::{self, PresetEntry};
use migdeck_shared::{GpuId, GpuPlan, GpuUuid, Problem, text};

use crate::components::review::WhenIdle;
use crate::components::{BeforeAndAfter, Button};
use crate::state::page;

/// `None` for a GPU that no entry selects.
type Verdict = Option<Result<GpuPlan, Problem>>;

#[component]
pub fn Targets(
    #[prop(into)] name: Signal<String>,
    entries: Memo<Vec<PresetEntry>>,
) -> impl IntoView {
    let (page, chosen) = (page(), RwSignal::new(Vec::<GpuUuid>::new()));
    let verdicts: Memo<Vec<(GpuId, Verdict)>> = Memo::new(move |_| {
        let entries = entries.read();
        page.live
            .gpus
            .read()
            .iter()
            .map(|gpu| {
                (
                    gpu.id.clone(),
                    preset::entry_for(&entries, gpu).map(|entry| entry.plan(gpu)),
                )
            })
            .collect()
    });
    let possible = Memo::new(move |_| {
        verdicts
            .get()
            .into_iter()
            .filter_map(|(_, verdict)| verdict?.ok())
            .filter(|plan| !plan.steps.is_empty())
            .collect::<Vec<_>>()
    });
    let plans = Memo::new(move |_| {
        possible
            .get()
            .into_iter()
            .filter(|plan| chosen.read().contains(&plan.gpu.uuid))
            .collect::<Vec<_>>()
    });
    let selected = Memo::new(move |_| {
        verdicts
            .get()
            .into_iter()
            .filter_map(|(id, verdict)| verdict.map(|_| id))
            .collect::<Vec<_>>()
    });
    let left_out = move || {
        let indices: Vec<u32> = verdicts
            .read()
            .iter()
            .filter(|(_, verdict)| verdict.is_none())
            .map(|(id, _)| id.index)
            .collect();
        (!indices.is_empty()).then(|| format!("It is not for {}.", text::gpus(indices)))
    };
    let none = |cause: &str, advice: &str| DropRefusal {
        cause: cause.into(),
        advice: advice.into(),
    };
    let nothing_chosen = Signal::derive(move || {
        plans.read().is_empty().then(|| {
            none(
                "No GPU that would change is chosen.",
                "Tick the GPUs that are to get the layout.",
            )
        })
    });
    let row = move |id: GpuId| {
        let (own, uuid) = (id.clone(), id.uuid.clone());
        let once_idle = Signal::derive(move || {
            let gpu = page.live.gpu(&uuid)?.unheld();
            let plan = preset::entry_for(&entries.read(), &gpu)?.plan(&gpu).ok()?;
            Some(Edit::following("Apply", &[plan], &Replay::default()))
        });
        view! {
            <Row
                verdict=Memo::new(move |_| {
                    verdicts
                        .read()
                        .iter()
                        .find(|(other, _)| *other == own)
                        .and_then(|(_, verdict)| verdict.clone())
                })
                id
                chosen
                once_idle
            />
        }
    };
    view! {
        <section class="card" aria-label="GPUs to apply it to">
            <div class="flex flex-wrap items-center gap-x-3 gap-y-2 p-3">
                <h2 class="text-sm font-semibold wrap-anywhere">
                    {move || format!("Apply {} to", name.get())}
                </h2>
                <p class="grow text-dim">{left_out}</p>
                <Button
                    class="small"
                    on_press=move || {
                        chosen
                            .set(
                                possible
                                    .get_untracked()
                                    .into_iter()
                                    .map(|plan| plan.gpu.uuid)
                                    .collect(),
                            )
                    }
                >
                    "Choose all that can change"
                </Button>
            </div>
            <For each=move || selected.get() key=|id| id.uuid.clone() children=row />
            <div class="sticky bottom-0 z-10 flex flex-wrap items-center justify-end gap-3 rounded-b-[9px] border-t border-line bg-card p-3">
                <p class="grow text-dim">
                    {move || {
                        plans
                            .with(|plans| {
                                if plans.is_empty() {
                                    "No GPU is chosen.".into()
                                } else {
                                    GpuPlan::summarise(plans)
                                }
                            })
                    }}
                </p>
                <Button
                    class="main"
                    objection=nothing_chosen
                    on_press=move || super::review(
                        page,
                        &name.get_untracked(),
                        &plans.get_untracked(),
                    )
                >
                    "Review these changes"
                </Button>
            </div>
        </section>
    }
}

#[component]
fn Row(
    id: GpuId,
    verdict: Memo<Verdict>,
    chosen: RwSignal<Vec<GpuUuid>>,
    once_idle: Signal<Option<Edit>>,
) -> impl IntoView {
    let uuid = StoredValue::new(id.uuid.clone());
    let can_change = move || matches!(&*verdict.read(), Some(Ok(plan)) if !plan.steps.is_empty());
    let toggle = move |event: web_sys::MouseEvent| match untrack(can_change) {
        true => chosen.update(|chosen| {
            match chosen.iter().position(|other| *other == *uuid.read_value()) {
                Some(at) => _ = chosen.remove(at),
                None => chosen.push(uuid.get_value()),
            }
        }),
        false => event.prevent_default(),
    };
    let details = move || {
        match verdict.get()? {
        Err(problem) => Some(view! {
            <p>
                <span class="text-gone">"✕ "{text::plain(&problem.message)}</span>
                " "
                <span class="text-dim">{problem.remedy}</span>
            </p>
            {once_idle
                .read()
                .is_some()
                .then(|| view! { <WhenIdle class="small mt-1.5" edit=once_idle /> })}
        }.into_any()),
        Ok(plan) if plan.steps.is_empty() => Some(view! { <p class="text-dim">"✓ It has this layout."</p> }.into_any()),
        Ok(plan) => Some(view! {
            <BeforeAndAfter after=plan.after.clone() plan=plan.clone() />
            <p class="mt-1.5">{GpuPlan::summarise([&plan])}</p>
            {plan
                .warnings
                .iter()
                .map(|warning| view! { <p class="mt-1 text-doubt">"! "{text::plain(warning)}</p> })
                .collect_view()}
        }.into_any()),
    }
    };
    let (label, described) = (id.to_string(), format!("verdict-{}", id.uuid));
    view! {
        <div
            class="grid grid-cols-1 gap-x-3 gap-y-2 border-t border-line p-3 md:grid-cols-[13rem_1fr]"
            role="group"
            aria-label=label.clone()
        >
            <label class="flex items-center gap-2 self-start">
                <input
                    type="checkbox"
                    class="size-4 shrink-0 accent-busy aria-disabled:opacity-35"
                    aria-disabled=move || (!can_change()).then_some("true")
                    aria-describedby=described.clone()
                    prop:checked=move || can_change() && chosen.read().contains(&*uuid.read_value())
                    on:click=toggle
                />
                <b class="whitespace-nowrap">{label.clone()}</b>
                <span class="truncate text-dim">{id.model().to_owned()}</span>
            </label>
            <div class="min-w-0 wrap-anywhere" id=described.clone()>
                {details}
            </div>
        </div>
    }
}
