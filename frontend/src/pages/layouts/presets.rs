//! The list of presets. The `preset` query parameter opens one, to apply it.

use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::preset::Preset;

use super::gpu_picker::GpuPicker;
use super::preset_card::PresetCard;
use super::save_form::SaveSection;
use super::saved_presets::{SavedPresets, describe_contents};
use crate::api;
use crate::components::{Loading, Notice, PresetChanges, SearchField, Section};
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Explanation, load_into, use_app};

#[component]
pub fn Presets() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let navigator = use_navigator();
    let changes = PresetChanges::new(editor);
    let empty_gpus = Memo::new(move |_| {
        live.gpus
            .read()
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(Gpu::blank)
            .collect()
    });
    // `None` until they have been loaded.
    let presets = RwSignal::new(None::<Vec<Preset>>);
    Effect::new(move || {
        // Saving a preset adds an audit entry, and the generated presets depend on the boards.
        live.last_entry.get();
        empty_gpus.get();
        load_into(presets, async { api::presets().await.map(Some) });
    });

    let opened_name = Memo::new(move |_| navigator.param("preset"));
    let opened = Memo::new(move |_| {
        let name = opened_name.get()?;
        presets
            .get()?
            .into_iter()
            .find(|preset| preset.name == name)
    });
    let entries = Memo::new(move |_| {
        opened
            .get()
            .map(|preset| preset.entries)
            .unwrap_or_default()
    });
    let not_found = move || {
        let name = opened_name.get()?;
        let message = Explanation::new(
            format!("There is no preset named {name:.100}."),
            "Choose one of the presets below.",
        );
        let is_missing = presets.read().is_some() && opened.read().is_none();
        is_missing.then(|| view! { <Notice message /> })
    };
    let list = move || {
        view! {
            {not_found}
            <SaveSection changes />
            <Show when=move || presets.read().is_some() fallback=Loading>
                <PresetLists presets empty_gpus changes />
            </Show>
        }
    };
    view! {
        <Show when=move || opened.read().is_some() fallback=list>
            <a class="link w-fit" href=Tab::Layouts.href()>
                "‹ All presets"
            </a>
            <GpuPicker
                name=move || format!("the preset {}", opened_name.get().unwrap_or_default())
                entries
            />
        </Show>
    }
}

#[component]
fn PresetLists(
    presets: RwSignal<Option<Vec<Preset>>>,
    empty_gpus: Memo<Vec<Gpu>>,
    changes: PresetChanges,
) -> impl IntoView {
    let navigator = use_navigator();
    let search = Memo::new(move |_| navigator.param("search"));
    let matching = move |is_saved: bool| {
        let search = search.get().unwrap_or_default();
        let mut presets = presets.get().unwrap_or_default();
        presets.retain(|preset| preset.saved.is_some() == is_saved && matches(preset, &search));
        presets
    };
    let saved = Memo::new(move |_| matching(true));
    let generated = Memo::new(move |_| matching(false));
    let text_if_empty = move || match search.get() {
        Some(_) => "No saved preset matches the search.",
        None => "There are no saved presets yet. Save a layout, or import a mig-parted file.",
    };
    view! {
        <div role="search">
            <SearchField
                label="Search presets"
                placeholder="A name, a profile or a user"
                param="search"
                resets="preset"
            />
        </div>
        <Section title="Saved presets">
            <Show
                when=move || !saved.read().is_empty()
                fallback=move || view! { <p class="text-dim">{text_if_empty}</p> }
            >
                <SavedPresets presets=saved empty_gpus changes />
            </Show>
        </Section>
        <Show when=move || !generated.read().is_empty()>
            <section aria-label="Built-in presets">
                <h2 class="caption mt-1">"Built-in presets"</h2>
                <div class="grid grid-cols-1 gap-3 md:grid-cols-2">
                    // The key is the whole preset, so that a changed one is redrawn.
                    <For
                        each=move || generated.get()
                        key=|preset| serde_json::to_string(preset).ok()
                        let:preset
                    >
                        <PresetCard preset empty_gpus />
                    </For>
                </div>
            </section>
        </Show>
    }
}

/// Whether each word of the search is in the preset's name, its contents or its author's name.
fn matches(preset: &Preset, search: &str) -> bool {
    let author = preset.saved.as_ref().map_or("", |saved| &saved.by);
    let text = format!("{} {} {author}", preset.name, describe_contents(preset)).to_lowercase();
    search
        .split_whitespace()
        .all(|word| text.contains(&word.to_lowercase()))
}
