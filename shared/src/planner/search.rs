//! The exact search: every combination of one choice per profile that fits the board, ranked.

use std::cmp::Reverse;

use super::Usage;
use super::demand::{Choice, Demand};
use super::placement::Ground;
use crate::{Board, Layout, Place};

/// The smaller is the better, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// For an on-demand request only: the room beside what is held and the new instance.
    lasting_room: Reverse<Vec<u8>>,
    destroyed: usize,
    steps: usize,
    room: Reverse<Vec<u8>>,
}

pub(super) struct Found {
    cost: Cost,
    pub layout: Layout,
    pub granted: Option<Place>,
}

impl Found {
    /// Places settle a tie before anything inside the instances does.
    fn beats(&self, other: &Self) -> bool {
        let order = self
            .cost
            .cmp(&other.cost)
            .then_with(|| self.layout.places().cmp(other.layout.places()));
        order
            .then_with(|| (&self.layout, &self.granted).cmp(&(&other.layout, &other.granted)))
            .is_lt()
    }
}

pub(super) fn best(board: &Board, ground: Ground<'_>, demands: &[Demand]) -> Option<Found> {
    let choices: Vec<Vec<Choice>> = demands
        .iter()
        .zip(&board.profiles)
        .map(|(demand, profile)| demand.choices(ground, profile))
        .collect();
    let standing = Usage::of(
        board,
        ground.gpu.instances.iter().map(|instance| &instance.place),
    );
    let on_demand = demands
        .iter()
        .any(|demand| matches!(demand, Demand::Discardable { .. }));
    let mut search = Search {
        board,
        ground,
        choices: &choices,
        on_demand,
        chosen: Vec::new(),
        best: None,
    };
    search.descend(board.profiles.len(), &standing.emptied(board));
    search.best
}

struct Search<'a> {
    board: &'a Board,
    ground: Ground<'a>,
    choices: &'a [Vec<Choice>],
    on_demand: bool,
    chosen: Vec<&'a Choice>,
    best: Option<Found>,
}

impl Search<'_> {
    /// Takes the largest profiles first, since they rule out the most.
    fn descend(&mut self, profiles_left: usize, usage: &Usage) {
        let Some(position) = profiles_left.checked_sub(1) else {
            return self.consider(usage);
        };
        for choice in &self.choices[position] {
            if let Some(usage) = usage.with(
                self.board,
                position,
                choice.instances.iter().map(|instance| instance.place.start),
            ) {
                self.chosen.push(choice);
                self.descend(position, &usage);
                self.chosen.pop();
            }
        }
    }

    fn consider(&mut self, usage: &Usage) {
        let granted = self
            .chosen
            .iter()
            .find_map(|choice| choice.granted.as_ref());
        let lasting_room = match self.on_demand {
            true => {
                let held = self
                    .ground
                    .gpu
                    .instances
                    .iter()
                    .map(|instance| &instance.place);
                let held =
                    held.filter(|&place| self.ground.pins.iter().any(|pin| pin.place == *place));
                Usage::of(self.board, held.chain(granted)).room(self.board)
            }
            false => Vec::new(),
        };
        let cost = Cost {
            lasting_room: Reverse(lasting_room),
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
        let found = Found {
            cost,
            layout,
            granted: granted.cloned(),
        };
        if self.best.as_ref().is_none_or(|best| found.beats(best)) {
            self.best = Some(found);
        }
    }
}
