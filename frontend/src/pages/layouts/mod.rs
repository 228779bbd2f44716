//! The Layouts page: presets, copying one GPU's layout, and the gallery. Each ends in the draft and its review.

mod gallery;
mod gpu_picker;
mod presets;
mod save_form;

use leptos::prelude::*;
use migdeck_shared::draft::{Draft, Edit};
use migdeck_shared::preset::PresetEntry;
use migdeck_shared::{Gpu, GpuPlan, GpuUuid, text};

pub use save_form::{Import, Shelf, ShelfAnswer};

use crate::components::{Button, Choice, Sheet, held_label, layout_grid};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::state::{Page, ids, page};

const VIEWS: [(&str, &str); 3] = [
    ("", "Presets"),
    ("copy", "Copy a GPU"),
    ("gallery", "Gallery"),
];

#[component]
pub fn Layouts() -> impl IntoView {
    let navigator = use_navigator();
    let view = Memo::new(move |_| {
        navigator
            .param("view")
            .filter(|view| VIEWS.iter().any(|(known, _)| known == view))
            .unwrap_or_default()
    });
    let tab = move |(own, name): (&'static str, &'static str)| {
        view! {
            <a
                class="button small aria-[current=true]:border-busy aria-[current=true]:bg-busy-fill"
                href=Tab::Layouts.href_with(&[("view", &own.to_owned())])
                aria-current=move || (*view.read() == own).to_string()
            >
                {name}
            </a>
        }
    };
    view! {
        <Sheet
            title="Layouts"
            about="Whole layouts at once. Nothing changes until you apply a plan."
        >
            <div class="flex flex-wrap gap-2">{VIEWS.map(tab)}</div>
            <Drafted />
            {move || match view.get().as_str() {
                "copy" => view! { <Copying navigator /> }.into_any(),
                "gallery" => view! { <gallery::Gallery navigator /> }.into_any(),
                _ => view! { <presets::Presets navigator /> }.into_any(),
            }}
        </Sheet>
    }
}

/// What is in the draft is part of any review that begins here, so it must be in sight.
#[component]
fn Drafted() -> impl IntoView {
    let Page { editor, review, .. } = page();
    let summary = Memo::new(move |_| {
        editor
            .replay
            .with(|replay| (!replay.plans.is_empty()).then(|| GpuPlan::summarise(&replay.plans)))
    });
    view! {
        <Show when=move || summary.read().is_some()>
            <section
                class="notice flex flex-wrap items-center gap-2"
                data-tone="new"
                aria-label="Draft"
            >
                <p class="grow">
                    <b>"In your draft: "</b>
                    {move || summary.get()}
                </p>
                <Button class="small" on_press=move || editor.draft.update(Draft::discard)>
                    "Discard"
                </Button>
                <Button
                    class="small"
                    attr:id=ids::REVIEW
                    objection=Signal::derive(move || review.obstacle_to_planning())
                    on_press=move || review.start()
                >
                    "Review plan"
                </Button>
            </section>
        </Show>
    }
}

#[component]
fn Copying(navigator: Navigator) -> impl IntoView {
    let (live, source) = (page().live, chosen_gpu(navigator));
    let entries = Memo::new(move |_| {
        let like = |source: &Gpu| {
            let others = live
                .gpus
                .read()
                .iter()
                .map(|gpu| gpu.id.index)
                .filter(|&index| index != source.id.index)
                .collect();
            PresetEntry {
                gpus: Some(others),
                filters: Vec::new(),
                ..PresetEntry::like(source, &source.shape())
            }
        };
        source.read().iter().map(like).collect()
    });
    let name = Signal::derive(move || {
        source
            .read()
            .as_ref()
            .map(|gpu| format!("the layout of {}", gpu.id))
            .unwrap_or_default()
    });
    view! {
        <GpuChoice label="Copy from" navigator gpu=source />
        <Show when=move || source.read().is_some()>
            <gpu_picker::Targets name entries />
        </Show>
    }
}

/// The GPU that `?gpu=` names, or the first that has MIG.
fn chosen_gpu(navigator: Navigator) -> Memo<Option<Gpu>> {
    let live = page().live;
    Memo::new(move |_| {
        let (gpus, wanted) = (live.gpus.read(), navigator.param("gpu").map(GpuUuid::from));
        gpus.iter()
            .filter(|gpu| gpu.mig.is_some())
            .min_by_key(|gpu| wanted.as_ref() != Some(&gpu.id.uuid))
            .cloned()
    })
}

#[component]
fn GpuChoice(label: &'static str, navigator: Navigator, gpu: Memo<Option<Gpu>>) -> impl IntoView {
    let live = page().live;
    let options = Signal::derive(move || {
        live.gpus
            .read()
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(|gpu| {
                (
                    gpu.id.uuid.to_string(),
                    format!("{} · {}", gpu.id, gpu.id.model()),
                )
            })
            .collect()
    });
    let value = Signal::derive(move || {
        gpu.get()
            .map(|gpu| gpu.id.uuid.to_string())
            .unwrap_or_default()
    });
    let now = move || match &*gpu.read() {
        Some(gpu) => layout_grid("Now", gpu.board.as_ref(), &gpu.shape(), &|place| {
            held_label(&gpu.all_holds(), place)
        })
        .into_any(),
        None => view! { <p class="text-dim">"No GPU here has MIG. The GPUs page says more."</p> }
            .into_any(),
    };
    view! {
        <div class="card grid grid-cols-1 items-end gap-3 p-3 md:grid-cols-[16rem_1fr]">
            <Choice
                label
                options
                value
                on_choose=move |uuid: String| navigator.set_params(&[("gpu", &uuid)])
            />
            {now}
        </div>
    }
}

/// Puts the plans into the draft, and opens its review.
fn review(Page { editor, review, .. }: Page, what: &str, plans: &[GpuPlan]) {
    let edit = Edit::following(
        &format!("Apply {}", text::plain(what)),
        plans,
        &editor.replay.read_untracked(),
    );
    if editor.edit(edit) {
        untrack(|| review.obstacle_to_planning()).map_or_else(
            || review.start(),
            |objection| editor.objection.set(Some(objection)),
        );
    }
}
