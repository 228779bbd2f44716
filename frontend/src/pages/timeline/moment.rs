//! The GPU as it was at one moment, and the change that gave it that layout.

use leptos::prelude::*;
use migdeck_shared::api::{Cause, Outcome, Period, Timeline};
use migdeck_shared::{GpuUuid, Place, text};

use super::state::TimelineState;
use crate::browser;
use crate::components::{Badge, Button, HoldList, Notice, OutcomePill, RevertButton, layout_grid};
use crate::navigation::audit_entry_href;
use crate::state::Explanation;

#[component]
pub fn Moment(state: TimelineState) -> impl IntoView {
    let timeline = state.timeline;
    let heading = move || {
        let time = browser::local_time(state.shown_ms());
        Some(format!("{} at {time}", timeline.read().as_ref()?.gpu))
    };
    let layout = move || {
        Some(layout_and_holds(
            timeline.read().as_ref()?,
            state.shown_ms(),
        ))
    };
    // These memos keep the origin's button from being rebuilt while the slider is in one period.
    let uuid = Memo::new(move |_| Some(timeline.read().as_ref()?.gpu.uuid.clone()));
    let period = Memo::new(move |_| {
        timeline
            .read()
            .as_ref()?
            .period_at(state.shown_ms())
            .cloned()
    });
    view! {
        <section class="card p-3" aria-label="Moment">
            <div class="mb-3 flex flex-wrap items-center gap-2">
                <h2 class="grow font-semibold tabular-nums">{heading}</h2>
                <JumpButton state label="‹ Before this change" destination=before_this_change />
                <JumpButton state label="Next change ›" destination=next_change />
            </div>
            {layout}
            {move || Some(origin(uuid.get()?, period.get()?))}
        </section>
    }
}

#[component]
fn JumpButton(
    state: TimelineState,
    label: &'static str,
    /// Finds the moment to jump to from the one that is shown.
    destination: fn(&Timeline, u64) -> Option<u64>,
) -> impl IntoView {
    let destination_ms =
        Memo::new(move |_| destination(state.timeline.read().as_ref()?, state.shown_ms()));
    let disabled_reason = move || {
        destination_ms.read().is_none().then(|| {
            Explanation::new(
                "There is no further change in this time range.",
                "Choose a longer time range, or another moment.",
            )
        })
    };
    let jump = move || state.go_to(destination_ms.get_untracked());
    view! {
        <Button class="small" disabled_reason on_press=jump>
            {label}
        </Button>
    }
}

fn before_this_change(timeline: &Timeline, at_ms: u64) -> Option<u64> {
    let period = timeline.period_at(at_ms)?;
    // A period without a cause is the first that migdeck saw.
    period
        .cause
        .is_some()
        .then(|| period.from_ms.saturating_sub(1))
}

fn next_change(timeline: &Timeline, at_ms: u64) -> Option<u64> {
    timeline
        .periods
        .iter()
        .map(|period| period.from_ms)
        .find(|&from_ms| from_ms > at_ms)
}

fn layout_and_holds(timeline: &Timeline, at_ms: u64) -> AnyView {
    let Some(period) = timeline.period_at(at_ms) else {
        return view! { <p class="text-dim">"migdeck had not seen this GPU yet."</p> }.into_any();
    };
    let holds = timeline.holds_at(at_ms);
    let badge_of = |place: &Place| match &holds {
        Ok(holds) => Badge::of_instance(holds, place),
        Err(_) => Badge::new("unknown", "? Unknown"),
    };
    let grid = layout_grid("Layout", timeline.board.as_ref(), &period.shape, &badge_of);
    match holds {
        Ok(holds) => view! {
            {grid}
            <HoldList board=timeline.board.clone() holds at_ms />
        }
        .into_any(),
        Err(reason) => {
            let cause = "It is not known what ran at that time. This is the last known layout.";
            view! {
                {grid}
                <div class="mt-3">
                    <Notice message=Explanation::new(cause, reason) />
                </div>
            }
            .into_any()
        }
    }
}

fn origin(uuid: GpuUuid, period: Period) -> impl IntoView {
    let cause = match period.cause {
        Some(cause) => describe_cause(cause).into_any(),
        None => "The GPU already had this layout when migdeck first saw it.".into_any(),
    };
    view! {
        <p class="caption">{format!("Layout since {}", browser::local_time(period.from_ms))}</p>
        <div class="flex flex-wrap items-start gap-2">
            <p class="min-w-0 grow basis-64 wrap-anywhere">{cause}</p>
            <RevertButton uuid shape=period.shape label="Revert to this layout…" />
        </div>
    }
}

/// A change, who made it, and its outcome unless it was simply applied.
pub fn describe_cause(cause: Cause) -> impl IntoView {
    let failure = cause
        .outcome
        .filter(|outcome| *outcome != Outcome::Applied)
        .map(|outcome| {
            view! {
                <OutcomePill outcome is_pending=cause.is_pending />
                " "
            }
        });
    view! {
        {failure}
        <b class="font-semibold">{text::escape_unsafe(&cause.summary)}</b>
        <span class="text-dim">{format!(" · {} · ", text::escape_unsafe(&cause.actor))}</span>
        <a class="link" href=audit_entry_href(cause.entry)>
            {format!("entry {}", cause.entry)}
        </a>
        {cause
            .reason
            .map(|reason| view! { <q class="block text-dim">{text::escape_unsafe(&reason)}</q> })}
    }
}
