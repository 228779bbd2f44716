//! Whether a layout is legal. This shares no search code with the planner, so that it can judge the planner.

use std::ops::Range;

use crate::{
    Board, ComputeInstance, Engines, Instance, Layout, LiveInstance, Place, Profile, text,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    UnknownProfile {
        profile: String,
    },
    NotAPlacement {
        place: Place,
    },
    Overlap {
        first: Place,
        second: Place,
    },
    TooMany {
        profile: String,
        count: usize,
        max: u8,
    },
    Engines {
        engine: &'static str,
        needed: u32,
        available: u32,
    },
    /// Never reported, since no supported driver has this rule. It stays for programs that match on it.
    #[doc(hidden)]
    FourBesideThree,
    NotAComputePlacement {
        place: Place,
        compute: ComputeInstance,
    },
    ComputeOverlap {
        place: Place,
        first: ComputeInstance,
        second: ComputeInstance,
    },
    TooManyCompute {
        place: Place,
        slices: u8,
        count: usize,
        max: u8,
    },
    ComputeSlices {
        place: Place,
        needed: u32,
        available: u8,
    },
}

/// Every rule that `layout` breaks. `live` supplies the driver's compute profiles of the instances that exist.
pub fn check(board: &Board, layout: &Layout, live: &[LiveInstance]) -> Vec<Violation> {
    let mut found = check_places(board, layout.places());
    for instance in layout.instances() {
        if let Some(profile) = board.profile(&instance.place.profile) {
            let existing = live.iter().find(|live| live.place == instance.place);
            check_compute(board, profile, instance, existing, &mut found);
        }
    }
    found
}

/// Every rule that instances at these places break, whatever is inside them.
pub fn check_places<'a>(
    board: &Board,
    places: impl IntoIterator<Item = &'a Place>,
) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut known: Vec<(&Place, &Profile)> = Vec::new();
    for place in places {
        let Some(profile) = board.profile(&place.profile) else {
            found.push(Violation::UnknownProfile {
                profile: place.profile.clone(),
            });
            continue;
        };
        if !profile.starts.contains(&place.start) {
            found.push(Violation::NotAPlacement {
                place: place.clone(),
            });
        }
        for (earlier, earlier_profile) in &known {
            if overlap(
                span(earlier.start, earlier_profile.size),
                span(place.start, profile.size),
            ) {
                found.push(Violation::Overlap {
                    first: (*earlier).clone(),
                    second: place.clone(),
                });
            }
        }
        known.push((place, profile));
    }
    found.extend(check_totals(
        board,
        &known
            .iter()
            .map(|(_, profile)| *profile)
            .collect::<Vec<_>>(),
    ));
    found
}

/// The rules that don't depend on positions.
pub fn check_totals(board: &Board, profiles: &[&Profile]) -> Vec<Violation> {
    let mut found = Vec::new();
    for profile in &board.profiles {
        let count = profiles
            .iter()
            .filter(|other| other.id == profile.id)
            .count();
        if count > profile.max_instances.into() {
            found.push(Violation::TooMany {
                profile: profile.name.clone(),
                count,
                max: profile.max_instances,
            });
        }
    }
    let used = profiles
        .iter()
        .fold(Engines::default(), |sum, profile| sum + profile.engines);
    for ((engine, needed), (_, available)) in used.named().into_iter().zip(board.engines.named()) {
        if needed > available {
            found.push(Violation::Engines {
                engine,
                needed,
                available,
            });
        }
    }
    found
}

fn check_compute(
    board: &Board,
    profile: &Profile,
    instance: &Instance,
    live: Option<&LiveInstance>,
    found: &mut Vec<Violation>,
) {
    let offered = live.map_or_else(
        || board.assumed_compute_profiles(profile),
        |live| live.compute_profiles.clone(),
    );
    let place = || instance.place.clone();
    let mut placed: Vec<(ComputeInstance, Range<u16>)> = Vec::new();
    for &compute in &instance.compute {
        let existing = live
            .and_then(|live| live.compute_at(compute))
            .map(|existing| existing.size);
        let listed = offered
            .iter()
            .find(|kind| kind.slices == compute.slices && kind.starts.contains(&compute.start));
        let Some(size) = existing.or(listed.map(|kind| kind.size)) else {
            found.push(Violation::NotAComputePlacement {
                place: place(),
                compute,
            });
            continue;
        };
        let covers = span(compute.start, size);
        for (first, _) in placed
            .iter()
            .filter(|(_, other)| overlap(other.clone(), covers.clone()))
        {
            found.push(Violation::ComputeOverlap {
                place: place(),
                first: *first,
                second: compute,
            });
        }
        placed.push((compute, covers));
    }
    for kind in &offered {
        let count = instance
            .compute
            .iter()
            .filter(|compute| compute.slices == kind.slices)
            .count();
        if count > kind.max_instances.into() {
            found.push(Violation::TooManyCompute {
                place: place(),
                slices: kind.slices,
                count,
                max: kind.max_instances,
            });
        }
    }
    let needed: u32 = instance
        .compute
        .iter()
        .map(|compute| u32::from(compute.slices))
        .sum();
    if needed > profile.compute_slices.into() {
        found.push(Violation::ComputeSlices {
            place: place(),
            needed,
            available: profile.compute_slices,
        });
    }
}

fn span(start: u8, size: u8) -> Range<u16> {
    u16::from(start)..u16::from(start) + u16::from(size)
}

fn overlap(a: Range<u16>, b: Range<u16>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Violation {
    /// The cause and the way out, a sentence each.
    pub fn explain(&self, board: &Board) -> (String, String) {
        let at = |place: &Place| text::place(Some(board), place);
        let other_split = || "Choose another split.".to_owned();
        match self {
            Self::UnknownProfile { profile } => (
                format!("This GPU has no profile {profile}."),
                format!("It offers {}.", text::list(board.profiles.iter().map(|profile| &profile.name), "and")),
            ),
            Self::NotAPlacement { place } => {
                let starts = board.profile(&place.profile).map(|profile| text::list(&profile.starts, "or"));
                (
                    format!("{} cannot start at {}.", place.profile, place.start),
                    format!("It can start at {}.", starts.unwrap_or_default()),
                )
            }
            Self::Overlap { first, second } => {
                (format!("{} overlaps {}.", at(first), at(second)), "Move or remove one of them.".into())
            }
            Self::TooMany { profile, count, max } => {
                (format!("This GPU takes at most {max} of {profile}, not {count}."), format!("Ask for {max} or fewer."))
            }
            Self::Engines { engine, needed, available } => (
                format!("These instances need {needed} {engine} engines, and this GPU has {available}."),
                "Use fewer profiles with media engines (+me, +me.all), or a -me profile beside them.".into(),
            ),
            Self::FourBesideThree => (
                "Drivers before 510 cannot put a 4g beside a 3g.".into(),
                "Upgrade the driver, or choose other profiles.".into(),
            ),
            Self::NotAComputePlacement { place, compute } => (
                format!("{} has no {}c compute instance at {}.", at(place), compute.slices, compute.start),
                other_split(),
            ),
            Self::ComputeOverlap { place, first, second } => (
                format!("A {}c and a {}c compute instance overlap in {}.", first.slices, second.slices, at(place)),
                other_split(),
            ),
            Self::TooManyCompute { place, slices, count, max } => (
                format!("{} takes at most {max} compute instances of {slices}c, not {count}.", at(place)),
                other_split(),
            ),
            Self::ComputeSlices { place, needed, available } => {
                (format!("{} has {available} compute slices, not {needed}.", at(place)), other_split())
            }
        }
    }
}
