//! Changing the saved presets and importing mig-parted files, for the Layouts and Rollouts pages.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{PresetChange, PresetChanged};
use migdeck_shared::{Code, Problem, text};
use wasm_bindgen_futures::JsFuture;
use web_sys::{File, HtmlInputElement};

use super::{Button, Notice, Submission};
use crate::api;
use crate::state::{Editor, Explanation};

/// A file must fit in a request's body after it has been escaped as JSON.
const MAX_FILE_BYTES: f64 = 200.0 * 1024.0;

#[derive(Clone)]
enum ChangeResult {
    Done(PresetChanged),
    /// A preset with that name exists. The user may send the change again to replace it.
    NameTaken(PresetChange, Problem),
}

/// Sends changes to the presets, and keeps the result of the last one.
#[derive(Clone, Copy)]
pub struct PresetChanges {
    editor: Editor,
    last_result: RwSignal<Option<ChangeResult>>,
    /// For the buttons that send a change. Changes are sent one at a time.
    pub submission: Submission,
}

impl PresetChanges {
    pub fn new(editor: Editor) -> Self {
        Self {
            editor,
            last_result: RwSignal::new(None),
            submission: Submission::default(),
        }
    }

    pub fn send(self, change: PresetChange) {
        self.editor.clear_error();
        self.submission.start(async move {
            let result = match api::change_presets(&change).await {
                Ok(done) => Some(ChangeResult::Done(done)),
                Err(problem) if problem.code == Code::Conflict => {
                    Some(ChangeResult::NameTaken(change, problem))
                }
                Err(problem) => {
                    self.editor.show_error(problem);
                    None
                }
            };
            self.last_result.try_set(result);
        });
    }

    fn send_replacing(self, mut change: PresetChange) {
        if let PresetChange::Save { replace, .. } | PresetChange::Import { replace, .. } =
            &mut change
        {
            *replace = true;
        }
        self.send(change);
    }
}

#[component]
pub fn PresetChangeResult(changes: PresetChanges) -> impl IntoView {
    let result_view = move |result| match result {
        ChangeResult::Done(done) => success(&done).into_any(),
        ChangeResult::NameTaken(change, problem) => {
            let replace = move || changes.send_replacing(change.clone());
            view! {
                <Notice message=problem>
                    <Button class="small" submission=changes.submission on_press=replace>
                        "Replace"
                    </Button>
                </Notice>
            }
            .into_any()
        }
    };
    view! {
        <div role="status" class="wrap-anywhere empty:hidden">
            {move || changes.last_result.get().map(result_view)}
        </div>
    }
}

fn success(done: &PresetChanged) -> impl IntoView + use<> {
    let warnings = done
        .warnings
        .iter()
        .map(|warning| view! { <p class="text-doubt">"! "{text::escape_unsafe(warning)}</p> });
    view! {
        <p class="text-new">"✓ "{text::escape_unsafe(&done.summary)}</p>
        {warnings.collect_view()}
    }
}

#[component]
pub fn ImportButton(changes: PresetChanges) -> impl IntoView {
    let import = move |event: web_sys::Event| {
        let input = event_target::<HtmlInputElement>(&event);
        let Some(file) = input.files().and_then(|files| files.get(0)) else {
            return;
        };
        spawn_local(async move {
            let text = read_text(&file).await;
            // This lets the user choose the same file again after correcting it.
            input.set_value("");
            match text {
                Some(text) => changes.send(PresetChange::Import {
                    file: file.name(),
                    text,
                    replace: false,
                }),
                None => changes.editor.show_error(Explanation::new(
                    format!("{} can't be read, or is larger than 200 KiB.", file.name()),
                    "Choose a mig-parted file. If it is too large, split it into several files.",
                )),
            }
        });
    };
    view! {
        <label class="button cursor-pointer has-focus-visible:outline-2 has-focus-visible:outline-busy">
            "Import YAML"
            <input
                type="file"
                class="sr-only"
                disabled=move || changes.submission.is_running()
                on:change=import
            />
        </label>
    }
}

/// Reads bytes and not `File::text`, so that a file is decoded in the same way as by the CLI.
async fn read_text(file: &File) -> Option<String> {
    if file.size() > MAX_FILE_BYTES {
        return None;
    }
    let buffer = JsFuture::from(file.array_buffer()).await.ok()?;
    Some(text::decoded(&js_sys::Uint8Array::new(&buffer).to_vec()))
}
