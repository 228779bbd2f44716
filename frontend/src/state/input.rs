//! Pointer and key events for the whole window, turned into moves of the hand. They are not tied to any element, so
//! a live frame that redraws one can't break a drag.

use leptos::prelude::*;
use std::time::Duration;

use leptos::ev;
use web_sys::{Element, KeyboardEvent};

use super::{Hand, Page, Spot, ids};
use crate::browser;
use crate::navigation::{Tab, use_navigator};

/// A press that moves less than this is a click.
const DRAG_FROM_PX: i32 = 6;
/// Holding a drag this near the top or the bottom scrolls the page.
const EDGE_PX: i32 = 70;

pub fn listen(page: Page) {
    let hand = page.hand;
    let navigator = use_navigator();
    window_event_listener(ev::pointerdown, move |_| hand.just_dragged.set_value(false));
    window_event_listener(ev::pointermove, move |event| {
        if !event.is_primary() {
            return;
        }
        let at = (event.client_x(), event.client_y());
        let begun = hand.press.get_value().filter(|press| {
            let (across, down) = ((press.at.0 - at.0).abs(), (press.at.1 - at.1).abs());
            across + down >= DRAG_FROM_PX && press.scrolls_sideways != Some(across > down)
        });
        let is_picked_up = begun.is_some_and(|press| {
            hand.press.set_value(None);
            hand.pick_up(press.carried)
        });
        if is_picked_up || hand.pointer.get_untracked().is_some() {
            hand.pointer.set(Some(at));
            hand.move_over(spot_at(at));
        }
    });
    window_event_listener(ev::pointerup, move |event| {
        hand.press.set_value(None);
        if event.is_primary() && hand.pointer.get_untracked().is_some() {
            hand.just_dragged.set_value(true);
            hand.drop();
        }
    });
    // The browser has taken the pointer, to scroll for instance. What was picked up by a tap stays in hand.
    window_event_listener(ev::pointercancel, move |_| {
        hand.press.set_value(None);
        if hand.pointer.get_untracked().is_some() {
            hand.empty();
        }
    });
    window_event_listener(ev::keydown, move |event| {
        if untrack(|| navigator.is_on(Tab::Home)) && on_key(page, &event) {
            event.prevent_default();
        }
    });
    let dragging = Memo::new(move |_| hand.pointer.read().is_some());
    Effect::new(move || {
        if let Some(Ok(timer)) = dragging.get().then(|| {
            set_interval_with_handle(move || scroll_at_edge(hand), Duration::from_millis(16))
        }) {
            on_cleanup(move || timer.clear());
        }
    });
}

fn spot_at((x, y): (i32, i32)) -> Option<Spot> {
    let grid = document()
        .element_from_point(x as f32, y as f32)?
        .closest("[data-gpu]")
        .ok()??;
    let (edges, slices) = (
        grid.get_bounding_client_rect(),
        grid.get_attribute("data-slices")?.parse::<u8>().ok()?,
    );
    let slice = ((f64::from(x) - edges.left()) / edges.width() * f64::from(slices)) as u8;
    Some(Spot {
        uuid: grid.get_attribute("data-gpu")?.into(),
        slice: slice.min(slices.saturating_sub(1)),
    })
}

fn scroll_at_edge(hand: Hand) {
    let Some((x, y)) = hand.pointer.get_untracked() else {
        return;
    };
    let height = window()
        .inner_height()
        .ok()
        .and_then(|height| height.as_f64())
        .unwrap_or(0.0) as i32;
    let by = (y - (height - EDGE_PX)).max(0) + (y - EDGE_PX).min(0);
    if by != 0 {
        window().scroll_by_with_x_and_y(0.0, f64::from(by) / 4.0);
        hand.move_over(spot_at((x, y)));
    }
}

/// Says whether the key was used.
fn on_key(
    Page {
        hand,
        editor,
        review,
        ..
    }: Page,
    event: &KeyboardEvent,
) -> bool {
    let is_typing = event_target::<Element>(event)
        .matches("input, textarea, select")
        .unwrap_or(false);
    if is_typing || review.is_open.get_untracked() {
        return false;
    }
    let (is_carrying, command) = (
        hand.carried.read_untracked().is_some(),
        event.ctrl_key() || event.meta_key(),
    );
    match event.key().to_ascii_lowercase().as_str() {
        "z" if command && !event.shift_key() => editor.undo(),
        "z" | "y" if command => editor.redo(),
        "escape" if is_carrying => hand.put_down(),
        "escape" => {
            if let Some(selection) = editor.selection.try_update(Option::take).flatten() {
                browser::focus_soon(selection.place.map_or_else(
                    || ids::gpu(&selection.uuid),
                    |place| ids::tile(&selection.uuid, &place),
                ));
            }
            editor.objection.set(None);
        }
        "arrowleft" if is_carrying => hand.step(-1, 0),
        "arrowright" if is_carrying => hand.step(1, 0),
        "arrowup" if is_carrying => hand.step(0, -1),
        "arrowdown" if is_carrying => hand.step(0, 1),
        _ => return false,
    }
    true
}
