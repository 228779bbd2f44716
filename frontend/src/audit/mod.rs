//! The audit log, newest first. `?gpu=` narrows it to one GPU, and `?entry=` starts it at one entry.

mod entry;

use leptos::prelude::*;
use leptos::task::spawn_local;
use leptos_router::hooks::{query_signal, use_query_map};
use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, Entry};

use crate::state::{ids, page};
use crate::ui::{Button, Notice};
use crate::{api, browser};

#[component]
pub fn AuditLog() -> impl IntoView {
    let live = page().live;
    let (gpu, set_gpu) = query_signal::<String>("gpu");
    let query = use_query_map();
    let wanted = Memo::new(move |_| query.read().get("entry").and_then(|id| id.parse::<i64>().ok()));
    let (shown, problem) = (RwSignal::new(None::<AuditPage>), RwSignal::new(None::<Problem>));

    let load = move |before: Option<i64>| {
        let asked = (gpu.get_untracked(), wanted.get_untracked());
        spawn_local(async move {
            let answer = api::audit(asked.0.clone(), before).await;
            if gpu.try_get_untracked().zip(wanted.try_get_untracked()) == Some(asked) {
                problem.set(answer.map(|page| shown.update(|shown| merge(shown, page, before))).err());
            }
        });
    };
    Effect::new(move |last: Option<(Option<String>, Option<i64>)>| {
        let view = (gpu.get(), wanted.get());
        if last.as_ref() != Some(&view) {
            shown.set(None);
        }
        live.last_entry.track();
        load(view.1.map(|id| id.saturating_add(1)));
        view
    });

    let gpus = Memo::new(move |_| live.gpus.read().iter().map(|gpu| gpu.id.clone()).collect::<Vec<_>>());
    let option = move |id: migdeck_shared::GpuId| {
        let uuid = id.uuid.clone();
        view! { <option value=id.uuid.clone() prop:selected=move || gpu.read().as_ref() == Some(&uuid)>{format!("{id} · {}", id.model())}</option> }
    };
    let entries = move || shown.get().map(|page| page.entries).unwrap_or_default();
    let next = move || shown.read().as_ref().and_then(|page| page.next);
    view! {
        <main id=ids::MAIN class="mx-auto grid w-full max-w-5xl grid-cols-1 content-start gap-2 px-2 py-5 sm:px-5">
            <div class="mb-1 flex flex-wrap items-center gap-x-4 gap-y-2">
                <h1 class="text-lg font-semibold">"Audit log"</h1>
                <span class="grow text-dim">{format!("Newest first. Times are in {}.", browser::time_zone())}</span>
                <select class="field w-auto max-w-full py-1.5" aria-label="GPU" on:change=move |event| set_gpu.set(Some(event_target_value(&event)).filter(|uuid| !uuid.is_empty()))>
                    <option value="">"All GPUs, and access"</option>
                    {move || gpus.get().into_iter().map(option).collect_view()}
                </select>
            </div>
            {move || wanted.get().map(|id| view! { <p class="text-dim">{format!("From entry {id} back. ")}<a class="link" href="/audit">"Show the newest"</a></p> })}
            {move || problem.get().map(|about| view! { <div role="alert"><Notice about tone="gone" /></div> })}
            <ul class="grid grid-cols-1 gap-2">
                <For each=entries key=|entry| entry.id children=move |entry: Entry| view! { <entry::Row is_open=wanted.get_untracked() == Some(entry.id) entry /> } />
            </ul>
            <Show when=move || shown.read().as_ref().is_some_and(|page| page.entries.is_empty())>
                <p class="card p-6 text-center text-dim">"Nothing is on record here yet. Changes and refusals appear as they happen."</p>
            </Show>
            <Show when=move || next().is_some()><Button class="mx-auto" on_press=move || load(untrack(next))>"Show older entries"</Button></Show>
        </main>
    }
}

/// Joins a page to what is shown. One that leaves a gap replaces it, so that the list never skips entries unseen.
fn merge(shown: &mut Option<AuditPage>, page: AuditPage, before: Option<i64>) {
    let has = |known: &AuditPage, entry: &Entry| known.entries.iter().any(|other| other.id == entry.id);
    match shown {
        Some(known) if before.is_some() && before == known.next => {
            known.entries.extend(page.entries);
            known.next = page.next;
        }
        Some(known) if page.entries.iter().any(|entry| has(known, entry)) => {
            let newer: Vec<Entry> = page.entries.into_iter().filter(|entry| !has(known, entry)).collect();
            known.entries.splice(..0, newer);
        }
        _ => *shown = Some(page),
    }
}
