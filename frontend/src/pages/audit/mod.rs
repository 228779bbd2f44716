//! The audit log, newest first and updated live.
//!
//! The `entry` query parameter starts it at one entry.

mod entry;
mod filters;
mod list;

use leptos::prelude::*;

use self::entry::EntryRow;
use self::filters::{Filters, filter_params};
use self::list::EntryList;
use crate::browser;
use crate::components::{Button, Notice, PageFrame};
use crate::navigation::use_navigator;

#[component]
pub fn AuditPage() -> impl IntoView {
    let navigator = use_navigator();
    let list = EntryList::new();
    let first_entry = Memo::new(move |_| list.search.read().first_entry);
    let description = format!("Newest first. Times are in {}.", browser::time_zone());
    let invalid_time = move || {
        let message = navigator.invalid_time(&["from", "to"])?;
        Some(view! { <Notice message /> })
    };
    let load_failure = move || {
        let message = list.problem.get()?;
        Some(view! {
            <div role="alert">
                <Notice message tone="gone" />
            </div>
        })
    };
    let text_if_empty = move || {
        if filter_params(navigator).is_empty() {
            "Nothing is on record here yet. Changes and refusals appear as they happen."
        } else {
            "No entry matches. Take a filter away, or widen the time."
        }
    };
    view! {
        <PageFrame title="Audit log" description>
            <Filters />
            {invalid_time}
            {move || first_entry.get().map(|id| view! { <FirstEntryNote id /> })}
            {load_failure}
            <ul class="grid grid-cols-1 gap-2" aria-label="Entries">
                <For each=move || list.entries() key=|entry| entry.id let:entry>
                    <EntryRow is_open=first_entry.get_untracked() == Some(entry.id) entry />
                </For>
            </ul>
            <Show when=move || list.is_empty()>
                <p class="card p-6 text-center text-dim">{text_if_empty}</p>
            </Show>
            <Show when=move || list.has_older()>
                <Button class="mx-auto" on_press=move || list.load_older()>
                    "Show older entries"
                </Button>
            </Show>
        </PageFrame>
    }
}

#[component]
fn FirstEntryNote(id: i64) -> impl IntoView {
    let navigator = use_navigator();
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
}
