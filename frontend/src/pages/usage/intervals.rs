//! A report's hours, days or weeks as the chart's columns, and as a table of the same values.

use leptos::prelude::*;
use migdeck_shared::api::{IntervalUsage, UsageInterval, UsageReport};

use super::figures::{UNKNOWN, number};
use crate::browser;
use crate::components::Colours;

#[derive(Clone, PartialEq)]
pub struct Column {
    /// For the axis.
    pub label: String,
    pub title: String,
    pub observed: f64,
    /// The GPU-hours of each of `Colours::series`. `None` if nothing is known about the interval.
    pub held: Option<Vec<f64>>,
}

impl Column {
    pub fn all(report: &UsageReport, colours: &Colours) -> Vec<Self> {
        let column = |interval| Self::of(interval, report.interval, colours);
        report.intervals.iter().map(column).collect()
    }

    fn of(interval: &IntervalUsage, length: UsageInterval, colours: &Colours) -> Self {
        let named = &colours.names;
        let mut held = vec![0.0; named.len() + usize::from(colours.has_others)];
        for (name, hours) in &interval.held_gpu_hours {
            let index = named.iter().position(|(known, _)| known == name);
            if let Some(sum) = held.get_mut(index.unwrap_or(named.len())) {
                *sum += hours;
            }
        }
        let (label_pattern, title_pattern) = match length {
            UsageInterval::Hour => ("%a %H:%M", "%a %-d %b, %H:%M"),
            UsageInterval::Day => ("%-d %b", "%a %-d %b %Y"),
            UsageInterval::Week => ("%-d %b", "Week from %-d %b %Y"),
            UsageInterval::Month => ("%b %Y", "%B %Y"),
        };
        let is_known = interval.observed_gpu_hours > 0.0 || !interval.held_gpu_hours.is_empty();
        Self {
            label: browser::format_local(interval.from_ms, label_pattern),
            title: browser::format_local(interval.from_ms, title_pattern),
            observed: interval.observed_gpu_hours,
            held: is_known.then_some(held),
        }
    }

    pub fn total(&self) -> Option<f64> {
        Some(self.held.as_ref()?.iter().sum())
    }
}

#[component]
pub fn IntervalTable(columns: Memo<Vec<Column>>, colours: Memo<Colours>) -> impl IntoView {
    let headings = move || {
        let heading = |(name, _)| view! { <th scope="col">{name}</th> };
        colours
            .read()
            .series()
            .into_iter()
            .map(heading)
            .collect_view()
    };
    let row = move |column: Column| {
        let mut values = vec![column.total()];
        match &column.held {
            Some(held) => values.extend(held.iter().copied().map(Some)),
            None => values.extend(colours.read().series().iter().map(|_| None)),
        }
        values.push(Some(column.observed));
        let cell = |value: Option<f64>| {
            view! { <td class:text-dim=value.is_none()>{value.map_or(UNKNOWN.into(), number)}</td> }
        };
        view! {
            <tr>
                <th scope="row">{column.title}</th>
                {values.into_iter().map(cell).collect_view()}
            </tr>
        }
    };
    view! {
        <div
            class="mt-2 max-h-80 overflow-auto"
            role="group"
            aria-label="Values of the chart"
            tabindex="0"
        >
            <table class="figures">
                <thead class="sticky top-0 bg-card">
                    <tr>
                        <th scope="col">"Time"</th>
                        <th scope="col">"Held"</th>
                        {headings}
                        <th scope="col">"Observed"</th>
                    </tr>
                </thead>
                <tbody>{move || columns.get().into_iter().map(row).collect_view()}</tbody>
            </table>
        </div>
    }
}
