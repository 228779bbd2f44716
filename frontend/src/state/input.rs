//! Turns the window's pointer and key events into calls on `Drag` and `Editor`.
//!
//! The listeners are on the window and not on tiles, so a live update that redraws a tile can't
//! break a drag.

use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use web_sys::{Element, KeyboardEvent, PointerEvent};

use super::{AppState, Drag, Editor, GridPosition, Point, ids};
use crate::browser;
use crate::navigation::{Tab, use_navigator};

/// A drag that is held this near the top or the bottom of the window scrolls the page.
const SCROLL_MARGIN_PX: i32 = 70;
const SCROLL_INTERVAL: Duration = Duration::from_millis(16);

pub fn listen(app: AppState) {
    let drag = app.drag;
    let navigator = use_navigator();
    window_event_listener(ev::pointerdown, move |_| drag.just_dropped.set_value(false));
    window_event_listener(ev::pointermove, move |event| on_pointer_move(drag, &event));
    window_event_listener(ev::pointerup, move |event| on_pointer_up(drag, &event));
    window_event_listener(ev::pointercancel, move |_| on_pointer_cancel(drag));
    window_event_listener(ev::keydown, move |event| {
        let is_handled = focus_search(app, &event)
            || (untrack(|| navigator.is_on(Tab::Home)) && on_key(app, &event));
        if is_handled {
            event.prevent_default();
        }
    });

    let is_dragging = Memo::new(move |_| drag.pointer.read().is_some());
    Effect::new(move || {
        if is_dragging.get()
            && let Ok(timer) =
                set_interval_with_handle(move || scroll_near_edge(drag), SCROLL_INTERVAL)
        {
            on_cleanup(move || timer.clear());
        }
    });
}

fn on_pointer_move(drag: Drag, event: &PointerEvent) {
    if !event.is_primary() {
        return;
    }
    let point = Point::of(event);
    let mut is_dragging = drag.follows_pointer();
    if let Some(press) = drag.press.get_value()
        && press.becomes_drag_at(point)
    {
        drag.press.set_value(None);
        is_dragging |= drag.pick_up(press.item);
    }
    if is_dragging {
        drag.pointer.set(Some(point));
        drag.move_over(grid_position_at(point));
    }
}

fn on_pointer_up(drag: Drag, event: &PointerEvent) {
    drag.press.set_value(None);
    if event.is_primary() && drag.follows_pointer() {
        drag.just_dropped.set_value(true);
        drag.drop();
    }
}

/// The browser has taken the pointer, for example to scroll. What a tap picked up stays picked up.
fn on_pointer_cancel(drag: Drag) {
    drag.press.set_value(None);
    if drag.follows_pointer() {
        drag.clear();
    }
}

fn grid_position_at(point: Point) -> Option<GridPosition> {
    let element = document().element_from_point(point.x as f32, point.y as f32)?;
    let grid = element.closest("[data-gpu]").ok()??;
    let slice_count: u8 = grid.get_attribute("data-slices")?.parse().ok()?;
    let bounds = grid.get_bounding_client_rect();
    let fraction = (f64::from(point.x) - bounds.left()) / bounds.width();
    let slice = (fraction * f64::from(slice_count)) as u8;
    Some(GridPosition {
        uuid: grid.get_attribute("data-gpu")?.into(),
        slice: slice.min(slice_count.saturating_sub(1)),
    })
}

fn scroll_near_edge(drag: Drag) {
    let Some(point) = drag.pointer.get_untracked() else {
        return;
    };
    let height = window()
        .inner_height()
        .ok()
        .and_then(|height| height.as_f64())
        .unwrap_or(0.0) as i32;
    let into_bottom_margin = (point.y - (height - SCROLL_MARGIN_PX)).max(0);
    let into_top_margin = (SCROLL_MARGIN_PX - point.y).max(0);
    let distance = into_bottom_margin - into_top_margin;
    if distance != 0 {
        window().scroll_by_with_x_and_y(0.0, f64::from(distance) / 4.0);
        drag.move_over(grid_position_at(point));
    }
}

/// Keys belong to a field while the user types in it, and to the review while that is open.
fn takes_shortcuts(app: AppState, event: &KeyboardEvent) -> bool {
    let is_typing = event_target::<Element>(event)
        .matches("input, textarea, select")
        .unwrap_or(false);
    !is_typing && !app.review.is_open.get_untracked()
}

/// Moves the focus to the search box if the key is its shortcut. Returns whether it did.
fn focus_search(app: AppState, event: &KeyboardEvent) -> bool {
    event.key() == "/"
        && takes_shortcuts(app, event)
        && browser::element(ids::SEARCH).is_some_and(|search| search.focus().is_ok())
}

/// Handles the shortcuts of the GPUs page. Returns whether the key was one of them.
fn on_key(app: AppState, event: &KeyboardEvent) -> bool {
    let AppState { drag, editor, .. } = app;
    if !takes_shortcuts(app, event) {
        return false;
    }
    let has_item = drag.item.read_untracked().is_some();
    let is_command = event.ctrl_key() || event.meta_key();
    match event.key().to_lowercase().as_str() {
        "z" if is_command && !event.shift_key() => editor.undo(),
        "z" | "y" if is_command => editor.redo(),
        "escape" if has_item => drag.cancel(),
        "escape" => close_inspector(editor),
        "arrowleft" if has_item => drag.move_by_key(-1, 0),
        "arrowright" if has_item => drag.move_by_key(1, 0),
        "arrowup" if has_item => drag.move_by_key(0, -1),
        "arrowdown" if has_item => drag.move_by_key(0, 1),
        _ => return false,
    }
    true
}

/// Clears the selection, and returns the focus to what was selected.
fn close_inspector(editor: Editor) {
    if let Some(selection) = editor.selection.write().take() {
        browser::focus_soon(selection.element_id());
    }
    editor.clear_error();
}
