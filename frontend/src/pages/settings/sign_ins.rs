//! The browsers that are signed in.

use leptos::prelude::*;
use migdeck_shared::api::{AccessChange, SignedIn};
use migdeck_shared::text;

use super::AccessState;
use crate::browser;
use crate::components::{Button, Column, Section, Submission, TableHead};

const COLUMNS: &[Column] = &[
    Column::Always("Name"),
    Column::Always("Role"),
    Column::Always("Signed in with"),
    Column::WideOnly("Address"),
    Column::WideOnly("Since"),
];

#[component]
pub fn SignIns(state: AccessState) -> impl IntoView {
    let sign_ins = Memo::new(move |_| state.access.read().sign_ins.clone());
    let key = |sign_in: &SignedIn| (sign_in.name.clone(), sign_in.since_ms);
    view! {
        <Section
            title="Signed-in browsers"
            description="A sign-in lasts 12 hours. Signing a user out applies to all their browsers."
        >
            <table class="rows">
                <TableHead columns=COLUMNS />
                <tbody>
                    <For
                        each=move || sign_ins.get()
                        key
                        children=move |sign_in| row(state, sign_in)
                    />
                </tbody>
            </table>
        </Section>
    }
}

fn row(state: AccessState, sign_in: SignedIn) -> impl IntoView {
    let name = text::escape_unsafe(&sign_in.name);
    let button_label = format!("Sign out {name}");
    let submission = Submission::default();
    let sign_out = move || {
        state.change(
            submission,
            AccessChange::SignOut {
                name: sign_in.name.clone(),
            },
        )
    };
    view! {
        <tr>
            <td class="font-semibold">{name}</td>
            <td class="wrap-normal">{sign_in.role.label()}</td>
            <td class="wrap-normal text-dim">{sign_in.method.label()}</td>
            <td class="wrap-normal text-dim max-sm:hidden">{sign_in.address}</td>
            <td class="wrap-normal text-dim max-sm:hidden">
                {browser::local_minute(sign_in.since_ms)}
            </td>
            <td class="text-right whitespace-nowrap">
                <Button class="small" attr:aria-label=button_label submission on_press=sign_out>
                    "Sign out"
                </Button>
            </td>
        </tr>
    }
}
