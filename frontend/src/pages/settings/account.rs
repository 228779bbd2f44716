//! The signed-in user's role, and the form that changes their password.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Actor, Method, NewPassword, Role};
use migdeck_shared::text;

use crate::api;
use crate::components::{Section, TextField};
use crate::state::use_app;

#[component]
pub fn Account() -> impl IntoView {
    let live = use_app().live;
    let has_password = move || {
        live.actor()
            .is_some_and(|actor| actor.method == Some(Method::Password))
    };
    view! {
        <Section title="Your account">
            <Identity />
            <Show when=has_password>
                <PasswordForm />
            </Show>
        </Section>
    }
}

#[component]
fn Identity() -> impl IntoView {
    let live = use_app().live;
    move || live.actor().map(describe)
}

fn describe(actor: Actor) -> impl IntoView {
    let method = actor.method.map_or("", Method::label);
    let role = actor.role;
    let rights = match role {
        Role::None => "do nothing",
        Role::Viewer => "look at the GPUs and the audit log",
        Role::Member => "look, and take leases",
        Role::Operator => "look, see command lines, and change layouts",
        Role::Admin => "do everything: layouts, MIG mode, access and settings",
    };
    view! {
        <p class="wrap-anywhere">
            <b>{text::escape_unsafe(&actor.name)}</b>
            {format!(", signed in with {method}. The {role} role may {rights}.")}
        </p>
    }
}

#[component]
fn PasswordForm() -> impl IntoView {
    let editor = use_app().editor;
    let current = RwSignal::new(String::new());
    let new = RwSignal::new(String::new());
    let is_changed = RwSignal::new(false);
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let passwords = NewPassword {
            current: current.get_untracked(),
            new: new.get_untracked(),
        };
        spawn_local(async move {
            let result = api::change_password(&passwords).await;
            is_changed.try_set(result.is_ok());
            if result.is_ok() {
                current.try_set(String::new());
                new.try_set(String::new());
            }
            editor.report(result);
        });
    };
    let confirmation = move || {
        is_changed
            .get()
            .then_some("✓ It is changed, and your other browsers are signed out.")
    };
    view! {
        <form class="grid items-end gap-2.5 sm:grid-cols-[1fr_1fr_auto]" on:submit=submit>
            <TextField
                label="Current password"
                value=current
                kind="password"
                autocomplete="current-password"
            />
            <TextField
                label="New password"
                value=new
                kind="password"
                autocomplete="new-password"
                placeholder="12 characters or more"
            />
            <button class="button">"Change my password"</button>
        </form>
        <p role="status" class="text-new empty:hidden">
            {confirmation}
        </p>
    }
}
