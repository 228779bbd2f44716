//! Settings: one's own account, and for admins who has access.

mod account;
mod sign_ins;
mod tokens;
mod users;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::{Access, AccessChange, AccessChanged, Role};

use crate::state::{Editor, Page, page};
use crate::ui::{Notice, Sheet};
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
    let register = Register { editor, access: RwSignal::default(), refusals: RwSignal::new(0) };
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
        <Sheet title="Settings" about=format!("Who has access. Every change is in the audit log. Times are in {}.", browser::time_zone())>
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

#[component]
fn Section(title: &'static str, about: &'static str, children: Children) -> impl IntoView {
    view! {
        <section class="card grid grid-cols-1 gap-2.5 p-3" aria-label=title>
            <div class="flex flex-wrap items-baseline gap-x-3"><h2 class="text-sm font-semibold">{title}</h2><p class="text-dim">{about}</p></div>
            {children()}
        </section>
    }
}

/// A column whose heading begins with `?` is left out on a phone.
fn headings<const N: usize>(names: [&'static str; N]) -> impl IntoView {
    let heading = |name: &'static str| view! { <th class=("max-sm:hidden", name.starts_with('?'))>{name.trim_start_matches('?')}</th> };
    view! { <thead><tr>{names.map(heading)}<th><span class="sr-only">"Actions"</span></th></tr></thead> }
}

fn roles() -> Vec<(String, String)> {
    Role::ALL.map(|role| (role.to_string(), role.to_string())).into()
}
