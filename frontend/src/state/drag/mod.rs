//! The one state machine behind dragging, clicking and the keyboard: pick up, move over, then drop or put down.

use leptos::prelude::*;
use migdeck_shared::draft::{DraggedInstance, DropRefusal, DropTarget, Edit};
use migdeck_shared::{Gpu, GpuUuid, Place};
use wasm_bindgen::JsCast;

use super::{Editor, Live, ids};
use crate::browser;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub uuid: GpuUuid,
    pub slice: u8,
}

/// A run of slices that all mean the same drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stop {
    pub slice: u8,
    pub slices: u8,
}

/// Each placement of the profile, and each slice that none covers. A GPU that lacks the profile is one stop.
pub fn stops(gpu: &Gpu, profile: &str) -> Vec<Stop> {
    let Some((board, profile)) = gpu
        .board
        .as_ref()
        .and_then(|board| Some((board, board.profile(profile)?)))
    else {
        return vec![Stop {
            slice: 0,
            slices: gpu.board.as_ref().map_or(1, |board| board.memory_slices()),
        }];
    };
    let stop_at = |slice: u8| Stop {
        slice,
        slices: if profile.starts.contains(&(slice * board.units_per_slice)) {
            board.slice_of(profile.size)
        } else {
            1
        },
    };
    let next = |stop: &Stop| {
        Some(stop.slice + stop.slices)
            .filter(|&slice| slice < board.memory_slices())
            .map(stop_at)
    };
    std::iter::successors(Some(stop_at(0)), next).collect()
}

/// A pointer that is down on something, and has not moved far enough to be a drag.
#[derive(Clone)]
pub(super) struct Press {
    pub at: (i32, i32),
    pub carried: DraggedInstance,
    /// For a finger: whether moving it sideways scrolls, or moving it up and down. The other way drags.
    pub scrolls_sideways: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Hand {
    live: Live,
    editor: Editor,
    pub carried: RwSignal<Option<DraggedInstance>>,
    /// Where the pointer is, during a drag.
    pub pointer: RwSignal<Option<(i32, i32)>>,
    pub over: RwSignal<Option<Spot>>,
    /// What a drop at `over` would do.
    pub verdict: Memo<Option<Result<DropTarget, DropRefusal>>>,
    pub(super) press: StoredValue<Option<Press>>,
    /// A drag that ends where it began is followed by a click, which must not count.
    pub(super) just_dragged: StoredValue<bool>,
}

impl Hand {
    pub(super) fn new(live: Live, editor: Editor) -> Self {
        let (carried, over) = (
            RwSignal::new(None::<DraggedInstance>),
            RwSignal::new(None::<Spot>),
        );
        let verdict = Memo::new(move |_| {
            let (carried, spot) = (carried.get()?, over.get()?);
            Some(carried.over(
                &live.gpu(&spot.uuid)?,
                spot.slice,
                &live.gpus.read(),
                &editor.replay.read(),
            ))
        });
        Self {
            live,
            editor,
            carried,
            over,
            verdict,
            pointer: RwSignal::new(None),
            press: StoredValue::new(None),
            just_dragged: StoredValue::new(false),
        }
    }

    /// An instance as the draft has it, ready to be moved.
    pub fn instance(self, gpu: &Gpu, place: &Place) -> DraggedInstance {
        let split = self
            .editor
            .replay
            .read_untracked()
            .layout_of(gpu)
            .get(place)
            .map(|instance| instance.split());
        DraggedInstance {
            profile: place.profile.clone(),
            from: Some((gpu.id.uuid.clone(), place.clone())),
            split,
        }
    }

    pub fn press(self, event: &web_sys::PointerEvent, carried: DraggedInstance) {
        if event.button() == 0 && event.is_primary() {
            let pressed = event
                .current_target()
                .filter(|_| event.pointer_type() == "touch");
            let style = pressed
                .and_then(|element| window().get_computed_style(element.unchecked_ref()).ok()?);
            let scrolls_sideways = style.map(|style| {
                style
                    .get_property_value("touch-action")
                    .is_ok_and(|action| action == "pan-x")
            });
            self.press.set_value(Some(Press {
                at: (event.client_x(), event.client_y()),
                carried,
                scrolls_sideways,
            }));
        }
    }

    /// Otherwise the browser takes a quick drop for a fling, and swallows the next tap.
    pub fn keep_touch(self, event: &web_sys::Event) {
        if event.cancelable() && self.pointer.read_untracked().is_some() {
            event.prevent_default();
        }
    }

    /// Whether a click is only the end of a drag. One from the keyboard never is.
    pub fn was_dragged(self, click: &web_sys::MouseEvent) -> bool {
        self.just_dragged.get_value() && click.detail() > 0
    }

    /// Refuses an instance that can't leave its place.
    pub fn pick_up(self, carried: DraggedInstance) -> bool {
        let leaving = untrack(|| {
            carried.from.as_ref().and_then(|(uuid, place)| {
                self.editor
                    .objection_to(&Edit::remove(&self.live.gpu(uuid)?, place))
            })
        });
        let is_free = leaving.is_none();
        if is_free {
            self.editor.announcement.set(format!(
                "Picked up {}. Arrow keys choose a place, Enter drops it, Escape puts it down.",
                carried.profile
            ));
            self.over.set(None);
            self.carried.set(Some(carried));
        }
        self.editor.objection.set(leaving);
        is_free
    }

    /// Picks up, and puts the focus on the first place where it fits, a free one if there is any.
    pub fn pick_up_by_key(self, carried: DraggedInstance) {
        if self.pick_up(carried) {
            self.step(0, 0);
        }
    }

    pub fn move_over(self, spot: Option<Spot>) {
        if self.over.get_untracked() != spot {
            self.over.set(spot);
        }
    }

    /// Moves the focus to a neighbouring stop, or to the same slice of a neighbouring GPU.
    pub(super) fn step(self, across: isize, down: isize) {
        let Some(carried) = self.carried.get_untracked() else {
            return;
        };
        let gpus = self.live.gpus.get_untracked();
        let next = |position: usize, by: isize, count: usize| {
            position.saturating_add_signed(by).min(count - 1)
        };
        let moved = self.over.get_untracked().and_then(|spot| {
            let gpu = &gpus[next(
                gpus.iter().position(|gpu| gpu.id.uuid == spot.uuid)?,
                down,
                gpus.len(),
            )];
            let stops = stops(gpu, &carried.profile);
            let stop = stops[next(
                stops.iter().rposition(|stop| stop.slice <= spot.slice)?,
                across,
                stops.len(),
            )];
            Some(Spot {
                uuid: gpu.id.uuid.clone(),
                slice: stop.slice,
            })
        });
        if let Some(spot) = moved.or_else(|| self.first_spot(&carried, &gpus)) {
            browser::focus_soon(ids::target(&spot.uuid, spot.slice));
            self.move_over(Some(spot));
        }
    }

    fn first_spot(self, carried: &DraggedInstance, gpus: &[Gpu]) -> Option<Spot> {
        let (replay, selection) = (
            self.editor.replay.read_untracked(),
            self.editor.selection.get_untracked(),
        );
        let home = carried
            .from
            .as_ref()
            .map(|(uuid, _)| uuid)
            .or(selection.as_ref().map(|selection| &selection.uuid));
        let drop_targets = gpus.iter().flat_map(|gpu| {
            carried
                .drop_targets(gpu, gpus, &replay)
                .into_iter()
                .map(move |landing| (gpu, landing))
        });
        let best = drop_targets.min_by_key(|(gpu, landing)| {
            (
                Some(&gpu.id.uuid) != home,
                !landing.replaces.is_empty(),
                landing.enables_mig,
            )
        });
        let (gpu, start) = best
            .map(|(gpu, landing)| (gpu, landing.place.start))
            .or(gpus.first().map(|gpu| (gpu, 0)))?;
        Some(Spot {
            uuid: gpu.id.uuid.clone(),
            slice: gpu.board.as_ref().map_or(0, |board| board.slice_of(start)),
        })
    }

    /// After an illegal drop it stays in hand, unless it was being dragged.
    pub fn drop(self) {
        let was_dragged = self.pointer.get_untracked().is_some();
        match (self.verdict.get_untracked(), self.over.get_untracked()) {
            (Some(Ok(landing)), Some(spot)) => {
                let went_nowhere = self
                    .carried
                    .get_untracked()
                    .and_then(|carried| carried.from)
                    == Some((spot.uuid.clone(), landing.place.clone()));
                self.empty();
                if !went_nowhere {
                    self.editor.edit(landing.edit);
                }
                if !was_dragged {
                    browser::focus_soon(ids::tile(&spot.uuid, &landing.place));
                }
            }
            (Some(Err(objection)), _) => {
                self.editor.objection.set(Some(objection));
                if was_dragged {
                    self.empty();
                }
            }
            _ => self.empty(),
        }
    }

    /// The focus goes back to where it was picked up.
    pub fn put_down(self) {
        if let Some(carried) = self.carried.get_untracked() {
            browser::focus_soon(carried.from.map_or_else(
                || ids::profile(&carried.profile),
                |(uuid, place)| ids::tile(&uuid, &place),
            ));
            self.editor
                .announcement
                .set(format!("Put {} down.", carried.profile));
            self.editor.objection.set(None);
        }
        self.empty();
    }

    pub fn empty(self) {
        self.press.set_value(None);
        self.carried.set(None);
        self.pointer.set(None);
        self.over.set(None);
    }
}
