//! The signed-in user's role, and the form that changes their password.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use migdeck_shared::api::{Actor, Method, NewPassword, Role};
use migdeck_shared::text;

use crate::api;
use crate::components::{Feedback, Section, Submission, SubmitButton, TextField};
use crate::state::use_app;

#[component]
pub fn Account(feedback: Feedback) -> impl IntoView {
    let live = use_app().live;
    let has_password = move || {
        live.actor()
            .is_some_and(|actor| actor.method == Some(Method::Password))
    };
    view! {
        <Section title="Your account">
            <Identity />
            <Show when=has_password>
                <PasswordForm feedback />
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
        Role::Viewer => "view the GPUs and the audit log",
        Role::Member => "view the GPUs and the audit log, and request leases",
        Role::Operator => "change layouts, see command lines, and manage everyone's leases",
        Role::Admin => "do everything, including changing MIG mode and managing access",
    };
    view! {
        <p class="wrap-anywhere">
            <b>{text::escape_unsafe(&actor.name)}</b>
            {format!(", signed in with {method}. The {role} role can {rights}.")}
        </p>
    }
}

#[component]
fn PasswordForm(feedback: Feedback) -> impl IntoView {
    let current = RwSignal::new(String::new());
    let new = RwSignal::new(String::new());
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let passwords = NewPassword {
            current: current.get_untracked(),
            new: new.get_untracked(),
        };
        submission.start(async move {
            match api::change_password(&passwords).await {
                Ok(()) => {
                    current.try_set(String::new());
                    new.try_set(String::new());
                    feedback
                        .show_success("Changed your password, and signed out your other browsers");
                }
                Err(problem) => feedback.show_failure(problem),
            }
        });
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
            <SubmitButton submission>"Change my password"</SubmitButton>
        </form>
    }
}
