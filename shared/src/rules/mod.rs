//! Checks whether a layout is legal on a board.
//!
//! This module shares no search code with the planner, so that it can verify the planner's results.
//! Its time and memory grow only linearly with the size of the layout.

mod violation;

use std::collections::BTreeMap;

pub use violation::Violation;

use crate::{Board, ComputeProfile, Engines, Instance, Layout, LiveInstance, Place, Profile};

/// Every rule that `layout` breaks. `live` supplies the driver's compute profiles for the instances
/// that already exist.
pub fn check(board: &Board, layout: &Layout, live: &[LiveInstance]) -> Vec<Violation> {
    let mut violations = check_places(board, layout.places());
    for instance in layout.instances() {
        if let Some(profile) = board.profile(&instance.place.profile) {
            let existing = live.iter().find(|live| live.place == instance.place);
            let offered = match existing {
                Some(existing) => existing.compute_profiles.clone(),
                None => board.assumed_compute_profiles(profile),
            };
            violations.extend(check_compute_places(instance, &offered, existing));
            violations.extend(check_compute_totals(instance, &offered, profile));
        }
    }
    violations
}

/// Every rule that instances at these places break, whatever their compute instances are.
pub fn check_places<'a>(
    board: &Board,
    places: impl IntoIterator<Item = &'a Place>,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut profiles: Vec<&Profile> = Vec::new();
    let mut occupancy: Occupancy<&Place> = Occupancy::new();
    for place in places {
        let Some(profile) = board.profile(&place.profile) else {
            violations.push(Violation::UnknownProfile {
                profile: place.profile.clone(),
            });
            continue;
        };
        if !profile.starts.contains(&place.start) {
            violations.push(Violation::NotAPlacement {
                place: place.clone(),
            });
        }
        if let Some(earlier) = occupancy.insert(place, place.start, profile.size) {
            violations.push(Violation::Overlap {
                first: earlier.clone(),
                second: place.clone(),
            });
        }
        profiles.push(profile);
    }
    violations.extend(check_totals(board, &profiles));
    violations
}

/// The rules that don't depend on positions: the count of each profile, and the engines.
pub fn check_totals(board: &Board, profiles: &[&Profile]) -> Vec<Violation> {
    let mut violations = Vec::new();
    for profile in &board.profiles {
        let count = profiles
            .iter()
            .filter(|other| other.id == profile.id)
            .count();
        if count > profile.max_instances.into() {
            violations.push(Violation::TooMany {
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
            violations.push(Violation::Engines {
                engine,
                needed,
                available,
            });
        }
    }
    violations
}

fn check_compute_places(
    instance: &Instance,
    offered: &[ComputeProfile],
    live: Option<&LiveInstance>,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut occupancy = Occupancy::new();
    for &compute in &instance.compute {
        let existing_size = live
            .and_then(|live| live.compute_at(compute))
            .map(|existing| existing.size);
        let offered_size = offered
            .iter()
            .find(|kind| kind.slices == compute.slices && kind.starts.contains(&compute.start))
            .map(|kind| kind.size);
        let Some(size) = existing_size.or(offered_size) else {
            violations.push(Violation::NotAComputePlacement {
                place: instance.place.clone(),
                compute,
            });
            continue;
        };
        if let Some(earlier) = occupancy.insert(compute, compute.start, size) {
            violations.push(Violation::ComputeOverlap {
                place: instance.place.clone(),
                first: earlier,
                second: compute,
            });
        }
    }
    violations
}

fn check_compute_totals(
    instance: &Instance,
    offered: &[ComputeProfile],
    profile: &Profile,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    for kind in offered {
        let count = instance
            .compute
            .iter()
            .filter(|compute| compute.slices == kind.slices)
            .count();
        if count > kind.max_instances.into() {
            violations.push(Violation::TooManyCompute {
                place: instance.place.clone(),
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
        violations.push(Violation::ComputeSlices {
            place: instance.place.clone(),
            needed,
            available: profile.compute_slices,
        });
    }
    violations
}

/// Finds overlaps without comparing every pair, by remembering the first item on each unit.
struct Occupancy<T> {
    items: Vec<T>,
    /// For each placement unit that is covered, the index in `items` of the first item on it.
    first_on_unit: BTreeMap<u16, usize>,
}

impl<T: Copy> Occupancy<T> {
    fn new() -> Self {
        Self {
            items: Vec::new(),
            first_on_unit: BTreeMap::new(),
        }
    }

    /// Adds an item that covers `size` units from `start`. Returns the earliest item that it
    /// overlaps, if any.
    fn insert(&mut self, item: T, start: u8, size: u8) -> Option<T> {
        let index = self.items.len();
        self.items.push(item);
        let mut earliest = index;
        for unit in u16::from(start)..u16::from(start) + u16::from(size) {
            let first = *self.first_on_unit.entry(unit).or_insert(index);
            earliest = earliest.min(first);
        }
        (earliest < index).then(|| self.items[earliest])
    }
}
