//! Divides a GPU's grid into the zones that a profile can be dropped on.

use migdeck_shared::Gpu;

/// A run of memory slices on which a drop has the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DropZone {
    pub first_slice: u8,
    pub slice_count: u8,
}

impl DropZone {
    pub fn contains(self, slice: u8) -> bool {
        (self.first_slice..self.first_slice + self.slice_count).contains(&slice)
    }
}

/// One zone for each placement of the profile, and one for each slice that no placement covers.
/// A GPU that lacks the profile is a single zone.
pub fn drop_zones(gpu: &Gpu, profile: &str) -> Vec<DropZone> {
    let whole_grid = |slice_count| {
        vec![DropZone {
            first_slice: 0,
            slice_count,
        }]
    };
    let Some(board) = &gpu.board else {
        return whole_grid(1);
    };
    let Some(profile) = board.profile(profile) else {
        return whole_grid(board.memory_slices());
    };
    let mut zones = Vec::new();
    let mut first_slice = 0;
    while first_slice < board.memory_slices() {
        let is_placement = profile
            .starts
            .contains(&(first_slice * board.units_per_slice));
        let slice_count = if is_placement {
            board.slice_of(profile.size).max(1)
        } else {
            1
        };
        zones.push(DropZone {
            first_slice,
            slice_count,
        });
        first_slice += slice_count;
    }
    zones
}
