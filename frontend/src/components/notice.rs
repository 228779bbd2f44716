//! Warnings and errors.

use leptos::prelude::*;
use migdeck_shared::text;

use super::{Button, Tone};
use crate::state::{Explanation, use_app};

/// A box with a cause and advice. Its children are the buttons that resolve it.
#[component]
pub fn Notice(
    #[prop(into)] message: Explanation,
    #[prop(default = "unknown")] tone: Tone,
    #[prop(optional)] children: Option<Children>,
) -> impl IntoView {
    view! {
        <div class="notice flex flex-wrap items-center gap-x-3 gap-y-1.5" data-tone=tone>
            <div class="min-w-0 grow basis-56">
                <p class="font-semibold">{with_code(&message.cause)}</p>
                <p class="text-dim">{with_code(&message.advice)}</p>
            </div>
            {children.map(|children| children())}
        </div>
    }
}

/// Shows why the user's last action failed.
#[component]
pub fn LastError() -> impl IntoView {
    let editor = use_app().editor;
    move || {
        let message = editor.error.get()?;
        Some(view! {
            <Notice message tone="gone">
                <Button class="small" on_press=move || editor.clear_error()>
                    "Dismiss"
                </Button>
            </Notice>
        })
    }
}

/// Renders text, with the parts between backticks as code.
pub fn with_code(text: &str) -> impl IntoView + use<> {
    let part_view = |(index, part): (usize, &str)| {
        let part = text::escape_unsafe(part);
        if index % 2 == 0 {
            part.into_any()
        } else {
            view! { <code class="text-xs">{part}</code> }.into_any()
        }
    };
    text.split('`').enumerate().map(part_view).collect_view()
}
