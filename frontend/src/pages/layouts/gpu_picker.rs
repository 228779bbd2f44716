//! Chooses the GPUs that get a layout. Each GPU shows its plan, or what blocks it.

use std::collections::HashSet;

use leptos::ev::MouseEvent;
use leptos::prelude::*;
use migdeck_shared::draft::{Edit, Replay};
use migdeck_shared::preset::{self, PresetEntry};
use migdeck_shared::{Gpu, GpuId, GpuPlan, GpuUuid, Problem, text};

use super::review_plans;
use crate::components::{BeforeAndAfter, Button, WhenIdleButton, with_code};
use crate::state::{Explanation, use_app};

/// A GPU that one of the layout's entries applies to.
#[derive(Clone, PartialEq)]
struct Candidate {
    id: GpuId,
    plan: Result<GpuPlan, Problem>,
}

impl Candidate {
    fn of(gpu: &Gpu, entries: &[PresetEntry]) -> Option<Self> {
        Some(Self {
            id: gpu.id.clone(),
            plan: preset::entry_for(entries, gpu)?.plan(gpu),
        })
    }

    /// The plan, if it is possible and changes something.
    fn change(&self) -> Option<&GpuPlan> {
        self.plan
            .as_ref()
            .ok()
            .filter(|plan| !plan.steps.is_empty())
    }
}

#[component]
pub fn GpuPicker(
    /// What the layout is called.
    #[prop(into)]
    name: Signal<String>,
    entries: Memo<Vec<PresetEntry>>,
    /// The index of the GPU that the layout is copied from.
    #[prop(into, optional)]
    source: Signal<Option<u32>>,
) -> impl IntoView {
    let live = use_app().live;
    let chosen = RwSignal::new(HashSet::<GpuUuid>::new());
    let candidates: Memo<Vec<Candidate>> = Memo::new(move |_| {
        let entries = entries.read();
        live.gpus
            .read()
            .iter()
            .filter_map(|gpu| Candidate::of(gpu, &entries))
            .collect()
    });
    let chosen_plans = Memo::new(move |_| {
        candidates
            .read()
            .iter()
            .filter_map(Candidate::change)
            .filter(|plan| chosen.read().contains(&plan.gpu.uuid))
            .cloned()
            .collect()
    });
    // A GPU that can't change is shown as not selected. It must not become selected again unseen.
    Effect::new(move || {
        let candidates = candidates.read();
        let changes = || candidates.iter().filter_map(Candidate::change);
        chosen
            .write()
            .retain(|uuid| changes().any(|plan| plan.gpu.uuid == *uuid));
    });
    let left_out_note = move || {
        let note = describe_left_out(&live.gpus.read(), &entries.read(), source.get())?;
        Some(view! { <p class="border-t border-line p-3 text-dim">{note}</p> })
    };
    let choose_all = move || {
        let candidates = candidates.get_untracked();
        let changes = candidates.iter().filter_map(Candidate::change);
        chosen.set(changes.map(|plan| plan.gpu.uuid.clone()).collect());
    };
    view! {
        <section class="card" aria-label="Target GPUs">
            <div class="flex flex-wrap items-center gap-x-3 gap-y-2 p-3">
                <h2 class="min-w-0 grow text-sm font-semibold wrap-anywhere">
                    {move || {
                        format!("Select the GPUs that get {}", text::escape_unsafe(&name.get()))
                    }}
                </h2>
                <Button class="small" on_press=choose_all>
                    "Select all available GPUs"
                </Button>
            </div>
            <For
                each=move || candidates.get()
                key=|candidate| candidate.id.uuid.clone()
                let:candidate
            >
                <CandidateRow id=candidate.id candidates entries chosen />
            </For>
            {left_out_note}
            <Footer name plans=chosen_plans />
        </section>
    }
}

fn describe_left_out(gpus: &[Gpu], entries: &[PresetEntry], source: Option<u32>) -> Option<String> {
    let indices: Vec<u32> = gpus
        .iter()
        .filter(|gpu| preset::entry_for(entries, gpu).is_none())
        .map(|gpu| gpu.id.index)
        .filter(|&index| Some(index) != source)
        .collect();
    (!indices.is_empty()).then(|| format!("This preset has no layout for {}.", text::gpus(indices)))
}

#[component]
fn Footer(name: Signal<String>, plans: Memo<Vec<GpuPlan>>) -> impl IntoView {
    let app = use_app();
    let summary = move || match plans.read().as_slice() {
        [] => "No GPU is selected.".into(),
        plans => GpuPlan::summarise(plans),
    };
    let disabled_reason = move || {
        plans.read().is_empty().then(|| {
            Explanation::new(
                "No GPU is selected.",
                "Select the GPUs that should get this layout.",
            )
        })
    };
    let review = move || review_plans(app.review, &name.get_untracked(), &plans.get_untracked());
    view! {
        <div class="sticky bottom-0 z-10 flex flex-wrap items-center justify-end gap-3 rounded-b-[9px] border-t border-line bg-card p-3">
            <p class="grow text-dim">{summary}</p>
            <Button class="main" disabled_reason on_press=review>
                "Review these changes"
            </Button>
        </div>
    }
}

#[component]
fn CandidateRow(
    id: GpuId,
    candidates: Memo<Vec<Candidate>>,
    entries: Memo<Vec<PresetEntry>>,
    chosen: RwSignal<HashSet<GpuUuid>>,
) -> impl IntoView {
    let live = use_app().live;
    let uuid = StoredValue::new(id.uuid.clone());
    let candidate = Memo::new(move |_| {
        candidates
            .read()
            .iter()
            .find(|candidate| candidate.id.uuid == *uuid.read_value())
            .cloned()
    });
    let can_change = move || {
        candidate
            .read()
            .as_ref()
            .and_then(Candidate::change)
            .is_some()
    };
    let details = move || {
        Some(match candidate.get()?.plan {
            Ok(plan) => plan_details(plan),
            Err(problem) => {
                let gpu = live.gpu(&uuid.read_value())?;
                blocked_details(problem, edit_once_idle(&gpu, &entries.read())).into_any()
            }
        })
    };
    let details_id = format!("verdict-{}", id.uuid);
    let label = id.to_string();
    view! {
        <div
            class="grid grid-cols-1 gap-x-3 gap-y-2 border-t border-line p-3 md:grid-cols-[13rem_1fr]"
            role="group"
            aria-label=label
        >
            <label class="flex items-center gap-2 self-start">
                <Checkbox uuid chosen can_change described_by=details_id.clone() />
                <b class="whitespace-nowrap">{id.to_string()}</b>
                <span class="truncate text-dim">{id.model().to_owned()}</span>
            </label>
            <div class="min-w-0 wrap-anywhere" id=details_id.clone()>
                {details}
            </div>
        </div>
    }
}

/// It stays focusable when the GPU can't change, so that a screen reader can read the reason.
#[component]
fn Checkbox(
    uuid: StoredValue<GpuUuid>,
    chosen: RwSignal<HashSet<GpuUuid>>,
    #[prop(into)] can_change: Signal<bool>,
    described_by: String,
) -> impl IntoView {
    let toggle = move |event: MouseEvent| {
        if !can_change.get_untracked() {
            event.prevent_default();
            return;
        }
        let mut chosen = chosen.write();
        if !chosen.remove(&uuid.get_value()) {
            chosen.insert(uuid.get_value());
        }
    };
    view! {
        <input
            type="checkbox"
            class="size-4 shrink-0 accent-busy aria-disabled:opacity-35"
            aria-disabled=move || (!can_change.get()).then_some("true")
            aria-describedby=described_by
            prop:checked=move || can_change.get() && chosen.read().contains(&uuid.get_value())
            on:click=toggle
        />
    }
}

/// The edit that gives a GPU the layout once all its holds have ended, if that is possible.
fn edit_once_idle(gpu: &Gpu, entries: &[PresetEntry]) -> Option<Edit> {
    let plan = Candidate::of(&gpu.without_holds(), entries)?.plan.ok()?;
    Some(Edit::following("Apply", &[plan], &Replay::default()))
}

fn plan_details(plan: GpuPlan) -> AnyView {
    if plan.steps.is_empty() {
        return view! { <p class="text-dim">"✓ This GPU already has this layout."</p> }.into_any();
    }
    let warnings = plan
        .warnings
        .iter()
        .map(|warning| view! { <p class="mt-1 text-doubt">"! "{text::escape_unsafe(warning)}</p> });
    view! {
        <BeforeAndAfter after=plan.after.clone() plan=plan.clone() />
        <p class="mt-1.5">{GpuPlan::summarise([&plan])}</p>
        {warnings.collect_view()}
    }
    .into_any()
}

fn blocked_details(problem: Problem, edit_once_idle: Option<Edit>) -> impl IntoView {
    view! {
        <p>
            <span class="text-gone">"✕ "{text::escape_unsafe(&problem.message)}</span>
            " "
            <span class="text-dim">{with_code(&problem.remedy)}</span>
        </p>
        {edit_once_idle
            .map(|edit| view! { <WhenIdleButton class="small mt-1.5" edit=Some(edit) /> })}
    }
}
