//! The page for a user who is not signed in.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use migdeck_shared::api::Credentials;

use crate::components::{Brand, Button, Notice, Submission, SubmitButton, TextField, with_code};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::state::{Explanation, use_app};
use crate::{address, api};

const LOGIN_LINK_HINT: &str = "On the GPU machine, `migdeck login-link` prints a link that signs you in. With `sudo`, it \
    signs you in as admin.";

#[component]
pub fn SignInPage() -> impl IntoView {
    let live = use_app().live;
    let error = RwSignal::new(untrack(|| error_in_address(use_navigator())));
    let address_has_error = error.read_untracked().is_some();
    let submission = Submission::default();
    let sign_in = Callback::new(move |credentials: Credentials| {
        submission.start(async move {
            match api::sign_in(&credentials).await {
                Ok(()) => load_console(address_has_error),
                Err(problem) => {
                    error.try_set(Some(problem.into()));
                }
            }
        });
    });
    let is_demo = move || live.session.get().is_some_and(|session| session.demo);
    let oidc_provider = move || live.session.get()?.oidc;
    let oidc_link = move || {
        let host = oidc_provider()?;
        Some(view! {
            <a
                class="button main text-center"
                rel="external"
                href=address::with_base("/login/oidc")
            >
                {format!("Sign in through {host}")}
            </a>
        })
    };
    view! {
        <main class="mx-auto grid min-h-dvh max-w-sm grid-cols-1 content-center gap-4 p-4">
            <Brand />
            <h1 class="text-xl font-semibold">"Sign in"</h1>
            <div role="alert" class="empty:hidden">
                {move || error.get().map(|message| view! { <Notice message tone="gone" /> })}
            </div>
            <Show when=is_demo>
                <DemoEntry sign_in submission />
            </Show>
            {oidc_link}
            <PasswordForm
                sign_in
                submission
                is_main=move || !is_demo() && oidc_provider().is_none()
            />
            <TokenForm sign_in submission />
            <p class="text-dim">{with_code(LOGIN_LINK_HINT)}</p>
        </main>
    }
}

/// Keeps the address if possible, so that a link to an entry or a filter still leads there.
fn load_console(address_has_error: bool) {
    let _ = if address_has_error {
        location().replace(&Tab::Home.href())
    } else {
        location().reload()
    };
}

#[component]
fn DemoEntry(sign_in: Callback<Credentials>, submission: Submission) -> impl IntoView {
    view! {
        <div class="card grid gap-3 p-4">
            <p>
                <span class="pill mr-2" data-tone="reserved">
                    "◇ Simulated"
                </span>
                "This is the demo. Nothing here touches a real GPU."
            </p>
            <Button class="main" submission on_press=move || sign_in.run(Credentials::default())>
                "Enter as admin"
            </Button>
        </div>
    }
}

#[component]
fn PasswordForm(
    sign_in: Callback<Credentials>,
    submission: Submission,
    /// Whether this is the page's main way to sign in.
    #[prop(into)]
    is_main: Signal<bool>,
) -> impl IntoView {
    let name = RwSignal::new(String::new());
    let password = RwSignal::new(String::new());
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        sign_in.run(Credentials {
            name: Some(name.get_untracked()),
            password: Some(password.get_untracked()),
            token: None,
        });
    };
    view! {
        <form class="card grid gap-2.5 p-4" on:submit=submit>
            <TextField label="Name" value=name autocomplete="username" />
            <TextField
                label="Password"
                value=password
                kind="password"
                autocomplete="current-password"
            />
            <SubmitButton submission class:main=is_main>
                "Sign in"
            </SubmitButton>
        </form>
    }
}

#[component]
fn TokenForm(sign_in: Callback<Credentials>, submission: Submission) -> impl IntoView {
    let token = RwSignal::new(String::new());
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        sign_in.run(Credentials {
            token: Some(token.get_untracked()),
            ..Credentials::default()
        });
    };
    view! {
        <form class="card grid gap-2.5 p-4" on:submit=submit>
            <TextField label="Token" value=token kind="password" placeholder="mdk_…" />
            <SubmitButton submission>"Sign in with the token"</SubmitButton>
        </form>
    }
}

/// Why a login link or single sign-on failed. The daemon puts a code in the address and not a
/// message, so that a crafted link can't make this page show other text.
fn error_in_address(navigator: Navigator) -> Option<Explanation> {
    let link_code = navigator.param("link");
    let oidc_code = navigator.param("oidc");
    Some(match (link_code.as_deref(), oidc_code.as_deref()) {
        (None, None) => return None,
        (Some("too_many"), _) | (_, Some("too_many")) => {
            Explanation::new("Too many sign-ins have failed.", "Try again in a minute.")
        }
        (Some("store"), _) | (_, Some("store")) => Explanation::new(
            "You were not signed in, because the audit log could not be written.",
            "Run `migdeck doctor` on the GPU machine.",
        ),
        (Some(_), _) => Explanation::new(
            "That link has been used, or has expired.",
            "Get a new one with `migdeck login-link`.",
        ),
        (_, Some("forbidden")) => Explanation::new(
            "None of your groups has a role in migdeck.",
            "Ask an admin for a role. The audit log lists the groups that your identity provider \
             reported.",
        ),
        (_, Some("unauthenticated")) => Explanation::new(
            "That sign-in was started in another browser, or took too long.",
            "Sign in again.",
        ),
        (_, Some(_)) => Explanation::new(
            "Single sign-on failed.",
            "Try again. An admin can find the cause in the audit log or the daemon's log.",
        ),
    })
}
