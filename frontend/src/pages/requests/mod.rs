//! The Requests page: asking for capacity, who has it, who waits for it, and how it is shared.

mod leases;
mod probes;
mod queues;
mod quotas;
mod request_form;
mod share_form;
mod sharing;
mod unserved;

use leptos::prelude::*;

use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Ledger;

use self::leases::Leases;
use self::probes::Probes;
use self::queues::Queues;
use self::quotas::Quotas;
use self::request_form::RequestSection;
use self::sharing::{IsolationGuide, Sharing};
use self::unserved::UnservedRequests;
use crate::components::{Feedback, Loading, PageFrame, SubTabs, Submission, SuccessNotice};
use crate::navigation::{Tab, use_navigator};
use crate::state::{AppState, load_into, use_app};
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
    feedback: Feedback,
    ledger: Memo<Ledger>,
}

impl CapacityState {
    fn change(self, submission: Submission, change: CapacityChange) {
        self.change_and_then(submission, change, || {});
    }

    fn change_and_then(
        self,
        submission: Submission,
        change: CapacityChange,
        on_success: impl FnOnce() + 'static,
    ) {
        submission.start(async move {
            match api::change_capacity(&change).await {
                Ok(done) => {
                    self.feedback.show_success(done.summary);
                    on_success();
                }
                Err(problem) => self.feedback.show_failure(problem),
            }
        });
    }
}

#[component]
pub fn RequestsPage() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let navigator = use_navigator();
    // `None` until it has been loaded.
    let ledger = RwSignal::new(None::<Ledger>);
    let is_loaded = move || ledger.read().is_some();
    let state = CapacityState {
        feedback: Feedback::new(editor),
        ledger: Memo::new(move |_| ledger.get().unwrap_or_default()),
    };
    let ticker = live.ticker(LEDGER_POLL_MS);
    Effect::new(move || {
        live.last_entry.get();
        ticker.get();
        load_into(ledger, async { api::ledger().await.map(Some) });
    });
    let current = Memo::new(move |_| navigator.param("view").unwrap_or_default());
    // A result belongs to the view in which the change was made.
    Effect::new(move || {
        current.get();
        state.feedback.clear_success();
    });
    let content = move || match current.get().as_str() {
        "sharing" => view! {
            <Show when=is_loaded fallback=Loading>
                <Sharing state />
                <IsolationGuide />
                <Quotas state />
            </Show>
        }
        .into_any(),
        "probes" => view! { <Probes /> }.into_any(),
        _ => view! {
            <RequestSection state />
            <Show when=is_loaded fallback=Loading>
                <Queues state />
                <Leases state />
                <UnservedRequests state />
            </Show>
        }
        .into_any(),
    };
    let description = format!(
        "Request GPU memory, and migdeck finds or creates an instance for you. Times are in {}.",
        browser::time_zone()
    );
    view! {
        <PageFrame title="Requests" description>
            <SubTabs tab=Tab::Requests views=VIEWS current />
            {content}
            <SuccessNotice feedback=state.feedback />
        </PageFrame>
    }
}

/// A field's text, unless it is blank.
fn non_blank(field: RwSignal<String>) -> Option<String> {
    let text = field.get_untracked();
    (!text.trim().is_empty()).then_some(text)
}
