//! The table of saved presets. A row expands to show its layout, and several can be removed at once.

use std::collections::BTreeSet;

use leptos::prelude::*;
use migdeck_shared::api::PresetChange;
use migdeck_shared::preset::Preset;
use migdeck_shared::{Gpu, text};

use super::preset_card::{apply_link, export_link, pictures};
use crate::browser;
use crate::components::{ConfirmButton, PresetChanges};
use crate::state::use_app;

type Selection = RwSignal<BTreeSet<String>>;

#[component]
pub fn SavedPresets(
    /// Those that match the search.
    presets: Memo<Vec<Preset>>,
    empty_gpus: Memo<Vec<Gpu>>,
    changes: PresetChanges,
) -> impl IntoView {
    let live = use_app().live;
    let may_remove = Memo::new(move |_| live.role().may_change_presets().is_ok());
    let selection = Selection::default();
    // Only what is listed stays selected, so a preset that the search hides is never removed.
    Effect::new(move || {
        let presets = presets.read();
        selection
            .write()
            .retain(|name| presets.iter().any(|preset| preset.name == *name));
    });
    view! {
        <Show when=move || may_remove.get()>
            <SelectionBar presets selection changes />
        </Show>
        <ul aria-label="Saved presets" class="max-h-[32rem] overflow-y-auto relative">
            // The key is the whole preset, so that a replaced one is redrawn.
            <For
                each=move || presets.get()
                key=|preset| serde_json::to_string(preset).ok()
                let:preset
            >
                <PresetRow preset empty_gpus changes selection may_remove />
            </For>
        </ul>
    }
}

#[component]
fn SelectionBar(
    presets: Memo<Vec<Preset>>,
    selection: Selection,
    changes: PresetChanges,
) -> impl IntoView {
    let selected_count = move || selection.read().len();
    let listed_count = move || presets.read().len();
    let select_all = move |event| {
        let mut names = BTreeSet::new();
        if event_target_checked(&event) {
            names.extend(
                presets
                    .get_untracked()
                    .into_iter()
                    .map(|preset| preset.name),
            );
        }
        selection.set(names);
    };
    // A new selection gets a new button, which asks for confirmation again.
    let remove_button = move || {
        let names: Vec<String> = selection.get().into_iter().collect();
        if names.is_empty() {
            return None;
        }
        let name = text::count(names.len(), "preset");
        let removal = PresetChange::RemoveMany { names };
        Some(view! {
            <ConfirmButton
                verb="Remove"
                name
                show_name=true
                submission=changes.submission
                on_confirm=move || changes.send(removal.clone())
            />
        })
    };
    view! {
        <div class="flex min-h-7 flex-wrap items-center gap-x-3 gap-y-1 px-1">
            <label class="flex items-center gap-2.5">
                <input
                    type="checkbox"
                    class="size-4 accent-busy"
                    prop:checked=move || selected_count() == listed_count()
                    prop:indeterminate=move || (1..listed_count()).contains(&selected_count())
                    on:change=select_all
                />
                "Select all"
            </label>
            <p class="grow text-dim">
                {move || format!("{} of {} selected", selected_count(), listed_count())}
            </p>
            {remove_button}
        </div>
    }
}

#[component]
fn PresetRow(
    preset: Preset,
    empty_gpus: Memo<Vec<Gpu>>,
    changes: PresetChanges,
    selection: Selection,
    may_remove: Memo<bool>,
) -> impl IntoView {
    let contents = describe_contents(&preset);
    let Preset {
        name,
        entries,
        saved,
    } = preset;
    let label = name.clone();
    let links = (export_link(&name), apply_link(&name));
    let name = StoredValue::new(name);
    let author = saved.map(|saved| {
        let time = browser::local_minute(saved.at_ms);
        format!("Saved by {} on {time}", text::escape_unsafe(&saved.by))
    });
    let select = move |event| {
        if event_target_checked(&event) {
            selection.write().insert(name.get_value());
        } else {
            selection.write().remove(&name.get_value());
        }
    };
    let remove = move || {
        changes.send(PresetChange::Remove {
            name: name.get_value(),
        })
    };
    // Drawing a preset runs the planner, so only an expanded row does it.
    let is_expanded = RwSignal::new(false);
    let details = move || {
        is_expanded.get().then(|| {
            view! {
                <div class="grid w-full grid-cols-1 gap-2 pb-1.5">
                    {pictures(&entries, &empty_gpus.read())}
                    <p class="text-xs wrap-anywhere text-dim">{author.clone()}</p>
                </div>
            }
        })
    };
    view! {
        <li
            class="flex flex-wrap items-center gap-x-2.5 gap-y-1.5 border-t border-line px-1 py-1.5"
            aria-label=label
        >
            <Show when=move || may_remove.get()>
                <input
                    type="checkbox"
                    class="size-4 shrink-0 accent-busy"
                    aria-label=format!("Select {}", name.get_value())
                    prop:checked=move || selection.read().contains(&name.get_value())
                    on:change=select
                />
            </Show>
            <button
                type="button"
                class="grid min-h-6 min-w-0 grow basis-60 grid-cols-1 items-center gap-x-3 text-left md:grid-cols-[16rem_1fr]"
                aria-expanded=move || is_expanded.get().to_string()
                on:click=move |_| is_expanded.set(!is_expanded.get_untracked())
            >
                <b class="font-mono font-semibold wrap-anywhere">
                    <span class="text-dim" aria-hidden="true">
                        {move || if is_expanded.get() { "▾ " } else { "▸ " }}
                    </span>
                    {name.get_value()}
                </b>
                <span class="truncate text-dim">{contents}</span>
            </button>
            <div class="ml-auto flex gap-1.5">
                <Show when=move || may_remove.get()>
                    <ConfirmButton
                        verb="Remove"
                        name=name.get_value()
                        submission=changes.submission
                        on_confirm=remove
                    />
                </Show>
                {links}
            </div>
            {details}
        </li>
    }
}

/// "2 × 1g.10gb and 3g.40gb; MIG off".
pub fn describe_contents(preset: &Preset) -> String {
    let entries: Vec<String> = preset.entries.iter().map(ToString::to_string).collect();
    entries.join("; ")
}
