//! The Settings page: the user's own account and, for admins, who has access.

mod account;
mod groups;
mod sign_ins;
mod tokens;
mod users;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Access, AccessChange, AccessChanged, Role};

use self::account::Account;
use self::groups::Groups;
use self::sign_ins::SignIns;
use self::tokens::Tokens;
use self::users::Users;
use crate::components::{Notice, PageFrame, Select, SelectOption};
use crate::state::{AppState, Editor, load_or_show_error, use_app};
use crate::{api, browser};

/// The users, tokens and sign-ins, shared by this page's sections.
#[derive(Clone, Copy)]
struct AccessState {
    editor: Editor,
    access: RwSignal<Access>,
    /// Notifies after a refused change, so that a control that the user moved is reset.
    refused: Trigger,
}

impl AccessState {
    fn change(self, change: AccessChange) {
        self.change_and_then(change, |_| {});
    }

    fn change_and_then(
        self,
        change: AccessChange,
        on_success: impl FnOnce(AccessChanged) + 'static,
    ) {
        spawn_local(async move {
            match api::change_access(&change).await {
                Ok(done) => {
                    self.editor.clear_error();
                    self.editor.announcement.set(done.summary.clone());
                    on_success(done);
                }
                Err(problem) => {
                    self.editor.show_error(problem);
                    self.refused.notify();
                }
            }
        });
    }
}

#[component]
pub fn SettingsPage() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let state = AccessState {
        editor,
        access: RwSignal::default(),
        refused: Trigger::new(),
    };
    let forbidden = Memo::new(move |_| live.role().may_manage_access().err());
    Effect::new(move || {
        // Every change of access adds an audit entry.
        live.last_entry.get();
        if forbidden.read().is_none() {
            load_or_show_error(editor, state.access, api::access());
        }
    });
    let description = format!(
        "Who has access. Every change is in the audit log. Times are in {}.",
        browser::time_zone()
    );
    view! {
        <PageFrame title="Settings" description>
            <Account />
            {move || forbidden.get().map(|message| view! { <Notice message tone="idle" /> })}
            <Show when=move || forbidden.read().is_none()>
                <Users state />
                <Tokens state />
                <SignIns state />
                <Groups state />
            </Show>
        </PageFrame>
    }
}

#[component]
fn RoleSelect(
    #[prop(into)] label: String,
    #[prop(optional)] hide_label: bool,
    #[prop(into)] value: Signal<Role>,
    #[prop(into)] on_change: Callback<Role>,
) -> impl IntoView {
    let options = Role::ALL.map(SelectOption::plain).to_vec();
    let change = move |name: String| {
        if let Ok(role) = name.parse() {
            on_change.run(role);
        }
    };
    let value = move || value.get().to_string();
    view! { <Select label hide_label options value on_change=change /> }
}
