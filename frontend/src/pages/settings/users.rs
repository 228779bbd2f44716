//! The users who sign in with a password.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, Role, User};

use super::{AccessState, RoleSelect};
use crate::browser;
use crate::components::{
    Button, Column, ConfirmButton, Section, Submission, SubmitButton, TableHead, TextField,
};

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
            description="Users sign in with a password. Removing a user also cancels their waiting \
            requests and queued changes."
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
    let current_role = user.role;
    // The list only proposes a role, because one press of an arrow key changes its value.
    let proposed_role = RwSignal::new(current_role);
    let is_setting_password = RwSignal::new(false);
    let submission = Submission::default();
    let remove = move || {
        state.change(
            submission,
            AccessChange::RemoveUser {
                name: name.get_value(),
            },
        )
    };
    view! {
        <tr>
            <td class="font-semibold">{name.get_value()}</td>
            <td class="w-32 min-w-28">
                <RoleSelect
                    label=format!("Role of {}", name.get_value())
                    hide_label=true
                    value=proposed_role
                    on_change=move |role: Role| proposed_role.set(role)
                />
            </td>
            <td class="wrap-normal text-dim max-sm:hidden">
                {browser::local_minute(user.created_at_ms)}
            </td>
            <td>
                <div class="flex justify-end gap-1.5 whitespace-nowrap max-sm:flex-col">
                    <Button class="small" on_press=move || is_setting_password.set(true)>
                        "Set password…"
                    </Button>
                    <ConfirmButton
                        verb="Remove"
                        name=name.get_value()
                        submission
                        on_confirm=remove
                    />
                </div>
            </td>
        </tr>
        <Show when=move || proposed_role.get() != current_role>
            <DetailRow>
                <RoleConfirmation state name current_role proposed_role />
            </DetailRow>
        </Show>
        <Show when=move || is_setting_password.get()>
            <DetailRow>
                <PasswordForm state name is_open=is_setting_password />
            </DetailRow>
        </Show>
    }
}

/// A row as wide as the table, which belongs to the user above it.
#[component]
fn DetailRow(children: Children) -> impl IntoView {
    view! {
        <tr>
            <td class="border-t-0 pt-0" colspan=COLUMNS.len() + 1>
                {children()}
            </td>
        </tr>
    }
}

#[component]
fn RoleConfirmation(
    state: AccessState,
    name: StoredValue<String>,
    current_role: Role,
    proposed_role: RwSignal<Role>,
) -> impl IntoView {
    let submission = Submission::default();
    let confirm = move || {
        let change = AccessChange::SetRole {
            name: name.get_value(),
            role: proposed_role.get_untracked(),
        };
        state.change(submission, change);
    };
    let question = move || {
        format!(
            "Change the role of {} from {current_role} to {}? This signs them out.",
            name.get_value(),
            proposed_role.get()
        )
    };
    view! {
        <div class="notice flex flex-wrap items-center justify-end gap-2" data-tone="unknown">
            <p class="min-w-0 grow basis-56" role="status">
                {question}
            </p>
            <Button class="small" on_press=move || proposed_role.set(current_role)>
                "Cancel"
            </Button>
            <Button class="small main" submission on_press=confirm>
                "Change role"
            </Button>
        </div>
    }
}

/// The form for another user's new password.
#[component]
fn PasswordForm(
    state: AccessState,
    name: StoredValue<String>,
    is_open: RwSignal<bool>,
) -> impl IntoView {
    let password = RwSignal::new(String::new());
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let change = AccessChange::SetPassword {
            name: name.get_value(),
            password: password.get_untracked(),
        };
        state.change_and_then(submission, change, move |_| {
            is_open.try_set(false);
        });
    };
    view! {
        <form class="flex flex-wrap items-end justify-end gap-2" on:submit=submit>
            <div class="grow basis-56">
                <TextField
                    label="New password for this user"
                    value=password
                    kind="password"
                    autocomplete="new-password"
                    placeholder="12 characters or more"
                />
            </div>
            <Button on_press=move || is_open.set(false)>"Cancel"</Button>
            <SubmitButton class="main" submission>
                "Set password"
            </SubmitButton>
        </form>
    }
}

#[component]
fn NewUserForm(state: AccessState) -> impl IntoView {
    let name = RwSignal::new(String::new());
    let password = RwSignal::new(String::new());
    let role = RwSignal::new(Role::Viewer);
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let change = AccessChange::AddUser {
            name: name.get_untracked().trim().into(),
            role: role.get_untracked(),
            password: password.get_untracked(),
        };
        state.change_and_then(submission, change, move |_| {
            role.try_set(Role::Viewer);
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
            <SubmitButton submission>"Add user"</SubmitButton>
        </form>
    }
}
