//! The Requests page: asking for capacity, who has it, who waits for it, and how it is shared.

mod leases;
mod probes;
mod queues;
mod quotas;
mod request_form;
mod share_form;
mod sharing;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Ledger;

use self::leases::Leases;
use self::probes::Probes;
use self::queues::Queues;
use self::quotas::Quotas;
use self::request_form::RequestSection;
use self::sharing::{IsolationGuide, Sharing};
use crate::components::{PageFrame, SubTabs};
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, Editor, load_into, use_app};
use crate::{api, browser};

const VIEWS: &[(&str, &str)] = &[
    ("", "Leases"),
    ("sharing", "Sharing and quotas"),
    ("probes", "Probes"),
];
/// The ledger is polled, because the reason why a request waits changes without an audit entry.
const LEDGER_POLL_MS: u64 = 2000;

/// The leases, queues, shares and quotas, shared by this page's sections.
#[derive(Clone, Copy)]
struct CapacityState {
    editor: Editor,
    ledger: RwSignal<Ledger>,
}

impl CapacityState {
    fn change(self, change: CapacityChange) {
        spawn_local(async move {
            match api::change_capacity(&change).await {
                Ok(done) => {
                    self.editor.announcement.set(done.summary);
                    self.editor.clear_error();
                }
                Err(problem) => self.editor.show_error(problem),
            }
        });
    }
}

#[component]
pub fn RequestsPage() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let navigator = use_navigator();
    let state = CapacityState {
        editor,
        ledger: RwSignal::default(),
    };
    let ticker = live.ticker(LEDGER_POLL_MS);
    Effect::new(move || {
        live.last_entry.get();
        ticker.get();
        load_into(state.ledger, api::ledger());
    });
    let current = Memo::new(move |_| navigator.param("view").unwrap_or_default());
    let content = move || match current.get().as_str() {
        "sharing" => view! {
            <Sharing state />
            <IsolationGuide />
            <Quotas state />
        }
        .into_any(),
        "probes" => view! { <Probes /> }.into_any(),
        _ => view! {
            <RequestSection state />
            <Queues state />
            <Leases state />
        }
        .into_any(),
    };
    let description = format!(
        "Ask for memory, and migdeck finds the place. Times are in {}.",
        browser::time_zone()
    );
    view! {
        <PageFrame title="Requests" description>
            <SubTabs tab=Tab::Requests views=VIEWS current />
            {content}
        </PageFrame>
    }
}

/// A field's text, unless it is blank.
fn non_blank(field: RwSignal<String>) -> Option<String> {
    let text = field.get_untracked();
    (!text.trim().is_empty()).then_some(text)
}
