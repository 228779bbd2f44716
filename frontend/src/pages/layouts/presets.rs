//! The list of presets. The `preset` query parameter opens one, to apply it.

use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::preset::Preset;

use super::gpu_picker::GpuPicker;
use super::preset_card::PresetCard;
use super::save_form::SaveSection;
use crate::api;
use crate::components::{Notice, PresetChanges};
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Explanation, load_or_show_error, use_app};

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
        load_or_show_error(editor, presets, async { api::presets().await.map(Some) });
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
            "These are the ones that there are.",
        );
        let is_missing = presets.read().is_some() && opened.read().is_none();
        is_missing.then(|| view! { <Notice message /> })
    };
    let list = move || {
        view! {
            {not_found}
            <SaveSection changes />
            <PresetGroup origin=Origin::Saved presets empty_gpus changes />
            <PresetGroup origin=Origin::Generated presets empty_gpus changes />
        }
    };
    view! {
        <Show when=move || opened.read().is_some() fallback=list>
            <a class="link w-fit" href=Tab::Layouts.href()>
                "‹ All presets"
            </a>
            <GpuPicker name=move || opened_name.get().unwrap_or_default() entries />
        </Show>
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Saved,
    Generated,
}

impl Origin {
    fn of(preset: &Preset) -> Self {
        if preset.saved.is_some() {
            Self::Saved
        } else {
            Self::Generated
        }
    }
}

#[component]
fn PresetGroup(
    origin: Origin,
    presets: RwSignal<Option<Vec<Preset>>>,
    empty_gpus: Memo<Vec<Gpu>>,
    changes: PresetChanges,
) -> impl IntoView {
    let (title, text_if_empty) = match origin {
        Origin::Saved => (
            "Saved",
            "None yet. Save a layout, or import a mig-parted file.",
        ),
        Origin::Generated => (
            "Generated from the boards",
            "Saved presets have taken all their names.",
        ),
    };
    let members = Memo::new(move |_| {
        let mut members = presets.get()?;
        members.retain(|preset| Origin::of(preset) == origin);
        Some(members)
    });
    view! {
        <section aria-label=title>
            <h2 class="caption mt-1">{title}</h2>
            <p class="text-dim">{move || members.get()?.is_empty().then_some(text_if_empty)}</p>
            <div class="grid grid-cols-1 gap-3 md:grid-cols-2">
                // The key is the whole preset, so that a replaced one is redrawn.
                <For
                    each=move || members.get().unwrap_or_default()
                    key=|preset| serde_json::to_string(preset).ok()
                    let:preset
                >
                    <PresetCard preset empty_gpus changes />
                </For>
            </div>
        </section>
    }
}
