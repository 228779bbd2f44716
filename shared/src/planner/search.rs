//! The exhaustive search. It tries every combination of one choice for each profile that fits the
//! board, and keeps the cheapest.

use std::cmp::Reverse;

use super::Usage;
use super::choices::Choice;
use super::demand::Demand;
use super::placement::SearchSpace;
use crate::{Board, Layout, Place};

/// Costs are compared field by field, and the smaller one is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// Only for an on-demand request: the room beside the held instances and the new one. Idle
    /// instances don't count, because the next request may destroy them.
    room_beside_held: Reverse<Vec<u8>>,
    destroyed: usize,
    steps: usize,
    room: Reverse<Vec<u8>>,
}

pub(super) struct Solution {
    cost: Cost,
    pub layout: Layout,
    pub granted: Option<Place>,
}

impl Solution {
    /// At equal cost the lower places win. Only after that are the compute instances compared.
    fn is_better_than(&self, other: &Self) -> bool {
        let order = self
            .cost
            .cmp(&other.cost)
            .then_with(|| self.layout.places().cmp(other.layout.places()));
        order
            .then_with(|| (&self.layout, &self.granted).cmp(&(&other.layout, &other.granted)))
            .is_lt()
    }
}

/// The best layout that meets the demands, if there is one.
pub(super) fn best(board: &Board, space: SearchSpace<'_>, demands: &[Demand]) -> Option<Solution> {
    let choices: Vec<Vec<Choice>> = demands
        .iter()
        .zip(&board.profiles)
        .map(|(demand, profile)| demand.choices(space, profile))
        .collect();
    let existing = Usage::of(
        board,
        space.gpu.instances.iter().map(|instance| &instance.place),
    );
    let on_demand = demands
        .iter()
        .any(|demand| matches!(demand, Demand::MayDestroy { .. }));
    let mut search = Search {
        board,
        space,
        choices: &choices,
        on_demand,
        chosen: Vec::new(),
        best: None,
    };
    search.descend(board.profiles.len(), &existing.emptied(board));
    search.best
}

struct Search<'a> {
    board: &'a Board,
    space: SearchSpace<'a>,
    /// The choices for each profile, in the board's order.
    choices: &'a [Vec<Choice>],
    on_demand: bool,
    /// The choices made so far, one for each profile that has been visited.
    chosen: Vec<&'a Choice>,
    best: Option<Solution>,
}

impl Search<'_> {
    /// Tries each choice for the last of the remaining profiles. So the largest profiles come
    /// first, which rules out the most combinations early.
    fn descend(&mut self, profiles_left: usize, usage: &Usage) {
        let Some(profile_index) = profiles_left.checked_sub(1) else {
            self.consider(usage);
            return;
        };
        for choice in &self.choices[profile_index] {
            if let Some(usage) = usage.with(
                self.board,
                profile_index,
                choice.instances.iter().map(|instance| instance.place.start),
            ) {
                self.chosen.push(choice);
                self.descend(profile_index, &usage);
                self.chosen.pop();
            }
        }
    }

    /// The room that would be left if only the held instances and the granted one existed.
    fn room_beside_held(&self, granted: Option<&Place>) -> Vec<u8> {
        let is_held = |place: &Place| {
            self.space
                .blockers
                .iter()
                .any(|blocker| blocker.place == *place)
        };
        let existing = self
            .space
            .gpu
            .instances
            .iter()
            .map(|instance| &instance.place);
        let held = existing.filter(|place| is_held(place));
        Usage::of(self.board, held.chain(granted)).room(self.board)
    }

    /// Rates the layout that the chosen instances make, and keeps it if it is the best so far.
    fn consider(&mut self, usage: &Usage) {
        let granted = self
            .chosen
            .iter()
            .find_map(|choice| choice.granted.as_ref());
        let room_beside_held = if self.on_demand {
            self.room_beside_held(granted)
        } else {
            Vec::new()
        };
        let cost = Cost {
            room_beside_held: Reverse(room_beside_held),
            destroyed: self.chosen.iter().map(|choice| choice.destroyed).sum(),
            steps: self.chosen.iter().map(|choice| choice.steps).sum(),
            room: Reverse(usage.room(self.board)),
        };
        if self.best.as_ref().is_some_and(|best| best.cost < cost) {
            return;
        }
        let layout = self
            .chosen
            .iter()
            .flat_map(|choice| choice.instances.iter().cloned())
            .collect();
        let solution = Solution {
            cost,
            layout,
            granted: granted.cloned(),
        };
        if self
            .best
            .as_ref()
            .is_none_or(|best| solution.is_better_than(best))
        {
            self.best = Some(solution);
        }
    }
}
