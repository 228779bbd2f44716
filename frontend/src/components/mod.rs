//! The small parts that every view is made of.

mod diagram;
mod form;
mod frame;
pub mod header;
mod revert_button;
pub mod review;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Action, Outcome};
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::{Board, Place, State, text};

pub use diagram::{BeforeAndAfter, HoldList, Stages, Steps, held_label, layout_grid};
pub use form::{Choice, Field, SearchField, TimeField, gpu_options};
pub use frame::{LastObjection, Section, Sheet, headings};
pub use revert_button::ReturnButton;

use crate::browser;
use crate::state::{Page, page};

/// While it has an objection it stays focusable, and gives that as its reason.
#[component]
pub fn Button(
    #[prop(into)] on_press: Callback<()>,
    #[prop(into, optional)] objection: Signal<Option<DropRefusal>>,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    let editor = page().editor;
    let press = move |_| match objection.get_untracked() {
        None => on_press.run(()),
        objection => editor.objection.set(objection),
    };
    view! {
        <button
            type="button"
            class=format!("button {class}")
            aria-disabled=move || objection.read().is_some().then_some("true")
            title=move || objection.get().map(|why| format!("{} {}", why.cause, why.advice))
            on:click=press
        >
            {children()}
        </button>
    }
}

/// For what can't be undone: the first press only asks.
#[component]
pub fn Irrevocable(
    verb: &'static str,
    name: String,
    #[prop(into)] on_press: Callback<()>,
) -> impl IntoView {
    let (is_asked, name) = (RwSignal::new(false), StoredValue::new(name));
    let press = move || {
        if is_asked.get_untracked() {
            on_press.run(())
        } else {
            is_asked.set(true)
        }
    };
    let full = move || {
        format!(
            "{verb} {}{}",
            name.get_value(),
            if is_asked.get() { " for good" } else { "" }
        )
    };
    view! {
        <Button
            class="small"
            on_press=press
            attr:aria-label=full
            on:blur=move |_| _ = is_asked.try_set(false)
        >
            {move || if is_asked.get() { full() } else { verb.into() }}
        </Button>
    }
}

/// Sends an action, if the user's role allows it.
#[component]
pub fn ActionButton(#[prop(into)] action: Signal<Action>, children: Children) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let objection = Signal::derive(move || live.role().may(&action.read()).err().map(Into::into));
    view! {
        <Button
            class="small shrink-0"
            objection
            on_press=move || editor.act(action.get_untracked())
        >
            {children()}
        </Button>
    }
}

/// A cause and its way out.
#[component]
pub fn Notice(
    #[prop(into)] about: DropRefusal,
    #[prop(default = "unknown")] tone: &'static str,
    #[prop(optional)] children: Option<Children>,
) -> impl IntoView {
    view! {
        <div class="notice flex flex-wrap items-center gap-x-3 gap-y-1.5" data-tone=tone>
            <div class="min-w-0 grow basis-56">
                <p class="font-semibold">{with_code(&about.cause)}</p>
                <p class="text-dim">{with_code(&about.advice)}</p>
            </div>
            {children.map(|children| children())}
        </div>
    }
}

/// Sets what stands between backticks as code.
pub fn with_code(text: &str) -> impl IntoView + use<> {
    let part = |(n, part): (usize, &str)| match n % 2 {
        0 => text::plain(part).into_any(),
        _ => view! { <code class="text-xs">{text::plain(part)}</code> }.into_any(),
    };
    text.split('`').enumerate().map(part).collect_view()
}

#[component]
pub fn Copyable(text: String) -> impl IntoView {
    let label = RwSignal::new("Copy");
    let copied = text.clone();
    let copy = move |_| {
        let text = copied.clone();
        spawn_local(async move {
            _ = label.try_set(if browser::copy(&text).await {
                "Copied"
            } else {
                "Select it"
            })
        });
    };
    view! {
        <div class="card flex items-center gap-2 py-1.5 pr-1.5 pl-2.5">
            <code class="grow text-[11px] break-all text-dim select-all">{text.clone()}</code>
            <button
                type="button"
                class="button small shrink-0"
                aria-label=move || format!("{} {text}", label.get())
                on:click=copy
            >
                {label}
            </button>
        </div>
    }
}

#[component]
pub fn OutcomePill(outcome: Outcome) -> impl IntoView {
    let (tone, symbol) = match outcome {
        Outcome::Applied => ("new", '✓'),
        Outcome::RolledBack => ("unknown", '↩'),
        Outcome::Partial => ("gone", '!'),
        Outcome::Refused => ("idle", '✕'),
    };
    view! {
        <span class="pill" data-tone=tone>
            {format!("{symbol} {}", text::capitalised(outcome.label()))}
        </span>
    }
}

/// "▶ Busy".
pub fn state_label(state: State) -> String {
    format!("{} {}", state.symbol(), text::capitalised(state.label()))
}

/// A profile's name, which loses its memory size where the box around it is too narrow.
#[component]
pub fn ProfileName(name: String) -> impl IntoView {
    let (slices, rest) = name.split_at(name.find('.').unwrap_or(0));
    let (size, suffix) = rest.split_at(rest.find("gb").map_or(0, |at| at + 2));
    let size_class = if suffix.is_empty() {
        "hidden @[3.4rem]:inline"
    } else {
        "hidden @[5.2rem]:inline"
    };
    view! {
        <b class="truncate font-mono font-semibold">
            {slices.to_owned()}<span class=size_class>{size.to_owned()}</span>{suffix.to_owned()}
        </b>
    }
}

/// What the API calls a variant of an enum.
pub fn api_word(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value)
        .unwrap_or_default()
        .replace('"', "")
}

pub fn columns(count: u8) -> String {
    format!("repeat({count}, minmax(0, 1fr))")
}

pub fn span(slice: u8, slices: u8) -> String {
    format!("{} / span {slices}", slice + 1)
}

/// The grid columns of an instance.
pub fn span_of(board: &Board, place: &Place) -> String {
    span(
        board.slice_of(place.start),
        board
            .profile(&place.profile)
            .map_or(1, |profile| board.slice_of(profile.size)),
    )
}

pub fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
