//! Turns a timeline into the bars of its chart.

use std::collections::BTreeMap;

use migdeck_shared::api::{Event, FailedChange, Outcome, Period, Span, Timeline};
use migdeck_shared::{Hold, HoldAt, Mode, Place, text};

use crate::components::Badge;

pub struct Bar<'a> {
    pub from_ms: u64,
    /// `None` if it lasts to the end of the chart.
    pub until_ms: Option<u64>,
    /// `None` if it covers the whole GPU.
    pub place: Option<&'a Place>,
    pub class: &'static str,
    pub badge: Badge,
    pub lane: Lane,
}

/// Holds that overlap in time share the height of their instance.
#[derive(Clone, Copy)]
pub struct Lane {
    pub index: usize,
    pub count: usize,
}

impl Lane {
    const WHOLE: Self = Self { index: 0, count: 1 };
}

/// The instances come first, so that the events are drawn over them.
pub fn bars(timeline: &Timeline) -> Vec<Bar<'_>> {
    let mut bars = layout_bars(&timeline.periods);
    let mut holds_by_place = BTreeMap::<_, Vec<Bar<'_>>>::new();
    for span in &timeline.events {
        let bar = event_bar(span);
        match span.event {
            Event::Hold(_) => holds_by_place.entry(bar.place).or_default().push(bar),
            _ => bars.push(bar),
        }
    }
    for mut holds in holds_by_place.into_values() {
        assign_lanes(&mut holds);
        bars.extend(holds);
    }
    bars.extend(timeline.failed_changes.iter().map(failure_bar));
    bars
}

/// Puts each bar in the first lane that is free. The bars must be ordered by their start.
fn assign_lanes(bars: &mut [Bar<'_>]) {
    let mut lane_ends_ms: Vec<u64> = Vec::new();
    let mut group_start = 0;
    for index in 0..bars.len() {
        let from_ms = bars[index].from_ms;
        if lane_ends_ms.iter().all(|&end_ms| end_ms <= from_ms) {
            lane_ends_ms.clear();
            group_start = index;
        }
        let free_lane = lane_ends_ms.iter().position(|&end_ms| end_ms <= from_ms);
        let lane = free_lane.unwrap_or(lane_ends_ms.len());
        lane_ends_ms.resize(lane_ends_ms.len().max(lane + 1), 0);
        lane_ends_ms[lane] = bars[index].until_ms.unwrap_or(u64::MAX);
        bars[index].lane.index = lane;
        for bar in &mut bars[group_start..=index] {
            bar.lane.count = lane_ends_ms.len();
        }
    }
}

fn failure_bar(change: &FailedChange) -> Bar<'_> {
    let cause = &change.cause;
    let text = text::join_with_dots([
        cause.outcome.map(Outcome::label).map(text::capitalised),
        Some(cause.summary.clone()),
        Some(cause.actor.clone()),
    ]);
    Bar {
        from_ms: change.at_ms,
        until_ms: Some(change.at_ms),
        place: None,
        class: "bar z-2 min-w-1",
        badge: Badge::new("gone", text::escape_unsafe(&text)),
        lane: Lane::WHOLE,
    }
}

/// One bar for each instance's whole life, and one for each period without MIG.
fn layout_bars(periods: &[Period]) -> Vec<Bar<'_>> {
    let has_instance = |period: &Period, place| period.shape.layout.get(place).is_some();
    let mut bars = Vec::new();
    for (index, period) in periods.iter().enumerate() {
        let previous = periods[..index].last();
        let later = &periods[index + 1..];
        let bar = |ended_by: Option<&Period>, place, label| Bar {
            from_ms: period.from_ms,
            until_ms: ended_by.map(|period| period.from_ms),
            place,
            // At the top, the name is either all visible or all covered by a hold.
            class: "bar items-start",
            badge: Badge::new("idle", label),
            lane: Lane::WHOLE,
        };
        if period.shape.mig.is_none_or(|mig| mig.current == Mode::Off) {
            bars.push(bar(later.first(), None, period.shape.to_string()));
        }
        for place in period.shape.layout.places() {
            if !previous.is_some_and(|previous| has_instance(previous, place)) {
                let ended_by = later.iter().find(|period| !has_instance(period, place));
                bars.push(bar(ended_by, Some(place), place.profile.clone()));
            }
        }
    }
    bars
}

fn event_bar(span: &Span) -> Bar<'_> {
    let bar = |place, class, badge| Bar {
        from_ms: span.from_ms,
        until_ms: span.until_ms,
        place,
        class,
        badge,
        lane: Lane::WHOLE,
    };
    let gap = |cause: &str| {
        let badge = Badge::new("unknown", format!("? {}", text::escape_unsafe(cause)));
        bar(None, "bar hatched z-1", badge)
    };
    match &span.event {
        Event::Hold(held) => bar(held.place.as_ref(), "bar", hold_badge(held)),
        Event::Xid(xid) => bar(
            xid.place.as_ref(),
            "bar z-2 min-w-1",
            Badge::new("gone", xid.to_string()),
        ),
        Event::Downtime { crashed: true } => gap("The daemon had crashed"),
        Event::Downtime { crashed: false } => gap("The daemon was stopped"),
        Event::Unread { cause } => gap(cause),
    }
}

fn hold_badge(held: &HoldAt) -> Badge {
    let state = held.hold.state();
    let user = match &held.hold {
        Hold::Process(process) => process.user.as_deref().map(text::escape_unsafe),
        _ => None,
    };
    let title = text::join_with_dots([user, Some(held.hold.title())]);
    let text = match &held.place {
        Some(place) => format!("{} {} · {title}", state.symbol(), place.profile),
        None => format!("{} {title}", state.symbol()),
    };
    Badge::new(state.label(), text)
}
