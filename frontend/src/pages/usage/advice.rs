//! The layout advisor's card: the layouts that would have served the period better.

use leptos::prelude::*;
use migdeck_shared::advisor::{Advice, AdvisedChange, ReplayResult, Verdict};
use migdeck_shared::{Board, Layout, Place, text};

use super::draft::DraftButton;
use super::figures::{number, with_commas};
use super::query::Query;
use crate::api;
use crate::components::{LoadProblem, ProfileName, Tone, columns_of, grid_columns, with_code};
use crate::state::Polled;

/// One figure of the replay.
struct Measure {
    name: &'static str,
    read: fn(&ReplayResult) -> f64,
    format: fn(f64) -> String,
    is_more_better: bool,
}

const MEASURES: [Measure; 4] = [
    Measure {
        name: "Served at once",
        read: |result| result.served_at_once as f64,
        format: with_commas,
        is_more_better: true,
    },
    Measure {
        name: "Had to wait",
        read: |result| result.waited as f64,
        format: with_commas,
        is_more_better: false,
    },
    Measure {
        name: "Not served",
        read: |result| result.unserved as f64,
        format: with_commas,
        is_more_better: false,
    },
    Measure {
        name: "Hours waited",
        read: |result| result.waited_hours,
        format: number,
        is_more_better: false,
    },
];

#[component]
pub fn AdviceCard(query: Memo<Query>) -> impl IntoView {
    let period = Memo::new(move |_| {
        let query = query.read();
        query
            .obstacle
            .is_none()
            .then(|| api::period_params(query.from_ms, query.to_ms))
    });
    // A replay takes the daemon some time, so it is made once for each period.
    let advice = Polled::new(
        period,
        |params: Vec<api::Param>| async move { api::advice(&params).await },
        |_| None,
    );
    let current = Memo::new(move |_| advice.value.get().filter(|_| !advice.is_loading.get()));
    let heading = move || match current.read().as_ref().map(|advice| advice.verdict) {
        Some(Verdict::BetterLayout) => "A layout that would have served this period better",
        Some(Verdict::KeepLayout) => "No better layout was found",
        Some(Verdict::TooLittleData) => "Too little data to suggest a layout",
        Some(Verdict::NoGpus) | None => "Layout advice",
    };
    view! {
        <section class="card grid grid-cols-1 gap-2 px-3.5 py-2.5" aria-label="Layout advice">
            <h2 class="font-semibold">{heading}</h2>
            <LoadProblem polled=advice />
            <Show when=move || advice.is_loading.get()>
                <p class="text-dim">"Replaying this period's jobs and requests…"</p>
            </Show>
            {move || current.get().map(advice_view)}
        </section>
    }
}

fn advice_view(advice: Advice) -> AnyView {
    let caveat = |caveat: &String| view! { <li>{with_code(caveat)}</li> };
    let button = (!advice.changes.is_empty())
        .then(|| view! { <DraftButton changes=advice.changes.clone() /> });
    view! {
        <p class="text-dim">{with_code(&advice.summary)}</p>
        {comparison(&advice)}
        {button}
        <ul
            class="grid list-disc gap-0.5 pl-4 text-[11px] text-dim empty:hidden"
            aria-label="Caveats"
        >
            {advice.caveats.iter().map(caveat).collect_view()}
        </ul>
    }
    .into_any()
}

fn comparison(advice: &Advice) -> Option<impl IntoView + use<>> {
    let current = advice.current?;
    let proposed = advice.proposed.filter(|_| !advice.changes.is_empty());
    let measures = MEASURES
        .iter()
        .map(|measure| measure_row(measure, &current, proposed.as_ref()));
    Some(view! {
        <table class="figures table-fixed text-left">
            <thead>
                <tr>
                    <td class="w-26" />
                    <th scope="col" class="pb-1">
                        "Now"
                    </th>
                    {proposed
                        .map(|_| {
                            view! {
                                <th scope="col" class="pb-1">
                                    "Suggested"
                                </th>
                            }
                        })}
                </tr>
            </thead>
            <tbody>
                {advice.changes.iter().map(change_row).collect_view()} {measures.collect_view()}
            </tbody>
        </table>
    })
}

fn measure_row(
    measure: &Measure,
    current: &ReplayResult,
    proposed: Option<&ReplayResult>,
) -> impl IntoView + use<> {
    let before = (measure.read)(current);
    let after = proposed.map(measure.read).map(|after| {
        let class = if after == before {
            ""
        } else if (after > before) == measure.is_more_better {
            "text-new"
        } else {
            "text-gone"
        };
        view! { <td class=class>{(measure.format)(after)}</td> }
    });
    view! {
        <tr>
            <th scope="row">{measure.name}</th>
            <td>{(measure.format)(before)}</td>
            {after}
        </tr>
    }
}

fn change_row(change: &AdvisedChange) -> impl IntoView + use<> {
    let AdvisedChange {
        gpu,
        board,
        current,
        proposed,
    } = change;
    view! {
        <tr>
            <th scope="row">{gpu.to_string()}</th>
            <td>{layout_bar(board, current, proposed, "gone")}</td>
            <td>{layout_bar(board, proposed, current, "new")}</td>
        </tr>
    }
}

/// Draws `layout`. Its instances that `other` lacks get the tone `changed`.
fn layout_bar(
    board: &Board,
    layout: &Layout,
    other: &Layout,
    changed: Tone,
) -> impl IntoView + use<> {
    let names: Vec<&str> = layout
        .places()
        .map(|place| place.profile.as_str())
        .collect();
    let description = text::tally(&names).unwrap_or_else(|| "no instances".into());
    let instance = |place: &Place| {
        let tone = if other.get(place).is_some() {
            "idle"
        } else {
            changed
        };
        view! {
            <span
                class="chip @container flex justify-center px-0 text-[10px] tracking-tighter *:text-clip data-[tone=gone]:border-dashed"
                data-tone=tone
                style:grid-column=columns_of(board, place)
            >
                <ProfileName name=place.profile.clone() />
            </span>
        }
    };
    view! {
        <div
            class="grid min-h-5.5 gap-px rounded-sm bg-well"
            role="img"
            aria-label=description.clone()
            title=description.clone()
            style:grid-template-columns=grid_columns(board.memory_slices())
        >
            {layout.places().map(instance).collect_view()}
        </div>
    }
}
