//! Each instance's recent activity, as far as this tab has seen it.

use std::collections::{HashMap, VecDeque};

use leptos::prelude::*;
use migdeck_shared::{LiveInstance, Place};

use super::Live;

pub const SPAN_MS: u64 = 15 * 60 * 1000;
const STEP_MS: u64 = 2000;

/// Times and percentages, oldest first.
type Series = VecDeque<(u64, u8)>;

#[derive(Clone, Copy)]
pub struct History(RwSignal<HashMap<(String, Place), Series>>);

impl History {
    pub(super) fn new(live: Live) -> Self {
        let all = RwSignal::new(HashMap::<_, Series>::new());
        let step = Memo::new(move |_| live.snapshot.read().now_ms / STEP_MS);
        Effect::new(move || {
            let (now_ms, snapshot) = (step.get() * STEP_MS, live.snapshot.read_untracked());
            all.update(|all| {
                let mut earlier = std::mem::take(all);
                for (gpu, instance) in
                    snapshot.gpus().flat_map(|gpu| gpu.instances.iter().map(move |instance| (gpu, instance)))
                {
                    let key = (gpu.id.uuid.clone(), instance.place.clone());
                    let mut series = earlier.remove(&key).unwrap_or_default();
                    series.extend(
                        Self::measure(instance, gpu.instances.iter().any(|other| other.utilisation_percent.is_some()))
                            .filter(|_| gpu.problem.is_none())
                            .map(|percent| (now_ms, percent)),
                    );
                    series.retain(|(at, _)| at + SPAN_MS >= now_ms);
                    all.insert(key, series);
                }
            });
        });
        Self(all)
    }

    /// SM activity on a card that measures it, and otherwise the share of memory in use.
    fn measure(instance: &LiveInstance, has_activity: bool) -> Option<u8> {
        if has_activity { instance.utilisation_percent } else { instance.memory.map(|memory| memory.percent()) }
    }

    pub fn of(self, uuid: &str, place: &Place) -> Series {
        self.0.read().get(&(uuid.to_owned(), place.clone())).cloned().unwrap_or_default()
    }
}
