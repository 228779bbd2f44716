//! Why nothing fits: a smallest set of holds that is in the way, or the rule that the goal itself
//! breaks.

use super::demand::Demand;
use super::placement::Ground;
use super::search;
use crate::{
    Blocker, Board, Code, Gpu, Hold, Owner, Place, Problem, Profile, State, rules, slices, text,
};

pub(super) fn explain(board: &Board, ground: Ground<'_>, demands: &[Demand]) -> Problem {
    let fits_with =
        |pins: &[Blocker]| search::best(board, Ground { pins, ..ground }, demands).is_some();
    if !fits_with(&[]) {
        return broken_rule(
            board,
            Ground {
                pins: &[],
                ..ground
            },
            demands,
        );
    }
    let part = |bits: u32, chosen: bool| -> Vec<Blocker> {
        let pins = ground.pins.iter().enumerate();
        pins.filter(|(n, _)| (bits >> n & 1 == 1) == chosen)
            .map(|(_, pin)| pin.clone())
            .collect()
    };
    let mut sets: Vec<u32> = (1..1 << ground.pins.len()).collect();
    sets.sort_by_key(|bits| bits.count_ones());
    let smallest = sets.into_iter().find(|&bits| fits_with(&part(bits, false)));
    held(
        ground.gpu,
        smallest.map_or_else(|| ground.pins.to_vec(), |bits| part(bits, true)),
    )
}

/// The refusal for a change that these held instances are in the way of.
pub fn held(gpu: &Gpu, blockers: Vec<Blocker>) -> Problem {
    let mut sentences = Vec::new();
    let mut holds = Vec::new();
    for blocker in &blockers {
        let Some(instance) = gpu.instance(&blocker.place) else {
            continue;
        };
        let part = blocker
            .compute
            .filter(|_| instance.compute.len() > 1)
            .and_then(|compute| instance.compute_at(compute));
        let place = text::place(gpu.board.as_ref(), &blocker.place);
        let (subject, hold) = match part {
            Some(part) => (
                format!("A {}c compute instance in {place}", part.geometry.slices),
                Hold::foremost(part.holds.iter().chain(&instance.holds)),
            ),
            None => (place, Hold::foremost(instance.all_holds())),
        };
        if let Some(hold) = hold {
            sentences.push(format!("{subject} {}.", hold.predicate()));
            holds.push(hold);
        }
    }
    let remedy = match holds[..] {
        _ if holds.iter().any(|hold| hold.state() == State::Unknown) => CHECK_FIRST,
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
        CHECK_FIRST
    } else {
        "Wait until the GPU is idle. migdeck never ends a process."
    };
    Problem::new(
        Code::Held,
        format!("The whole GPU {}.", hold.predicate()),
        remedy,
    )
}

const CHECK_FIRST: &str =
    "Mend what keeps migdeck from checking (see `migdeck doctor`): doubt counts as busy.";

fn broken_rule(board: &Board, ground: Ground<'_>, demands: &[Demand]) -> Problem {
    let illegal = |violation: &rules::Violation| {
        let (message, remedy) = violation.explain(board);
        Problem::new(Code::IllegalLayout, message, remedy)
    };
    let mut places = Vec::new();
    let mut needed: Vec<&Profile> = Vec::new();
    for (demand, profile) in demands.iter().zip(&board.profiles) {
        let choices = demand.choices(ground, profile);
        let fewest = choices.iter().map(|choice| choice.instances.len()).min();
        let count = match demand {
            Demand::At(wanted) => {
                places.extend(
                    wanted
                        .iter()
                        .map(|(start, _)| Place::new(&profile.name, *start)),
                );
                let mut placeable = wanted
                    .iter()
                    .filter(|(start, _)| profile.starts.contains(start));
                if let Some((start, split)) = placeable.find(|(start, split)| {
                    ground.site(profile, *start).filled_with(split).is_none()
                }) {
                    return unsplittable(ground, profile, *start, split);
                }
                0
            }
            Demand::Pool(pool) if fewest.is_none() => {
                return unsplittable(ground, profile, profile.starts[0], pool);
            }
            Demand::Keep { .. } if fewest.is_none() => usize::from(profile.max_instances) + 1,
            _ => fewest.unwrap_or(0),
        };
        needed.extend(std::iter::repeat_n(profile, count));
    }
    places.sort();
    if let Some(violation) = rules::check_places(board, &places).first() {
        return illegal(violation);
    }

    let is_request = demands
        .iter()
        .any(|demand| matches!(demand, Demand::Keep { .. }));
    let remedy = match (
        is_request,
        slices::largest_that_fits(board, &ground.gpu.layout()),
    ) {
        (true, Some(largest)) => {
            format!(
                "Remove an instance first, or ask for {}, the largest that fits.",
                largest.name
            )
        }
        (true, None) => "Remove an instance first, or use another GPU.".to_owned(),
        (false, _) => "Ask for fewer or smaller instances.".to_owned(),
    };
    let sum = |part: &dyn Fn(&Profile) -> u8| {
        needed
            .iter()
            .map(|profile| u32::from(part(profile)))
            .sum::<u32>()
    };
    let totals = [
        (
            "compute",
            sum(&|profile| profile.compute_slices),
            board.compute_slices,
        ),
        (
            "memory",
            sum(&|profile| board.slice_of(profile.size)),
            board.memory_slices(),
        ),
    ];
    let message = match totals
        .into_iter()
        .find(|(_, wanted, there)| *wanted > u32::from(*there))
    {
        Some((kind, wanted, there)) => {
            format!("These instances need {wanted} {kind} slices, and this GPU has {there}.")
        }
        None => match rules::check_totals(board, &needed).first() {
            Some(violation) => return illegal(violation),
            None => format!(
                "No placement holds {} together.",
                text::list(needed.iter().map(|profile| &profile.name), "and")
            ),
        },
    };
    Problem::new(Code::DoesNotFit, message, remedy)
}

fn unsplittable(ground: Ground<'_>, profile: &Profile, start: u8, sizes: &[u8]) -> Problem {
    let offered = super::full_splits(ground.gpu, &Place::new(&profile.name, start));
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
