//! One GPU's past. `?gpu=`, `?hours=` and `?at=` choose the GPU, the width of the chart and the moment.

mod chart;
mod moment;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::Problem;
use migdeck_shared::api::Timeline;

use crate::components::{Button, Choice, Notice, Sheet, TimeField, gpu_options};
use crate::navigation::use_navigator;
use crate::state::page;
use crate::{api, browser};

const WIDTHS: [(u64, &str); 5] = [
    (1, "1 hour"),
    (6, "6 hours"),
    (24, "1 day"),
    (168, "1 week"),
    (720, "30 days"),
];
const HOUR_MS: u64 = 60 * 60 * 1000;
const REFRESH_MS: u64 = 2000;

#[component]
pub fn TimeLine() -> impl IntoView {
    let (live, navigator) = (page().live, use_navigator());
    let gpu = Memo::new(move |_| {
        navigator
            .param("gpu")
            .or_else(|| Some(live.gpus.read().first()?.id.uuid.to_string()))
    });
    let hours = Memo::new(move |_| {
        WIDTHS
            .iter()
            .map(|(hours, _)| *hours)
            .find(|hours| navigator.param("hours") == Some(hours.to_string()))
            .unwrap_or(24)
    });
    let chosen = Memo::new(move |_| navigator.time_param("at"));
    let (line, problem) = (
        RwSignal::new(None::<Timeline>),
        RwSignal::new(None::<Problem>),
    );
    // The chart's right edge, or `None` for now. It moves only to keep the moment in view.
    let edge = Memo::new(move |last: Option<&Option<u64>>| {
        let (at, width, now) = (
            chosen.get()?,
            hours.get() * HOUR_MS,
            untrack(|| live.now_ms()).max(browser::now_ms()),
        );
        let shows = |edge: &Option<u64>| {
            edge.unwrap_or(now)
                .checked_sub(at)
                .is_some_and(|back| back <= width)
        };
        last.copied()
            .filter(shows)
            .unwrap_or(Some(at.saturating_add(width / 2)).filter(|&edge| edge < now))
    });
    // One answer holds only so much, and keeps its end. A moment before that gets an answer that ends there.
    let cut = RwSignal::new(None::<u64>);
    let round = Memo::new(move |_| {
        chosen
            .read()
            .is_none()
            .then(|| (live.now_ms() / REFRESH_MS, live.last_entry.get()))
    });
    let asked = Memo::new(move |_| {
        Some((
            gpu.get()?,
            hours.get(),
            cut.get()
                .filter(|&cut| chosen.get().is_some_and(|at| at <= cut))
                .or(edge.get()),
        ))
    });
    Effect::new(move || {
        let (Some(view @ (_, hours, edge)), _) = (&asked.get(), round.get()) else {
            return;
        };
        let (view, from_ms) = (
            view.clone(),
            edge.unwrap_or_else(|| untrack(|| live.now_ms()))
                .saturating_sub(hours * HOUR_MS),
        );
        let options = [
            ("gpu", view.0.clone()),
            ("from_ms", from_ms.to_string()),
            ("to_ms", edge.map(|ms| ms.to_string()).unwrap_or_default()),
        ];
        spawn_local(async move {
            let answer = api::timeline(&options).await;
            if asked.try_get_untracked() == Some(Some(view)) {
                problem.set(answer.as_ref().err().cloned());
                line.set(answer.ok());
            }
        });
    });
    Effect::new(move || {
        let missed = chosen.get().filter(|&at| {
            line.read()
                .as_ref()
                .is_some_and(|line| at < line.from_ms && line.to_ms - at < hours.get() * HOUR_MS)
        });
        if missed.is_some() || chosen.read().is_none() {
            cut.set(missed);
        }
    });
    // While the slider is dragged the address stays as it is.
    let dragged = RwSignal::new(None::<u64>);
    Effect::new(move || {
        chosen.get();
        dragged.set(None);
    });
    let at = Memo::new(move |_| {
        line.with(|line| {
            line.as_ref().map_or(0, |line| {
                dragged
                    .get()
                    .or(chosen.get())
                    .map_or(line.to_ms, |at| at.min(line.to_ms))
            })
        })
    });
    let go_to = Callback::new(move |(time,): (String,)| {
        navigator.set_params(&[
            ("at", &time),
            ("gpu", &gpu.get_untracked().unwrap_or_default()),
        ])
    });
    let line: Memo<Option<Timeline>> = Memo::new(move |_| line.get());
    let widths = WIDTHS
        .map(|(hours, words)| (hours.to_string(), words.to_owned()))
        .to_vec();
    view! {
        <Sheet
            title="Time line"
            about=format!(
                "A GPU's layout and holders at any moment. Times are in {}.",
                browser::time_zone(),
            )
        >
            <div class="card grid grid-cols-2 items-end gap-2.5 p-3 md:grid-cols-[2fr_1fr_2fr_auto]">
                <Choice
                    label="GPU"
                    options=Signal::derive(move || gpu_options(live, gpu.get()))
                    value=Signal::derive(move || gpu.get().unwrap_or_default())
                    on_choose=move |uuid: String| navigator.set_params(&[("gpu", &uuid)])
                />
                <Choice
                    label="Chart"
                    options=widths
                    value=Signal::derive(move || hours.get().to_string())
                    on_choose=move |hours: String| navigator.set_params(&[("hours", &hours)])
                />
                <TimeField
                    label="Moment"
                    step_seconds=1
                    value=Signal::derive(move || dragged.get().or(chosen.get()))
                    on_choose=go_to
                />
                <Button
                    attr:aria-pressed=move || chosen.read().is_none().to_string()
                    on_press=move || go_to.run((String::new(),))
                >
                    "Now"
                </Button>
            </div>
            {move || navigator.invalid_time(&["at"]).map(|about| view! { <Notice about /> })}
            {move || {
                problem
                    .get()
                    .map(|about| {
                        view! {
                            <div role="alert">
                                <Notice about tone="gone" />
                            </div>
                        }
                    })
            }}
            <Show when=move || gpu.read().is_none()>
                <p class="card p-6 text-center text-dim">
                    "There is no GPU to show. The GPUs page says why."
                </p>
            </Show>
            <Show when=move || line.read().is_some()>
                <chart::Chart line at dragged go_to />
                <moment::Moment line at go_to />
            </Show>
        </Sheet>
    }
}
