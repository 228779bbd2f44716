//! The bar at the top of the console, and the banner that says when the data is not live.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::text;

use super::Tone;
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Status, use_app};
use crate::{address, api};

#[component]
pub fn Header() -> impl IntoView {
    view! {
        <div class="flex flex-wrap items-center gap-x-5 border-b border-line px-3 sm:px-5">
            <Brand />
            <TabLinks />
            <NodeSummary />
            <SignedInUser />
        </div>
    }
}

#[component]
pub fn Brand() -> impl IntoView {
    view! {
        <span class="flex items-center gap-2 text-base font-bold">
            <img src=address::with_base("/assets/icon.svg") alt="" class="size-4" />
            "migdeck"
        </span>
    }
}

#[component]
fn TabLinks() -> impl IntoView {
    const LINK_CLASS: &str = "border-b-2 border-transparent py-3.5 whitespace-nowrap text-dim \
        hover:text-ink aria-[current=page]:border-busy aria-[current=page]:text-ink";
    let navigator = use_navigator();
    let fleet_link = address::is_node_of_hub().then(|| {
        view! {
            <a href=address::hub() rel="external" class=LINK_CLASS>
                "← Fleet"
            </a>
        }
    });
    let tab_link = move |&tab: &Tab| {
        view! {
            <a
                href=tab.href()
                class=LINK_CLASS
                aria-current=move || navigator.is_on(tab).then_some("page")
            >
                {tab.label()}
            </a>
        }
    };
    view! {
        <nav
            class="flex grow gap-x-4 max-sm:order-last max-sm:w-full max-sm:justify-between \
            max-sm:gap-x-2 max-sm:overflow-x-auto max-sm:text-xs lg:gap-x-5"
            aria-label="Pages"
        >
            {fleet_link}
            {Tab::offered().iter().map(tab_link).collect_view()}
        </nav>
    }
}

#[component]
fn NodeSummary() -> impl IntoView {
    let live = use_app().live;
    let node = move || live.node.get().unwrap_or_default();
    let name_and_driver = move || {
        let driver = node()
            .driver_version
            .map(|version| format!("driver {version}"));
        text::join_with_dots([Some(node().name), driver])
    };
    view! {
        <div class="flex flex-wrap items-center gap-x-3 gap-y-1.5 py-2 max-md:order-last max-md:w-full">
            <span
                class="font-mono text-dim"
                class=("max-md:hidden", address::hub().is_none())
                class:hidden=address::is_hub()
            >
                {name_and_driver}
            </span>
            <Show when=move || node().simulated>
                <span class="pill" data-tone="reserved">
                    "◇ Simulated"
                </span>
            </Show>
            <Show when=move || node().read_only>
                <span class="pill" data-tone="unknown">
                    "⊘ Read-only"
                </span>
            </Show>
            <ConnectionPill />
        </div>
    }
}

#[component]
fn SignedInUser() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let sign_out = move |_| {
        spawn_local(async move {
            match api::sign_out().await {
                Ok(()) => {
                    let _ = location().replace(&Tab::Home.href());
                }
                Err(problem) => editor.show_error(problem),
            }
        });
    };
    move || {
        let actor = live.actor()?;
        let name = if actor.name == actor.role.label() {
            actor.name
        } else {
            format!("{} ({})", text::escape_unsafe(&actor.name), actor.role)
        };
        Some(view! {
            <span class="ml-auto flex items-center gap-3 py-1.5">
                <span class="max-w-56 truncate">{name}</span>
                <button type="button" class="py-1 text-dim hover:text-ink" on:click=sign_out>
                    "Sign out"
                </button>
            </span>
        })
    }
}

struct StatusStyle {
    tone: Tone,
    symbol: &'static str,
    label: &'static str,
}

fn status_style(status: Status) -> StatusStyle {
    let style = |tone, symbol, label| StatusStyle {
        tone,
        symbol,
        label,
    };
    match status {
        Status::Connecting => style("idle", "◌", "Connecting"),
        Status::Live => style("new", "●", "Live"),
        Status::Stale => style("unknown", "◐", "Stale"),
        Status::Disconnected => style("gone", "✕", "Disconnected"),
        Status::SignedOut => style("gone", "⊘", "Signed out"),
        Status::NewVersion => style("unknown", "↻", "New version"),
    }
}

#[component]
fn ConnectionPill() -> impl IntoView {
    let live = use_app().live;
    let style = move || status_style(live.status.get());
    let reading_age = move || {
        // A GPU with a problem shows its own age on its card.
        let oldest_ms = live
            .snapshot
            .read()
            .gpus()
            .filter(|gpu| gpu.problem.is_none())
            .map(|gpu| gpu.age_ms)
            .max()?;
        let seconds = (oldest_ms + live.silence_ms()) as f64 / 1000.0;
        live.is_live()
            .then(|| format!(" · read {seconds:.1} s ago"))
    };
    view! {
        <span class="pill tabular-nums">
            <span class="toned" data-tone=move || style().tone aria-hidden="true">
                {move || style().symbol}
                " "
            </span>
            <span role="status" aria-label="Connection">
                {move || style().label}
            </span>
            {reading_age}
        </span>
    }
}

#[component]
pub fn ConnectionBanner() -> impl IntoView {
    let live = use_app().live;
    let data_age = move || {
        live.has_snapshot().then(|| {
            let age = text::duration(live.silence_ms());
            format!(" This picture is {age} old, and nothing can be applied.")
        })
    };
    let reload = |_| {
        let _ = location().reload();
    };
    move || {
        let (message, reload_label) = match live.status.get() {
            Status::Connecting | Status::Live => return None,
            Status::Stale => ("The daemon has gone silent.", None),
            Status::Disconnected => ("The daemon can't be reached. The page keeps trying.", None),
            Status::SignedOut => ("You have been signed out.", Some("Sign in")),
            Status::NewVersion => ("The daemon runs a new version.", Some("Reload")),
        };
        let button = reload_label.map(|label| {
            view! {
                <button type="button" class="button small" on:click=reload>
                    {label}
                </button>
            }
        });
        Some(view! {
            <div class="flex items-center gap-3 border-b border-doubt bg-doubt-fill px-3 py-2 sm:px-5">
                <p class="grow">
                    <b role="alert">{message}</b>
                    {data_age}
                </p>
                {button}
            </div>
        })
    }
}
