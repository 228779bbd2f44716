//! Moves a picked-up item between drop zones with the arrow keys.

use leptos::prelude::*;
use migdeck_shared::Gpu;
use migdeck_shared::draft::DraggedInstance;

use super::{Drag, GridPosition, drop_zones};
use crate::browser;
use crate::state::ids;

impl Drag {
    /// Picks an item up, and focuses the best drop zone for it.
    pub fn pick_up_by_key(self, item: DraggedInstance) {
        if self.pick_up(item) {
            self.move_by_key(0, 0);
        }
    }

    /// Moves the focus by `right` drop zones and by `down` GPUs.
    pub fn move_by_key(self, right: isize, down: isize) {
        let Some(item) = self.item.get_untracked() else {
            return;
        };
        let gpus = self.live.gpus.get_untracked();
        let position = self
            .over
            .get_untracked()
            .and_then(|from| neighbour(&gpus, &item.profile, &from, right, down))
            .or_else(|| self.best_position(&item, &gpus));
        if let Some(position) = position {
            browser::focus_soon(ids::drop_zone(&position.uuid, position.slice));
            self.move_over(Some(position));
        }
    }

    /// Prefers the item's own GPU or the selected one, then a free place, then a GPU with MIG on.
    /// If the item fits nowhere, this is the first slice of the first GPU.
    fn best_position(self, item: &DraggedInstance, gpus: &[Gpu]) -> Option<GridPosition> {
        let replay = self.editor.replay.read_untracked();
        let preferred_gpu = match &item.from {
            Some((uuid, _)) => Some(uuid.clone()),
            None => self
                .editor
                .selection
                .get_untracked()
                .map(|selection| selection.uuid),
        };
        let candidates = gpus.iter().flat_map(|gpu| {
            let targets = item.drop_targets(gpu, gpus, &replay);
            targets.into_iter().map(move |target| (gpu, target))
        });
        let best = candidates.min_by_key(|(gpu, target)| {
            let is_elsewhere = preferred_gpu.as_ref() != Some(&gpu.id.uuid);
            (
                is_elsewhere,
                !target.replaces.is_empty(),
                target.enables_mig,
            )
        });
        let (gpu, start) = match best {
            Some((gpu, target)) => (gpu, target.place.start),
            None => (gpus.first()?, 0),
        };
        Some(GridPosition {
            uuid: gpu.id.uuid.clone(),
            slice: gpu.board.as_ref().map_or(0, |board| board.slice_of(start)),
        })
    }
}

fn neighbour(
    gpus: &[Gpu],
    profile: &str,
    from: &GridPosition,
    right: isize,
    down: isize,
) -> Option<GridPosition> {
    let gpu_index = gpus.iter().position(|gpu| gpu.id.uuid == from.uuid)?;
    let gpu = step_within(gpus, gpu_index, down)?;
    let zones = drop_zones(gpu, profile);
    let zone_index = zones
        .iter()
        .rposition(|zone| zone.first_slice <= from.slice)?;
    let zone = step_within(&zones, zone_index, right)?;
    Some(GridPosition {
        uuid: gpu.id.uuid.clone(),
        slice: zone.first_slice,
    })
}

/// The item that is `offset` away from `index`, stopping at either end.
fn step_within<T>(items: &[T], index: usize, offset: isize) -> Option<&T> {
    items
        .get(index.saturating_add_signed(offset))
        .or(items.last())
}
