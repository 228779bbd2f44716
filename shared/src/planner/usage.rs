//! What a set of instances takes of a board, in a form that is quick to extend during a search.

use crate::{Board, Engines, Place};

#[derive(Clone, Debug)]
pub(crate) struct Usage {
    mask: u64,
    engines: Engines,
    budget: Engines,
    /// Instances of each profile, in the board's order.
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

    /// Counts what stands, legal or not.
    pub fn of<'a>(board: &Board, places: impl IntoIterator<Item = &'a Place>) -> Self {
        let mut usage = Self::empty(board);
        for place in places {
            if let Some(position) = board
                .profiles
                .iter()
                .position(|profile| profile.name == place.profile)
            {
                usage.add(board, position, place.start);
            }
        }
        usage
    }

    /// An empty GPU that may use as many engines as `self` does. The engine rule is inferred, so a
    /// layout that the driver has accepted must never be the reason for a refusal.
    pub fn emptied(&self, board: &Board) -> Self {
        Self {
            budget: self.budget.max(self.engines),
            ..Self::empty(board)
        }
    }

    pub fn admits(&self, board: &Board, position: usize, start: u8) -> bool {
        let profile = &board.profiles[position];
        self.mask & profile.mask(start) == 0
            && self.counts[position] < profile.max_instances
            && (self.engines + profile.engines).fits_in(self.budget)
    }

    pub fn add(&mut self, board: &Board, position: usize, start: u8) {
        let profile = &board.profiles[position];
        self.mask |= profile.mask(start);
        self.engines = self.engines + profile.engines;
        self.counts[position] = self.counts[position].saturating_add(1);
    }

    /// This usage with more instances of one profile, if they all fit.
    pub fn with(
        &self,
        board: &Board,
        position: usize,
        starts: impl Iterator<Item = u8> + Clone,
    ) -> Option<Self> {
        if starts
            .clone()
            .any(|start| self.mask & board.profiles[position].mask(start) != 0)
        {
            return None;
        }
        let mut usage = self.clone();
        for start in starts {
            if !usage.admits(board, position, start) {
                return None;
            }
            usage.add(board, position, start);
        }
        Some(usage)
    }

    /// The free placements of each profile, largest profile first. The greater list leaves more
    /// room.
    pub fn room(&self, board: &Board) -> Vec<u8> {
        let free = |position: usize| {
            board.profiles[position]
                .starts
                .iter()
                .filter(|&&start| self.admits(board, position, start))
                .count()
        };
        (0..board.profiles.len())
            .rev()
            .map(|position| free(position) as u8)
            .collect()
    }
}
