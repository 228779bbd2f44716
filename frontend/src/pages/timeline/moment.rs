//! The GPU as it was at one moment, and who made it so.

use leptos::prelude::*;
use migdeck_shared::api::{Cause, Event, Period, Span, Timeline};
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::text::{self, plain};
use migdeck_shared::{GpuUuid, Place};

use crate::browser;
use crate::components::ReturnButton;
use crate::components::{Button, HoldList, Notice, held_label, layout_grid};
use crate::navigation::audit_entry_href;

#[component]
pub fn Moment(
    line: Memo<Option<Timeline>>,
    at: Memo<u64>,
    go_to: Callback<(String,)>,
) -> impl IntoView {
    let period = Memo::new(move |_| {
        line.with(|line| {
            Some((
                line.as_ref()?.gpu.uuid.clone(),
                line.as_ref()?.period_at(at.get())?.clone(),
            ))
        })
    });
    let picture = move || {
        let line = line.read();
        let (line, at_ms) = (line.as_ref()?, at.get());
        let Some(period) = line.period_at(at_ms) else {
            return Some(
                view! { <p class="text-dim">"migdeck had not seen this GPU yet."</p> }.into_any(),
            );
        };
        let holds = line.holds_at(at_ms);
        let label = |place: &Place| {
            holds
                .as_ref()
                .map_or(("unknown", "? Unknown".into()), |holds| {
                    held_label(holds, place)
                })
        };
        let grid = layout_grid("Layout", line.board.as_ref(), &period.shape, &label);
        let holds = match holds {
            Ok(holds) => view! { <HoldList board=line.board.clone() holds at_ms /> }.into_any(),
            Err(advice) => view! {
                <div class="mt-3">
                    <Notice about=DropRefusal {
                        cause: "What ran then is not known, and the layout is the last that was seen."
                            .into(),
                        advice,
                    } />
                </div>
            }.into_any(),
        };
        Some(
            view! {
                {grid}
                {holds}
            }
            .into_any(),
        )
    };
    let step = move |words: &'static str, find: fn(&Timeline, u64) -> Option<u64>| {
        let target = Memo::new(move |_| find(line.read().as_ref()?, at.get()));
        let none = || DropRefusal {
            cause: "The chart has no such change.".into(),
            advice: "Widen the chart, or choose another moment.".into(),
        };
        view! {
            <Button
                class="small"
                objection=Signal::derive(move || target.read().is_none().then(none))
                on_press=move || {
                    go_to.run((target.get_untracked().map(browser::utc_time).unwrap_or_default(),))
                }
            >
                {words}
            </Button>
        }
    };
    let incidents = Memo::new(move |_| {
        line.read()
            .iter()
            .flat_map(|line| line.events.iter().rev().filter_map(incident))
            .collect::<Vec<_>>()
    });
    view! {
        <section class="card p-3" aria-label="Moment">
            <div class="mb-3 flex flex-wrap items-center gap-2">
                <h2 class="grow font-semibold tabular-nums">
                    {move || {
                        line.read()
                            .as_ref()
                            .map(|line| {
                                format!("{} at {}", line.gpu, browser::local_time(at.get()))
                            })
                    }}
                </h2>
                {step(
                    "‹ Before this change",
                    |line, at| {
                        line.period_at(at)
                            .filter(|period| period.cause.is_some())
                            .map(|period| period.from_ms.saturating_sub(1))
                    },
                )}
                {step(
                    "Next change ›",
                    |line, at| {
                        line.periods.iter().map(|period| period.from_ms).find(|&from| from > at)
                    },
                )}
            </div>
            {picture}
            {move || period.get().map(|(uuid, period)| origin(uuid, period))}
        </section>
        <Show when=move || !incidents.read().is_empty()>
            <section class="card px-3 pb-3" aria-label="Errors and gaps">
                <h2 class="caption">"Errors and gaps in the chart"</h2>
                <ul class="grid gap-1">
                    {move || {
                        incidents
                            .get()
                            .into_iter()
                            .map(|(ms, words)| {
                                view! {
                                    <li>
                                        <span class="mr-3 font-mono text-xs text-dim">
                                            {browser::local_time(ms)}
                                        </span>
                                        " "
                                        {words}
                                    </li>
                                }
                            })
                            .collect_view()
                    }}
                </ul>
            </section>
        </Show>
    }
}

fn origin(
    uuid: GpuUuid,
    Period {
        from_ms,
        shape,
        cause,
    }: Period,
) -> impl IntoView {
    let words = match cause {
        None => "As migdeck first found it.".into_any(),
        Some(Cause {
            entry,
            actor,
            summary,
            reason,
        }) => view! {
            <b class="font-semibold">{plain(&summary)}</b>
            <span class="text-dim">{format!(" · {} · ", plain(&actor))}</span>
            <a class="link" href=audit_entry_href(entry)>
                {format!("entry {entry}")}
            </a>
            {reason.map(|reason| view! { <q class="block text-dim">{plain(&reason)}</q> })}
        }
        .into_any(),
    };
    view! {
        <p class="caption">{format!("This layout dates from {}", browser::local_time(from_ms))}</p>
        <div class="flex flex-wrap items-start gap-2">
            <p class="min-w-0 grow basis-64 wrap-anywhere">{words}</p>
            <ReturnButton uuid shape words="Plan a return to this layout" />
        </div>
    }
}

fn incident(span: &Span) -> Option<(u64, String)> {
    let lasted = span
        .until_ms
        .map(|until| {
            format!(
                " for {}",
                text::duration(until.saturating_sub(span.from_ms))
            )
        })
        .unwrap_or_default();
    let words = match &span.event {
        Event::Hold(_) => return None,
        Event::Xid(xid) => {
            format!(
                "{xid}{}",
                xid.place
                    .as_ref()
                    .map(|place| format!(" in {place}"))
                    .unwrap_or_default()
            )
        }
        Event::Downtime { crashed } => {
            format!(
                "The daemon was down{lasted}{}",
                if *crashed { ", after a crash" } else { "" }
            )
        }
        Event::Unread { cause } => format!("The GPU was not read{lasted}. {}", plain(cause)),
    };
    Some((span.from_ms, words))
}
