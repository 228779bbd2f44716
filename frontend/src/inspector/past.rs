//! An instance's past: its recent activity, and the audit entry that created it.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind};
use migdeck_shared::{Place, text};

use crate::state::{Page, SPAN_MS, page};
use crate::{address, api};

#[component]
pub fn Chart(uuid: StoredValue<String>, place: StoredValue<Place>) -> impl IntoView {
    let Page { live, history, .. } = page();
    let series = Memo::new(move |_| history.of(&uuid.read_value(), &place.read_value()));
    // The chart widens with what the tab has seen.
    let span_ms = move || {
        series
            .with(|series| series.back().zip(series.front()).map_or(0, |(last, first)| last.0 - first.0))
            .div_ceil(60_000)
            .clamp(1, SPAN_MS / 60_000)
            * 60_000
    };
    let points = move || {
        let (series, span_ms) = (series.get(), span_ms());
        let end = series.back().map_or(0, |(at, _)| *at);
        series
            .iter()
            .map(|(at, percent)| {
                format!("{:.1},{} ", 300.0 - 300.0 * (end - at) as f64 / span_ms as f64, 105 - percent)
            })
            .collect::<String>()
    };
    let has_activity = Memo::new(move |_| {
        live.reading(&uuid.read_value(), |gpu| gpu.instances.iter().find_map(|instance| instance.utilisation_percent))
            .is_some()
    });
    let title = move || {
        format!(
            "{}, last {}",
            if has_activity.get() { "SM activity" } else { "Memory in use" },
            text::duration(span_ms())
        )
    };
    view! {
        <h3 class="caption">{title}</h3>
        <svg class="card h-16 w-full" viewBox="0 0 300 110" preserveAspectRatio="none" role="img" aria-label=title>
            <polyline points=points fill="none" class="stroke-busy" stroke-width="1.5" vector-effect="non-scaling-stroke" />
        </svg>
    }
}

#[component]
pub fn Origin(uuid: StoredValue<String>, place: StoredValue<Place>) -> impl IntoView {
    let live = page().live;
    // The newest entry that has the instance after it and not before.
    let found = LocalResource::new(move || {
        live.last_entry.get();
        let (uuid, place) = (uuid.get_value(), place.get_value());
        async move {
            let has = |shape: &migdeck_shared::Shape| shape.layout.get(&place).is_some();
            let created = |entry: &Entry| {
                entry
                    .change
                    .as_ref()
                    .is_some_and(|change| !has(&change.plan.before) && change.result.as_ref().is_some_and(has))
            };
            api::audit(&[("gpu", uuid), ("text", place.profile.clone())])
                .await
                .map(|page| page.entries.into_iter().find(created))
        }
    });
    let line = move || {
        Some(match found.get()? {
            Ok(Some(entry)) => {
                let by = if entry.kind == EntryKind::OutsideChange {
                    "outside migdeck".to_owned()
                } else {
                    format!("by {}", text::plain(&entry.actor.name))
                };
                let said = format!(
                    "Created {} ago {by} · ",
                    text::duration(untrack(|| live.now_ms()).saturating_sub(entry.at_ms))
                );
                view! { {said}<a class="link" href=address::of_entry(entry.id)>{format!("entry {}", entry.id)}</a> }
                    .into_any()
            }
            Ok(None) => "No recent audit entry created it.".into_any(),
            Err(problem) => problem.message.into_any(),
        })
    };
    view! {
        <h3 class="caption">"History"</h3>
        <p class="text-dim">{line}</p>
    }
}
