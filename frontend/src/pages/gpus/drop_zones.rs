//! What is drawn while an item is picked up: the drop zones, a preview of the drop, and the ghost
//! that follows the pointer.

use leptos::ev::PointerEvent;
use leptos::prelude::*;
use migdeck_shared::draft::DropTarget;
use migdeck_shared::{Gpu, text};

use crate::components::{Badge, Tone, column_span};
use crate::state::{AppState, DropZone, GridPosition, Point, drop_zones, ids, use_app};

/// The ghost is above the pointer, where a finger does not cover it.
const GHOST_OFFSET: Point = Point { x: -64, y: -56 };

/// How the picked-up item fits a drop zone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Free,
    Replaces,
    Refused,
}

impl Fit {
    /// The fit at the placement that begins at `start`.
    fn at(start: u8, targets: &[DropTarget]) -> Self {
        match targets.iter().find(|target| target.place.start == start) {
            Some(target) if target.replaces.is_empty() => Self::Free,
            Some(_) => Self::Replaces,
            None => Self::Refused,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Free => "fits here",
            Self::Replaces => "replaces",
            Self::Refused => "not here",
        }
    }

    /// The value of the `data-fit` attribute, which the stylesheet uses.
    fn attribute(self) -> Option<&'static str> {
        match self {
            Self::Free => Some("free"),
            Self::Replaces => Some("replaces"),
            Self::Refused => None,
        }
    }
}

#[component]
pub fn DropZones(gpu: Memo<Gpu>) -> impl IntoView {
    let AppState {
        live, editor, drag, ..
    } = use_app();
    let profile = Memo::new(move |_| drag.item.get().map(|item| item.profile));
    let zones = Memo::new(move |_| match profile.get() {
        Some(profile) => drop_zones(&gpu.read(), &profile),
        None => Vec::new(),
    });
    let targets = Memo::new(move |_| match drag.item.get() {
        Some(item) => item.drop_targets(&gpu.read(), &live.gpus.read(), &editor.replay.read()),
        None => Vec::new(),
    });
    view! {
        <For each=move || zones.get() key=DropZone::clone let:zone>
            <Zone gpu zone targets profile />
        </For>
    }
}

#[component]
fn Zone(
    gpu: Memo<Gpu>,
    zone: DropZone,
    targets: Memo<Vec<DropTarget>>,
    profile: Memo<Option<String>>,
) -> impl IntoView {
    let drag = use_app().drag;
    let Gpu { id, board, .. } = gpu.get_untracked();
    let start = zone.first_slice * board.map_or(1, |board| board.units_per_slice);
    let position = StoredValue::new(GridPosition {
        uuid: id.uuid.clone(),
        slice: zone.first_slice,
    });
    let fit = Memo::new(move |_| Fit::at(start, &targets.read()));
    let is_under_item = move || {
        drag.over.get().is_some_and(|over| {
            over.uuid == position.read_value().uuid && zone.contains(over.slice)
        })
    };
    let enter = move || drag.move_over(Some(position.get_value()));
    // During a drag, `state::input` follows the pointer instead.
    let on_pointer_move = move |_| {
        if !drag.follows_pointer() {
            enter();
        }
    };
    let on_pointer_leave = move |event: PointerEvent| {
        if !drag.follows_pointer() && event.pointer_type() == "mouse" {
            drag.move_over(None);
        }
    };
    let on_click = move |_| {
        enter();
        drag.drop();
    };
    let element_id = ids::drop_zone(&id.uuid, zone.first_slice);
    let label = move || format!("{id}, slice {}: {}", zone.first_slice, fit.get().label());
    view! {
        <button
            type="button"
            id=element_id
            class="target"
            style:grid-column=column_span(zone.first_slice, zone.slice_count)
            data-fit=move || fit.get().attribute()
            data-over=move || is_under_item().to_string()
            on:focus=move |_| enter()
            on:pointermove=on_pointer_move
            on:pointerleave=on_pointer_leave
            on:click=on_click
        >
            <span class="sr-only">{label}</span>
            {move || fit_caption(fit.get(), profile.get())}
        </button>
    }
}

/// The caption gets shorter as the zone gets narrower.
fn fit_caption(fit: Fit, profile: Option<String>) -> Option<impl IntoView> {
    let (symbol, profile) = match fit {
        Fit::Free => ("+", profile),
        Fit::Replaces => ("↔", None),
        Fit::Refused => return None,
    };
    Some(view! {
        <span class="rounded-sm px-1" aria-hidden="true" class:bg-new-fill=fit == Fit::Replaces>
            <span class="@max-[8rem]:hidden">{profile}" "</span>
            <span class="@max-[3.2rem]:hidden">{fit.label()}</span>
            <span class="@[3.2rem]:hidden">{symbol}</span>
        </span>
    })
}

/// A bubble under the grid that the item is over. It says what a drop would do, or why not.
#[component]
pub fn DropPreview(gpu: Memo<Gpu>, slice_count: Memo<u8>) -> impl IntoView {
    let drag = use_app().drag;
    let slice = Memo::new(move |_| {
        let over = drag.over.get()?;
        (over.uuid == gpu.read().id.uuid).then_some(over.slice)
    });
    let preview = move || {
        let last_slice = slice_count.get().saturating_sub(1).max(1);
        let percent = 100 * u32::from(slice.get()?) / u32::from(last_slice);
        Some(match drag.preview.get()? {
            Ok(target) => {
                let detail = describe_effect(&gpu.read(), &target);
                bubble("new", target.edit.label, detail, percent)
            }
            Err(refusal) => bubble("gone", refusal.cause, refusal.advice, percent),
        })
    };
    view! {
        <div class="pointer-events-none absolute inset-x-0 top-[64px] z-50" aria-live="polite">
            {preview}
        </div>
    }
}

/// The bubble is flush left at 0 percent and flush right at 100, so it never leaves the card.
fn bubble(tone: Tone, title: String, detail: String, percent: u32) -> impl IntoView {
    view! {
        <div
            class="notice relative w-fit max-w-md bg-card shadow-xl"
            data-tone=tone
            style:left=format!("{percent}%")
            style:translate=format!("-{percent}%")
        >
            <p class="font-semibold">{title}</p>
            <p class="text-dim">{detail}</p>
        </div>
    }
}

fn describe_effect(gpu: &Gpu, target: &DropTarget) -> String {
    if target.enables_mig {
        return "MIG is off here. The plan will enable it first.".into();
    }
    if target.replaces.is_empty() {
        return "This only edits the draft.".into();
    }
    let replaced = target
        .replaces
        .iter()
        .map(|place| text::place(gpu.board.as_ref(), place));
    format!("It replaces {}.", text::list(replaced, "and"))
}

#[component]
pub fn DragGhost() -> impl IntoView {
    let drag = use_app().drag;
    let badge = move || match &*drag.preview.read() {
        None => Badge::new("idle", "Drop it on a GPU"),
        Some(Ok(target)) if target.replaces.is_empty() => Badge::new("new", "+ Drop here"),
        Some(Ok(_)) => Badge::new("new", "↔ Drop to replace"),
        Some(Err(_)) => Badge::new("gone", "✕ Not here"),
    };
    let position = move || {
        let Point { x, y } = drag.pointer.get()?;
        Some(format!("{}px {}px", x + GHOST_OFFSET.x, y + GHOST_OFFSET.y))
    };
    view! {
        <Show when=move || drag.pointer.read().is_some()>
            <div
                class="tile pointer-events-none fixed top-0 left-0 z-40 w-32 px-2 shadow-2xl"
                data-tone=move || badge().tone
                style:translate=position
                aria-hidden="true"
            >
                <b class="font-mono">{move || drag.item.get().map(|item| item.profile)}</b>
                <span class="toned text-[11px]">{move || badge().text}</span>
            </div>
        </Show>
    }
}
