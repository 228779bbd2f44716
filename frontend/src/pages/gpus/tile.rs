//! One instance on the grid, live or drafted.

use leptos::prelude::*;
use migdeck_shared::{ComputeInstance, Gpu, Hold, LiveInstance, Owner, Place, Shape, State, text};
use wasm_bindgen::JsCast;
use web_sys::{Element, HtmlElement, KeyboardEvent};

use crate::components::{ProfileName, columns, joined, span, span_of};
use crate::state::{Page, ids, page};

#[component]
pub fn Tile(gpu: Memo<Gpu>, drafted: Memo<Shape>, place: Place) -> impl IntoView {
    let Page {
        live, editor, hand, ..
    } = page();
    let (uuid, board) = gpu.with_untracked(|gpu| (gpu.id.uuid.clone(), gpu.board.clone()));
    let (id, name, where_) = (
        ids::tile(&uuid, &place),
        place.profile.clone(),
        text::place(board.as_ref(), &place),
    );
    let column = board.as_ref().map(|board| span_of(board, &place));
    let whole = board
        .as_ref()
        .and_then(|board| board.profile(&place.profile))
        .map_or(1, |profile| profile.compute_slices);
    let (uuid, place) = (StoredValue::new(uuid), StoredValue::new(place));

    let instance = Memo::new(move |_| gpu.read().instance(&place.read_value()).cloned());
    let inside = Memo::new(move |_| {
        drafted
            .read()
            .layout
            .get(&place.read_value())
            .map(|instance| instance.compute.clone())
            .unwrap_or_default()
    });
    let state = Memo::new(move |_| instance.read().as_ref().map(LiveInstance::state));
    let is_resplit = Memo::new(move |_| {
        instance
            .read()
            .as_ref()
            .is_some_and(|live| live.geometry().compute != *inside.read())
    });
    let is_split = Memo::new(move |_| !matches!(inside.read()[..], [only] if only.slices == whole));
    let memory = Memo::new(move |_| {
        live.reading(&uuid.read_value(), |gpu| {
            gpu.instance(&place.read_value())?.memory
        })
        .filter(|_| state.get() == Some(State::Busy))
    });
    let detail = Memo::new(move |_| {
        match (
            state.get(),
            instance.read().as_ref().and_then(|live| live.idle_since_ms),
        ) {
            _ if is_resplit.get() => " · new split".to_owned(),
            (Some(State::Idle), Some(since)) if live.now_ms() > since + 60_000 => {
                format!(" for {}", text::duration(live.now_ms() - since))
            }
            (Some(State::Busy), _) if is_split.get() => {
                format!(
                    " · {}",
                    text::count(inside.read().len(), "compute instance")
                )
            }
            (Some(State::Busy), _) => " · locked".to_owned(),
            _ => String::new(),
        }
    });
    let symbol = move || format!("{} ", state.get().map_or('+', State::symbol));
    let word = move || text::capitalised(state.get().map_or("create", State::label));
    let has_xid = move || {
        gpu.read()
            .xids
            .iter()
            .any(|xid| xid.place.as_ref() == Some(&place.read_value()))
    };
    let holders = Memo::new(move |_| instance.read().as_ref().and_then(holders));

    let on_key = move |event: KeyboardEvent| {
        let (gpu, place) = (gpu.get_untracked(), place.get_value());
        match event.key().as_str() {
            _ if event.ctrl_key()
                || event.meta_key()
                || event.alt_key()
                || hand.carried.read_untracked().is_some() =>
            {
                return;
            }
            "Delete" | "Backspace" => editor.remove(&gpu, &place),
            "m" | "M" => hand.pick_up_by_key(hand.instance(&gpu, &place)),
            key if key.starts_with("Arrow") => _ = focus_neighbour(&event_target(&event), key),
            _ => return,
        }
        event.prevent_default();
    };
    let is_lifted = move || {
        hand.carried
            .read()
            .as_ref()
            .is_some_and(|carried| carried.from == Some((uuid.get_value(), place.get_value())))
    };
    view! {
        <button
            type="button"
            id=id
            class="tile touch-pan-y"
            class:hatched=is_lifted
            class:cursor-grab=move || state.get().is_none_or(|state| !state.is_held())
            data-tone=move || state.get().map_or("new", State::label)
            style:grid-column=column
            aria-pressed=move || {
                editor.is_selected(&uuid.read_value(), Some(&place.read_value())).to_string()
            }
            on:pointerdown=move |event| {
                hand.press(&event, hand.instance(&gpu.get_untracked(), &place.read_value()))
            }
            on:click=move |event| {
                if !hand.was_dragged(&event) {
                    editor.select(&gpu.get_untracked(), Some(place.get_value()))
                }
            }
            on:keydown=on_key
            on:touchmove=move |event| hand.keep_touch(&event)
        >
            <span class="sr-only">{format!("{where_},")}</span>
            <span class="flex w-full items-baseline justify-between gap-2" aria-hidden="true">
                <ProfileName name />
                <span class="text-[11px] text-dim @max-[10.5rem]:hidden">
                    {move || memory.get().map(text::memory_use)}
                </span>
            </span>
            <span class="toned w-full state">
                <span aria-hidden="true">{symbol}</span>
                {word}
                <span class="@max-[5.2rem]:hidden">{detail}</span>
            </span>
            {move || match is_split.get() {
                true => parts(instance.get(), inside.get(), whole).into_any(),
                false => {
                    view! {
                        <span class="w-full truncate text-[11px] @max-[2.8rem]:hidden">
                            {holders}
                        </span>
                    }
                        .into_any()
                }
            }}
            {move || {
                has_xid().then(|| view! { <span class="text-[11px] text-gone">"! Xid"</span> })
            }}
            <span
                class="mt-auto block h-1 w-full shrink-0 rounded-full bg-page"
                class:invisible=move || memory.read().is_none()
            >
                <span
                    class="block h-1 rounded-full bg-busy transition-[width]"
                    style:width=move || {
                        format!("{}%", memory.get().map_or(0, |memory| memory.percent()))
                    }
                />
            </span>
        </button>
    }
}

/// "python train.py · Slurm job 48213 · +1 more".
fn holders(instance: &LiveInstance) -> Option<String> {
    let first = Hold::foremost(instance.all_holds())?;
    if let Some(pod) = instance.all_holds().find(|hold| {
        matches!(
            hold,
            Hold::Reservation {
                owner: Owner::Pod { .. }
            }
        )
    }) {
        return Some(joined([
            Some(pod.title()),
            (pod != first).then(|| first.title()),
        ]));
    }
    let job = match first {
        Hold::Process(process) => process
            .owner
            .as_ref()
            .filter(|owner| matches!(owner, Owner::SlurmJob { .. }))
            .map(Owner::to_string),
        _ => None,
    };
    let more = instance.all_holds().count() - 1;
    Some(joined([
        Some(first.title()),
        job,
        (more > 0).then(|| format!("+{more} more")),
    ]))
}

/// The compute instances of a split instance.
fn parts(live: Option<LiveInstance>, inside: Vec<ComputeInstance>, whole: u8) -> impl IntoView {
    let part = |compute: ComputeInstance| {
        let holds = live
            .as_ref()
            .and_then(|live| Some(live.compute_at(compute)?.holds.iter().chain(&live.holds)));
        let (tone, word) = match holds.map(Hold::foremost) {
            None => ("new", "+ new".to_owned()),
            Some(None) => ("idle", "○ idle".to_owned()),
            Some(Some(hold)) => (
                hold.state().label(),
                format!("{} {}", hold.state().symbol(), hold.title()),
            ),
        };
        view! {
            <span
                class="row-start-1 truncate rounded-sm border border-(--rim) px-1 py-px data-[tone=new]:border-dashed"
                data-tone=tone
                style:grid-column=span(compute.start, compute.slices)
            >
                {format!("{}c {word}", compute.slices)}
            </span>
        }
    };
    view! {
        <span
            class="mt-0.5 grid w-full gap-1 text-[11px]"
            style:grid-template-columns=columns(whole)
        >
            {inside
                .is_empty()
                .then(|| {
                    view! {
                        <span class="col-span-full truncate text-dim">"no compute instance"</span>
                    }
                })}
            {inside.iter().copied().map(part).collect_view()}
        </span>
    }
}

/// Moves the focus to the nearest tile in an arrow key's direction.
fn focus_neighbour(from: &Element, key: &str) -> Option<()> {
    let corner = |element: &Element| {
        let edges = element.get_bounding_client_rect();
        (edges.left() as i32, edges.top() as i32)
    };
    let (here, all) = (
        corner(from),
        document().query_selector_all("button.tile").ok()?,
    );
    let tiles = (0..all.length()).filter_map(|n| all.item(n)?.dyn_into::<HtmlElement>().ok());
    let offsets = tiles.map(|tile| (corner(&tile).0 - here.0, corner(&tile).1 - here.1, tile));
    let beyond = offsets.filter(|&(x, y, _)| match key {
        "ArrowLeft" => y == 0 && x < 0,
        "ArrowRight" => y == 0 && x > 0,
        "ArrowUp" => y < 0,
        _ => y > 0,
    });
    beyond
        .min_by_key(|&(x, y, _)| (y.abs(), x.abs()))?
        .2
        .focus()
        .ok()
}
