//! The table of entries. On a narrow screen each row wraps into a few lines.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind, Outcome};
use migdeck_shared::text::{self, escape_unsafe};

use super::details::EntryDetails;
use super::layout_bar::{LayoutBars, layout_bars};
use super::list::EntryList;
use crate::components::Tone;
use crate::{address, browser};

const NODE_COLUMNS: &str =
    "lg:grid-cols-[10.5rem_7.5rem_2rem_minmax(0,6fr)_6.5rem_6.5rem_minmax(0,5fr)_7rem]";
const HUB_COLUMNS: &str =
    "lg:grid-cols-[10.5rem_7.5rem_8rem_minmax(0,3fr)_6rem_6rem_minmax(0,2fr)_7rem]";

fn columns() -> &'static str {
    if address::is_hub() {
        HUB_COLUMNS
    } else {
        NODE_COLUMNS
    }
}

#[component]
pub fn EntryTable(list: EntryList) -> impl IntoView {
    let first_entry = Memo::new(move |_| list.search.read().first_entry);
    let time = format!("Time ({})", browser::time_zone());
    let gpu = if address::is_hub() {
        "Node and GPU"
    } else {
        "GPU"
    };
    let headings = [
        time.as_str(),
        "Who",
        gpu,
        "What",
        "Before",
        "After",
        "Reason or cause",
        "Outcome",
    ]
    .map(|name| {
        view! {
            <th scope="col" class="truncate font-medium max-lg:not-first:sr-only">
                {name.to_owned()}
            </th>
        }
    });
    view! {
        <table class="block text-left" aria-label="Entries">
            <thead class="block text-[11px] text-dim">
                <tr class=format!("grid gap-x-3 px-3 py-1.5 {}", columns())>{headings}</tr>
            </thead>
            <For each=move || list.entries() key=|entry| entry.id let:entry>
                <EntryRow starts_open=first_entry.get_untracked() == Some(entry.id) entry />
            </For>
        </table>
    }
}

#[component]
fn EntryRow(entry: Entry, starts_open: bool) -> impl IntoView {
    let is_open = RwSignal::new(starts_open);
    let cells = cells(&entry, is_open);
    let details = move || {
        is_open.get().then(|| {
            view! {
                <tr class="block">
                    <td colspan="8" class="block border-t border-line bg-well p-3 lg:pl-7">
                        <EntryDetails entry=entry.clone() />
                    </td>
                </tr>
            }
        })
    };
    view! {
        <tbody class="block border-t border-line">
            <tr
                class=format!(
                    "flex cursor-pointer flex-wrap items-center gap-x-3 px-3 py-1.5 hover:bg-well lg:grid lg:h-7 lg:py-0 {}",
                    columns(),
                )
                class:bg-well=is_open
                on:click=move |_| is_open.update(|is_open| *is_open = !*is_open)
            >
                {cells}
            </tr>
            {details}
        </tbody>
    }
}

fn cells(entry: &Entry, is_open: RwSignal<bool>) -> impl IntoView + use<> {
    let actor = entry.actor.label();
    let summary = escape_unsafe(&entry.summary);
    let profiles = entry.requested.clone().or(entry.changed_profiles());
    let profiles = profiles.map(|profiles| format!(" · {}", escape_unsafe(&profiles)));
    let whole_summary = summary.clone() + profiles.as_deref().unwrap_or_default();
    let cause = reason_or_cause(entry);
    let bars = layout_bars(entry).map(bar_cells);
    // Without bars, the summary takes their columns too.
    let (summary_columns, summary_class) = match bars {
        Some(_) => (1, ""),
        None => (3, "lg:col-span-3"),
    };
    let (tone, outcome) = outcome_or_kind(entry);
    view! {
        <td class="max-lg:-order-2">
            // Its click goes on to the row.
            <button
                type="button"
                class="group flex items-center gap-1.5 font-mono text-xs whitespace-nowrap text-dim"
                aria-expanded=move || is_open.get().to_string()
            >
                <span class="group-aria-expanded:rotate-90" aria-hidden="true">
                    "›"
                </span>
                {browser::local_time(entry.at_ms)}
            </button>
        </td>
        <td class="truncate max-lg:-order-2 max-lg:w-0 max-lg:grow" title=actor.clone()>
            {actor.clone()}
        </td>
        {gpu_cell(entry)}
        <td
            colspan=summary_columns
            class=format!("max-lg:w-full max-lg:wrap-anywhere lg:truncate {summary_class}")
            title=whole_summary
        >
            {summary}
            <span class="text-dim">{profiles}</span>
        </td>
        {bars}
        <td
            class="text-dim max-lg:line-clamp-2 max-lg:w-full max-lg:wrap-anywhere lg:truncate"
            title=cause.clone()
        >
            {cause.clone()}
        </td>
        <td class="toned truncate max-lg:-order-1 max-lg:text-xs" data-tone=tone>
            {outcome}
        </td>
    }
}

fn bar_cells(LayoutBars { before, after }: LayoutBars) -> impl IntoView {
    let arrow = after.is_some().then(|| {
        view! {
            <span class="text-xs text-dim lg:hidden" aria-hidden="true">
                "→"
            </span>
        }
    });
    view! {
        <td class="max-lg:w-30 max-lg:py-1">{before}</td>
        <td class="grid items-center gap-3 max-lg:grid-cols-[auto_7.5rem]">{arrow}{after}</td>
    }
}

/// A narrow screen leaves out the GPU's index, because the summary has it too.
fn gpu_cell(entry: &Entry) -> impl IntoView + use<> {
    let node = entry
        .origin
        .as_ref()
        .map(|origin| escape_unsafe(&origin.node));
    let class = match node {
        Some(_) => "truncate max-lg:w-full max-lg:text-dim",
        None => "max-lg:hidden",
    };
    let index = entry.gpu.as_ref().map(|gpu| gpu.index.to_string());
    let text = text::join_with_dots([node, index]);
    view! {
        <td class=class title=text.clone()>
            {text.clone()}
        </td>
    }
}

/// The cause of a failure comes before the reason that the actor gave.
fn reason_or_cause(entry: &Entry) -> String {
    let cause = entry.problem.as_ref().map(|problem| match entry.kind {
        // Its message only repeats the summary.
        EntryKind::Xid => problem.remedy.replace('`', ""),
        _ => problem.message.clone(),
    });
    escape_unsafe(&text::join_with_dots([cause, entry.reason.clone()]))
}

fn outcome_or_kind(entry: &Entry) -> (Tone, String) {
    let Some(outcome) = entry.outcome else {
        return match entry.kind {
            EntryKind::Xid => ("gone", "▲ Xid error".into()),
            kind => ("idle", text::capitalised(kind.label())),
        };
    };
    if entry.is_pending() {
        return ("unknown", "◔ Pending".into());
    }
    let (tone, symbol) = match outcome {
        Outcome::Applied => ("new", '✓'),
        Outcome::RolledBack => ("unknown", '↩'),
        Outcome::Partial => ("gone", '!'),
        Outcome::Refused => ("unknown", '✕'),
    };
    (
        tone,
        format!("{symbol} {}", text::capitalised(outcome.label())),
    )
}
