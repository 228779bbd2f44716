//! Buttons.

use leptos::ev::{KeyboardEvent, MouseEvent};
use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::Action;
use migdeck_shared::text;

use super::submission::{Submission, is_repeated_click};
use crate::browser;
use crate::state::{AppState, Explanation, use_app};

/// A button that stays focusable while it is disabled. Pressing it then shows the reason.
///
/// A double-click, or holding Enter down, counts as one press.
#[component]
pub fn Button(
    #[prop(into)] on_press: Callback<()>,
    #[prop(into, optional)] disabled_reason: Signal<Option<Explanation>>,
    /// The request that the button sends. The button is disabled while that runs.
    #[prop(optional)]
    submission: Submission,
    /// Makes every press count, for a button that people press quickly, such as Undo or Next.
    #[prop(optional)]
    repeats: bool,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    let editor = use_app().editor;
    let press = move |event: MouseEvent| {
        if untrack(|| submission.is_running()) || (is_repeated_click(&event) && !repeats) {
            return;
        }
        match disabled_reason.get_untracked() {
            Some(reason) => editor.show_error(reason),
            None => on_press.run(()),
        }
    };
    let keydown = move |event| {
        if !repeats {
            ignore_held_enter(event);
        }
    };
    let is_disabled = move || submission.is_running() || disabled_reason.read().is_some();
    let tooltip = move || {
        let reason = disabled_reason.get()?;
        Some(format!("{} {}", reason.cause, reason.advice))
    };
    view! {
        <button
            type="button"
            class=format!("button wrap-normal {class}")
            aria-disabled=move || is_disabled().then_some("true")
            title=tooltip
            on:click=press
            on:keydown=keydown
        >
            {children()}
        </button>
    }
}

/// A browser clicks the focused button again and again while Enter is held down.
fn ignore_held_enter(event: KeyboardEvent) {
    if event.repeat() && event.key() == "Enter" {
        event.prevent_default();
    }
}

/// A button for something that can't be undone. The first press asks, and the second one acts.
#[component]
pub fn ConfirmButton(
    /// Such as "Remove". The second press is labelled "Yes, remove".
    verb: &'static str,
    /// What the verb acts on.
    name: String,
    #[prop(into)] on_confirm: Callback<()>,
    #[prop(optional)] submission: Submission,
    /// Shows the name on the button. Otherwise only screen readers get it.
    #[prop(optional)]
    show_name: bool,
) -> impl IntoView {
    let name = text::escape_unsafe(&name);
    let is_asking = RwSignal::new(false);
    let press = move |event: MouseEvent| {
        if untrack(|| submission.is_running()) || is_repeated_click(&event) {
            return;
        }
        let is_confirmed = is_asking.get_untracked();
        is_asking.set(!is_confirmed);
        if is_confirmed {
            on_confirm.run(());
        }
    };
    let stop_asking = move |_| {
        is_asking.try_set(false);
    };
    let short_label = move || {
        if is_asking.get() {
            format!("Yes, {}", verb.to_lowercase())
        } else {
            verb.to_owned()
        }
    };
    let full_label = Signal::derive(move || format!("{} {name}", short_label()));
    // This is not a `Button`, because attributes that are spread onto a component stop updating
    // when a parent redraws it in place.
    view! {
        <button
            type="button"
            class="button small whitespace-nowrap data-asking:border-gone data-asking:bg-gone-fill data-asking:text-gone"
            aria-label=full_label
            aria-disabled=move || submission.is_running().then_some("true")
            data-asking=move || is_asking.get()
            on:click=press
            on:keydown=ignore_held_enter
            on:blur=stop_asking
        >
            {move || if show_name { full_label.get() } else { short_label() }}
        </button>
    }
}

/// Sends an action. It is disabled if the user's role does not allow the action.
#[component]
pub fn ActionButton(
    #[prop(into)] action: Signal<Action>,
    #[prop(optional)] submission: Submission,
    children: Children,
) -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let disabled_reason = move || Explanation::of_failure(live.role().may(&action.read()));
    let send = move || submission.start(editor.send_action(action.get_untracked()));
    view! {
        <Button class="small shrink-0" disabled_reason submission on_press=send>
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
            label.try_set(if is_copied {
                "Copied"
            } else {
                "Copy it by hand"
            });
        });
    };
    view! {
        <div class="card flex items-center gap-2 py-1.5 pr-1.5 pl-2.5">
            <code class="grow text-[11px] break-all text-dim select-all">{text.get_value()}</code>
            <button
                type="button"
                class="button small shrink-0 wrap-normal"
                aria-label=move || format!("{} {}", label.get(), text.read_value())
                on:click=copy
            >
                {label}
            </button>
        </div>
    }
}
