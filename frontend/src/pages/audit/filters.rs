//! The row of filters, and the links that export what they match.

use leptos::prelude::*;
use migdeck_shared::api::{EntryKind, Outcome};
use migdeck_shared::text;

use super::search::Search;
use crate::components::{ParamSelect, SearchField, SelectOption, TimeField, api_name, gpu_options};
use crate::navigation::use_navigator;
use crate::state::use_app;
use crate::{address, api, browser};

#[component]
pub fn Filters() -> impl IntoView {
    let kinds = EntryKind::ALL
        .map(|kind| SelectOption::new(api_name(kind), text::capitalised(kind.label())));
    let outcomes = Outcome::ALL
        .map(|outcome| SelectOption::new(api_name(outcome), text::capitalised(outcome.label())));
    view! {
        <div
            role="search"
            class="grid w-full grid-cols-2 items-start gap-2 sm:grid-cols-4 lg:w-0 lg:max-w-6xl lg:grow lg:grid-cols-[minmax(6rem,1fr)_10.5rem_10.5rem_7.5rem_8rem_8rem_8.5rem]"
        >
            <div class="max-lg:col-span-2">
                <SearchField
                    label="Text"
                    hide_label=true
                    placeholder="Search text"
                    param="text"
                    resets="entry"
                />
            </div>
            <TimeFilter label="From" placeholder="From, e.g. 24h" param="from" />
            <TimeFilter label="Until" placeholder="Until, e.g. 9:00" param="to" includes_day=true />
            <NodeOrGpuFilter />
            <SearchField
                label="Actor"
                hide_label=true
                placeholder="Any actor"
                param="actor"
                resets="entry"
            />
            <ParamSelect
                label="Kind"
                hide_label=true
                empty_label="Any kind"
                options=kinds.to_vec()
                param="kind"
                resets="entry"
            />
            <ParamSelect
                label="Outcome"
                hide_label=true
                empty_label="Any outcome"
                options=outcomes.to_vec()
                param="outcome"
                resets="entry"
            />
        </div>
    }
}

#[component]
fn NodeOrGpuFilter() -> impl IntoView {
    if address::is_hub() {
        let field = view! {
            <SearchField
                label="Node"
                hide_label=true
                placeholder="Any node"
                param="node"
                resets="entry"
            />
        };
        return field.into_any();
    }
    let live = use_app().live;
    let navigator = use_navigator();
    let options = move || gpu_options(live, navigator.param("gpu"));
    view! {
        <ParamSelect
            label="GPU"
            hide_label=true
            empty_label="Any GPU"
            options
            param="gpu"
            resets="entry"
        />
    }
    .into_any()
}

#[component]
fn TimeFilter(
    label: &'static str,
    placeholder: &'static str,
    param: &'static str,
    #[prop(optional)] includes_day: bool,
) -> impl IntoView {
    let navigator = use_navigator();
    let value = move || navigator.time_param(param);
    let on_change = move |time: Option<u64>| {
        let time = time.map(browser::utc_time).unwrap_or_default();
        navigator.set_params(&[(param, &time), ("entry", "")]);
    };
    view! { <TimeField label hide_label=true placeholder is_past=true includes_day value on_change /> }
}

/// An export has exactly the entries of the list, including those that are not loaded yet.
#[component]
pub fn ExportLinks(search: Memo<Search>) -> impl IntoView {
    let link = move |format: &'static str, label: &'static str| {
        let url = move || {
            let search = search.read();
            api::url(
                &format!("audit/export/{format}"),
                &search.params(search.end_id()),
            )
        };
        view! {
            <a class="button small py-0.5 text-ink" download href=url>
                {label}
            </a>
        }
    };
    view! {
        <div
            role="group"
            aria-label="Export"
            class="flex items-center gap-1.5 whitespace-nowrap max-sm:ml-auto"
        >
            <span class="text-xs text-dim" aria-hidden="true">
                "Export"
            </span>
            {link("csv", "CSV")}
            {link("jsonl", "JSON Lines")}
        </div>
    }
}
