//! Sends a button's or a form's request once, and shows its result.

use leptos::ev::MouseEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::{Problem, text};

use super::Button;
use crate::state::Editor;

/// The request of one button or form. Give it to the button, which is disabled while it runs.
#[derive(Clone, Copy, Default)]
pub struct Submission {
    is_running: RwSignal<bool>,
}

impl Submission {
    pub fn is_running(self) -> bool {
        self.is_running.try_get().unwrap_or(false)
    }

    /// Runs `request` in the background, unless the previous one is still running.
    pub fn start(self, request: impl Future<Output = ()> + 'static) {
        if untrack(|| self.is_running()) {
            return;
        }
        self.is_running.try_set(true);
        spawn_local(async move {
            request.await;
            self.is_running.try_set(false);
        });
    }
}

/// Whether a click is the second or a later one of a double-click. The answer to the first may
/// have arrived in between, so a running `Submission` is not enough to ignore it.
pub(super) fn is_repeated_click(event: &MouseEvent) -> bool {
    event.detail() > 1
}

/// The button that submits a form. The form's handler must send through `submission`.
#[component]
pub fn SubmitButton(
    submission: Submission,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    // Pressing Enter in one of the form's fields also clicks this button.
    let ignore_repeat = move |event: MouseEvent| {
        if is_repeated_click(&event) || untrack(|| submission.is_running()) {
            event.prevent_default();
        }
    };
    view! {
        <button
            class=format!("button wrap-normal {class}")
            aria-disabled=move || submission.is_running().then_some("true")
            on:click=ignore_repeat
        >
            {children()}
        </button>
    }
}

/// The result of the last change that the user made on a page.
#[derive(Clone, Copy)]
pub struct Feedback {
    editor: Editor,
    /// The daemon's summary, if the change succeeded. A failure is the editor's error.
    summary: RwSignal<Option<String>>,
}

impl Feedback {
    pub fn new(editor: Editor) -> Self {
        Self {
            editor,
            summary: RwSignal::new(None),
        }
    }

    pub fn show_success(self, summary: impl Into<String>) {
        self.editor.clear_error();
        self.summary.try_set(Some(summary.into()));
    }

    pub fn clear_success(self) {
        self.summary.try_set(None);
    }

    pub fn show_failure(self, problem: Problem) {
        self.clear_success();
        self.editor.show_error(problem);
    }
}

/// Shows a success where `PageFrame` shows an error. It must be the frame's last child.
#[component]
pub fn SuccessNotice(feedback: Feedback) -> impl IntoView {
    let Feedback { editor, summary } = feedback;
    let notice = move || {
        if editor.error.read().is_some() {
            return None;
        }
        let sentence = format!("{}.", text::escape_unsafe(&summary.get()?));
        Some(view! {
            <div class="notice flex items-center gap-3" data-tone="busy">
                <p class="min-w-0 grow">{sentence}</p>
                <Button class="small shrink-0" on_press=move || feedback.clear_success()>
                    "Dismiss"
                </Button>
            </div>
        })
    };
    view! {
        <div role="status" aria-label="Result" class="sticky bottom-2 z-20 empty:hidden">
            {notice}
        </div>
    }
}
