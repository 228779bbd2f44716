//! The resources that a set of instances uses on a board, in a form that is cheap to extend during
//! a search.

use crate::{Board, Engines, Place};

/// Its methods name a profile by its index in [`Board::profiles`].
#[derive(Clone, Debug)]
pub(crate) struct Usage {
    /// One bit for each placement unit that is in use.
    mask: u64,
    engines: Engines,
    /// The engines that may be used.
    budget: Engines,
    /// The number of instances of each profile, in the board's order.
    counts: Vec<u8>,
}

impl Usage {
    pub fn empty(board: &Board) -> Self {
        Self {
            mask: 0,
            engines: Engines::default(),
            budget: board.engines,
            counts: vec![0; board.profiles.len()],
        }
    }

    /// The usage of instances at these places, whether or not they are legal together.
    pub fn of<'a>(board: &Board, places: impl IntoIterator<Item = &'a Place>) -> Self {
        let mut usage = Self::empty(board);
        for place in places {
            if let Some(profile_index) = board
                .profiles
                .iter()
                .position(|profile| profile.name == place.profile)
            {
                usage.add(board, profile_index, place.start);
            }
        }
        usage
    }

    /// The usage of an empty GPU, with an engine budget that is at least what `self` uses. The
    /// engine rule is only inferred, so it must never refuse a layout that the driver has accepted.
    pub fn emptied(&self, board: &Board) -> Self {
        Self {
            budget: self.budget.max(self.engines),
            ..Self::empty(board)
        }
    }

    /// Whether one more instance of a profile fits at `start`.
    pub fn admits(&self, board: &Board, profile_index: usize, start: u8) -> bool {
        let profile = &board.profiles[profile_index];
        self.mask & profile.mask(start) == 0
            && self.counts[profile_index] < profile.max_instances
            && (self.engines + profile.engines).fits_in(self.budget)
    }

    pub fn add(&mut self, board: &Board, profile_index: usize, start: u8) {
        let profile = &board.profiles[profile_index];
        self.mask |= profile.mask(start);
        self.engines = self.engines + profile.engines;
        self.counts[profile_index] = self.counts[profile_index].saturating_add(1);
    }

    /// This usage with more instances of one profile, if they all fit.
    pub fn with(
        &self,
        board: &Board,
        profile_index: usize,
        starts: impl Iterator<Item = u8> + Clone,
    ) -> Option<Self> {
        if starts
            .clone()
            .any(|start| self.mask & board.profiles[profile_index].mask(start) != 0)
        {
            return None;
        }
        let mut usage = self.clone();
        for start in starts {
            if !usage.admits(board, profile_index, start) {
                return None;
            }
            usage.add(board, profile_index, start);
        }
        Some(usage)
    }

    /// The number of free placements of each profile, largest profile first. Of two such lists, the
    /// greater one means more room.
    pub fn room(&self, board: &Board) -> Vec<u8> {
        let free = |profile_index: usize| {
            board.profiles[profile_index]
                .starts
                .iter()
                .filter(|&&start| self.admits(board, profile_index, start))
                .count()
        };
        (0..board.profiles.len())
            .rev()
            .map(|profile_index| free(profile_index) as u8)
            .collect()
    }
}
