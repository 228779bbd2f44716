//! Saves a live or a drafted layout as a preset, and imports and exports mig-parted files.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::PresetChange;
use migdeck_shared::draft::Replay;
use migdeck_shared::preset::{self, PresetEntry};
use migdeck_shared::{Gpu, GpuUuid, Problem};

use crate::api;
use crate::components::{
    ImportButton, PresetChangeResult, PresetChanges, Select, SelectOption, SubmitButton, TextField,
};
use crate::state::{AppState, use_app};

#[component]
pub fn SaveSection(changes: PresetChanges) -> impl IntoView {
    let live = use_app().live;
    let may_change = move || live.role().may_change_presets().is_ok();
    view! {
        <section class="card grid grid-cols-1 gap-2.5 p-3" aria-label="Save, import and export">
            <div class="flex flex-wrap items-end gap-x-6 gap-y-2.5">
                <Show when=may_change>
                    <SaveForm changes />
                </Show>
                <div class="ml-auto flex gap-2">
                    <Show when=may_change>
                        <ImportButton changes />
                    </Show>
                    <a class="button" download href=api::url("presets/export", &[])>
                        "Export all"
                    </a>
                </div>
            </div>
            <PresetChangeResult changes />
        </section>
    }
}

#[component]
fn SaveForm(changes: PresetChanges) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let name = RwSignal::new(String::new());
    let source = RwSignal::new(Source::default());
    let options = Memo::new(move |_| source_options(&live.gpus.read(), &editor.replay.read()));
    // When the chosen option disappears, the list shows its first one, so that is what is saved.
    Effect::new(move || {
        let chosen = source.read_untracked().option_value();
        if options.read().iter().all(|option| option.value != chosen) {
            source.set(Source::default());
        }
    });
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let entries = untrack(|| {
            source
                .read()
                .entries(&live.gpus.read(), &editor.replay.read())
        });
        match entries {
            Ok(entries) => changes.send(PresetChange::Save {
                name: name.get_untracked(),
                entries,
                replace: false,
            }),
            Err(problem) => editor.show_error(problem),
        }
    };
    view! {
        <form
            class="grid grow grid-cols-1 items-end gap-2.5 sm:grid-cols-[1fr_1fr_auto]"
            on:submit=submit
        >
            <Select
                label="Layout to save"
                options
                value=move || source.read().option_value()
                on_change=move |value: String| source.set(Source::from_option_value(&value))
            />
            <TextField label="Preset name" value=name />
            <SubmitButton submission=changes.submission>"Save preset"</SubmitButton>
        </form>
    }
}

/// Which layout to save.
#[derive(Clone, Default)]
struct Source {
    /// `None` stands for all GPUs.
    gpu: Option<GpuUuid>,
    /// Whether to save the drafted layout, and not the live one.
    is_drafted: bool,
}

impl Source {
    const DRAFT_PREFIX: &str = "draft:";

    fn option_value(&self) -> String {
        let prefix = if self.is_drafted {
            Self::DRAFT_PREFIX
        } else {
            ""
        };
        format!("{prefix}{}", self.gpu.as_deref().unwrap_or_default())
    }

    fn from_option_value(value: &str) -> Self {
        let uuid = value.trim_start_matches(Self::DRAFT_PREFIX);
        Self {
            gpu: (!uuid.is_empty()).then(|| uuid.into()),
            is_drafted: value.starts_with(Self::DRAFT_PREFIX),
        }
    }

    /// Fails if one of the GPUs could not be read.
    fn entries(&self, gpus: &[Gpu], replay: &Replay) -> Result<Vec<PresetEntry>, Problem> {
        let mut entries = Vec::new();
        for gpu in gpus {
            if self.gpu.as_ref().is_some_and(|uuid| *uuid != gpu.id.uuid) {
                continue;
            }
            if let Some(problem) = &gpu.problem {
                return Err(problem.clone().about(&gpu.id));
            }
            let shape = match replay.plan_of(&gpu.id.uuid) {
                Some(plan) if self.is_drafted => plan.after.clone(),
                _ => gpu.shape(),
            };
            entries.push((gpu, PresetEntry::like(gpu, &shape)));
        }
        Ok(match self.gpu {
            Some(_) => entries.into_iter().map(|(_, entry)| entry).collect(),
            None => preset::merged(entries),
        })
    }
}

fn source_options(gpus: &[Gpu], replay: &Replay) -> Vec<SelectOption> {
    let live = |gpu| {
        Source {
            gpu,
            is_drafted: false,
        }
        .option_value()
    };
    let drafted = |gpu| {
        Source {
            gpu,
            is_drafted: true,
        }
        .option_value()
    };
    let mut options = vec![SelectOption::new(live(None), "All GPUs, current layout")];
    if !replay.plans.is_empty() {
        options.push(SelectOption::new(drafted(None), "All GPUs, drafted layout"));
    }
    for plan in &replay.plans {
        let value = drafted(Some(plan.gpu.uuid.clone()));
        options.push(SelectOption::new(
            value,
            format!("{}, drafted layout", plan.gpu),
        ));
    }
    for gpu in gpus.iter().filter(|gpu| gpu.mig.is_some()) {
        let value = live(Some(gpu.id.uuid.clone()));
        options.push(SelectOption::new(
            value,
            format!("{}, current layout", gpu.id),
        ));
    }
    options
}
