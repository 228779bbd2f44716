//! Which slices of a GPU a layout takes, which it leaves free, and which it leaves unusable.

use crate::planner::Usage;
use crate::{Board, Layout, Place, Profile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slice {
    Taken(Place),
    Free,
    /// Unused, but no instance can be added that would use it.
    Stranded,
}

/// The state of each memory slice and each compute slice of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slices {
    pub memory: Vec<Slice>,
    /// Compute slice n is drawn under memory slice n. NVML gives no positions for compute slices,
    /// but all placements agree with this order.
    pub compute: Vec<Slice>,
}

impl Slices {
    pub fn of(board: &Board, layout: &Layout) -> Self {
        let mut slices = Self {
            memory: vec![Slice::Stranded; board.memory_slices().into()],
            compute: vec![Slice::Stranded; board.compute_slices.into()],
        };
        for (profile, start) in free_places(board, layout) {
            slices.mark(board, profile, start, &Slice::Free);
        }
        for place in layout.places() {
            if let Some(profile) = board.profile(&place.profile) {
                slices.mark(board, profile, place.start, &Slice::Taken(place.clone()));
            }
        }
        slices
    }

    fn mark(&mut self, board: &Board, profile: &Profile, start: u8, slice: &Slice) {
        let first = usize::from(board.slice_of(start));
        let memory = self
            .memory
            .iter_mut()
            .skip(first)
            .take(board.slice_of(profile.size).into());
        let compute = self
            .compute
            .iter_mut()
            .skip(first)
            .take(profile.compute_slices.into());
        for cell in memory.chain(compute) {
            *cell = slice.clone();
        }
    }

    /// "compute 5/7 · memory 6/8".
    pub fn summary(&self) -> String {
        format!(
            "{} · memory {}",
            self.compute_summary(),
            taken(&self.memory)
        )
    }

    /// "compute 5/7".
    pub fn compute_summary(&self) -> String {
        format!("compute {}", taken(&self.compute))
    }
}

/// "5/7".
fn taken(row: &[Slice]) -> String {
    let count = row
        .iter()
        .filter(|slice| matches!(slice, Slice::Taken(_)))
        .count();
    format!("{count}/{}", row.len())
}

/// Every profile and start at which an instance can be added with nothing destroyed, smallest
/// profile first.
pub fn free_places<'a>(
    board: &'a Board,
    layout: &Layout,
) -> impl Iterator<Item = (&'a Profile, u8)> + use<'a> {
    let usage = Usage::of(board, layout.places());
    board
        .profiles
        .iter()
        .enumerate()
        .flat_map(move |(profile_index, profile)| {
            let usage = usage.clone();
            profile
                .starts
                .iter()
                .filter(move |&&start| usage.admits(board, profile_index, start))
                .map(move |&start| (profile, start))
        })
}

/// The largest profile that can be added without destroying anything. A plain profile is preferred
/// to its variants.
pub fn largest_that_fits<'a>(board: &'a Board, layout: &Layout) -> Option<&'a Profile> {
    free_places(board, layout)
        .map(|(profile, _)| profile)
        .min_by_key(|profile| std::cmp::Reverse((profile.compute_slices, profile.size)))
}
