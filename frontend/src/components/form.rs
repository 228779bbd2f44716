//! Labelled inputs.

use crate::browser;
use crate::state::Live;
use leptos::prelude::*;

#[component]
pub fn Field(
    label: &'static str,
    value: RwSignal<String>,
    #[prop(default = "text")] kind: &'static str,
    #[prop(default = "off")] autocomplete: &'static str,
    #[prop(optional)] placeholder: &'static str,
    #[prop(optional)] may_be_empty: bool,
) -> impl IntoView {
    view! {
        <label class="labelled">
            {label}
            <input
                class="field"
                type=kind
                required=!may_be_empty
                autocapitalize="off"
                autocomplete=autocomplete
                placeholder=placeholder
                bind:value=value
            />
        </label>
    }
}

/// A filter that lives in the address.
#[component]
pub fn SearchField(
    label: &'static str,
    placeholder: &'static str,
    #[prop(into)] value: Signal<String>,
    #[prop(into)] on_choose: Callback<(String,)>,
) -> impl IntoView {
    view! {
        <label class="labelled">
            {label}
            <input
                class="field"
                type="search"
                placeholder=placeholder
                prop:value=value
                on:change=move |event| {
                    on_choose.run((event_target_value(&event).trim().to_owned(),))
                }
            />
        </label>
    }
}

/// `options` are values with their words.
#[component]
pub fn Choice(
    #[prop(into)] label: String,
    #[prop(optional)] hide_label: bool,
    #[prop(into)] options: Signal<Vec<(String, String)>>,
    #[prop(into)] value: Signal<String>,
    #[prop(into)] on_choose: Callback<(String,)>,
) -> impl IntoView {
    let options = Memo::new(move |_| options.get());
    let option = move |(own, words): (String, String)| {
        view! {
            <option value=own.clone() prop:selected=move || *value.read() == own>
                {words}
            </option>
        }
    };
    view! {
        <label class="labelled">
            <span class:sr-only=hide_label>{label.clone()}</span>
            <select
                class="field"
                aria-label=label
                on:change=move |event| on_choose.run((event_target_value(&event),))
            >
                {move || options.get().into_iter().map(option).collect_view()}
            </select>
        </label>
    }
}

/// In the browser's time zone. `on_choose` gets the time in UTC, or nothing if the field is emptied.
#[component]
pub fn TimeField(
    label: &'static str,
    #[prop(into)] value: Signal<Option<u64>>,
    #[prop(into)] on_choose: Callback<(String,)>,
    #[prop(default = 60)] step_seconds: u32,
) -> impl IntoView {
    let length = if step_seconds < 60 { 19 } else { 16 };
    let shown = Memo::new(move |_| {
        value
            .get()
            .map(|ms| format!("{:.length$}", browser::local_time(ms).replace(' ', "T")))
            .unwrap_or_default()
    });
    // While a year is being typed it passes through 0002, which must not become the value.
    let choose = move |event| match browser::parse_time(&event_target_value(&event)) {
        Some(0) => {}
        time => on_choose.run((time.map(browser::utc_time).unwrap_or_default(),)),
    };
    view! {
        <label class="labelled">
            {label}
            <input
                class="field"
                type="datetime-local"
                max="9999-12-31T23:59"
                step=step_seconds
                prop:value=shown
                on:change=choose
            />
        </label>
    }
}

/// The GPUs by UUID. `chosen` is among them also if it is an index, or a GPU that has gone.
pub fn gpu_options(live: Live, chosen: Option<String>) -> Vec<(String, String)> {
    let mut options: Vec<_> = live
        .gpus
        .read()
        .iter()
        .map(|gpu| {
            (
                gpu.id.uuid.to_string(),
                format!("{} · {}", gpu.id, gpu.id.model()),
            )
        })
        .collect();
    let other = chosen.filter(|chosen| options.iter().all(|(uuid, _)| uuid != chosen));
    options.extend(other.map(|other| {
        (
            other.clone(),
            format!("GPU {}", other.trim_start_matches("GPU-")),
        )
    }));
    options
}
