//! Tells a drag with a mouse or a finger from a click and from scrolling.

use leptos::prelude::*;
use migdeck_shared::draft::DraggedInstance;
use wasm_bindgen::JsCast;
use web_sys::{Event, MouseEvent, PointerEvent};

use super::Drag;

/// A press that moves less than this is a click.
const DRAG_THRESHOLD_PX: i32 = 6;

/// A position in the window, in CSS pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub x: i32,
    pub y: i32,
}

impl Point {
    pub fn of(event: &PointerEvent) -> Self {
        Self {
            x: event.client_x(),
            y: event.client_y(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Axis {
    Horizontal,
    Vertical,
}

/// A pointer that is down on an item, but has not moved far enough to drag it.
#[derive(Clone)]
pub struct Press {
    pub item: DraggedInstance,
    start: Point,
    /// A finger that moves along this axis scrolls. `None` for a mouse.
    scroll_axis: Option<Axis>,
}

impl Press {
    pub fn becomes_drag_at(&self, point: Point) -> bool {
        let dx = (point.x - self.start.x).abs();
        let dy = (point.y - self.start.y).abs();
        let axis = if dx > dy {
            Axis::Horizontal
        } else {
            Axis::Vertical
        };
        dx + dy >= DRAG_THRESHOLD_PX && self.scroll_axis != Some(axis)
    }
}

impl Drag {
    /// Whether an item is being dragged with a mouse or a finger. This is not reactive.
    pub fn follows_pointer(self) -> bool {
        self.pointer.read_untracked().is_some()
    }

    /// The `pointerdown` handler of anything that can be dragged.
    pub fn on_pointer_down(self, event: &PointerEvent, item: DraggedInstance) {
        if event.button() == 0 && event.is_primary() {
            self.press.set_value(Some(Press {
                item,
                start: Point::of(event),
                scroll_axis: scroll_axis(event),
            }));
        }
    }

    /// The `touchmove` handler of anything that can be dragged. Without it, the browser takes a
    /// quick drop for a fling, and ignores the next tap.
    pub fn on_touch_move(self, event: &Event) {
        if event.cancelable() && self.follows_pointer() {
            event.prevent_default();
        }
    }

    /// Whether a click event is only the end of a drag. A click by the keyboard never is.
    pub fn is_end_of_drag(self, click: &MouseEvent) -> bool {
        self.just_dropped.get_value() && click.detail() > 0
    }
}

/// The axis along which the pressed element's CSS lets a finger scroll.
fn scroll_axis(event: &PointerEvent) -> Option<Axis> {
    if event.pointer_type() != "touch" {
        return None;
    }
    let element = event.current_target()?;
    let style = window()
        .get_computed_style(element.unchecked_ref())
        .ok()??;
    match style.get_property_value("touch-action").as_deref() {
        Ok("pan-x") => Some(Axis::Horizontal),
        _ => Some(Axis::Vertical),
    }
}
