//! The audit log's filters. They live in the address, so that a link shows a colleague the same entries.

use leptos::prelude::*;
use migdeck_shared::api::{EntryKind, Outcome};
use migdeck_shared::text;

use crate::address;
use crate::api;
use crate::components::{Choice, SearchField, TimeField, api_word, gpu_options};
use crate::navigation::{Navigator, Tab};
use crate::state::page;

/// The filters as the API takes them.
pub fn options(navigator: Navigator) -> Vec<(&'static str, String)> {
    let plain = ["text", "actor", "gpu", "node", "kind", "outcome"]
        .into_iter()
        .filter_map(|name| Some((name, navigator.param(name)?)));

    let times = [("from", "from_ms"), ("to", "to_ms")]
        .into_iter()
        .filter_map(|(name, option)| Some((option, navigator.time_param(name)?.to_string())));
    plain.chain(times).collect()
}

#[component]
pub fn Filters(navigator: Navigator) -> impl IntoView {
    let live = page().live;
    let set = move |name: &'static str| {
        move |value: String| navigator.set_params(&[(name, &value), ("entry", "")])
    };
    let value =
        move |name: &'static str| Memo::new(move |_| navigator.param(name).unwrap_or_default());
    let any = |words: &str, others: Vec<(String, String)>| {
        [vec![(String::new(), words.to_owned())], others].concat()
    };
    let kinds = any(
        "Any kind",
        EntryKind::ALL
            .map(|kind| (api_word(kind), text::capitalised(kind.label())))
            .into(),
    );
    let outcomes = any(
        "Any outcome",
        Outcome::ALL
            .map(|outcome| (api_word(outcome), text::capitalised(outcome.label())))
            .into(),
    );
    let typed = move |label: &'static str, name: &'static str, placeholder: &'static str| {
        view! { <SearchField label placeholder value=value(name) on_choose=set(name) /> }
    };
    let export = move |format: &'static str, words: &'static str| {
        view! {
            <a
                class="button small"
                download
                href=move || api::url(&format!("audit/export/{format}"), &options(navigator))
            >
                {words}
            </a>
        }
    };
    view! {
        <div role="search" class="card grid grid-cols-2 items-end gap-2.5 p-3 md:grid-cols-4">
            {match address::is_hub() {
                true => typed("Node", "node", "Any").into_any(),
                false => {
                    view! {
                        <Choice
                            label="GPU"
                            options=Signal::derive(move || any(
                                "Any GPU",
                                gpu_options(live, navigator.param("gpu")),
                            ))
                            value=value("gpu")
                            on_choose=set("gpu")
                        />
                    }
                        .into_any()
                }
            }}
            {typed("Actor", "actor", "Anyone")}
            <Choice label="Kind" options=kinds value=value("kind") on_choose=set("kind") />
            <Choice
                label="Outcome"
                options=outcomes
                value=value("outcome")
                on_choose=set("outcome")
            />
            <TimeField
                label="From"
                value=Signal::derive(move || navigator.time_param("from"))
                on_choose=set("from")
            />
            <TimeField
                label="Until"
                value=Signal::derive(move || navigator.time_param("to"))
                on_choose=set("to")
            />
            <div class="col-span-2">
                {typed("Text", "text", "A reason, a profile, a program, a job…")}
            </div>
            <div class="col-span-full flex flex-wrap items-center gap-2">
                <Show when=move || !options(navigator).is_empty()>
                    <a class="link" href=Tab::Audit.href()>
                        "Clear the filters"
                    </a>
                </Show>
                <span class="ml-auto text-dim">"Export what matches"</span>
                {export("csv", "CSV")}
                {export("jsonl", "JSON Lines")}
            </div>
        </div>
    }
}
