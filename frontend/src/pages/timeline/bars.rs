//! Turns a time line into the bars of its chart.

use migdeck_shared::api::{Event, Period, Span, Timeline};
use migdeck_shared::{HoldAt, Mode, Place, text};

use crate::components::Badge;

pub struct Bar<'a> {
    pub from_ms: u64,
    /// `None` if it lasts to the end of the chart.
    pub until_ms: Option<u64>,
    /// `None` if it covers the whole GPU.
    pub place: Option<&'a Place>,
    pub class: &'static str,
    pub badge: Badge,
}

/// The instances come first, so that the events are drawn over them.
pub fn bars(timeline: &Timeline) -> Vec<Bar<'_>> {
    let mut bars = layout_bars(&timeline.periods);
    bars.extend(timeline.events.iter().map(event_bar));
    bars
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
            class: "bar",
            badge: Badge::new("idle", label),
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
    let title = held.hold.title();
    let text = match &held.place {
        Some(place) => format!("{} {} · {title}", state.symbol(), place.profile),
        None => format!("{} {title}", state.symbol()),
    };
    Badge::new(state.label(), text)
}
