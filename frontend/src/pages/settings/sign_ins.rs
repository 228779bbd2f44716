//! The browsers that are signed in, and the groups that the daemon's configuration gives a role.

use leptos::prelude::*;
use migdeck_shared::api::{Access, AccessChange, GroupRole, SignedIn};
use migdeck_shared::text;

use super::{Register, Section, headings};
use crate::browser;
use crate::components::{Button, with_code};

#[component]
pub fn SignIns(register: Register) -> impl IntoView {
    let sign_ins = Memo::new(move |_| register.access.read().sign_ins.clone());
    let row = move |who: SignedIn| {
        let shown = text::plain(&who.name);
        view! {
            <tr>
                <td class="font-semibold">{shown.clone()}</td>
                <td>{who.role.label()}</td>
                <td class="text-dim">{who.method.label()}</td>
                <td class="text-dim max-sm:hidden">{who.address}</td>
                <td class="text-dim max-sm:hidden">{browser::local_time(who.since_ms)}</td>
                <td class="text-right whitespace-nowrap">
                    <Button
                        class="small"
                        attr:aria-label=format!("Sign out {shown}")
                        on_press=move || {
                            register
                                .change(
                                    AccessChange::SignOut {
                                        name: who.name.clone(),
                                    },
                                    drop,
                                )
                        }
                    >
                        "Sign out"
                    </Button>
                </td>
            </tr>
        }
    };
    let groups =
        move |title: &'static str, option: &'static str, of: fn(&Access) -> &[GroupRole]| {
            let words = move || match of(&register.access.read()) {
                [] => format!("None. Set them with `{option}`."),
                roles => text::list(
                    roles
                        .iter()
                        .map(|given| format!("`{}` is {}", given.group, given.role)),
                    "and",
                ),
            };
            view! {
                <dt class="text-dim">{title}</dt>
                <dd class="wrap-anywhere">{move || with_code(&words())}</dd>
            }
        };
    view! {
        <Section
            title="Signed in"
            about="A sign-in lasts 12 hours. Signing someone out ends it in all their browsers."
        >
            <table class="rows">
                {headings(["Name", "Role", "With", "?From", "?Since"])}
                <tbody>{move || sign_ins.get().into_iter().map(row).collect_view()}</tbody>
            </table>
        </Section>
        <Section title="Groups" about="These come from migdeck.toml, and can't be changed here.">
            <dl class="grid grid-cols-[auto_1fr] gap-x-4 gap-y-1.5">
                {groups("Single sign-on", "oidc-roles", |access| &access.oidc_roles)}
                {groups("The Unix socket", "socket-roles", |access| &access.socket_roles)}
            </dl>
        </Section>
    }
}
