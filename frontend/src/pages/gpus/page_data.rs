//! What the GPUs page needs beside the stream: the ledger, the recent history and the search.

use leptos::prelude::*;
use migdeck_shared::capacity::Ledger;
use migdeck_shared::history::History;
use migdeck_shared::search::Query;
use migdeck_shared::{Gpu, GpuPlan};

use crate::api;
use crate::navigation::{SEARCH_PARAM, use_navigator};
use crate::state::{load_into, use_app};

const HISTORY_POLL_MS: u64 = 60_000;

#[derive(Clone, Copy)]
pub struct PageData {
    pub ledger: RwSignal<Ledger>,
    pub history: RwSignal<History>,
    pub query: Memo<Option<Query>>,
}

pub fn use_page_data() -> PageData {
    expect_context()
}

impl PageData {
    pub fn provide() {
        let live = use_app().live;
        let navigator = use_navigator();
        let data = Self {
            ledger: RwSignal::default(),
            history: RwSignal::default(),
            query: Memo::new(move |_| Query::new(&navigator.param(SEARCH_PARAM)?)),
        };
        let ticker = live.ticker(HISTORY_POLL_MS);
        Effect::new(move || {
            ticker.get();
            load_into(data.history, api::history(None));
        });
        // Every change to a lease or a queue adds an audit entry. The ticker retries a failed read.
        Effect::new(move || {
            live.last_entry.get();
            ticker.get();
            load_into(data.ledger, api::ledger());
        });
        provide_context(data);
    }

    /// What each queued change will do to a GPU once it is idle.
    pub fn queued_plans(self, gpu: &Gpu) -> Vec<GpuPlan> {
        let ledger = self.ledger.read();
        let plans = ledger
            .queued
            .iter()
            .filter_map(|change| change.plan_when_idle(gpu));
        plans.filter(|plan| !plan.steps.is_empty()).collect()
    }
}
