//! Buttons.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::Action;

use crate::browser;
use crate::state::{AppState, Explanation, use_app};

/// A button that stays focusable while it is disabled. Pressing it then shows the reason.
#[component]
pub fn Button(
    #[prop(into)] on_press: Callback<()>,
    #[prop(into, optional)] disabled_reason: Signal<Option<Explanation>>,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    let editor = use_app().editor;
    let press = move |_| match disabled_reason.get_untracked() {
        Some(reason) => editor.show_error(reason),
        None => on_press.run(()),
    };
    let tooltip = move || {
        let reason = disabled_reason.get()?;
        Some(format!("{} {}", reason.cause, reason.advice))
    };
    view! {
        <button
            type="button"
            class=format!("button {class}")
            aria-disabled=move || disabled_reason.read().is_some().then_some("true")
            title=tooltip
            on:click=press
        >
            {children()}
        </button>
    }
}

/// A button for something that can't be undone. The first press asks, and the second one acts.
#[component]
pub fn ConfirmButton(
    verb: &'static str,
    /// What the verb acts on.
    name: String,
    #[prop(into)] on_confirm: Callback<()>,
) -> impl IntoView {
    let is_asking = RwSignal::new(false);
    let press = move || {
        if is_asking.get_untracked() {
            on_confirm.run(());
        } else {
            is_asking.set(true);
        }
    };
    let stop_asking = move |_| {
        is_asking.try_set(false);
    };
    let full_label = Signal::derive(move || {
        if is_asking.get() {
            format!("{verb} {name} for good")
        } else {
            format!("{verb} {name}")
        }
    });
    view! {
        <Button class="small" on_press=press attr:aria-label=full_label on:blur=stop_asking>
            {move || if is_asking.get() { full_label.get() } else { verb.into() }}
        </Button>
    }
}

/// Sends an action. It is disabled if the user's role does not allow the action.
#[component]
pub fn ActionButton(#[prop(into)] action: Signal<Action>, children: Children) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let disabled_reason = move || Explanation::of_failure(live.role().may(&action.read()));
    let send = move || editor.send_action(action.get_untracked());
    view! {
        <Button class="small shrink-0" disabled_reason on_press=send>
            {children()}
        </Button>
    }
}

/// A line of text with a button that copies it.
#[component]
pub fn Copyable(text: String) -> impl IntoView {
    let text = StoredValue::new(text);
    let label = RwSignal::new("Copy");
    let copy = move |_| {
        let text = text.get_value();
        spawn_local(async move {
            let is_copied = browser::copy_to_clipboard(&text).await;
            label.try_set(if is_copied { "Copied" } else { "Select it" });
        });
    };
    view! {
        <div class="card flex items-center gap-2 py-1.5 pr-1.5 pl-2.5">
            <code class="grow text-[11px] break-all text-dim select-all">{text.get_value()}</code>
            <button
                type="button"
                class="button small shrink-0"
                aria-label=move || format!("{} {}", label.get(), text.read_value())
                on:click=copy
            >
                {label}
            </button>
        </div>
    }
}
