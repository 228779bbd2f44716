//! The sortable table of a report's rows.

use std::cmp::Ordering;

use leptos::prelude::*;
use migdeck_shared::api::{UsageGrouping, UsageReport, UsageRow};
use migdeck_shared::text;

use super::figures::{self, UNKNOWN, number, share};
use crate::components::{Colours, SortColumn, SortHeading, Swatch, percent, use_sort};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Column {
    Name,
    Group,
    Held,
    Allocated,
    Occupied,
    Active,
    Utilisation,
    Unused,
    PeakMemory,
    Energy,
    Power,
}

impl SortColumn for Column {
    fn param(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Group => "group",
            Self::Held => "held",
            Self::Allocated => "allocated",
            Self::Occupied => "occupied",
            Self::Active => "active",
            Self::Utilisation => "sm",
            Self::Unused => "unused",
            Self::PeakMemory => "memory",
            Self::Energy => "energy",
            Self::Power => "power",
        }
    }

    fn is_quantity(self) -> bool {
        !matches!(self, Self::Name | Self::Group)
    }
}

impl Column {
    const ALL: [Self; 11] = [
        Self::Name,
        Self::Group,
        Self::Held,
        Self::Allocated,
        Self::Occupied,
        Self::Active,
        Self::Utilisation,
        Self::Unused,
        Self::PeakMemory,
        Self::Energy,
        Self::Power,
    ];

    fn is_in(self, report: &UsageReport) -> bool {
        match self {
            Self::Group => report.rows.iter().any(|row| row.group.is_some()),
            Self::Energy | Self::Power => report.by == UsageGrouping::Gpu && report.user.is_none(),
            _ => true,
        }
    }

    fn heading(self, by: UsageGrouping) -> String {
        match self {
            Self::Name => text::capitalised(&by.to_string()),
            Self::Utilisation => "SM utilisation".into(),
            Self::PeakMemory => "Peak memory".into(),
            Self::Power => "Mean power".into(),
            other => text::capitalised(other.param()),
        }
    }

    fn quantity(self, row: &UsageRow) -> Option<f64> {
        let hours = &row.hours;
        match self {
            Self::Name | Self::Group => None,
            Self::Held => Some(hours.held()),
            Self::Allocated => Some(hours.allocated_gpu_hours),
            Self::Occupied => Some(hours.occupied_gpu_hours),
            Self::Active => figures::active(hours),
            Self::Utilisation => hours.active_share(),
            Self::Unused => Some(hours.unused_gpu_hours),
            Self::PeakMemory => row.peak_memory_percent.map(f64::from),
            Self::Energy => row.energy_kwh,
            Self::Power => row.mean_power_w,
        }
    }

    fn compare(self, a: &UsageRow, b: &UsageRow) -> Ordering {
        match self {
            Self::Name => name_key(&a.name).cmp(&name_key(&b.name)),
            Self::Group => a.group.cmp(&b.group),
            _ => self
                .quantity(a)
                .partial_cmp(&self.quantity(b))
                .unwrap_or(Ordering::Equal),
        }
    }

    /// Any cell but the name.
    fn cell(self, row: &UsageRow) -> AnyView {
        let dim = |text: String| view! { <td class="text-dim">{text}</td> }.into_any();
        let text = match (self, self.quantity(row)) {
            (Self::Group, _) => {
                let group = text::escape_unsafe(row.group.as_deref().unwrap_or_default());
                return view! { <td class="max-w-40 truncate text-left text-dim">{group}</td> }
                    .into_any();
            }
            // Without a process there was nothing to measure.
            (Self::Utilisation | Self::PeakMemory, None) if row.hours.occupied_gpu_hours <= 0.0 => {
                return dim("–".into());
            }
            (_, None) => return dim(UNKNOWN.into()),
            (Self::Utilisation, Some(part)) => return meter(part).into_any(),
            (Self::PeakMemory, Some(value)) => format!("{value}%"),
            (Self::Energy, Some(value)) => format!("{} kWh", number(value)),
            (Self::Power, Some(value)) => format!("{value:.0} W"),
            (_, Some(value)) => number(value),
        };
        view! { <td>{text}</td> }.into_any()
    }
}

/// Puts "GPU 2" before "GPU 10".
fn name_key(name: &str) -> (String, Option<u64>) {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (stem.to_lowercase(), name[stem.len()..].parse().ok())
}

fn meter(part: f64) -> impl IntoView {
    view! {
        <td>
            <span class="flex items-center justify-end gap-2">
                <span class="h-1.5 w-20 overflow-hidden rounded-xs bg-line/60 max-sm:hidden">
                    <span class="block h-full bg-busy" style:width=percent(part) />
                </span>
                <span class="w-9">{share(part)}</span>
            </span>
        </td>
    }
}

#[component]
pub fn Table(report: Memo<UsageReport>, colours: Memo<Colours>) -> impl IntoView {
    let sort = use_sort(&Column::ALL, Column::Held);
    let by = Memo::new(move |_| report.read().by);
    let columns: Memo<Vec<Column>> = Memo::new(move |_| {
        let report = report.read();
        Column::ALL
            .into_iter()
            .filter(|column| column.is_in(&report))
            .collect()
    });
    let heading = move |column: Column| {
        let heading = Signal::derive(move || column.heading(by.get()));
        let class = if column.is_quantity() {
            ""
        } else {
            "text-left"
        };
        view! { <SortHeading column sort heading class /> }
    };
    let row_view = move |row: UsageRow| {
        let name = text::escape_unsafe(&row.name);
        let cells = columns.read()[1..]
            .iter()
            .map(|column| column.cell(&row))
            .collect_view();
        view! {
            <tr>
                <th scope="row" class="sticky left-0 bg-card">
                    <span class="flex items-center gap-1.5">
                        <Swatch colour=colours.read().get(&row.name) />
                        <span class="max-w-32 truncate sm:max-w-56" title=name.clone()>
                            {name.clone()}
                        </span>
                    </span>
                </th>
                {cells}
            </tr>
        }
    };
    let rows = move || {
        let (mut rows, sort) = (report.read().rows.clone(), sort.get());
        rows.sort_by(|a, b| sort.direct(sort.column.compare(a, b)));
        rows.into_iter().map(row_view).collect_view()
    };
    let empty_note = move || {
        let report = report.read();
        let note = match report.user {
            _ if !report.rows.is_empty() => return None,
            Some(_) => {
                "You held no GPU in this period. Choose a longer one, or request a lease on the Leases page."
            }
            None => "Nobody held a GPU in this period. Choose a longer one.",
        };
        Some(view! { <p class="border-t border-line py-4 text-center text-dim">{note}</p> })
    };
    view! {
        <section class="card px-3.5 py-2.5" aria-label="Totals">
            <h2 class="font-semibold">{move || format!("GPU-hours by {}", by.get())}</h2>
            <div class="overflow-x-auto">
                <table class="figures">
                    <thead>
                        <tr>
                            <For each=move || columns.get() key=|column| *column children=heading />
                        </tr>
                    </thead>
                    <tbody>{rows}</tbody>
                    {move || total_row(&report.read(), &columns.read())}
                </table>
            </div>
            {empty_note}
            <p class="mt-1.5 text-[11px] text-dim">
                "Allocated: leased or assigned. Occupied: with a process. Held: either. Active: \
                occupied, weighted by SM utilisation. An instance counts by its share of the GPU's memory slices."
            </p>
        </section>
    }
}

fn total_row(report: &UsageReport, columns: &[Column]) -> Option<impl IntoView + use<>> {
    if report.rows.len() < 2 {
        return None;
    }
    let total = UsageRow {
        hours: report.total,
        energy_kwh: report.capacity.and_then(|capacity| capacity.energy_kwh),
        ..UsageRow::default()
    };
    let cell = |column: &Column| match column {
        Column::PeakMemory | Column::Power => view! { <td /> }.into_any(),
        _ => column.cell(&total),
    };
    Some(view! {
        <tfoot class="font-semibold">
            <tr>
                <th scope="row" class="sticky left-0 bg-card font-semibold">
                    "Total"
                </th>
                {columns[1..].iter().map(cell).collect_view()}
            </tr>
        </tfoot>
    })
}
