//! Who is signed in here, and their password.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Method, NewPassword, Role};
use migdeck_shared::text;

use super::Section;
use crate::api;
use crate::components::Field;
use crate::state::{Page, page};

#[component]
pub fn Account() -> impl IntoView {
    let Page { live, editor, .. } = page();
    let actor = Memo::new(move |_| live.session.get().and_then(|session| session.actor));
    let ([current, new], is_changed) = (
        [(); 2].map(|()| RwSignal::new(String::new())),
        RwSignal::new(false),
    );
    let submit = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let passwords = NewPassword {
            current: current.get_untracked(),
            new: new.get_untracked(),
        };
        spawn_local(async move {
            let answer = api::change_password(&passwords).await;
            is_changed.try_set(answer.is_ok());
            [current, new]
                .into_iter()
                .filter(|_| answer.is_ok())
                .for_each(|field| _ = field.try_set(String::new()));
            editor.objection.set(answer.err().map(Into::into));
        });
    };
    let may = |role: Role| match role {
        Role::None => "do nothing",
        Role::Viewer => "look at the GPUs and the audit log",
        Role::Member => "look, and take leases",
        Role::Operator => "look, see command lines, and change layouts",
        Role::Admin => "do everything: layouts, MIG mode, access and settings",
    };
    view! {
        <Section title="Your account" about="">
            {move || {
                actor
                    .get()
                    .map(|actor| {
                        view! {
                            <p class="wrap-anywhere">
                                <b>{text::plain(&actor.name)}</b>
                                {format!(
                                    ", signed in with {}. The {} role may {}.",
                                    actor.method.map_or("", Method::label),
                                    actor.role,
                                    may(actor.role),
                                )}
                            </p>
                        }
                    })
            }}
            <Show when=move || {
                actor.read().as_ref().is_some_and(|actor| actor.method == Some(Method::Password))
            }>
                <form class="grid items-end gap-2.5 sm:grid-cols-[1fr_1fr_auto]" on:submit=submit>
                    <Field
                        label="Current password"
                        value=current
                        kind="password"
                        autocomplete="current-password"
                    />
                    <Field
                        label="New password"
                        value=new
                        kind="password"
                        autocomplete="new-password"
                        placeholder="12 characters or more"
                    />
                    <button class="button">"Change my password"</button>
                </form>
                <p role="status" class="text-new empty:hidden">
                    {move || {
                        is_changed
                            .get()
                            .then_some("✓ It is changed, and your other browsers are signed out.")
                    }}
                </p>
            </Show>
        </Section>
    }
}
