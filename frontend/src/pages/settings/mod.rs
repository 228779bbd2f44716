//! Settings: one's own account, and for admins who has access.

mod account;
mod sign_ins;
mod tokens;
mod users;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Access, AccessChange, AccessChanged, Role};

use crate::components::{Notice, Section, Sheet, headings};
use crate::state::{Editor, Page, page};
use crate::{api, browser};

/// What the sections share.
#[derive(Clone, Copy)]
struct Register {
    editor: Editor,
    access: RwSignal<Access>,
    /// Rises after a refusal, so that a control that the user moved shows the truth again.
    refusals: RwSignal<u32>,
}

impl Register {
    fn change(self, change: AccessChange, then: impl FnOnce(AccessChanged) + 'static) {
        spawn_local(async move {
            match api::change_access(&change).await {
                Ok(done) => {
                    self.editor.objection.set(None);
                    self.editor.announcement.set(done.summary.clone());
                    then(done);
                }
                Err(problem) => {
                    self.editor.objection.set(Some(problem.into()));
                    self.refusals.try_update(|count| *count += 1);
                }
            }
        });
    }
}

#[component]
pub fn Settings() -> impl IntoView {
    let Page { live, editor, .. } = page();
    let register = Register {
        editor,
        access: RwSignal::default(),
        refusals: RwSignal::new(0),
    };
    let forbidden = Memo::new(move |_| live.role().may_manage_access().err());
    Effect::new(move || {
        live.last_entry.get();
        if forbidden.read().is_none() {
            spawn_local(async move {
                match api::access().await {
                    Ok(access) => _ = register.access.try_set(access),
                    Err(problem) => editor.objection.set(Some(problem.into())),
                }
            });
        }
    });
    view! {
        <Sheet
            title="Settings"
            about=format!(
                "Who has access. Every change is in the audit log. Times are in {}.",
                browser::time_zone(),
            )
        >
            <account::Account />
            {move || forbidden.get().map(|about| view! { <Notice about tone="idle" /> })}
            <Show when=move || forbidden.read().is_none()>
                <users::Users register />
                <tokens::Tokens register />
                <sign_ins::SignIns register />
            </Show>
        </Sheet>
    }
}

fn roles() -> Vec<(String, String)> {
    Role::ALL
        .map(|role| (role.to_string(), role.to_string()))
        .into()
}
