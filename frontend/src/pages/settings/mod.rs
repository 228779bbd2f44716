//! The Settings page: the user's own account and, for admins, who has access and where
//! notifications go.

mod account;
mod groups;
mod notifications;
mod sign_ins;
mod tokens;
mod users;

use leptos::prelude::*;

use migdeck_shared::api::{Access, AccessChange, AccessChanged, Role};

use self::account::Account;
use self::groups::Groups;
use self::notifications::NotificationsSection;
use self::sign_ins::SignIns;
use self::tokens::Tokens;
use self::users::Users;
use crate::components::{
    Feedback, Loading, Notice, PageFrame, Select, SelectOption, Submission, SuccessNotice,
};
use crate::state::{AppState, load_into, use_app};
use crate::{api, browser};

/// The users, tokens and sign-ins, shared by this page's sections.
#[derive(Clone, Copy)]
struct AccessState {
    feedback: Feedback,
    access: Memo<Access>,
}

impl AccessState {
    fn change(self, submission: Submission, change: AccessChange) {
        self.change_and_then(submission, change, |_| {});
    }

    fn change_and_then(
        self,
        submission: Submission,
        change: AccessChange,
        on_success: impl FnOnce(AccessChanged) + 'static,
    ) {
        submission.start(async move {
            match api::change_access(&change).await {
                Ok(done) => {
                    self.feedback.show_success(done.summary.clone());
                    on_success(done);
                }
                Err(problem) => self.feedback.show_failure(problem),
            }
        });
    }
}

#[component]
pub fn SettingsPage() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    // `None` until it has been loaded.
    let access = RwSignal::new(None::<Access>);
    let feedback = Feedback::new(editor);
    let state = AccessState {
        feedback,
        access: Memo::new(move |_| access.get().unwrap_or_default()),
    };
    let forbidden = Memo::new(move |_| live.role().may_manage_access().err());
    Effect::new(move || {
        // Every change of access adds an audit entry.
        live.last_entry.get();
        if forbidden.read().is_none() {
            load_into(access, async { api::access().await.map(Some) });
        }
    });
    let description = format!(
        "Users, tokens, sign-ins and notifications. Every change is recorded in the audit log. Times are in {}.",
        browser::time_zone()
    );
    view! {
        <PageFrame title="Settings" description>
            <Account feedback />
            {move || forbidden.get().map(|message| view! { <Notice message tone="idle" /> })}
            <Show when=move || forbidden.read().is_none()>
                <Show when=move || access.read().is_some() fallback=Loading>
                    <Users state />
                    <Tokens state />
                    <SignIns state />
                    <Groups state />
                    <NotificationsSection feedback />
                </Show>
            </Show>
            <SuccessNotice feedback />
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
