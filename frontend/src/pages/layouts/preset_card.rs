//! One preset, drawn on each GPU model that it applies to.

use leptos::prelude::*;
use migdeck_shared::preset::{self, Preset, PresetEntry};
use migdeck_shared::{Gpu, Place, planner, text};

use crate::api;
use crate::components::{Badge, layout_grid};
use crate::navigation::Tab;

#[component]
pub fn PresetCard(
    preset: Preset,
    /// This node's GPUs without their instances, to draw the preset on.
    empty_gpus: Memo<Vec<Gpu>>,
) -> impl IntoView {
    let Preset { name, entries, .. } = preset;
    view! {
        <article class="card flex flex-col gap-2 p-3" aria-label=name.clone()>
            <h3 class="font-mono font-semibold wrap-anywhere">{name.clone()}</h3>
            {move || pictures(&entries, &empty_gpus.read())}
            <div class="mt-auto flex flex-wrap items-center justify-end gap-2 pt-1">
                {export_link(&name)} {apply_link(&name)}
            </div>
        </article>
    }
}

pub fn export_link(name: &str) -> impl IntoView + use<> {
    let url = api::url("presets/export", &[("name", name.to_owned())]);
    view! {
        <a class="button small whitespace-nowrap" download=format!("{name}.yaml") href=url>
            "Export"
        </a>
    }
}

pub fn apply_link(name: &str) -> impl IntoView + use<> {
    let href = Tab::Layouts.href_with(&[("preset", name)]);
    view! {
        <a class="button small whitespace-nowrap" href=href>
            "Apply…"
        </a>
    }
}

/// GPUs that get the same entry, and look the same with it.
struct GpuGroup<'a> {
    first_gpu: &'a Gpu,
    entry: &'a PresetEntry,
    indices: Vec<u32>,
}

impl GpuGroup<'_> {
    fn accepts(&self, gpu: &Gpu, entry: &PresetEntry) -> bool {
        // An entry without instances looks the same on every model.
        let looks_the_same = entry.counts().is_empty() || self.first_gpu.id.name == gpu.id.name;
        self.entry == entry && looks_the_same
    }
}

fn group_gpus<'a>(entries: &'a [PresetEntry], gpus: &'a [Gpu]) -> Vec<GpuGroup<'a>> {
    let mut groups: Vec<GpuGroup> = Vec::new();
    for gpu in gpus {
        let Some(entry) = preset::entry_for(entries, gpu) else {
            continue;
        };
        match groups.iter_mut().find(|group| group.accepts(gpu, entry)) {
            Some(group) => group.indices.push(gpu.id.index),
            None => groups.push(GpuGroup {
                first_gpu: gpu,
                entry,
                indices: vec![gpu.id.index],
            }),
        }
    }
    groups
}

/// Draws a preset on each GPU model that it applies to.
pub fn pictures(entries: &[PresetEntry], gpus: &[Gpu]) -> AnyView {
    let groups = group_gpus(entries, gpus);
    if groups.is_empty() {
        let note = "This preset is for other GPUs than the ones in this machine.";
        return view! { <p class="text-dim">{note}</p> }.into_any();
    }
    groups.into_iter().map(picture).collect_view().into_any()
}

fn picture(group: GpuGroup<'_>) -> impl IntoView + use<> {
    let GpuGroup {
        first_gpu,
        entry,
        indices,
    } = group;
    let has_instances = !entry.counts().is_empty();
    let mut title = text::gpus(indices);
    if has_instances {
        title = format!("{title} · {}", first_gpu.id.model());
    }
    let no_badge = |_: &Place| Badge::new("idle", "");
    let layout = match planner::plan(first_gpu, &entry.target()) {
        Ok(plan) => layout_grid(&title, plan.board.as_ref(), &plan.after, &no_badge).into_any(),
        Err(problem) => {
            view! { <p class="text-xs text-gone">"✕ "{text::escape_unsafe(&problem.message)}</p> }
                .into_any()
        }
    };
    let contents = has_instances.then(|| format!(" · {entry}"));
    view! {
        <div>
            <p class="mb-1 text-xs text-dim">{title}{contents}</p>
            {layout}
        </div>
    }
}
