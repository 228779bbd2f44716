//! Every full layout that one GPU can reach around its held instances.

use leptos::prelude::*;
use migdeck_shared::{Gpu, GpuPlan, Hold, Place, Target, gallery, planner, text};

use super::{GpuChoice, chosen_gpu};
use crate::components::{Button, Notice, held_label, layout_grid};
use crate::navigation::Navigator;
use crate::state::page;

const AT_A_TIME: usize = 24;

#[component]
pub fn Gallery(navigator: Navigator) -> impl IntoView {
    let (gpu, shown) = (chosen_gpu(navigator), RwSignal::new(AT_A_TIME));
    let variants = Memo::new(move |_| navigator.param("variants").is_some());
    let targets = Memo::new(move |_| {
        gpu.read()
            .as_ref()
            .map(|gpu| gallery::full_layouts(gpu, variants.get()))
            .unwrap_or_default()
    });
    let obstacle = move || {
        gpu.with(|gpu| {
            let gpu = gpu.as_ref()?;
            let unlisted = || {
                migdeck_shared::Problem::bad_request(
                    "This driver lists no profiles while MIG is off.",
                    "Turn MIG on first, on the GPUs page.",
                )
            };
            gpu.problem
                .clone()
                .or(Hold::foremost(&gpu.holds).map(planner::held_whole))
                .or(gpu.board.is_none().then(unlisted))
        })
    };
    let heading = move || {
        let held = gpu
            .read()
            .iter()
            .flat_map(|gpu| &gpu.instances)
            .filter(|live| live.state().is_held())
            .count();
        let around = if held > 0 {
            format!(" around {}", text::count(held, "held instance"))
        } else {
            String::new()
        };
        format!(
            "{}{around}",
            text::count(targets.read().len(), "full layout")
        )
    };
    view! {
        <GpuChoice label="GPU" navigator gpu />
        {move || obstacle().map(|about| view! { <Notice about /> })}
        <div class="flex flex-wrap items-center gap-x-4 gap-y-1">
            <h2 class="grow text-sm font-semibold">{heading}</h2>
            <label class="flex items-center gap-2 text-dim">
                <input
                    type="checkbox"
                    class="size-4 accent-busy"
                    prop:checked=variants
                    on:change=move |event| {
                        navigator
                            .set_params(
                                &[
                                    (
                                        "variants",
                                        &if event_target_checked(&event) { "on" } else { "" }
                                            .to_owned(),
                                    ),
                                ],
                            )
                    }
                />
                "With variants, such as +me"
            </label>
        </div>
        <ul class="grid grid-cols-1 gap-3 md:grid-cols-2" aria-label="Full layouts">
            <For
                each=move || targets.read().iter().take(shown.get()).cloned().collect::<Vec<_>>()
                key=|item| serde_json::to_string(item).ok()
                let:target
            >
                <Reachable gpu target />
            </For>
        </ul>
        <Show when=move || targets.read().get(shown.get()).is_some()>
            <Button class="mx-auto" on_press=move || shown.update(|shown| *shown += AT_A_TIME)>
                "Show more"
            </Button>
        </Show>
    }
}

#[component]
fn Reachable(gpu: Memo<Option<Gpu>>, target: Target) -> impl IntoView {
    let page = page();
    let plan = Memo::new(move |_| planner::plan(gpu.read().as_ref()?, &target).ok());
    let grid = move || {
        plan.get().map(|plan| {
            let label = |place: &Place| {
                if plan.before.layout.get(place).is_some() {
                    held_label(&plan.holds, place)
                } else {
                    ("new", "+ New".into())
                }
            };
            layout_grid("Layout", plan.board.as_ref(), &plan.after, &label)
        })
    };
    let changes = move || {
        plan.read()
            .as_ref()
            .is_some_and(|plan| !plan.steps.is_empty())
    };
    view! {
        <li class="card grid grid-cols-1 gap-2 p-3">
            {grid} <div class="flex min-h-6.5 items-center gap-2">
                <span class="grow text-dim">
                    {move || {
                        if changes() {
                            GpuPlan::summarise(&*plan.read())
                        } else {
                            "✓ It has this layout".into()
                        }
                    }}
                </span>
                <Show when=changes>
                    <Button
                        class="small"
                        on_press=move || super::review(
                            page,
                            "a layout from the gallery",
                            plan.get_untracked().as_slice(),
                        )
                    >
                        "Review"
                    </Button>
                </Show>
            </div>
        </li>
    }
}
