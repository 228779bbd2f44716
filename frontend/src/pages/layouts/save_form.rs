//! Saving a layout as a preset, and importing and exporting mig-parted files.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{PresetChange, PresetChanged};
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::preset::{self, PresetEntry};
use migdeck_shared::{Code, Gpu, Problem, text};
use wasm_bindgen_futures::JsFuture;
use web_sys::HtmlInputElement;

use crate::api;
use crate::components::{Button, Choice, Field, Notice};
use crate::state::{Editor, Page, page};

/// With its escapes, a file must fit a request's body.
const MAX_FILE_BYTES: f64 = 200.0 * 1024.0;

/// What came of the last change to the presets.
#[derive(Clone, Copy)]
pub struct Shelf {
    editor: Editor,
    answer: RwSignal<Option<(PresetChange, Result<PresetChanged, Problem>)>>,
}

impl Shelf {
    pub fn new(editor: Editor) -> Self {
        Self {
            editor,
            answer: RwSignal::new(None),
        }
    }

    pub fn change(self, change: PresetChange) {
        self.editor.objection.set(None);
        spawn_local(async move {
            let answer = api::change_presets(&change).await;
            match answer {
                Err(problem) if problem.code != Code::Conflict => {
                    self.answer.try_set(None);
                    self.editor.objection.set(Some(problem.into()));
                }
                answer => _ = self.answer.try_set(Some((change, answer))),
            }
        });
    }
}

#[component]
pub fn Saving(shelf: Shelf) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let (name, source) = (RwSignal::new(String::new()), RwSignal::new(String::new()));
    // A value is a GPU's UUID, or nothing for all of them, after "draft:" if it is the drafted layout.
    let sources = Signal::derive(move || {
        let (gpus, replay) = (live.gpus.read(), editor.replay.read());
        let now = gpus
            .iter()
            .filter(|gpu| gpu.mig.is_some())
            .map(|gpu| (gpu.id.uuid.to_string(), format!("{} as it is", gpu.id)));
        let drafted = replay.plans.iter().map(|plan| {
            (
                format!("draft:{}", plan.gpu.uuid),
                format!("{} as drafted", plan.gpu),
            )
        });
        let all_drafted = replay
            .plans
            .first()
            .map(|_| ("draft:".to_owned(), "All GPUs as drafted".to_owned()));
        [(String::new(), "All GPUs as they are".to_owned())]
            .into_iter()
            .chain(all_drafted)
            .chain(drafted)
            .chain(now)
            .collect()
    });
    let entries = move || -> Result<Vec<PresetEntry>, Problem> {
        let (gpus, replay, source) = (live.gpus.read(), editor.replay.read(), source.get());
        let (is_drafted, uuid) = source
            .strip_prefix("draft:")
            .map_or((false, source.as_str()), |uuid| (true, uuid));
        let like = |gpu: &Gpu| {
            PresetEntry::like(
                gpu,
                &replay
                    .plan_of(&gpu.id.uuid)
                    .filter(|_| is_drafted)
                    .map_or_else(|| gpu.shape(), |plan| plan.after.clone()),
            )
        };
        let meant: Vec<&Gpu> = gpus
            .iter()
            .filter(|gpu| uuid.is_empty() || gpu.id.uuid == uuid)
            .collect();
        meant
            .iter()
            .find_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.id)))
            .map_or(Ok(()), Err)?;
        Ok(if uuid.is_empty() {
            preset::merged(meant.into_iter().map(|gpu| (gpu, like(gpu))))
        } else {
            meant.into_iter().map(like).collect()
        })
    };
    let save = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        match untrack(entries) {
            Ok(entries) => shelf.change(PresetChange::Save {
                name: name.get_untracked(),
                entries,
                replace: false,
            }),
            Err(problem) => editor.objection.set(Some(problem.into())),
        }
    };
    view! {
        <section class="card grid grid-cols-1 gap-2.5 p-3" aria-label="Saving">
            <div class="flex flex-wrap items-end gap-x-6 gap-y-2.5">
                <form
                    class="grid grow grid-cols-2 items-end gap-2.5 sm:grid-cols-[1fr_1fr_auto]"
                    on:submit=save
                >
                    <Choice
                        label="Save"
                        options=sources
                        value=source
                        on_choose=move |chosen| source.set(chosen)
                    />
                    <Field label="Under the name" value=name />
                    <button class="button max-sm:col-span-2">"Save the preset"</button>
                </form>
                <div class="flex gap-2">
                    <Import shelf />
                    <a class="button" download href=api::url("presets/export", &[])>
                        "Export all"
                    </a>
                </div>
            </div>
            <ShelfAnswer shelf />
        </section>
    }
}

#[component]
pub fn Import(shelf: Shelf) -> impl IntoView {
    let editor = shelf.editor;
    let import = move |event: web_sys::Event| {
        let input = event_target::<HtmlInputElement>(&event);
        let Some(file) = input.files().and_then(|files| files.get(0)) else {
            return;
        };
        spawn_local(async move {
            let bytes = if file.size() <= MAX_FILE_BYTES {
                JsFuture::from(file.array_buffer()).await.ok()
            } else {
                None
            };
            // The same file can then be chosen again, once it is mended.
            input.set_value("");
            match bytes {
                Some(bytes) => shelf.change(PresetChange::Import {
                    file: file.name(),
                    text: text::decoded(&js_sys::Uint8Array::new(&bytes).to_vec()),
                    replace: false,
                }),
                None => editor.objection.set(Some(DropRefusal {
                    cause: format!("{} can't be read, or is larger than 200 KiB.", file.name()),
                    advice: "Choose a mig-parted file, or the part of it that is needed.".into(),
                })),
            }
        });
    };
    view! {
        <label class="button cursor-pointer has-focus-visible:outline-2 has-focus-visible:outline-busy">
            "Import YAML"<input type="file" class="sr-only" on:change=import />
        </label>
    }
}

#[component]
pub fn ShelfAnswer(shelf: Shelf) -> impl IntoView {
    let answer = move || match shelf.answer.get()? {
        (_, Ok(done)) => Some(
            view! {
                <p class="text-new">"✓ "{text::plain(&done.summary)}</p>
                {done
                    .warnings
                    .iter()
                    .map(|warning| view! { <p class="text-doubt">"! "{text::plain(warning)}</p> })
                    .collect_view()}
            }
            .into_any(),
        ),
        (mut change, Err(about)) => {
            if let PresetChange::Save { replace, .. } | PresetChange::Import { replace, .. } =
                &mut change
            {
                *replace = true;
            }
            Some(
                view! {
                    <Notice about>
                        <Button class="small" on_press=move || shelf.change(change.clone())>
                            "Replace it"
                        </Button>
                    </Notice>
                }
                .into_any(),
            )
        }
    };
    view! {
        <div role="status" class="wrap-anywhere empty:hidden">
            {answer}
        </div>
    }
}
