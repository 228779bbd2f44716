//! What `migdeck probe` measured, as a chart for each kind of work.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::draft::DropRefusal;
use migdeck_shared::probe::{Arrangement, Measurement, Probe};
use migdeck_shared::text;

use super::minute;
use crate::api;
use crate::components::{Choice, Notice, Section};
use crate::navigation::use_navigator;
use crate::state::{Page, page};

#[component]
pub fn Probes() -> impl IntoView {
    let (Page { live, editor, .. }, navigator, probes) =
        (page(), use_navigator(), RwSignal::new(None::<Vec<Probe>>));
    Effect::new(move || {
        live.last_entry.get();
        spawn_local(async move {
            api::probes().await.map_or_else(
                |problem| editor.objection.set(Some(problem.into())),
                |all| _ = probes.try_set(Some(all)),
            )
        });
    });
    let chosen = Memo::new(move |_| {
        probes.get().map(|all| {
            all.iter()
                .find(|probe| navigator.param("probe") == Some(probe.id.to_string()))
                .or(all.first())
                .cloned()
        })
    });
    let options = Signal::derive(move || {
        Vec::from_iter(probes.get().iter().flatten().map(|probe| {
            (
                probe.id.to_string(),
                format!(
                    "{} · {} · {}",
                    probe.gpu,
                    probe.gpu.model(),
                    minute(probe.at_ms)
                ),
            )
        }))
    });
    move || {
        chosen.get().map(|probe| match probe {
        None => view! {
            <Notice
                tone="idle"
                about=DropRefusal {
                    cause: "Nothing has been measured yet.".into(),
                    advice: "Run `migdeck probe` on the machine. It takes a few minutes, on idle capacity only, and changes no setting."
                        .into(),
                }
            />
        }.into_any(),
        Some(probe) => {
            let id = probe.id;
            view! {
                <div class="flex items-end gap-3">
                    <div class="min-w-0 grow">
                        <Choice
                            label="Probe"
                            options
                            value=id.to_string()
                            on_choose=move |id: String| navigator.set_params(&[("probe", &id)])
                        />
                    </div>
                    <a
                        class="button shrink-0"
                        href=api::url(&format!("probes/{id}/csv"), &[])
                        download
                        rel="external"
                    >
                        "Export CSV"
                    </a>
                </div>
                <Charts probe />
            }.into_any()
        }
    })
    }
}

#[component]
fn Charts(probe: Probe) -> impl IntoView {
    let mut measurements = Vec::from_iter(&probe.measurements);
    measurements.sort_by_key(|it| (it.work, it.beside, it.jobs, it.arrangement));
    let chart = |all: &[&Measurement]| {
        let (work, most) = (
            all[0].work,
            all.iter()
                .map(|it| it.spread()[2])
                .fold(f64::MIN_POSITIVE, f64::max),
        );
        let group = |alike: &[&Measurement]| {
            let title = alike[0].beside.map_or(
                if alike[0].jobs == 1 {
                    "alone".into()
                } else {
                    format!("{} at once", alike[0].jobs)
                },
                |other| format!("beside {other}"),
            );
            view! {
                <dt class="text-xs text-dim">{title}</dt>
                <dd class="grid grid-cols-1 gap-0.5">
                    {alike.iter().map(|it| bar(&probe, it, most)).collect_view()}
                </dd>
            }
        };
        view! {
            <figure>
                <figcaption class="mb-1.5">
                    <b>{work.to_string()}</b>
                    <span class="text-dim">{format!(" · {} for each job", work.unit())}</span>
                </figcaption>
                <dl class="grid grid-cols-[4.5rem_1fr] gap-y-2">
                    {all
                        .chunk_by(|a, b| (a.beside, a.jobs) == (b.beside, b.jobs))
                        .map(group)
                        .collect_view()}
                </dl>
            </figure>
        }
    };
    let drawn = measurements
        .chunk_by(|a, b| a.work == b.work)
        .map(chart)
        .collect_view();
    let clock = probe
        .measurements
        .iter()
        .filter_map(|it| it.sm_clock_mhz)
        .min()
        .map(|mhz| format!(" The lowest SM clock was {mhz} MHz."));
    let method = format!(
        "A bar is the median of runs of {} ms, and its whisker their range. Percentages are of the same job alone. ! marks throttling.{}",
        probe.run_ms,
        clock.unwrap_or_default()
    );
    let notes = probe
        .notes
        .iter()
        .map(|note| view! { <p class="text-doubt">"! "{text::plain(note)}</p> })
        .collect_view();
    view! {
        <Section title="Speed of each job" about="GEMM is bound by the SMs, and GEMV by memory.">
            <div class="grid grid-cols-1 gap-x-6 gap-y-5 md:grid-cols-2">{drawn}</div>
            <p class="text-dim">{method}</p>
            {notes}
        </Section>
    }
}

fn bar(probe: &Probe, it: &Measurement, most: f64) -> impl IntoView + use<> {
    let ([least, median, highest], share) = (it.spread(), |rate: f64| {
        format!("{:.1}%", 100.0 * rate / most)
    });
    let tone = match it.arrangement {
        Arrangement::TimeSlicing => "gone",
        Arrangement::Mps => "busy",
        Arrangement::Instances => "new",
        Arrangement::ComputeInstances => "reserved",
    };
    let name = text::plain(&if it.device.contains("gb") {
        format!("{} · {}", it.arrangement.label(), it.device)
    } else {
        it.arrangement.label().into()
    });
    let percent = probe
        .percent_of_alone(it)
        .map(|percent| format!(" · {percent:.0}%"))
        .unwrap_or_default();
    view! {
        <div class="grid grid-cols-[1fr_6.5rem] text-[11px]" data-tone=tone>
            <span class="relative min-w-0 px-1.5 py-0.5">
                <span class="bar inset-y-0 left-0" style:width=share(median) />
                <span
                    class="toned absolute bottom-0 border-b-2"
                    style:left=share(least)
                    style:width=share(highest - least)
                />
                <span class="relative block truncate">{name}</span>
            </span>
            <span class="text-right whitespace-nowrap tabular-nums">
                {format!(
                    "{}{median:.1}{percent}",
                    if it.was_throttled == Some(true) { "! " } else { "" },
                )}
            </span>
        </div>
    }
}
