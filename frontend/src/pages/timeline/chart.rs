//! Time from left to right and slices from top to bottom: instances as bars, and their holds inside them.

use leptos::prelude::*;
use migdeck_shared::api::{Event, Timeline};
use migdeck_shared::{Mode, Place, text};

use crate::browser;

/// Part of the chart, in percent.
struct Bar {
    across: [f64; 2],
    down: [f64; 2],
    class: &'static str,
    tone: &'static str,
    words: String,
}

/// A young installation has nothing to show of most of the range.
fn left_edge(line: &Timeline) -> u64 {
    line.periods
        .first()
        .map_or(0, |first| first.from_ms)
        .clamp(line.from_ms, line.to_ms)
}

fn percent(line: &Timeline, ms: u64) -> f64 {
    let from = left_edge(line);
    100.0 * (ms.clamp(from, line.to_ms) - from) as f64 / (line.to_ms - from).max(1) as f64
}

fn bars(line: &Timeline) -> Vec<Bar> {
    let bar = |from: u64, until: Option<u64>, place: Option<&Place>, class, tone, words| {
        let down = line.board.as_ref().zip(place).and_then(|(board, place)| {
            let (start, size) = (
                f64::from(place.start),
                f64::from(board.profile(&place.profile)?.size),
            );
            Some([start, start + size].map(|unit| 100.0 * unit / f64::from(board.width)))
        });
        Bar {
            across: [from, until.unwrap_or(line.to_ms)].map(|ms| percent(line, ms)),
            down: down.unwrap_or([0.0, 100.0]),
            class,
            tone,
            words,
        }
    };
    let mut bars = Vec::new();
    for (position, period) in line.periods.iter().enumerate() {
        let later = &line.periods[position + 1..];
        if period.shape.mig.is_none_or(|mig| mig.current == Mode::Off) {
            bars.push(bar(
                period.from_ms,
                later.first().map(|next| next.from_ms),
                None,
                "bar",
                "idle",
                period.shape.to_string(),
            ));
        }
        let is_new = |place: &&Place| {
            position == 0 || line.periods[position - 1].shape.layout.get(place).is_none()
        };
        for place in period.shape.layout.places().filter(is_new) {
            let until = later
                .iter()
                .find(|next| next.shape.layout.get(place).is_none())
                .map(|next| next.from_ms);
            bars.push(bar(
                period.from_ms,
                until,
                Some(place),
                "bar",
                "idle",
                place.profile.clone(),
            ));
        }
    }
    for span in &line.events {
        let (place, class, tone, words) = match &span.event {
            Event::Hold(at) => (
                at.place.as_ref(),
                "bar",
                at.hold.state().label(),
                format!(
                    "{} {}{}",
                    at.hold.state().symbol(),
                    at.place
                        .as_ref()
                        .map(|place| format!("{} · ", place.profile))
                        .unwrap_or_default(),
                    at.hold.title()
                ),
            ),
            Event::Xid(xid) => (
                xid.place.as_ref(),
                "bar z-2 min-w-1",
                "gone",
                xid.to_string(),
            ),
            Event::Downtime { crashed } => (
                None,
                "bar hatched z-1",
                "unknown",
                if *crashed {
                    "? The daemon had crashed"
                } else {
                    "? The daemon was stopped"
                }
                .into(),
            ),
            Event::Unread { cause } => (
                None,
                "bar hatched z-1",
                "unknown",
                format!("? {}", text::plain(cause)),
            ),
        };
        bars.push(bar(span.from_ms, span.until_ms, place, class, tone, words));
    }
    bars
}

#[component]
pub fn Chart(
    line: Memo<Option<Timeline>>,
    at: Memo<u64>,
    dragged: RwSignal<Option<u64>>,
    go_to: Callback<(String,)>,
) -> impl IntoView {
    let range = Memo::new(move |_| {
        line.read()
            .as_ref()
            .map_or([0, 0], |line| [left_edge(line), line.to_ms])
    });
    let draw = |Bar {
                    across: [left, right],
                    down: [top, bottom],
                    class,
                    tone,
                    words,
                }| {
        view! {
            <div
                class=class
                data-tone=tone
                title=words.clone()
                style:left=format!("{left}%")
                style:width=format!("{}%", right - left)
                style:top=format!("{top}%")
                style:height=format!("{}%", bottom - top)
            >
                <span class="px-1.5">{words.clone()}</span>
            </div>
        }
    };
    let slices = move || {
        line.read()
            .as_ref()
            .and_then(|line| line.board.as_ref())
            .map_or(0, |board| board.memory_slices())
    };
    let slid = |event: web_sys::Event| {
        event_target_value(&event)
            .parse::<f64>()
            .ok()
            .map(|ms| ms as u64)
    };
    view! {
        <section class="card grid grid-cols-[auto_1fr] gap-x-2 p-3" aria-label="Chart">
            <div class="grid font-mono text-[11px] text-dim" aria-hidden="true">
                {move || {
                    (0..slices())
                        .map(|slice| view! { <span class="self-center">{slice}</span> })
                        .collect_view()
                }}
            </div>
            <div
                class="relative h-56 overflow-hidden rounded-[5px] bg-well"
                role="img"
                aria-label="The GPU's instances and their holds over time. The slider below tells the same for each moment."
            >
                {move || {
                    line.read().as_ref().map(|line| bars(line).into_iter().map(draw).collect_view())
                }}
                <div
                    class="absolute inset-y-0 z-3 -ml-0.5 w-0.5 bg-ink"
                    style:left=move || {
                        format!(
                            "{}%",
                            line.read().as_ref().map_or(0.0, |line| percent(line, at.get())),
                        )
                    }
                />
            </div>
            <input
                type="range"
                class="col-start-2 -mx-2 mt-2 accent-busy"
                aria-label="Moment in the chart"
                step="any"
                aria-valuetext=move || browser::local_time(at.get())
                min=move || range.get()[0]
                max=move || range.get()[1]
                prop:value=move || {
                    range.get();
                    at.get() as f64
                }
                on:input=move |event| dragged.set(slid(event))
                on:change=move |event| {
                    go_to.run((slid(event).map(browser::utc_time).unwrap_or_default(),))
                }
            />
            <p class="col-start-2 flex justify-between font-mono text-[11px] text-dim">
                {move || range.get().map(|ms| view! { <span>{browser::local_time(ms)}</span> })}
            </p>
        </section>
    }
}
