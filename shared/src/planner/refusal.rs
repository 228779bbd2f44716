//! Explains why a goal can't be met. The cause is either a smallest set of holds that is in the
//! way, or a rule that the goal itself breaks.

use super::demand::{Demand, PlacedSplit};
use super::placement::SearchSpace;
use super::search;
use crate::{
    Blocker, Board, Code, Gpu, Hold, Owner, Place, Problem, Profile, State, rules, slices, text,
};

/// Explains why the search found no layout for the demands.
pub(super) fn explain(board: &Board, space: SearchSpace<'_>, demands: &[Demand]) -> Problem {
    let fits_with = |blockers: &[Blocker]| {
        search::best(board, SearchSpace { blockers, ..space }, demands).is_some()
    };
    if !fits_with(&[]) {
        let without_holds = SearchSpace {
            blockers: &[],
            ..space
        };
        return broken_rule(board, without_holds, demands);
    }
    // Bit n of a set stands for blocker n. Release sets of growing size until the goal fits.
    let members = |set: u32| -> Vec<Blocker> {
        let numbered = space.blockers.iter().enumerate();
        numbered
            .filter(|(index, _)| set >> index & 1 == 1)
            .map(|(_, blocker)| blocker.clone())
            .collect()
    };
    let mut sets: Vec<u32> = (1..1 << space.blockers.len()).collect();
    sets.sort_by_key(|set| set.count_ones());
    let smallest = sets
        .into_iter()
        .find(|&released| fits_with(&members(!released)));
    held(
        space.gpu,
        smallest.map_or_else(|| space.blockers.to_vec(), members),
    )
}

/// The refusal for a change that is blocked by these held instances.
pub fn held(gpu: &Gpu, blockers: Vec<Blocker>) -> Problem {
    let mut sentences = Vec::new();
    let mut holds = Vec::new();
    for blocker in &blockers {
        let Some(instance) = gpu.instance(&blocker.place) else {
            continue;
        };
        // A compute instance is only named if its instance has several.
        let part = match blocker.compute {
            Some(compute) if instance.compute.len() > 1 => instance.compute_at(compute),
            _ => None,
        };
        let place = text::place(gpu.board.as_ref(), &blocker.place);
        let (subject, hold) = match part {
            Some(part) => (
                format!("A {}c compute instance in {place}", part.geometry.slices),
                Hold::most_important(part.holds.iter().chain(&instance.holds)),
            ),
            None => (place, Hold::most_important(instance.all_holds())),
        };
        if let Some(hold) = hold {
            sentences.push(format!("{subject} {}.", hold.predicate()));
            holds.push(hold);
        }
    }
    let remedy = match holds[..] {
        _ if holds.iter().any(|hold| hold.state() == State::Unknown) => UNKNOWN_HOLD_REMEDY,
        [
            Hold::Reservation {
                owner: Owner::Pin { .. },
            },
        ] => "Unpin it, or choose a layout that keeps it.",
        [_] => "Wait until it is idle, or choose a layout that keeps it.",
        _ => "Wait until they are idle, or choose a layout that keeps them.",
    };
    Problem {
        blockers,
        ..Problem::new(Code::Held, sentences.join(" "), remedy)
    }
}

/// The refusal for any change to a GPU that is held as a whole.
pub fn held_whole(hold: &Hold) -> Problem {
    let remedy = if hold.state() == State::Unknown {
        UNKNOWN_HOLD_REMEDY
    } else {
        "Wait until the GPU is idle. migdeck never ends a process."
    };
    Problem::new(
        Code::Held,
        format!("The whole GPU {}.", hold.predicate()),
        remedy,
    )
}

const UNKNOWN_HOLD_REMEDY: &str =
    "migdeck treats what it can't check as busy. Run `migdeck doctor` to find the cause.";

/// Explains why the demands can't be met even with nothing held.
fn broken_rule(board: &Board, space: SearchSpace<'_>, demands: &[Demand]) -> Problem {
    let mut places = Vec::new();
    // One item for each instance whose position the goal leaves open.
    let mut needed: Vec<&Profile> = Vec::new();
    for (demand, profile) in demands.iter().zip(&board.profiles) {
        if let Demand::Placed(wanted) = demand {
            for PlacedSplit { start, split } in wanted {
                if profile.starts.contains(start)
                    && space.placement(profile, *start).with_split(split).is_none()
                {
                    return illegal_split(space, profile, *start, split);
                }
                places.push(Place::new(&profile.name, *start));
            }
            continue;
        }
        let choices = demand.choices(space, profile);
        let fewest = choices.iter().map(|choice| choice.instances.len()).min();
        let count = match (fewest, demand) {
            (Some(fewest), _) => fewest,
            (None, Demand::ComputeSizes(sizes)) => {
                return illegal_split(space, profile, profile.starts[0], sizes);
            }
            (None, Demand::KeepExisting { .. }) => usize::from(profile.max_instances) + 1,
            (None, _) => 0,
        };
        needed.extend(std::iter::repeat_n(profile, count));
    }
    places.sort();
    if let Some(violation) = rules::check_places(board, &places).first() {
        return illegal_layout(board, violation);
    }

    let remedy = no_room_remedy(board, space.gpu, demands);
    if let Some(message) = slice_shortage(board, &needed) {
        return Problem::new(Code::DoesNotFit, message, remedy);
    }
    if let Some(violation) = rules::check_totals(board, &needed).first() {
        return illegal_layout(board, violation);
    }
    let names = text::list(needed.iter().map(|profile| &profile.name), "and");
    Problem::new(
        Code::DoesNotFit,
        format!("{names} don't fit on this GPU together."),
        remedy,
    )
}

/// A message if these instances need more compute slices or memory slices than the board has.
fn slice_shortage(board: &Board, needed: &[&Profile]) -> Option<String> {
    let shortage = |kind: &str, wanted: u32, available: u8| {
        (wanted > u32::from(available)).then(|| {
            format!("These instances need {wanted} {kind} slices, and this GPU has {available}.")
        })
    };
    let compute = needed
        .iter()
        .map(|profile| u32::from(profile.compute_slices))
        .sum();
    let memory = needed
        .iter()
        .map(|profile| u32::from(board.slice_of(profile.size)))
        .sum();
    shortage("compute", compute, board.compute_slices)
        .or_else(|| shortage("memory", memory, board.memory_slices()))
}

fn no_room_remedy(board: &Board, gpu: &Gpu, demands: &[Demand]) -> String {
    let is_request = demands
        .iter()
        .any(|demand| matches!(demand, Demand::KeepExisting { .. }));
    if !is_request {
        return "Ask for fewer or smaller instances.".into();
    }
    match slices::largest_that_fits(board, &gpu.layout()) {
        Some(largest) => format!(
            "Remove an instance first, or ask for {}, the largest that fits.",
            largest.name
        ),
        None => "Remove an instance first, or use another GPU.".into(),
    }
}

fn illegal_layout(board: &Board, violation: &rules::Violation) -> Problem {
    let (message, remedy) = violation.explain(board);
    Problem::new(Code::IllegalLayout, message, remedy)
}

fn illegal_split(space: SearchSpace<'_>, profile: &Profile, start: u8, sizes: &[u8]) -> Problem {
    let offered = super::full_splits(space.gpu, &Place::new(&profile.name, start));
    Problem::new(
        Code::IllegalLayout,
        format!("{} cannot hold {}.", profile.name, text::split(sizes)),
        format!(
            "One {} holds {}, or a part of such a split.",
            profile.name,
            text::list(offered.iter().map(|split| text::split(split)), "or")
        ),
    )
}
