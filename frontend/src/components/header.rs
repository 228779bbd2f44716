//! The bar at the top, and the banner that says when the picture is not live.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::text;

use crate::components::joined;
use crate::navigation::{Tab, use_navigator};
use crate::state::{Page, Status, page};
use crate::{address, api};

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
pub fn Header() -> impl IntoView {
    const TAB: &str = "border-b-2 border-transparent py-3.5 whitespace-nowrap text-dim hover:text-ink aria-[current=page]:border-busy aria-[current=page]:text-ink";
    let Page { live, editor, .. } = page();
    let navigator = use_navigator();
    let node = move || live.node.get().unwrap_or_default();
    // Under a hub, access is managed there.
    let fleet = address::hub().filter(|_| !address::is_hub());
    let actor = move || live.session.get().and_then(|session| session.actor);
    let sign_out = move |_| {
        spawn_local(async move {
            match api::sign_out().await {
                Ok(()) => _ = location().replace(&Tab::Home.href()),
                Err(problem) => editor.objection.set(Some(problem.into())),
            }
        });
    };
    view! {
        <div class="flex flex-wrap items-center gap-x-5 border-b border-line px-3 sm:px-5">
            <Brand />
            <nav
                class="flex grow gap-x-4 max-sm:order-last max-sm:w-full max-sm:justify-between max-sm:gap-x-2 max-sm:overflow-x-auto max-sm:text-xs lg:gap-x-5"
                aria-label="Pages"
            >
                {fleet
                    .map(|fleet| {
                        view! {
                            <a href=fleet rel="external" class=TAB>
                                "← Fleet"
                            </a>
                        }
                    })}
                {Tab::offered()
                    .iter()
                    .map(|&tab| {
                        view! {
                            <a
                                href=tab.href()
                                class=TAB
                                aria-current=move || navigator.is_on(tab).then_some("page")
                            >
                                {tab.label()}
                            </a>
                        }
                    })
                    .collect_view()}
            </nav>
            <div class="flex flex-wrap items-center gap-x-3 gap-y-1.5 py-2 max-md:order-last max-md:w-full">
                <span
                    class="font-mono text-dim"
                    class=("max-md:hidden", address::hub().is_none())
                    class:hidden=address::is_hub()
                >
                    {move || joined([
                        Some(node().name),
                        node().driver_version.map(|version| format!("driver {version}")),
                    ])}
                </span>
                {move || {
                    node()
                        .simulated
                        .then(|| {
                            view! {
                                <span class="pill" data-tone="reserved">
                                    "◇ Simulated"
                                </span>
                            }
                        })
                }}
                {move || {
                    node()
                        .read_only
                        .then(|| {
                            view! {
                                <span class="pill" data-tone="unknown">
                                    "⊘ Read-only"
                                </span>
                            }
                        })
                }}
                <StatusPill />
            </div>
            {move || {
                actor()
                    .map(|actor| {
                        view! {
                            <span class="ml-auto flex items-center gap-3 py-1.5">
                                <span class="max-w-56 truncate">
                                    {if actor.name == actor.role.label() {
                                        actor.name
                                    } else {
                                        format!("{} ({})", text::plain(&actor.name), actor.role)
                                    }}
                                </span>
                                <button
                                    type="button"
                                    class="py-1 text-dim hover:text-ink"
                                    on:click=sign_out
                                >
                                    "Sign out"
                                </button>
                            </span>
                        }
                    })
            }}
        </div>
    }
}

#[component]
fn StatusPill() -> impl IntoView {
    let live = page().live;
    let look = move || match live.status.get() {
        Status::Connecting => ("idle", "◌", "Connecting"),
        Status::Live => ("new", "●", "Live"),
        Status::Stale => ("unknown", "◐", "Stale"),
        Status::Disconnected => ("gone", "✕", "Disconnected"),
        Status::SignedOut => ("gone", "⊘", "Signed out"),
        Status::NewVersion => ("unknown", "↻", "New version"),
    };
    // A GPU with a problem gives its own age.
    let age = move || {
        let oldest = live
            .snapshot
            .read()
            .gpus()
            .filter(|gpu| gpu.problem.is_none())
            .map(|gpu| gpu.age_ms)
            .max()?;
        (live.status.get() == Status::Live).then(|| {
            format!(
                " · read {:.1} s ago",
                (oldest + live.silence_ms()) as f64 / 1000.0
            )
        })
    };
    view! {
        <span class="pill tabular-nums">
            <span class="toned" data-tone=move || look().0 aria-hidden="true">
                {move || look().1}
                " "
            </span>
            <span role="status" aria-label="Connection">
                {move || look().2}
            </span>
            {age}
        </span>
    }
}

#[component]
pub fn Banner() -> impl IntoView {
    let live = page().live;
    let age = move || {
        live.has_picture().then(|| {
            format!(
                " This picture is {} old, and nothing can be applied.",
                text::duration(live.silence_ms())
            )
        })
    };
    move || {
        let (what, action) = match live.status.get() {
            Status::Connecting | Status::Live => return None,
            Status::Stale => ("The daemon has gone silent.", None),
            Status::Disconnected => ("The daemon can't be reached. The page keeps trying.", None),
            Status::SignedOut => ("You have been signed out.", Some("Sign in")),
            Status::NewVersion => ("The daemon runs a new version.", Some("Reload")),
        };
        Some(view! {
            <div class="flex items-center gap-3 border-b border-doubt bg-doubt-fill px-3 py-2 sm:px-5">
                <p class="grow">
                    <b role="alert">{what}</b>
                    {age}
                </p>
                {action
                    .map(|action| {
                        view! {
                            <button
                                type="button"
                                class="button small"
                                on:click=|_| _ = location().reload()
                            >
                                {action}
                            </button>
                        }
                    })}
            </div>
        })
    }
}
