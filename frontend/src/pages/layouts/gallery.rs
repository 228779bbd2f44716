//! Every full layout that one GPU can reach without touching its held instances.

use leptos::prelude::*;
use migdeck_shared::{Gpu, GpuPlan, Hold, Place, Target, gallery, planner, text};

use super::gpu_select::{GpuSelect, watch_selected_gpu};
use super::review_plans;
use crate::components::{Badge, Button, Notice, layout_grid};
use crate::navigation::use_navigator;
use crate::state::{Explanation, use_app};

const PAGE_SIZE: usize = 24;

#[component]
pub fn Gallery() -> impl IntoView {
    let navigator = use_navigator();
    let gpu = watch_selected_gpu();
    let with_variants = Memo::new(move |_| navigator.param("variants").is_some());
    let toggle_variants = move |event| {
        let value = if event_target_checked(&event) {
            "on"
        } else {
            ""
        };
        navigator.set_params(&[("variants", value)]);
    };
    let layouts = Memo::new(move |_| match gpu.get() {
        Some(gpu) => gallery::full_layouts(&gpu, with_variants.get()),
        None => Vec::new(),
    });
    let limit = RwSignal::new(PAGE_SIZE);
    let shown = move || layouts.get().into_iter().take(limit.get());
    let has_more = move || layouts.read().len() > limit.get();
    let obstacle_notice = move || {
        let message = obstacle(&gpu.get()?)?;
        Some(view! { <Notice message /> })
    };
    view! {
        <GpuSelect label="GPU" gpu />
        {obstacle_notice}
        <div class="flex flex-wrap items-center gap-x-4 gap-y-1">
            <h2 class="grow text-sm font-semibold">
                {move || heading(gpu.read().as_ref(), layouts.read().len())}
            </h2>
            <label class="flex items-center gap-2 text-dim">
                <input
                    type="checkbox"
                    class="size-4 accent-busy"
                    prop:checked=with_variants
                    on:change=toggle_variants
                />
                "Include profile variants, such as +me"
            </label>
        </div>
        <ul class="grid grid-cols-1 gap-3 md:grid-cols-2" aria-label="Full layouts">
            <For each=shown key=|target| serde_json::to_string(target).ok() let:target>
                <LayoutCard gpu target />
            </For>
        </ul>
        <Show when=has_more>
            <Button class="mx-auto" on_press=move || *limit.write() += PAGE_SIZE>
                "Show more"
            </Button>
        </Show>
    }
}

/// Why a GPU has no layouts to offer.
fn obstacle(gpu: &Gpu) -> Option<Explanation> {
    if let Some(problem) = &gpu.problem {
        return Some(problem.clone().into());
    }
    if let Some(hold) = Hold::most_important(&gpu.holds) {
        return Some(planner::held_whole(hold).into());
    }
    gpu.board.is_none().then(|| {
        Explanation::new(
            "This driver lists no profiles while MIG is off.",
            "Turn MIG on first, on the GPUs page.",
        )
    })
}

fn heading(gpu: Option<&Gpu>, layout_count: usize) -> String {
    let layouts = text::count(layout_count, "full layout");
    let instances = gpu.into_iter().flat_map(|gpu| &gpu.instances);
    match instances
        .filter(|instance| instance.state().is_held())
        .count()
    {
        0 => layouts,
        held => format!(
            "{layouts}, keeping {} in use",
            text::count(held, "instance")
        ),
    }
}

#[component]
fn LayoutCard(gpu: Memo<Option<Gpu>>, target: Target) -> impl IntoView {
    let app = use_app();
    let plan = Memo::new(move |_| planner::plan(gpu.read().as_ref()?, &target).ok());
    let has_steps = move || {
        plan.read()
            .as_ref()
            .is_some_and(|plan| !plan.steps.is_empty())
    };
    let summary = move || {
        if has_steps() {
            GpuPlan::summarise(plan.read().as_slice())
        } else {
            "✓ Current layout".into()
        }
    };
    let review = move || {
        let plan = plan.get_untracked();
        review_plans(app.review, "a layout from the gallery", plan.as_slice());
    };
    view! {
        <li class="card grid grid-cols-1 gap-2 p-3">
            {move || plan.read().as_ref().map(planned_layout)}
            <div class="flex min-h-6.5 items-center gap-2">
                <span class="grow text-dim">{summary}</span>
                <Show when=has_steps>
                    <Button class="small" on_press=review>
                        "Review"
                    </Button>
                </Show>
            </div>
        </li>
    }
}

fn planned_layout(plan: &GpuPlan) -> impl IntoView + use<> {
    let badge_of = |place: &Place| match plan.before.layout.get(place) {
        Some(_) => Badge::of_instance(&plan.holds, place),
        None => Badge::new("new", "+ New"),
    };
    layout_grid("Layout", plan.board.as_ref(), &plan.after, &badge_of)
}
