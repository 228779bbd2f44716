//! The users who sign in with a password.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, Role, User};

use super::{AccessState, RoleSelect};
use crate::browser;
use crate::components::{Button, Column, ConfirmButton, Section, TableHead, TextField};

const COLUMNS: &[Column] = &[
    Column::Always("Name"),
    Column::Always("Role"),
    Column::WideOnly("Added"),
];

#[component]
pub fn Users(state: AccessState) -> impl IntoView {
    let users = Memo::new(move |_| state.access.read().users.clone());
    view! {
        <Section
            title="Users"
            description="They sign in with a password. A change to a user signs them out."
        >
            <Show when=move || !users.read().is_empty()>
                <table class="rows">
                    <TableHead columns=COLUMNS />
                    <tbody>
                        <For
                            each=move || users.get()
                            key=|user| (user.name.clone(), user.role)
                            let:user
                        >
                            <UserRow state user />
                        </For>
                    </tbody>
                </table>
            </Show>
            <NewUserForm state />
        </Section>
    }
}

#[component]
fn UserRow(state: AccessState, user: User) -> impl IntoView {
    let name = StoredValue::new(user.name);
    let set_role = move |role: Role| {
        state.change(AccessChange::SetRole {
            name: name.get_value(),
            role,
        })
    };
    let role_select = move || {
        state.refused.track();
        let label = format!("Role of {}", name.get_value());
        view! { <RoleSelect label hide_label=true value=user.role on_change=set_role /> }
    };
    let remove = move || {
        state.change(AccessChange::RemoveUser {
            name: name.get_value(),
        })
    };
    view! {
        <tr>
            <td class="font-semibold">{name.get_value()}</td>
            <td class="w-32">{role_select}</td>
            <td class="text-dim max-sm:hidden">{browser::local_time(user.created_at_ms)}</td>
            <td>
                <div class="flex flex-wrap items-end justify-end gap-2">
                    <SetPassword state name />
                    <ConfirmButton verb="Remove" name=name.get_value() on_confirm=remove />
                </div>
            </td>
        </tr>
    }
}

/// A button that opens a form for another user's new password.
#[component]
fn SetPassword(state: AccessState, name: StoredValue<String>) -> impl IntoView {
    let password = RwSignal::new(String::new());
    let is_open = RwSignal::new(false);
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let change = AccessChange::SetPassword {
            name: name.get_value(),
            password: password.get_untracked(),
        };
        state.change_and_then(change, move |_| {
            is_open.try_set(false);
            password.try_set(String::new());
        });
    };
    view! {
        <Show when=move || is_open.get()>
            <form class="flex flex-wrap items-end justify-end gap-2" on:submit=submit>
                <TextField
                    label="Their new password"
                    value=password
                    kind="password"
                    autocomplete="new-password"
                />
                <button class="button small main">"Set it"</button>
            </form>
        </Show>
        <Button class="small" on_press=move || is_open.set(!is_open.get_untracked())>
            {move || if is_open.get() { "Cancel" } else { "Set a password" }}
        </Button>
    }
}

#[component]
fn NewUserForm(state: AccessState) -> impl IntoView {
    let name = RwSignal::new(String::new());
    let password = RwSignal::new(String::new());
    let role = RwSignal::new(Role::Viewer);
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let change = AccessChange::AddUser {
            name: name.get_untracked().trim().into(),
            role: role.get_untracked(),
            password: password.get_untracked(),
        };
        state.change_and_then(change, move |_| {
            name.try_set(String::new());
            password.try_set(String::new());
        });
    };
    view! {
        <form class="grid items-end gap-2.5 sm:grid-cols-[2fr_1fr_2fr_auto]" on:submit=submit>
            <TextField label="New user's name" value=name />
            <RoleSelect
                label="New user's role"
                value=role
                on_change=move |chosen: Role| role.set(chosen)
            />
            <TextField
                label="New user's password"
                value=password
                kind="password"
                autocomplete="new-password"
                placeholder="12 characters or more"
            />
            <button class="button">"Add the user"</button>
        </form>
    }
}
