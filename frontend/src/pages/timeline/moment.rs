//! The GPU as it was at one moment, and the change that gave it that layout.

use leptos::prelude::*;
use migdeck_shared::api::{BarState, Cause, NodeTimeline, Outcome, Period, Timeline, TimelineBar};
use migdeck_shared::{GpuUuid, Place, text};

use super::bars;
use super::moment_controls::MomentControls;
use super::state::TimelineState;
use crate::browser;
use crate::components::{
    Badge, Button, HoldList, LoadProblem, Notice, OutcomePill, RevertButton, layout_grid,
};
use crate::navigation::audit_entry_href;
use crate::state::Explanation;

/// Once the user has chosen a GPU or a moment, it stays in view at the bottom of the window.
#[component]
pub fn Moment(state: TimelineState) -> impl IntoView {
    let details = state.details;
    let heading = move || {
        let time = browser::local_time(state.shown_ms());
        let heading = details.with(|details| format!("{} at {time}", details.gpu));
        heading.unwrap_or_else(|| "One GPU at one moment".into())
    };
    let layout = move || details.with(|details| layout_and_holds(state, details, state.shown_ms()));
    // These memos keep the origin's button from being rebuilt while the slider is in one period.
    let uuid = Memo::new(move |_| details.with(|details| details.gpu.uuid.clone()));
    let period =
        Memo::new(move |_| details.with(|details| details.period_at(state.shown_ms()).cloned())?);
    view! {
        <section
            class="card grid grid-cols-1 gap-2.5 bottom-0 z-20 p-3 data-chosen:sticky data-chosen:max-h-[42dvh] data-chosen:overflow-y-auto data-chosen:border-edge data-chosen:shadow-2xl"
            aria-label="Moment"
            data-chosen=move || state.has_selection.get()
        >
            <div class="flex min-h-7 items-center gap-2">
                <h2 class="grow font-semibold tabular-nums">{heading}</h2>
                <Show when=move || state.has_selection.get()>
                    <Button class="small" on_press=move || state.clear_selection()>
                        "Close"
                    </Button>
                </Show>
            </div>
            <MomentControls state />
            <LoadProblem polled=details />
            <div>{layout} {move || Some(origin(uuid.get()?, period.get()?))}</div>
        </section>
    }
}

fn layout_and_holds(state: TimelineState, timeline: &Timeline, at_ms: u64) -> AnyView {
    if at_ms < timeline.from_ms {
        return view! { <p class="text-dim">"Loading…"</p> }.into_any();
    }
    let users = || {
        state
            .chart
            .with(|chart| users_at(chart, &timeline.gpu.uuid, at_ms))?
    };
    let Some(period) = timeline.period_at(at_ms) else {
        return view! {
            <p class="text-dim">"The audit log has no layout of this GPU from that time."</p>
            {users()}
        }
        .into_any();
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
            if let Some(users) = users() {
                return (grid, users).into_any();
            }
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

/// Who had the GPU according to the chart, whose history is kept for longer than the holds are.
fn users_at(chart: &NodeTimeline, uuid: &GpuUuid, at_ms: u64) -> Option<AnyView> {
    let gpu = chart.gpus.iter().find(|row| row.gpu.uuid == *uuid)?;
    let mut held: Vec<&TimelineBar> = gpu
        .bars
        .iter()
        .filter(|bar| bar.state != BarState::Idle && (bar.from_ms..bar.to_ms).contains(&at_ms))
        .collect();
    if held.is_empty() {
        return None;
    }
    held.sort_by_key(|bar| bar.first_slice);
    let caption = match chart.step_ms {
        Some(_) => "Held longest around that time",
        None => "Held at the time",
    };
    let row = |bar: &TimelineBar| {
        let facts = format!(" · {}", bars::facts(bar, gpu.slices));
        view! { <li>{bars::title(bar)}<span class="text-dim">{facts}</span></li> }
    };
    let list = view! {
        <p class="caption">{caption}</p>
        <ul class="grid gap-1 wrap-anywhere">{held.into_iter().map(row).collect_view()}</ul>
    };
    Some(list.into_any())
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
