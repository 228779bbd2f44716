//! The audit log's filters. They are kept in the address, so that a link shows the same entries.

use leptos::prelude::*;
use migdeck_shared::api::{EntryKind, Outcome};
use migdeck_shared::text;

use crate::components::{ParamSelect, SearchField, SelectOption, TimeField, api_name, gpu_options};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::state::use_app;
use crate::{address, api, browser};

/// The filters in the address, as parameters of the API.
pub fn filter_params(navigator: Navigator) -> Vec<api::Param> {
    let mut params = Vec::new();
    for name in ["text", "actor", "gpu", "node", "kind", "outcome"] {
        params.extend(navigator.param(name).map(|value| (name, value)));
    }
    for (name, api_name) in [("from", "from_ms"), ("to", "to_ms")] {
        params.extend(
            navigator
                .time_param(name)
                .map(|ms| (api_name, ms.to_string())),
        );
    }
    params
}

#[component]
pub fn Filters() -> impl IntoView {
    let navigator = use_navigator();
    let kinds = EntryKind::ALL
        .map(|kind| SelectOption::new(api_name(kind), text::capitalised(kind.label())));
    let outcomes = Outcome::ALL
        .map(|outcome| SelectOption::new(api_name(outcome), text::capitalised(outcome.label())));
    view! {
        <div role="search" class="card grid grid-cols-2 items-end gap-2.5 p-3 md:grid-cols-4">
            <NodeOrGpuFilter />
            <SearchField label="Actor" placeholder="Anyone" param="actor" resets="entry" />
            <ParamSelect
                label="Kind"
                empty_label="Any kind"
                options=kinds.to_vec()
                param="kind"
                resets="entry"
            />
            <ParamSelect
                label="Outcome"
                empty_label="Any outcome"
                options=outcomes.to_vec()
                param="outcome"
                resets="entry"
            />
            <TimeFilter label="From" param="from" />
            <TimeFilter label="Until" param="to" />
            <div class="col-span-2">
                <SearchField
                    label="Text"
                    placeholder="A reason, a profile, a program, a job…"
                    param="text"
                    resets="entry"
                />
            </div>
            <div class="col-span-full flex flex-wrap items-center gap-2">
                <Show when=move || !filter_params(navigator).is_empty()>
                    <a class="link" href=Tab::Audit.href()>
                        "Clear the filters"
                    </a>
                </Show>
                <span class="ml-auto text-dim">"Export what matches"</span>
                <ExportLink format="csv" label="CSV" />
                <ExportLink format="jsonl" label="JSON Lines" />
            </div>
        </div>
    }
}

#[component]
fn NodeOrGpuFilter() -> impl IntoView {
    if address::is_hub() {
        let field =
            view! { <SearchField label="Node" placeholder="Any" param="node" resets="entry" /> };
        return field.into_any();
    }
    let live = use_app().live;
    let navigator = use_navigator();
    let options = move || gpu_options(live, navigator.param("gpu"));
    view! { <ParamSelect label="GPU" empty_label="Any GPU" options param="gpu" resets="entry" /> }
        .into_any()
}

#[component]
fn TimeFilter(label: &'static str, param: &'static str) -> impl IntoView {
    let navigator = use_navigator();
    let on_change = move |time: Option<u64>| {
        let time = time.map(browser::utc_time).unwrap_or_default();
        navigator.set_params(&[(param, &time), ("entry", "")]);
    };
    view! { <TimeField label value=move || navigator.time_param(param) on_change /> }
}

#[component]
fn ExportLink(format: &'static str, label: &'static str) -> impl IntoView {
    let navigator = use_navigator();
    let url = move || api::url(&format!("audit/export/{format}"), &filter_params(navigator));
    view! {
        <a class="button small" download href=url>
            {label}
        </a>
    }
}
