//! Placing a profile or moving an instance: pick it up, move it over a grid, then drop or cancel.
//!
//! Dragging, clicking and the keyboard all drive this one state machine. A drop only edits the
//! draft. `Review` takes the draft to the daemon.

mod keyboard;
mod pointer;
mod zones;

use leptos::prelude::*;
use migdeck_shared::draft::{DraggedInstance, DropRefusal, DropTarget, Edit};
use migdeck_shared::{Gpu, GpuUuid, Place};

pub use pointer::Point;
pub use zones::{DropZone, drop_zones};

use super::{Editor, Explanation, Live, ids};
use crate::browser;

/// One memory slice of one GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GridPosition {
    pub uuid: GpuUuid,
    pub slice: u8,
}

#[derive(Clone, Copy)]
pub struct Drag {
    live: Live,
    editor: Editor,
    /// What has been picked up.
    pub item: RwSignal<Option<DraggedInstance>>,
    /// Where the pointer is. `None` unless the item is dragged with a mouse or a finger.
    pub pointer: RwSignal<Option<Point>>,
    /// The slice that the item is over.
    pub over: RwSignal<Option<GridPosition>>,
    /// What a drop at `over` would do, or why it would be refused.
    pub preview: Memo<Option<Result<DropTarget, DropRefusal>>>,
    pub(super) press: StoredValue<Option<pointer::Press>>,
    /// A drag that ends where it began is followed by a click event, which must be ignored.
    pub(super) just_dropped: StoredValue<bool>,
}

impl Drag {
    pub(super) fn new(live: Live, editor: Editor) -> Self {
        let item = RwSignal::new(None::<DraggedInstance>);
        let over = RwSignal::new(None::<GridPosition>);
        let preview = Memo::new(move |_| {
            let item = item.get()?;
            let position = over.get()?;
            let gpu = live.gpu(&position.uuid)?;
            Some(item.over(
                &gpu,
                position.slice,
                &live.gpus.read(),
                &editor.replay.read(),
            ))
        });
        Self {
            live,
            editor,
            item,
            over,
            preview,
            pointer: RwSignal::new(None),
            press: StoredValue::new(None),
            just_dropped: StoredValue::new(false),
        }
    }

    /// The item to pick up in order to move an instance. It keeps its drafted split.
    pub fn item_at(self, gpu: &Gpu, place: &Place) -> DraggedInstance {
        let layout = self.editor.replay.read_untracked().layout_of(gpu);
        DraggedInstance {
            profile: place.profile.clone(),
            from: Some((gpu.id.uuid.clone(), place.clone())),
            split: layout.get(place).map(|instance| instance.split()),
        }
    }

    /// Picks an item up, or shows why it can't leave its place. Returns whether it was picked up.
    pub fn pick_up(self, item: DraggedInstance) -> bool {
        if let Some(refusal) = untrack(|| self.refusal_to_move(&item)) {
            self.editor.show_error(refusal);
            return false;
        }
        self.editor.announcement.set(format!(
            "Picked up {}. Choose a place with the arrow keys. Enter drops it, and Escape cancels.",
            item.profile
        ));
        self.over.set(None);
        self.item.set(Some(item));
        self.editor.clear_error();
        true
    }

    fn refusal_to_move(self, item: &DraggedInstance) -> Option<Explanation> {
        let (uuid, place) = item.from.as_ref()?;
        self.editor
            .refusal_of(&Edit::remove(&self.live.gpu(uuid)?, place))
    }

    pub fn move_over(self, position: Option<GridPosition>) {
        if self.over.get_untracked() != position {
            self.over.set(position);
        }
    }

    /// Drops the item where it is, which adds an edit to the draft. After a refused drop, an item
    /// that was picked up by a click or a key stays picked up.
    pub fn drop(self) {
        match (self.preview.get_untracked(), self.over.get_untracked()) {
            (Some(Ok(target)), Some(position)) => self.drop_on(position.uuid, target),
            (Some(Err(refusal)), _) => {
                self.editor.show_error(refusal);
                if self.follows_pointer() {
                    self.clear();
                }
            }
            _ => self.clear(),
        }
    }

    fn drop_on(self, uuid: GpuUuid, target: DropTarget) {
        if !self.follows_pointer() {
            browser::focus_soon(ids::tile(&uuid, &target.place));
        }
        let origin = self.item.get_untracked().and_then(|item| item.from);
        self.clear();
        if origin != Some((uuid, target.place)) {
            self.editor.add_edit(target.edit);
        }
    }

    /// Puts the item down unchanged, and returns the focus to where it was picked up.
    pub fn cancel(self) {
        if let Some(item) = self.item.get_untracked() {
            browser::focus_soon(match &item.from {
                Some((uuid, place)) => ids::tile(uuid, place),
                None => ids::profile(&item.profile),
            });
            self.editor
                .announcement
                .set(format!("Cancelled placing {}.", item.profile));
            self.editor.clear_error();
        }
        self.clear();
    }

    /// Ends the drag without an announcement.
    pub fn clear(self) {
        self.press.set_value(None);
        self.item.set(None);
        self.pointer.set(None);
        self.over.set(None);
    }
}
