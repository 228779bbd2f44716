//! A field for a time, which takes whatever the command line takes.

use leptos::html::Input;
use leptos::prelude::*;
use migdeck_shared::names::time::Direction;
use migdeck_shared::text;

use crate::browser;

/// A time in the browser's time zone. Values are milliseconds since the Unix epoch.
///
/// It is a text field, because the browser's own date field has no value while a part is missing.
#[component]
pub fn TimeField(
    label: &'static str,
    #[prop(into)] value: Signal<Option<u64>>,
    /// Gets `None` when the field is emptied. It is not called for text that is not a time.
    #[prop(into)]
    on_change: Callback<Option<u64>>,
    #[prop(optional)] with_seconds: bool,
    /// Whether "2h" and "friday" mean a past time.
    #[prop(optional)]
    is_past: bool,
    /// Whether a date alone means the end of that day, and not its start.
    #[prop(optional)]
    includes_day: bool,
    /// The time from which "5pm" and "2h" are counted, if it is not the present.
    #[prop(into, optional)]
    origin_ms: Signal<Option<u64>>,
    #[prop(optional)] hide_label: bool,
    #[prop(default = "e.g. 5pm, 2h or friday")] placeholder: &'static str,
    /// Why the text is not a time. A form blocks its submission by itself. Anything else that uses
    /// the value should check this first.
    #[prop(optional)]
    error: RwSignal<Option<String>>,
) -> impl IntoView {
    let input = NodeRef::<Input>::new();
    let direction = if is_past {
        Direction::Past
    } else {
        Direction::Future
    };
    let value = Memo::new(move |_| value.get());
    let shown = move || value.get().map(|ms| format_time(ms, with_seconds));
    // The validity is set at once, because the browser checks a form right after the change.
    let set_error = move |message: Option<String>| {
        if let Some(input) = input.get_untracked() {
            input.set_custom_validity(message.as_deref().unwrap_or_default());
        }
        error.set(message);
    };
    let show_value = move || {
        let text = shown().unwrap_or_default();
        if let Some(input) = input.get() {
            input.set_value(&text);
        }
        set_error(None);
    };
    Effect::new(show_value);

    let change = move |event: web_sys::Event| {
        let text = event_target_value(&event);
        let origin_ms = origin_ms.get_untracked().unwrap_or_else(browser::now_ms);
        let time = match browser::read_time_at(&text, direction, origin_ms) {
            _ if text.trim().is_empty() => None,
            Ok(time) if includes_day => Some(time.end_ms()),
            Ok(time) => Some(time.start_ms()),
            Err(problem) => {
                set_error(Some(text::escape_unsafe(&problem.to_string())));
                return;
            }
        };
        if time == value.get_untracked() {
            untrack(show_value);
        } else {
            set_error(None);
            on_change.run(time);
        }
    };
    // In a row of filters the message floats, so that it doesn't move what is below.
    let error_class = if hide_label {
        "notice absolute z-20 w-full lg:w-80"
    } else {
        "toned"
    };
    let error_message = move || {
        let message = error.get()?;
        Some(view! {
            <p
                role="alert"
                class=format!("mt-1 text-xs wrap-anywhere {error_class}")
                data-tone="gone"
            >
                {message}
            </p>
        })
    };
    view! {
        <div class="relative min-w-0">
            <div class="relative">
                <label class="labelled">
                    <span class:sr-only=hide_label>{label}</span>
                    <input
                        node_ref=input
                        class="field pr-8 tabular-nums aria-invalid:border-gone"
                        autocomplete="off"
                        autocapitalize="off"
                        spellcheck="false"
                        placeholder=placeholder
                        aria-invalid=move || error.read().is_some().to_string()

                        on:change=change
                    />
                </label>
                <Calendar value on_pick=change />
            </div>
            {error_message}
        </div>
    }
}

/// An icon that opens the browser's calendar. It is for the pointer only: the text does the same.
#[component]
fn Calendar(
    value: Memo<Option<u64>>,
    #[prop(into)] on_pick: Callback<web_sys::Event>,
) -> impl IntoView {
    let iso_time = move || {
        let time = value.get().map(browser::local_minute);
        time.unwrap_or_default().replace(' ', "T")
    };
    let open = move |event: web_sys::MouseEvent| {
        // A browser that refuses opens its calendar on the click itself.
        let _ = event_target::<web_sys::HtmlInputElement>(&event).show_picker();
    };
    view! {
        <span
            class="absolute right-0 bottom-0 grid h-8.5 w-8 place-items-center text-dim"
            aria-hidden="true"
        >
            <svg class="size-3.5 fill-none stroke-current" viewBox="0 0 14 14">
                <path d="M1.5 2.5h11v10h-11zM1.5 5.5h11M4.5 1v3M9.5 1v3" />
            </svg>
            <input
                class="absolute inset-0 size-full cursor-pointer opacity-0"
                type="datetime-local"
                tabindex="-1"
                prop:value=iso_time
                on:click=open
                on:change=move |event| on_pick.run(event)
            />
        </span>
    }
}

fn format_time(ms: u64, with_seconds: bool) -> String {
    if with_seconds {
        browser::local_time(ms)
    } else {
        browser::local_minute(ms)
    }
}
