//! Loads the part of a GPU's timeline that the address asks for.
//!
//! The query parameters `gpu`, `hours` and `at` choose the GPU, the chart's width and the moment.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::Problem;
use migdeck_shared::api::Timeline;

use crate::navigation::{Navigator, use_navigator};
use crate::state::{Live, use_app};
use crate::{api, browser};

/// Each width of the chart in hours, and its label.
pub const CHART_WIDTHS: [(u64, &str); 5] = [
    (1, "1 hour"),
    (6, "6 hours"),
    (24, "1 day"),
    (168, "1 week"),
    (720, "30 days"),
];
const DEFAULT_HOURS: u64 = 24;
const HOUR_MS: u64 = 60 * 60 * 1000;
/// How often the chart is reloaded while it reaches the present.
const POLL_MS: u64 = 2000;

/// The part of a timeline to load.
#[derive(Clone, PartialEq)]
struct Range {
    gpu: String,
    width_ms: u64,
    /// `None` stands for now.
    end_ms: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct TimelineState {
    live: Live,
    navigator: Navigator,
    /// A GPU's UUID or index, as the address has it.
    pub gpu: Memo<Option<String>>,
    pub hours: Memo<u64>,
    /// The moment in the address. `None` stands for now.
    pub chosen_ms: Memo<Option<u64>>,
    /// The slider's position while it is dragged. The address changes only when it is released.
    pub slider_ms: RwSignal<Option<u64>>,
    pub timeline: Memo<Option<Timeline>>,
    pub problem: RwSignal<Option<Problem>>,
    /// The last answer. `timeline` filters out the answers that change nothing.
    loaded: RwSignal<Option<Timeline>>,
}

impl TimelineState {
    pub fn new() -> Self {
        let live = use_app().live;
        let navigator = use_navigator();
        let first_gpu = move || Some(live.gpus.read().first()?.id.uuid.to_string());
        let loaded = RwSignal::new(None);
        let state = Self {
            live,
            navigator,
            gpu: Memo::new(move |_| navigator.param("gpu").or_else(first_gpu)),
            hours: Memo::new(move |_| hours_in_address(navigator).unwrap_or(DEFAULT_HOURS)),
            chosen_ms: Memo::new(move |_| navigator.time_param("at")),
            slider_ms: RwSignal::new(None),
            timeline: Memo::new(move |_| loaded.get()),
            problem: RwSignal::new(None),
            loaded,
        };
        state.keep_loaded(state.watch_range());
        Effect::new(move || {
            state.chosen_ms.get();
            state.slider_ms.set(None);
        });
        state
    }

    /// The moment that the user asks for, with the slider or in the address.
    pub fn requested_ms(self) -> Option<u64> {
        self.slider_ms.get().or(self.chosen_ms.get())
    }

    /// The moment to show. It is never after the end of the loaded timeline.
    pub fn shown_ms(self) -> u64 {
        let end_ms = self
            .timeline
            .read()
            .as_ref()
            .map_or(0, |timeline| timeline.to_ms);
        self.requested_ms().map_or(end_ms, |ms| ms.min(end_ms))
    }

    /// Puts a moment in the address. `None` stands for now.
    pub fn go_to(self, moment_ms: Option<u64>) {
        let time = moment_ms.map(browser::utc_time).unwrap_or_default();
        let gpu = self.gpu.get_untracked().unwrap_or_default();
        self.navigator.set_params(&[("at", &time), ("gpu", &gpu)]);
    }

    fn width_ms(self) -> u64 {
        self.hours.get() * HOUR_MS
    }

    fn watch_range(self) -> Memo<Option<Range>> {
        let right_edge = self.watch_right_edge();
        let early_end = self.watch_early_end();
        Memo::new(move |_| {
            let end_ms = match (early_end.get(), self.chosen_ms.get()) {
                (Some(end_ms), Some(chosen_ms)) if chosen_ms <= end_ms => Some(end_ms),
                _ => right_edge.get(),
            };
            Some(Range {
                gpu: self.gpu.get()?,
                width_ms: self.width_ms(),
                end_ms,
            })
        })
    }

    /// The chart's right edge, or `None` for now. It moves only to keep the moment in view.
    fn watch_right_edge(self) -> Memo<Option<u64>> {
        Memo::new(move |previous: Option<&Option<u64>>| {
            let chosen_ms = self.chosen_ms.get()?;
            let width_ms = self.width_ms();
            let now_ms = untrack(|| self.live.now_ms()).max(browser::now_ms());
            if let Some(&edge) = previous {
                let end_ms = edge.unwrap_or(now_ms);
                if (end_ms.saturating_sub(width_ms)..=end_ms).contains(&chosen_ms) {
                    return edge;
                }
            }
            let centred_edge = chosen_ms.saturating_add(width_ms / 2);
            (centred_edge < now_ms).then_some(centred_edge)
        })
    }

    /// The daemon limits the size of an answer by cutting off its start. If that cuts off the
    /// chosen moment, this holds the moment, and the next request ends there.
    fn watch_early_end(self) -> RwSignal<Option<u64>> {
        let early_end = RwSignal::new(None);
        Effect::new(move || match self.chosen_ms.get() {
            Some(chosen_ms) if self.is_cut_off(chosen_ms) => early_end.set(Some(chosen_ms)),
            Some(_) => {}
            None => early_end.set(None),
        });
        early_end
    }

    fn is_cut_off(self, moment_ms: u64) -> bool {
        self.loaded.read().as_ref().is_some_and(|timeline| {
            moment_ms < timeline.from_ms && timeline.to_ms - moment_ms < self.width_ms()
        })
    }

    fn keep_loaded(self, range: Memo<Option<Range>>) {
        let ticker = Memo::new(move |_| self.live.now_ms() / POLL_MS);
        let has_failed = Memo::new(move |_| self.problem.read().is_some());
        Effect::new(move || {
            let Some(requested) = range.get() else {
                return;
            };
            // The past does not change, so it is reloaded only if that has failed.
            if requested.end_ms.is_none() || has_failed.get() {
                ticker.get();
                self.live.last_entry.get();
            }
            let params = untrack(|| requested.params(self.live.now_ms(), self.chosen_ms.get()));
            spawn_local(async move {
                let answer = api::timeline(&params).await;
                // The user may have chosen another range or left the page in the meantime.
                if range.try_get_untracked().flatten() == Some(requested) {
                    self.problem.set(answer.as_ref().err().cloned());
                    self.loaded.set(answer.ok());
                }
            });
        });
    }
}

impl Range {
    /// The range grows if time has moved on so far that it would lose the chosen moment.
    fn params(&self, now_ms: u64, chosen_ms: Option<u64>) -> Vec<api::Param> {
        let start_ms = self.end_ms.unwrap_or(now_ms).saturating_sub(self.width_ms);
        let from_ms = start_ms.min(chosen_ms.unwrap_or(u64::MAX));
        let mut params = vec![("gpu", self.gpu.clone()), ("from_ms", from_ms.to_string())];
        params.extend(self.end_ms.map(|ms| ("to_ms", ms.to_string())));
        params
    }
}

fn hours_in_address(navigator: Navigator) -> Option<u64> {
    let hours = navigator.param("hours")?.parse().ok()?;
    let is_offered = CHART_WIDTHS.iter().any(|(offered, _)| *offered == hours);
    is_offered.then_some(hours)
}
