//! The GPU-hours that were held in each hour, day or week, as stacked columns.

use leptos::prelude::*;
use migdeck_shared::api::{UsageInterval, UsageReport};

use super::figures::{gpu_hours, number, with_commas};
use super::intervals::{Column, IntervalTable};
use crate::components::{Colour, Colours, percent};

/// At most this many steps of the vertical axis, and labels of the horizontal one.
const MAX_STEPS: f64 = 5.0;
const MAX_LABELS: usize = 10;
/// A narrow screen shows only one label in this many.
const NARROW_LABEL_EVERY: usize = 3;
/// The smallest top of the axis, in GPU-hours.
const MIN_TOP: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    /// It reaches up to the observed capacity, unless that would make the columns too small.
    fn of(columns: &[Column], shows_capacity: bool) -> Self {
        let held = columns
            .iter()
            .filter_map(Column::total)
            .fold(MIN_TOP, f64::max);
        let observed = columns
            .iter()
            .map(|column| column.observed)
            .fold(held, f64::max);
        let top = if shows_capacity {
            observed.min(2.0 * held)
        } else {
            held
        };
        let magnitude = 10_f64.powf((top / MAX_STEPS).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * magnitude)
            .into_iter()
            .find(|step| step * MAX_STEPS >= top)
            .unwrap_or(10.0 * magnitude);
        Self {
            step,
            steps: (top / step).ceil() as u32,
        }
    }

    fn height_of(self, hours: f64) -> String {
        percent((hours / (self.step * f64::from(self.steps))).min(1.0))
    }
}

#[component]
pub fn Chart(
    report: Memo<UsageReport>,
    colours: Memo<Colours>,
    coverage: Memo<String>,
) -> impl IntoView {
    let columns = Memo::new(move |_| Column::all(&report.read(), &colours.read()));
    let shows_capacity = Memo::new(move |_| report.read().capacity.is_some());
    let axis = Memo::new(move |_| Axis::of(&columns.read(), shows_capacity.get()));
    let heading = move || match report.read().interval {
        UsageInterval::Hour => "GPU-hours held per hour",
        UsageInterval::Day => "GPU-hours held per day",
        UsageInterval::Week => "GPU-hours held per week",
        UsageInterval::Month => "GPU-hours held per month",
    };
    let column_views = move || {
        let columns = columns.read();
        let style = ColumnStyle {
            series: colours.read().series(),
            axis: axis.get(),
            shows_capacity: shows_capacity.get(),
            label_every: columns.len().div_ceil(MAX_LABELS),
        };
        let column_view = |(index, column)| style.view(index, column);
        columns.iter().enumerate().map(column_view).collect_view()
    };
    let has_gap = move || columns.read().iter().any(|column| column.held.is_none());
    let shows_table = RwSignal::new(false);
    view! {
        <section class="card px-3.5 py-2.5" aria-label="Chart">
            <div class="flex flex-wrap items-baseline justify-between gap-x-6 gap-y-1">
                <h2 class="font-semibold">{heading}</h2>
                <ul
                    class="flex min-w-0 flex-wrap gap-x-3.5 gap-y-1 text-xs text-dim"
                    aria-label="Legend"
                >
                    {move || colours.read().legend()}
                    <Show when=move || shows_capacity.get()>
                        <li class="flex items-center gap-1.5">
                            <span class="swatch bg-line" />
                            "Not held"
                        </li>
                    </Show>
                    <Show when=has_gap>
                        <li class="flex items-center gap-1.5">
                            <span class="swatch hatched border border-edge" />
                            "Not observed"
                        </li>
                    </Show>
                </ul>
            </div>
            <div
                class="relative mt-4 mb-6 ml-9 h-48 text-[11px] text-dim"
                role="img"
                aria-label="Stacked columns. The button below shows their values as a table."
            >
                {move || grid_lines(axis.get())}
                <div class="absolute inset-0 flex">{column_views}</div>
            </div>
            <div class="flex flex-wrap items-baseline justify-between gap-x-6 gap-y-1 text-xs">
                <p class="min-w-0 flex-1 basis-64 text-dim">{coverage}</p>
                <button
                    type="button"
                    class="link"
                    aria-expanded=move || shows_table.get().to_string()
                    on:click=move |_| shows_table.update(|shows| *shows = !*shows)
                >
                    "Values as a table"
                </button>
            </div>
            <Show when=move || shows_table.get()>
                <IntervalTable columns colours />
            </Show>
        </section>
    }
}

fn grid_lines(axis: Axis) -> impl IntoView {
    let line = move |index: u32| {
        let hours = axis.step * f64::from(index);
        view! {
            <div class="absolute inset-x-0 border-t border-line" style:bottom=axis.height_of(hours)>
                <span class="absolute right-full mr-2 -translate-y-1/2 tabular-nums">
                    {with_commas(hours)}
                </span>
            </div>
        }
    };
    (0..=axis.steps).map(line).collect_view()
}

/// What all the columns of a chart have in common.
struct ColumnStyle {
    series: Vec<(String, Colour)>,
    axis: Axis,
    shows_capacity: bool,
    label_every: usize,
}

impl ColumnStyle {
    fn view(&self, index: usize, column: &Column) -> impl IntoView + use<> {
        let segment = |((_, colour), hours): (&(String, Colour), &f64)| {
            (*hours > 0.0).then(|| view! {
                <div
                    class="relative shrink-0 bg-(--colour) opacity-90 min-h-px inset-shadow-2xs inset-shadow-card last:rounded-t-xs"
                    data-colour=colour.attribute()
                    style:height=self.axis.height_of(*hours)
                />
            })
        };
        let segments = self.series.iter().zip(column.held.iter().flatten());
        let (backdrop_class, backdrop_height) = match column.held {
            None => ("hatched inset-x-0", percent(1.0)),
            Some(_) if self.shows_capacity => (
                "inset-x-[10%] rounded-t-xs bg-line/40",
                self.axis.height_of(column.observed),
            ),
            Some(_) => ("", percent(0.0)),
        };
        let label = index.is_multiple_of(self.label_every).then(|| {
            let is_wide_only = !index.is_multiple_of(self.label_every * NARROW_LABEL_EVERY);
            view! {
                <span
                    class="absolute top-full left-1/2 mt-1 -translate-x-1/2 whitespace-nowrap"
                    class=("max-md:hidden", is_wide_only)
                >
                    {column.label.clone()}
                </span>
            }
        });
        view! {
            <div class="relative min-w-0 flex-1 hover:bg-ink/5" title=self.tooltip(column)>
                <div
                    class=format!("absolute bottom-0 {backdrop_class}")
                    style:height=backdrop_height
                />
                <div class="absolute inset-x-[10%] inset-y-0 flex flex-col-reverse">
                    {segments.filter_map(segment).collect_view()}
                </div>
                {label}
            </div>
        }
    }

    fn tooltip(&self, column: &Column) -> String {
        let (Some(held), Some(total)) = (&column.held, column.total()) else {
            return format!("{}: not observed", column.title);
        };
        let mut lines = vec![format!("{}: {} held", column.title, gpu_hours(total))];
        for ((name, _), hours) in self.series.iter().zip(held).rev() {
            if *hours > 0.0 {
                lines.push(format!("{name}: {}", number(*hours)));
            }
        }
        lines.join("\n")
    }
}
