//! The choice of the period and the grouping, and the export.

use jiff::ToSpan;
use jiff::civil::Date;
use leptos::prelude::*;
use migdeck_shared::api::UsageGrouping;

use super::query::{Period, Query, set_period};
use crate::components::{Button, Select, SelectOption, TimeField};
use crate::navigation::{Navigator, use_navigator};
use crate::{api, browser};

/// This month, and the 13 that the history is kept for by default.
const MONTHS_OFFERED: usize = 14;

#[component]
pub fn Controls(query: Memo<Query>) -> impl IntoView {
    let navigator = use_navigator();
    let period = Memo::new(move |_| query.read().period);
    let days_button = move |days: u16| {
        view! {
            <Button
                class="control"
                attr:aria-pressed=move || (period.get() == Period::Days(days)).to_string()
                on_press=move || set_period(navigator, &[("days", &days.to_string())])
            >
                {format!("{days} days")}
            </Button>
        }
    };
    let month = move || match period.get() {
        Period::Month(month) => Some(month),
        _ => None,
    };
    let keep_as_custom = move || {
        let query = query.get_untracked();
        set_custom(navigator, Some(query.from_ms), query.to_ms);
    };
    let groupings = UsageGrouping::ALL.map(|by| SelectOption::new(by.name(), format!("By {by}")));
    let export_url = move || api::url("usage/export", &query.read().params());
    view! {
        {[7, 30].map(days_button)}
        <div class="control-select" data-chosen=move || month().is_some()>
            <Select
                label="Month"
                hide_label=true
                options=move || month_options(month())
                value=move || month().map(month_value).unwrap_or_default()
                on_change=move |month: String| set_period(navigator, &[("month", &month)])
            />
        </div>
        <Button
            class="control"
            attr:aria-pressed=move || (period.get() == Period::Custom).to_string()
            on_press=keep_as_custom
        >
            "Custom"
        </Button>
        <div class="control-select sm:ml-3">
            <Select
                label="Grouping"
                hide_label=true
                options=groupings.to_vec()
                value=move || query.read().by.name().to_owned()
                on_change=move |by: String| navigator.set_params(&[("by", &by)])
            />
        </div>
        <Show when=move || query.read().obstacle.is_none()>
            <a class="button control" download href=export_url>
                "Export CSV"
            </a>
        </Show>
    }
}

#[component]
pub fn CustomRange(query: Memo<Query>) -> impl IntoView {
    let navigator = use_navigator();
    view! {
        <Show when=move || query.read().period == Period::Custom>
            <div class="grid w-full grid-cols-2 items-start gap-2.5 sm:max-w-md lg:ml-auto">
                <TimeField
                    label="From"
                    is_past=true
                    placeholder="e.g. monday or 3d"
                    value=move || Some(query.read().from_ms)
                    on_change=move |from_ms| set_custom(
                        navigator,
                        from_ms,
                        query.get_untracked().to_ms,
                    )
                />
                <TimeField
                    label="Until"
                    is_past=true
                    includes_day=true
                    placeholder="now"
                    value=move || query.read().to_ms
                    on_change=move |to_ms| set_custom(
                        navigator,
                        Some(query.get_untracked().from_ms),
                        to_ms,
                    )
                />
            </div>
        </Show>
    }
}

fn set_custom(navigator: Navigator, from_ms: Option<u64>, to_ms: Option<u64>) {
    let [from, to] = [from_ms, to_ms].map(|ms| ms.map(browser::utc_time).unwrap_or_default());
    set_period(navigator, &[("from", &from), ("to", &to)]);
}

fn month_value(month: Date) -> String {
    month.strftime("%Y-%m").to_string()
}

/// The address may name a month that is not among the recent ones.
fn month_options(chosen: Option<Date>) -> Vec<SelectOption> {
    let this_month = browser::to_local(browser::now_ms()).date().first_of_month();
    let mut months: Vec<Date> = this_month
        .series((-1).month())
        .take(MONTHS_OFFERED)
        .collect();
    if let Some(chosen) = chosen.filter(|chosen| !months.contains(chosen)) {
        months.push(chosen);
    }
    let mut options = vec![SelectOption::new("", "Month")];
    for month in months {
        options.push(SelectOption::new(
            month_value(month),
            month.strftime("%B %Y"),
        ));
    }
    options
}
