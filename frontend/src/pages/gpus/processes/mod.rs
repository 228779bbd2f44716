//! The sortable table of all processes. Its order is kept in the address.

mod rows;

use std::collections::HashMap;

use leptos::prelude::*;
use migdeck_shared::occupants::process_list_gaps;

use self::rows::{Column, Row, RowKey};
use super::page_data::use_page_data;
use crate::components::{Sort, SortHeading, use_sort, with_code};

use crate::state::{Selection, use_app};

/// The figures change with every message, which is faster than anyone reads a table.
const REFRESH_MS: u64 = 2000;

fn sort_rows(rows: &mut [&Row], sort: Sort<Column>) {
    let position = |row: &Row| (row.key.pid, row.key.gpu.clone(), row.key.place.clone());
    rows.sort_by(|a, b| {
        sort.direct(sort.column.compare(a, b))
            .then_with(|| position(a).cmp(&position(b)))
    });
}

#[component]
pub fn ProcessTable() -> impl IntoView {
    let live = use_app().live;
    let query = use_page_data().query;
    let sort = use_sort(&Column::ALL, Column::Memory);
    let ticker = live.ticker(REFRESH_MS);
    let rows: Memo<HashMap<RowKey, Row>> = Memo::new(move |_| {
        ticker.get();
        // A process that starts or ends is shown at once.
        live.gpus.with(|_| ());
        let snapshot = live.snapshot.read_untracked();
        let query = query.get();
        snapshot
            .gpus()
            .flat_map(|gpu| rows::of_gpu(gpu, query.as_ref(), snapshot.now_ms))
            .map(|row| (row.key.clone(), row))
            .collect()
    });
    let keys: Memo<Vec<RowKey>> = Memo::new(move |_| {
        let rows = rows.read();
        let mut sorted: Vec<&Row> = rows.values().collect();
        sort_rows(&mut sorted, sort.get());
        sorted.into_iter().map(|row| row.key.clone()).collect()
    });
    let gaps = Memo::new(move |_| process_list_gaps(&live.gpus.read()));
    let heading = move |column: Column| view! { <SortHeading column sort heading=column.heading() class=class_of(column) /> };
    let gap_line = |gap: String| view! { <p class="border-t border-line py-2 text-doubt">{with_code(&gap)}</p> };
    let empty_message = move || {
        let message = match *query.read() {
            Some(_) => "No process matches the search.",
            None if gaps.read().is_empty() => "No process is running on these GPUs.",
            None => "No process could be seen.",
        };
        keys.read()
            .is_empty()
            .then(|| view! { <p class="border-t border-line py-2 text-dim">{message}</p> })
    };
    view! {
        <section class="card px-2 pt-0.5 contain-content sm:px-3.5" aria-label="Processes">
            <table class="w-full table-fixed text-left tabular-nums">
                <thead>
                    <tr>{Column::ALL.map(heading)}</tr>
                </thead>
                <tbody>
                    <For each=move || keys.get() key=RowKey::clone let:key>
                        <ProcessRow key rows />
                    </For>
                </tbody>
            </table>
            {empty_message}
            {move || gaps.get().into_iter().map(gap_line).collect_view()}
        </section>
    }
}

/// A column's width, its alignment, and the screens on which it is left out.
fn class_of(column: Column) -> &'static str {
    match column {
        Column::User => "w-1/4 md:w-[11%]",
        Column::Program => "",
        Column::Pid => "w-22 max-sm:hidden",
        Column::Gpu => "w-12 md:w-14",
        Column::Instance => "w-40 max-md:hidden",
        Column::Owner => "w-[20%] max-lg:hidden",
        Column::Memory => "w-22 text-right",
        Column::Sm => "w-24 text-right max-lg:hidden",
        Column::Age => "w-26 text-right max-md:hidden",
    }
}

/// A click on the row shows its instance in the inspector, as a click on its tile does.
#[component]
fn ProcessRow(key: RowKey, rows: Memo<HashMap<RowKey, Row>>) -> impl IntoView {
    let editor = use_app().editor;
    let selection = Selection {
        uuid: key.gpu.clone(),
        place: key.place.clone(),
    };
    let select = move |_| editor.selection.set(Some(selection.clone()));
    let row = Memo::new(move |_| rows.read().get(&key).cloned());
    let cell = move |column: Column| {
        let text = move || row.read().as_ref().map(|row| column.cell(row));
        view! { <td class=format!("truncate py-[5px] not-first:pl-2 {}", class_of(column))>{text}</td> }
    };
    view! {
        <tr class="border-t border-line hover:bg-idle-fill" on:click=select>
            {Column::ALL.map(cell)}
        </tr>
    }
}
