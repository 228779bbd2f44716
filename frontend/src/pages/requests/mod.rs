//! The Requests page: asking for capacity, who has it, who waits, and how it is shared.

mod leases;
mod probes;
mod queues;
mod quotas;
mod request_form;
mod sharing;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Ledger;

use crate::components::Sheet;
use crate::navigation::{Tab, use_navigator};
use crate::state::{Editor, Page, page};
use crate::{api, browser};

const VIEWS: [(&str, &str); 3] = [
    ("", "Leases"),
    ("sharing", "Sharing and quotas"),
    ("probes", "Probes"),
];
/// What a request waits for changes with no audit entry.
const POLL_MS: u64 = 2000;

/// What the sections share.
#[derive(Clone, Copy)]
struct Desk {
    editor: Editor,
    ledger: RwSignal<Ledger>,
}

impl Desk {
    fn change(self, change: CapacityChange) {
        spawn_local(async move {
            let done = api::change_capacity(&change).await;
            self.editor.objection.set(
                done.map(|done| self.editor.announcement.set(done.summary))
                    .err()
                    .map(Into::into),
            );
        });
    }
}

#[component]
pub fn Requests() -> impl IntoView {
    let (Page { live, editor, .. }, navigator) = (page(), use_navigator());
    let desk = Desk {
        editor,
        ledger: RwSignal::default(),
    };
    let round = Memo::new(move |_| (live.last_entry.get(), live.snapshot.read().now_ms / POLL_MS));
    Effect::new(move || {
        round.get();
        spawn_local(async move {
            _ = api::ledger()
                .await
                .map(|ledger| desk.ledger.try_set(ledger))
        });
    });
    let chosen = Memo::new(move |_| navigator.param("view").unwrap_or_default());
    let tab = move |(view, name): (&'static str, &'static str)| {
        view! {
            <a
                class="button small aria-[current=true]:border-busy aria-[current=true]:bg-busy-fill"
                href=Tab::Requests.href_with(&[("view", &view.to_owned())])
                aria-current=move || (chosen.get() == view).then_some("true")
            >
                {name}
            </a>
        }
    };
    let body = move || match chosen.get().as_str() {
        "sharing" => view! {
            <sharing::Sharing desk />
            <sharing::Isolation />
            <quotas::Quotas desk />
        }
        .into_any(),
        "probes" => view! { <probes::Probes /> }.into_any(),
        _ => view! {
            <request_form::Asking desk />
            <queues::Waiting desk />
            <leases::Leases desk />
        }
        .into_any(),
    };
    view! {
        <Sheet
            title="Requests"
            about=format!(
                "Ask for memory, and migdeck finds the place. Times are in {}.",
                browser::time_zone(),
            )
        >
            <div class="flex flex-wrap gap-2">{VIEWS.map(tab)}</div>
            {body}
        </Sheet>
    }
}

fn minute(ms: u64) -> String {
    format!("{:.16}", browser::local_time(ms))
}
