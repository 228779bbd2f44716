//! The tokens of scripts.

use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, Role, Token};

use super::{Register, Section, headings, roles};
use crate::browser;
use crate::components::{Choice, Copyable, Field, Irrevocable};
use crate::state::page;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const LIVES: [(&str, &str); 5] = [
    ("1", "in 1 day"),
    ("30", "in 30 days"),
    ("90", "in 90 days"),
    ("365", "in 1 year"),
    ("never", "never"),
];

#[component]
pub fn Tokens(register: Register) -> impl IntoView {
    let live = page().live;
    let tokens = Memo::new(move |_| register.access.read().tokens.clone());
    let (name, role, days) = (
        RwSignal::new(String::new()),
        RwSignal::new(Role::Viewer),
        RwSignal::new("90".to_owned()),
    );
    let secret = RwSignal::new(None::<(String, String)>);
    let create = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let (given, expires_in_ms) = (
            name.get_untracked().trim().to_owned(),
            days.get_untracked()
                .parse()
                .ok()
                .map(|days: u64| days * DAY_MS),
        );
        register.change(
            AccessChange::CreateToken {
                name: given.clone(),
                role: role.get_untracked(),
                expires_in_ms,
            },
            move |made| {
                secret.try_set(made.token.map(|token| (given, token)));
                name.try_set(String::new());
            },
        );
    };
    let row = move |token: Token| {
        let has_expired = move || token.expires_at_ms.is_some_and(|at| at <= live.now_ms());
        view! {
            <tr>
                <td class="font-semibold">{token.name.clone()}</td>
                <td>{token.role.label()}</td>
                <td class="text-dim max-sm:hidden">{browser::local_time(token.created_at_ms)}</td>
                <td class="text-dim">
                    {token.expires_at_ms.map_or("never".into(), browser::local_time)}
                    <Show when=has_expired>
                        <span class="pill ml-2" data-tone="gone">
                            "✕ Expired"
                        </span>
                    </Show>
                </td>
                <td class="text-right">
                    <Irrevocable
                        verb="Revoke"
                        name=token.name.clone()
                        on_press=move || {
                            register
                                .change(
                                    AccessChange::RevokeToken {
                                        name: token.name.clone(),
                                    },
                                    drop,
                                )
                        }
                    />
                </td>
            </tr>
        }
    };
    view! {
        <Section
            title="Tokens"
            about="For scripts, as Authorization: Bearer. Revoking one closes its sockets."
        >
            <Show when=move || !tokens.read().is_empty()>
                <table class="rows">
                    {headings(["Name", "Role", "?Made", "Expires"])} <tbody>
                        <For
                            each=move || tokens.get()
                            key=|token| (token.name.clone(), token.created_at_ms)
                            children=row
                        />
                    </tbody>
                </table>
            </Show>
            {move || {
                secret
                    .get()
                    .map(|(name, text)| {
                        view! {
                            <div class="notice grid gap-2" data-tone="new" role="status">
                                <p>
                                    <b>{format!("Copy the token {name} now.")}</b>
                                    " It is not shown again."
                                </p>
                                <Copyable text />
                            </div>
                        }
                    })
            }}
            <form class="grid items-end gap-2.5 sm:grid-cols-[2fr_1fr_2fr_auto]" on:submit=create>
                <Field label="New token's name" value=name />
                <Choice
                    label="New token's role"
                    options=roles()
                    value=Signal::derive(move || role.get().to_string())
                    on_choose=move |word: String| _ = word.parse().map(|chosen| role.set(chosen))
                />
                <Choice
                    label="It expires"
                    options=LIVES.map(|(days, words)| (days.to_owned(), words.to_owned())).to_vec()
                    value=days
                    on_choose=move |chosen| days.set(chosen)
                />
                <button class="button">"Make the token"</button>
            </form>
        </Section>
    }
}
