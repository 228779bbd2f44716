//! The audit log, newest first and live. `?entry=` starts it at one entry.

mod entry;
mod filters;

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, Entry};

use crate::components::{Button, Notice, Sheet};
use crate::navigation::use_navigator;
use crate::state::page;
use crate::{api, browser};

#[component]
pub fn AuditLog() -> impl IntoView {
    let (live, navigator) = (page().live, use_navigator());
    let wanted = Memo::new(move |_| {
        navigator
            .param("entry")
            .and_then(|id| id.parse::<i64>().ok())
    });
    let asked = Memo::new(move |_| (filters::options(navigator), wanted.get()));
    let (shown, problem) = (
        RwSignal::new(None::<AuditPage>),
        RwSignal::new(None::<Problem>),
    );
    let load = move |before: Option<i64>| {
        let view = asked.get_untracked();
        spawn_local(async move {
            let options = [
                view.0.clone(),
                Vec::from_iter(before.map(|id| ("before", id.to_string()))),
            ]
            .concat();
            let answer = api::audit(&options).await;
            if asked.try_get_untracked() == Some(view) {
                problem.set(
                    answer
                        .map(|page| shown.update(|shown| merge(shown, page, before)))
                        .err(),
                );
            }
        });
    };
    Effect::new(move |last: Option<_>| {
        let view = asked.get();
        if last.as_ref() != Some(&view) {
            shown.set(None);
        }
        live.last_entry.get();
        load(view.1.map(|id| id.saturating_add(1)));
        view
    });
    let entries = move || shown.get().map(|page| page.entries).unwrap_or_default();
    let next = move || shown.read().as_ref().and_then(|page| page.next);
    let nothing = move || match asked.read().0.is_empty() {
        true => "Nothing is on record here yet. Changes and refusals appear as they happen.",
        false => "No entry matches. Take a filter away, or widen the time.",
    };
    view! {
        <Sheet
            title="Audit log"
            about=format!("Newest first. Times are in {}.", browser::time_zone())
        >
            <filters::Filters navigator />
            {move || {
                navigator.invalid_time(&["from", "to"]).map(|about| view! { <Notice about /> })
            }}
            {move || {
                wanted
                    .get()
                    .map(|id| {
                        view! {
                            <p class="text-dim">
                                {format!("From entry {id} back. ")}
                                <button
                                    type="button"
                                    class="link"
                                    on:click=move |_| navigator.set_params(&[("entry", "")])
                                >
                                    "Show the newest"
                                </button>
                            </p>
                        }
                    })
            }}
            {move || {
                problem
                    .get()
                    .map(|about| {
                        view! {
                            <div role="alert">
                                <Notice about tone="gone" />
                            </div>
                        }
                    })
            }}
            <ul class="grid grid-cols-1 gap-2" aria-label="Entries">
                <For
                    each=entries
                    key=|entry| entry.id
                    children=move |entry: Entry| {
                        view! {
                            <entry::Row is_open=wanted.get_untracked() == Some(entry.id) entry />
                        }
                    }
                />
            </ul>
            <Show when=move || shown.read().as_ref().is_some_and(|page| page.entries.is_empty())>
                <p class="card p-6 text-center text-dim">{nothing}</p>
            </Show>
            <Show when=move || next().is_some()>
                <Button class="mx-auto" on_press=move || load(untrack(next))>
                    "Show older entries"
                </Button>
            </Show>
        </Sheet>
    }
}

/// Joins a page to what is shown. One that leaves a gap replaces it, so that the list never skips entries unseen.
fn merge(shown: &mut Option<AuditPage>, page: AuditPage, before: Option<i64>) {
    let has =
        |known: &AuditPage, entry: &Entry| known.entries.iter().any(|other| other.id == entry.id);
    match shown {
        Some(known) if before.is_some() && before == known.next => {
            known.entries.extend(page.entries);
            known.next = page.next;
        }
        Some(known) if page.entries.iter().any(|entry| has(known, entry)) => {
            let newer: Vec<Entry> = page
                .entries
                .into_iter()
                .take_while(|entry| !has(known, entry))
                .collect();
            known.entries.splice(..0, newer);
        }
        _ => *shown = Some(page),
    }
}
