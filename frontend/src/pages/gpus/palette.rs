//! The profiles of one board, to drag, click or pick up with the keyboard.

use leptos::prelude::*;
use migdeck_shared::draft::{DraggedInstance, DropRefusal};
use migdeck_shared::{Board, GpuId, Profile, names, text};

use crate::components::joined;
use crate::state::{Page, ids, page};

#[component]
pub fn Palette() -> impl IntoView {
    let Page { live, editor, .. } = page();
    // The first GPU of each product stands for the others.
    let boards = Memo::new(move |_| {
        let mut boards: Vec<(GpuId, Board)> = Vec::new();
        for gpu in live.gpus.read().iter() {
            if boards.iter().all(|(known, _)| known.name != gpu.id.name) {
                boards.extend(gpu.board.clone().map(|board| (gpu.id.clone(), board)));
            }
        }
        boards
    });
    let shown = Memo::new(move |_| {
        boards.with(|boards| {
            boards
                .iter()
                .find(|(id, _)| Some(&id.name) == editor.palette_model.read().as_ref())
                .or(boards.first())
                .cloned()
        })
    });
    let option = move |(id, _): (GpuId, Board)| {
        let name = id.name.clone();
        view! {
            <option
                value=id.name.clone()
                prop:selected=move || shown.read().as_ref().is_some_and(|(id, _)| id.name == name)
            >
                {id.model().to_owned()}
            </option>
        }
    };
    let chooser = move || match &boards.read()[..] {
        [] => view! { <p class="text-dim">"No GPU here offers MIG profiles."</p> }.into_any(),
        [(only, _)] => view! { <p class="mb-2 truncate">{only.model().to_owned()}</p> }.into_any(),
        several => view! {
            <select
                class="field mb-2 truncate py-1.5"
                aria-label="Board"
                on:change=move |event| editor.palette_model.set(Some(event_target_value(&event)))
            >
                {several.iter().cloned().map(option).collect_view()}
            </select>
        }
        .into_any(),
    };
    let chips = move || {
        shown.get().map(|(_, board)| {
            board
                .profiles
                .iter()
                .map(|profile| chip(&board, profile))
                .collect_view()
        })
    };
    view! {
        <aside
            class="sticky top-0 z-20 border-line bg-page max-lg:border-b lg:static lg:border-r"
            aria-label="Profiles"
        >
            <div class="px-2 pt-2 sm:px-4 lg:sticky lg:top-12 lg:max-h-[calc(100dvh-7rem)] lg:overflow-y-auto lg:pt-0 lg:pb-4">
                <div class="items-baseline gap-3 max-lg:flex">
                    <h2 class="caption max-lg:m-0">"Profiles"</h2>
                    {chooser}
                </div>
                <div class="flex gap-[7px] max-lg:overflow-x-auto max-lg:p-0.5 max-lg:pb-2 lg:flex-col">
                    {chips}
                </div>
                <Show when=move || shown.read().is_some()>
                    <AskBySize shown />
                </Show>
            </div>
        </aside>
    }
}

fn chip(board: &Board, profile: &Profile) -> impl IntoView + use<> {
    let hand = page().hand;
    let carried = StoredValue::new(DraggedInstance::from_palette(&profile.name));
    let is_in_hand = move || hand.carried.read().as_ref() == Some(&carried.read_value());
    let click = move |event: web_sys::MouseEvent| match event.detail() {
        _ if hand.was_dragged(&event) => {}
        _ if untrack(is_in_hand) => hand.put_down(),
        0 => hand.pick_up_by_key(carried.get_value()),
        _ => _ = hand.pick_up(carried.get_value()),
    };
    let extra = match profile
        .name
        .split_once("gb")
        .map_or("", |(_, suffix)| suffix)
    {
        "+me" => Some("media"),
        "+me.all" => Some("all media"),
        "-me" => Some("no media"),
        "+gfx" => Some("graphics"),
        _ => None,
    };
    view! {
        <button
            type="button"
            id=ids::profile(&profile.name)
            class="card relative shrink-0 cursor-grab touch-pan-x px-2.5 py-2 text-left select-none hover:border-edge aria-pressed:border-new aria-pressed:bg-new-fill lg:touch-pan-y"
            aria-pressed=move || is_in_hand().to_string()
            on:pointerdown=move |event| hand.press(&event, carried.get_value())
            on:click=click
            on:touchmove=move |event| hand.keep_touch(&event)
        >
            <b class="font-mono">{profile.name.clone()}</b>
            <span
                class="mt-1 mb-0.5 block h-[5px] rounded-full bg-edge"
                style:width=format!("{}%", 100 * u32::from(profile.size) / u32::from(board.width))
            />
            <span class="text-[11px] text-dim max-sm:sr-only">
                {joined([
                    Some(format!("{} GiB", text::gib(profile.memory_mib))),
                    Some(format!("{} SMs", profile.sms)),
                    extra.map(Into::into),
                ])}
            </span>
        </button>
    }
}

/// Picks up the smallest profile whose real memory is enough.
#[component]
fn AskBySize(shown: Memo<Option<(GpuId, Board)>>) -> impl IntoView {
    let Page { editor, hand, .. } = page();
    let size = RwSignal::new(String::new());
    let ask = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let Some((id, board)) = shown.get_untracked() else {
            return;
        };
        let too_large = || DropRefusal {
            cause: format!(
                "No profile of the {} has {}.",
                id.model(),
                size.get_untracked().trim()
            ),
            advice: format!(
                "Its largest has {} GiB.",
                text::gib(
                    board
                        .profiles
                        .iter()
                        .map(|profile| profile.memory_mib)
                        .max()
                        .unwrap_or(0)
                )
            ),
        };
        match names::parse_memory(&size.get_untracked())
            .map_err(DropRefusal::from)
            .and_then(|mib| board.smallest_with_memory(mib).ok_or_else(too_large))
        {
            Ok(profile) => hand.pick_up_by_key(DraggedInstance::from_palette(&profile.name)),
            Err(objection) => editor.objection.set(Some(objection)),
        }
    };
    view! {
        <form class="max-lg:hidden" on:submit=ask>
            <label for="size" class="caption block">
                "Or ask by size"
            </label>
            <input
                id="size"
                class="field"
                placeholder="24 GB ⏎"
                autocomplete="off"
                required
                bind:value=size
            />
        </form>
    }
}
