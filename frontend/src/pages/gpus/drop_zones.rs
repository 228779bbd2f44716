//! What appears while something is in hand: the places where it may go, the verdict on one, and the dragged ghost.

use leptos::prelude::*;
use migdeck_shared::draft::DropTarget;
use migdeck_shared::{Gpu, text};

use crate::components::span;
use crate::state::{Page, Spot, Stop, ids, page, stops};

#[component]
pub fn Targets(gpu: Memo<Gpu>) -> impl IntoView {
    let Page {
        live, editor, hand, ..
    } = page();
    let profile = Memo::new(move |_| {
        hand.carried
            .read()
            .as_ref()
            .map(|carried| carried.profile.clone())
    });
    let stops = Memo::new(move |_| {
        profile
            .get()
            .map(|profile| stops(&gpu.read(), &profile))
            .unwrap_or_default()
    });
    let drop_targets = Memo::new(move |_| {
        hand.carried
            .read()
            .as_ref()
            .map(|carried| {
                carried.drop_targets(&gpu.read(), &live.gpus.read(), &editor.replay.read())
            })
            .unwrap_or_default()
    });

    let target = move |stop: Stop| {
        let (id, unit) = gpu.with_untracked(|gpu| {
            (
                gpu.id.clone(),
                gpu.board.as_ref().map_or(1, |board| board.units_per_slice),
            )
        });
        let spot = StoredValue::new(Spot {
            uuid: id.uuid.clone(),
            slice: stop.slice,
        });
        let fit = Memo::new(move |_| {
            let is_free = drop_targets
                .read()
                .iter()
                .find(|landing| landing.place.start == stop.slice * unit)?
                .replaces
                .is_empty();
            Some(if is_free { "free" } else { "replaces" })
        });
        let is_over = move || {
            hand.over.read().as_ref().is_some_and(|over| {
                over.uuid == spot.read_value().uuid
                    && (stop.slice..stop.slice + stop.slices).contains(&over.slice)
            })
        };
        let enter = move || hand.move_over(Some(spot.get_value()));
        let is_dragging = move || hand.pointer.read_untracked().is_some();
        let words = move || match fit.get() {
            Some("free") => "fits here",
            Some(_) => "replaces",
            None => "not here",
        };
        view! {
            <button
                type="button"
                id=ids::target(&spot.read_value().uuid, stop.slice)
                class="target"
                style:grid-column=span(stop.slice, stop.slices)
                data-fit=fit
                data-over=move || is_over().to_string()
                on:focus=move |_| enter()
                on:pointermove=move |_| {
                    if !is_dragging() {
                        enter()
                    }
                }
                on:pointerleave=move |event| {
                    if !is_dragging() && event.pointer_type() == "mouse" {
                        hand.move_over(None)
                    }
                }
                on:click=move |_| {
                    enter();
                    hand.drop()
                }
            >
                <span class="sr-only">
                    {move || format!("{id}, slice {}: {}", stop.slice, words())}
                </span>
                {move || {
                    fit.get()
                        .map(|fit| {
                            view! {
                                <span
                                    class="rounded-sm px-1"
                                    aria-hidden="true"
                                    class:bg-new-fill=fit == "replaces"
                                >
                                    <span class="@max-[8rem]:hidden">
                                        {(fit == "free").then(|| profile.get())}" "
                                    </span>
                                    <span class="@max-[3.2rem]:hidden">{words}</span>
                                    <span class="@[3.2rem]:hidden">
                                        {if fit == "free" { "+" } else { "⇄" }}
                                    </span>
                                </span>
                            }
                        })
                }}
            </button>
        }
    };
    view! { <For each=move || stops.get() key=|stop| *stop children=target /> }
}

/// Under the grid that the hand is over: what a drop would do, or why it wouldn't work.
#[component]
pub fn Verdict(gpu: Memo<Gpu>, count: Memo<u8>) -> impl IntoView {
    let hand = page().hand;
    let slice = Memo::new(move |_| {
        hand.over
            .read()
            .as_ref()
            .filter(|over| over.uuid == gpu.read().id.uuid)
            .map(|over| u32::from(over.slice))
    });
    let bubble = move || {
        let (slice, count) = (slice.get()?, u32::from(count.get()));
        let (tone, first, second) = match hand.verdict.get()? {
            Ok(landing) => (
                "new",
                landing.edit.label.clone(),
                consequences(&gpu.read(), &landing),
            ),
            Err(objection) => ("gone", objection.cause, objection.advice),
        };
        // It slides from flush left to flush right with the slice, so it never leaves the card.
        let along = 100 * slice / (count - 1).max(1);
        Some(view! {
            <div
                class="notice relative w-fit max-w-md bg-card shadow-xl"
                data-tone=tone
                style:left=format!("{along}%")
                style:translate=format!("-{along}%")
            >
                <p class="font-semibold">{first}</p>
                <p class="text-dim">{second}</p>
            </div>
        })
    };
    view! {
        <div class="pointer-events-none absolute inset-x-0 top-[100px] z-50" aria-live="polite">
            {bubble}
        </div>
    }
}

fn consequences(gpu: &Gpu, landing: &DropTarget) -> String {
    let replaced = text::list(
        landing
            .replaces
            .iter()
            .map(|place| text::place(gpu.board.as_ref(), place)),
        "and",
    );
    match (landing.enables_mig, replaced.is_empty()) {
        (true, _) => "MIG is off here. The plan will enable it first.".into(),
        (false, true) => "This only edits the draft.".into(),
        (false, false) => format!("It replaces {replaced}."),
    }
}

#[component]
pub fn Ghost() -> impl IntoView {
    let hand = page().hand;
    let is_dragging = Memo::new(move |_| hand.pointer.read().is_some());
    let look = move || match &*hand.verdict.read() {
        None => ("idle", "Drop it on a GPU"),
        Some(Ok(landing)) if landing.replaces.is_empty() => ("new", "+ Drop here"),
        Some(Ok(_)) => ("new", "⇄ Drop to replace"),
        Some(Err(_)) => ("gone", "✕ Not here"),
    };
    // Above the pointer, where a finger doesn't cover it.
    let position = move || {
        hand.pointer
            .get()
            .map(|(x, y)| format!("{}px {}px", x - 64, y - 56))
    };
    view! {
        <Show when=move || is_dragging.get()>
            <div
                class="tile pointer-events-none fixed top-0 left-0 z-40 w-32 px-2 shadow-2xl"
                data-tone=move || look().0
                style:translate=position
                aria-hidden="true"
            >
                <b class="font-mono">{move || hand.carried.get().map(|carried| carried.profile)}</b>
                <span class="toned text-[11px]">{move || look().1}</span>
            </div>
        </Show>
    }
}
