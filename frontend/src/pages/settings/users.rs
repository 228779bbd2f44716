//! The people who sign in with a password.

use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, Role, User};

use super::{Register, Section, headings, roles};
use crate::browser;
use crate::components::{Button, Choice, Field, Irrevocable};

#[component]
pub fn Users(register: Register) -> impl IntoView {
    let users = Memo::new(move |_| register.access.read().users.clone());
    let ([name, password], role) = (
        [(); 2].map(|()| RwSignal::new(String::new())),
        RwSignal::new(Role::Viewer),
    );
    let add = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let change = AccessChange::AddUser {
            name: name.get_untracked().trim().into(),
            role: role.get_untracked(),
            password: password.get_untracked(),
        };
        register.change(change, move |_| {
            [name, password]
                .into_iter()
                .for_each(|field| _ = field.try_set(String::new()))
        });
    };
    view! {
        <Section
            title="Users"
            about="They sign in with a password. A change to a user signs them out."
        >
            <Show when=move || !users.read().is_empty()>
                <table class="rows">
                    {headings(["Name", "Role", "?Added"])} <tbody>
                        <For
                            each=move || users.get()
                            key=|user| (user.name.clone(), user.role)
                            let:user
                        >
                            <Row register user />
                        </For>
                    </tbody>
                </table>
            </Show>
            <form class="grid items-end gap-2.5 sm:grid-cols-[2fr_1fr_2fr_auto]" on:submit=add>
                <Field label="New user's name" value=name />
                <Choice
                    label="New user's role"
                    options=roles()
                    value=Signal::derive(move || role.get().to_string())
                    on_choose=move |word: String| _ = word.parse().map(|chosen| role.set(chosen))
                />
                <Field
                    label="New user's password"
                    value=password
                    kind="password"
                    autocomplete="new-password"
                    placeholder="12 characters or more"
                />
                <button class="button">"Add the user"</button>
            </form>
        </Section>
    }
}

#[component]
fn Row(register: Register, user: User) -> impl IntoView {
    let (name, password, is_setting) = (
        StoredValue::new(user.name.clone()),
        RwSignal::new(String::new()),
        RwSignal::new(false),
    );
    let set_role = move |word: String| {
        _ = word.parse().map(|role| {
            register.change(
                AccessChange::SetRole {
                    name: name.get_value(),
                    role,
                },
                drop,
            )
        })
    };
    let set_password = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        register.change(
            AccessChange::SetPassword {
                name: name.get_value(),
                password: password.get_untracked(),
            },
            move |_| {
                is_setting.try_set(false);
                password.try_set(String::new());
            },
        );
    };
    let role = move || {
        register.refusals.track();
        view! {
            <Choice
                label=format!("Role of {}", name.get_value())
                hide_label=true
                options=roles()
                value=user.role.to_string()
                on_choose=set_role
            />
        }
    };
    view! {
        <tr>
            <td class="font-semibold">{user.name.clone()}</td>
            <td class="w-32">{role}</td>
            <td class="text-dim max-sm:hidden">{browser::local_time(user.created_at_ms)}</td>
            <td>
                <div class="flex flex-wrap items-end justify-end gap-2">
                    <Show when=move || is_setting.get()>
                        <form
                            class="flex flex-wrap items-end justify-end gap-2"
                            on:submit=set_password
                        >
                            <Field
                                label="Their new password"
                                value=password
                                kind="password"
                                autocomplete="new-password"
                            />
                            <button class="button small main">"Set it"</button>
                        </form>
                    </Show>
                    <Button class="small" on_press=move || is_setting.update(|is| *is = !*is)>
                        {move || if is_setting.get() { "Cancel" } else { "Set a password" }}
                    </Button>
                    <Irrevocable
                        verb="Remove"
                        name=user.name
                        on_press=move || {
                            register
                                .change(
                                    AccessChange::RemoveUser {
                                        name: name.get_value(),
                                    },
                                    drop,
                                )
                        }
                    />
                </div>
            </td>
        </tr>
    }
}
