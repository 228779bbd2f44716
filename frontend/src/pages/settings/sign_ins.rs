//! The browsers that are signed in.

use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, SignedIn};
use migdeck_shared::text;

use super::AccessState;
use crate::browser;
use crate::components::{Button, Column, Section, TableHead};

const COLUMNS: &[Column] = &[
    Column::Always("Name"),
    Column::Always("Role"),
    Column::Always("With"),
    Column::WideOnly("From"),
    Column::WideOnly("Since"),
];

#[component]
pub fn SignIns(state: AccessState) -> impl IntoView {
    let sign_ins = Memo::new(move |_| state.access.read().sign_ins.clone());
    let rows = move || {
        sign_ins
            .get()
            .into_iter()
            .map(|sign_in| row(state, sign_in))
            .collect_view()
    };
    view! {
        <Section
            title="Signed in"
            description="A sign-in lasts 12 hours. Signing someone out ends it in all their browsers."
        >
            <table class="rows">
                <TableHead columns=COLUMNS />
                <tbody>{rows}</tbody>
            </table>
        </Section>
    }
}

fn row(state: AccessState, sign_in: SignedIn) -> impl IntoView {
    let name = text::escape_unsafe(&sign_in.name);
    let button_label = format!("Sign out {name}");
    let sign_out = move || {
        state.change(AccessChange::SignOut {
            name: sign_in.name.clone(),
        })
    };
    view! {
        <tr>
            <td class="font-semibold">{name}</td>
            <td>{sign_in.role.label()}</td>
            <td class="text-dim">{sign_in.method.label()}</td>
            <td class="text-dim max-sm:hidden">{sign_in.address}</td>
            <td class="text-dim max-sm:hidden">{browser::local_time(sign_in.since_ms)}</td>
            <td class="text-right whitespace-nowrap">
                <Button class="small" attr:aria-label=button_label on_press=sign_out>
                    "Sign out"
                </Button>
            </td>
        </tr>
    }
}
