//! The presets, each drawn on the boards that it is for. `?preset=` opens one to apply it.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::PresetChange;
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::preset::{self, Preset, PresetEntry};
use migdeck_shared::{Gpu, planner, text};

use super::gpu_picker::Targets;
use super::save_form::{Saving, Shelf};
use crate::components::{Irrevocable, Notice, layout_grid};
use crate::navigation::{Navigator, Tab};
use crate::state::{Page, page};
use crate::{api, browser};

#[component]
pub fn Presets(navigator: Navigator) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let blanks = Memo::new(move |_| {
        live.gpus
            .read()
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(Gpu::blank)
            .collect::<Vec<_>>()
    });
    let (presets, shelf) = (RwSignal::new(None::<Vec<Preset>>), Shelf::new(editor));
    Effect::new(move || {
        let _ = (live.last_entry.get(), blanks.read());
        spawn_local(async move {
            match api::presets().await {
                Ok(all) => _ = presets.try_set(Some(all)),
                Err(problem) => editor.objection.set(Some(problem.into())),
            }
        });
    });
    let wanted = Memo::new(move |_| navigator.param("preset"));
    let opened = Memo::new(move |_| {
        presets
            .get()?
            .into_iter()
            .find(|preset| wanted.read().as_ref() == Some(&preset.name))
    });
    let missing = move || {
        let name = wanted
            .get()
            .filter(|_| presets.read().is_some() && opened.read().is_none())?;
        Some(view! {
            <Notice about=DropRefusal {
                cause: format!("There is no preset named {name:.100}."),
                advice: "These are the ones that there are.".into(),
            } />
        })
    };
    let group = move |title: &'static str, is_saved: bool, if_empty: &'static str| {
        let members = Memo::new(move |_| {
            presets.get().map(|all| {
                all.into_iter()
                    .filter(|preset| preset.saved.is_some() == is_saved)
                    .collect::<Vec<_>>()
            })
        });
        view! {
            <section aria-label=title>
                <h2 class="caption mt-1">{title}</h2>
                <p class="text-dim">
                    {move || members.read().as_ref().is_some_and(Vec::is_empty).then_some(if_empty)}
                </p>
                <div class="grid grid-cols-1 gap-3 md:grid-cols-2">
                    <For
                        each=move || members.get().unwrap_or_default()
                        key=|item| serde_json::to_string(item).ok()
                        let:preset
                    >
                        <Card preset blanks shelf />
                    </For>
                </div>
            </section>
        }
    };
    let list = move || {
        view! {
            {missing}
            <Saving shelf />
            {group("Saved", true, "None yet. Save a layout, or import a mig-parted file.")}
            {group("Generated from the boards", false, "Saved presets have taken all their names.")}
        }
    };
    let name = Signal::derive(move || wanted.get().unwrap_or_default());
    let entries = Memo::new(move |_| {
        opened
            .get()
            .map(|preset| preset.entries)
            .unwrap_or_default()
    });
    view! {
        <Show when=move || opened.read().is_some() fallback=list>
            <a class="link w-fit" href=Tab::Layouts.href()>
                "‹ All presets"
            </a>
            <Targets name entries />
        </Show>
    }
}

#[component]
fn Card(preset: Preset, blanks: Memo<Vec<Gpu>>, shelf: Shelf) -> impl IntoView {
    let Preset {
        name,
        entries,
        saved,
    } = preset;
    let (remove, export) = (
        PresetChange::Remove { name: name.clone() },
        api::url("presets/export", &[("name", name.clone())]),
    );
    let removal = saved.is_some().then(|| {
        view! {
            <Irrevocable
                verb="Remove"
                name=name.clone()
                on_press=move || shelf.change(remove.clone())
            />
        }
    });
    view! {
        <article class="card flex flex-col gap-2 p-3" aria-label=name.clone()>
            <h3 class="font-mono font-semibold wrap-anywhere">{name.clone()}</h3>
            {move || pictures(&entries, &blanks.read())}
            <div class="mt-auto flex flex-wrap items-center justify-end gap-2 pt-1">
                <span class="grow text-xs text-dim">
                    {saved
                        .map(|saved| {
                            format!(
                                "{} · {:.16}",
                                text::plain(&saved.by),
                                browser::local_time(saved.at_ms),
                            )
                        })}
                </span>
                {removal}
                <a class="button small" download=format!("{name}.yaml") href=export>
                    "Export"
                </a>
                <a class="button small" href=Tab::Layouts.href_with(&[("preset", &name.clone())])>
                    "Apply…"
                </a>
            </div>
        </article>
    }
}

/// One grid for each set of GPUs that have the same model and get the same entry.
fn pictures(entries: &[PresetEntry], gpus: &[Gpu]) -> impl IntoView + use<> {
    let mut sets: Vec<(&Gpu, &PresetEntry, Vec<u32>)> = Vec::new();
    for (gpu, entry) in gpus
        .iter()
        .filter_map(|gpu| Some((gpu, preset::entry_for(entries, gpu)?)))
    {
        let is_empty = entry.counts().is_empty();
        match sets
            .iter_mut()
            .find(|(first, other, _)| (is_empty || first.id.name == gpu.id.name) && *other == entry)
        {
            Some((.., indices)) => indices.push(gpu.id.index),
            None => sets.push((gpu, entry, vec![gpu.id.index])),
        }
    }
    let picture = |(gpu, entry, indices): (&Gpu, &PresetEntry, Vec<u32>)| {
        let model = if entry.counts().is_empty() {
            String::new()
        } else {
            format!(" · {}", gpu.id.model())
        };
        let title = format!("{}{model}", text::gpus(indices));
        let drawn = match planner::plan(gpu, &entry.target()) {
            Ok(plan) => layout_grid(&title, plan.board.as_ref(), &plan.after, &|_| {
                ("idle", String::new())
            })
            .into_any(),
            Err(problem) => {
                view! { <p class="text-xs text-gone">"✕ "{text::plain(&problem.message)}</p> }
                    .into_any()
            }
        };
        view! {
            <div>
                <p class="mb-1 text-xs text-dim">
                    {title}{(!entry.counts().is_empty()).then(|| format!(" · {entry}"))}
                </p>
                {drawn}
            </div>
        }
    };
    let unused = sets
        .is_empty()
        .then(|| view! { <p class="text-dim">{format!("It is for no GPU here: {}.", text::list(entries, "or"))}</p> });
    (unused, sets.into_iter().map(picture).collect_view())
}
