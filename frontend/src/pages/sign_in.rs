//! The page for someone who is not signed in.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::Credentials;
use migdeck_shared::draft::DropRefusal;

use crate::components::header::Brand;
use crate::components::{Field, Notice, with_code};
use crate::navigation::Tab;
use crate::state::page;
use crate::{address, api};

#[component]
pub fn SignIn() -> impl IntoView {
    let live = page().live;
    let turned_away = turned_away(&location().search().unwrap_or_default());
    let was_turned_away = turned_away.is_some();
    let objection = RwSignal::new(turned_away);
    let [name, password, token] = [(); 3].map(|()| RwSignal::new(String::new()));
    let enter = move |credentials: Credentials| {
        spawn_local(async move {
            match api::sign_in(&credentials).await {
                Ok(()) if was_turned_away => _ = location().replace(&Tab::Home.href()),
                // A link to an entry or a filter still leads there.
                Ok(()) => _ = location().reload(),
                Err(problem) => _ = objection.try_set(Some(problem.into())),
            }
        });
    };
    let with_password = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        enter(Credentials {
            name: Some(name.get_untracked()),
            password: Some(password.get_untracked()),
            token: None,
        });
    };
    let with_token = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        enter(Credentials {
            token: Some(token.get_untracked()),
            ..Credentials::default()
        });
    };
    let is_demo = move || {
        live.session
            .read()
            .as_ref()
            .is_some_and(|session| session.demo)
    };
    let provider = move || {
        live.session
            .read()
            .as_ref()
            .and_then(|session| session.oidc.clone())
    };
    view! {
        <main class="mx-auto grid min-h-dvh max-w-sm grid-cols-1 content-center gap-4 p-4">
            <Brand />
            <h1 class="text-xl font-semibold">"Sign in"</h1>
            <div role="alert" class="empty:hidden">
                {move || objection.get().map(|about| view! { <Notice about tone="gone" /> })}
            </div>
            <Show when=is_demo>
                <div class="card grid gap-3 p-4">
                    <p>
                        <span class="pill mr-2" data-tone="reserved">
                            "◇ Simulated"
                        </span>
                        "This is the demo. Nothing here touches a real GPU."
                    </p>
                    <button
                        type="button"
                        class="button main"
                        on:click=move |_| enter(Credentials::default())
                    >
                        "Enter as admin"
                    </button>
                </div>
            </Show>
            {move || {
                provider()
                    .map(|host| {
                        view! {
                            <a
                                class="button main text-center"
                                rel="external"
                                href=address::with_base("/login/oidc")
                            >
                                {format!("Sign in through {host}")}
                            </a>
                        }
                    })
            }}
            <form class="card grid gap-2.5 p-4" on:submit=with_password>
                <Field label="Name" value=name autocomplete="username" />
                <Field
                    label="Password"
                    value=password
                    kind="password"
                    autocomplete="current-password"
                />
                <button class="button" class:main=move || !is_demo() && provider().is_none()>
                    "Sign in"
                </button>
            </form>
            <form class="card grid gap-2.5 p-4" on:submit=with_token>
                <Field label="Token" value=token kind="password" placeholder="mdk_…" />
                <button class="button">"Sign in with the token"</button>
            </form>
            <p class="text-dim">
                {with_code(
                    "On the GPU machine, `sudo migdeck login-link` prints a link that signs you in.",
                )}
            </p>
        </main>
    }
}

/// The daemon sends a code, not words, so that nobody's link can make this page say something else.
fn turned_away(search: &str) -> Option<DropRefusal> {
    let (cause, advice) = match (
        address::query_param(search, "link").as_deref(),
        address::query_param(search, "oidc").as_deref(),
    ) {
        (None, None) => return None,
        (Some("too_many"), _) | (_, Some("too_many")) => {
            ("Too many sign-ins have failed.", "Try again in a minute.")
        }
        (Some("store"), _) | (_, Some("store")) => (
            "The sign-in could not be put on record.",
            "Run `migdeck doctor` on the GPU machine.",
        ),
        (Some(_), _) => (
            "That link has been used, or has expired.",
            "Get a new one with `migdeck login-link`.",
        ),
        (_, Some("forbidden")) => (
            "None of your groups has a role in migdeck.",
            "Ask an admin for one. The audit log has the groups that your provider gave.",
        ),
        (_, Some("unauthenticated")) => (
            "That sign-in was begun in another browser, or took too long.",
            "Begin it again.",
        ),
        (_, Some(_)) => (
            "Single sign-on failed.",
            "Try again. An admin finds the cause in the audit log or the daemon's log.",
        ),
    };
    Some(DropRefusal {
        cause: cause.into(),
        advice: advice.into(),
    })
}
