//! The four figures at the top of the page.

use leptos::prelude::*;
use migdeck_shared::api::UsageReport;
use migdeck_shared::text;

use super::figures::{self, number, share};

/// Below this part of the occupied time, the page says how much of it had a measurement.
const FULLY_MEASURED: f64 = 0.99;

#[derive(Clone, PartialEq)]
struct Figure {
    value: String,
    unit: &'static str,
    note: String,
}

impl Figure {
    fn new(value: impl Into<String>, unit: &'static str, note: impl Into<String>) -> Self {
        Self {
            value: value.into(),
            unit,
            note: note.into(),
        }
    }

    fn hours(value: f64, note: impl Into<String>) -> Self {
        Self::new(number(value), "GPU-hours", note)
    }
}

#[component]
pub fn Summary(report: Memo<UsageReport>) -> impl IntoView {
    let card = move |name: &'static str, read: fn(&UsageReport) -> Figure| {
        let figure = Memo::new(move |_| read(&report.read()));
        view! {
            <div class="card min-w-0 px-3.5 py-2.5" role="group" aria-label=name>
                <p class="text-dim">{name}</p>
                <p class="text-xl font-bold lg:text-2xl">
                    {move || figure.get().value} " "
                    <span class="whitespace-nowrap max-lg:text-[13px] max-lg:font-semibold">
                        {move || figure.get().unit}
                    </span>
                </p>
                <p class="text-[11px] wrap-anywhere text-dim">{move || figure.get().note}</p>
            </div>
        }
    };
    view! {
        <section class="grid grid-cols-2 gap-2.5 md:grid-cols-4" aria-label="Summary">
            {card("Held", held)}
            {card("Active", active)}
            {card("Held but unused", unused)}
            {card("Wait for a lease", wait)}
        </section>
    }
}

fn held(report: &UsageReport) -> Figure {
    let held = report.total.held();
    let note = match report.capacity.map(|capacity| capacity.observed_gpu_hours) {
        Some(observed) if observed > 0.0 => {
            format!(
                "{} of the {} observed",
                share(held / observed),
                number(observed)
            )
        }
        _ => "With a process, or leased or assigned".into(),
    };
    Figure::hours(held, note)
}

fn active(report: &UsageReport) -> Figure {
    let total = &report.total;
    let Some(active) = figures::active(total) else {
        return Figure::new("Unknown", "", "The driver gave no SM utilisation");
    };
    let Some(active_share) = total.active_share() else {
        return Figure::hours(active, "No process ran");
    };
    let mut note = format!("{} mean SM utilisation", share(active_share));
    let measured = total.measured_gpu_hours / total.occupied_gpu_hours;
    if measured < FULLY_MEASURED {
        note += &format!(", known for {} of the occupied time", share(measured));
    }
    Figure::hours(active, note)
}

fn unused(report: &UsageReport) -> Figure {
    let most = figures::largest_rows(report, 1, |hours| hours.unused_gpu_hours);
    let note = most.unwrap_or_else(|| "Leased or assigned, with no process".into());
    Figure::hours(report.total.unused_gpu_hours, note)
}

fn wait(report: &UsageReport) -> Figure {
    let requests = &report.requests;
    let unserved = (requests.unserved > 0).then(|| format!("{} not served", requests.unserved));
    let (Some(median_ms), Some(long_ms)) = (
        requests.wait_percentile_ms(50),
        requests.wait_percentile_ms(95),
    ) else {
        return match unserved {
            Some(unserved) => Figure::new("None granted", "", unserved),
            None => Figure::new("No requests", "", "No lease was requested in this period"),
        };
    };
    let note = text::join_with_dots([
        Some(format!(
            "{} at the 95th percentile",
            text::duration(long_ms)
        )),
        unserved,
    ]);
    Figure::new(text::duration(median_ms), "median", note)
}
