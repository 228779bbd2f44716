//! The cases that the self-test tries, which depend on the board.

use std::collections::BTreeSet;

use migdeck_shared::rules::{self, Violation};
use migdeck_shared::{Board, Gpu, Instance, Layout, Place, planner, slices, text};

/// The job check needs one instance for a job, a second for a job on two, and one that stays idle.
const JOB_INSTANCES: usize = 3;

pub enum Case {
    /// One instance that is not split.
    Placement(Place),
    /// One instance with compute instances of these sizes.
    Split(Place, Vec<u8>),
    /// As many instances of one profile as migdeck predicts will fit. `extra` overlaps none of
    /// them, but exceeds the profile's limit, so it must be refused.
    Fill {
        places: Vec<Place>,
        extra: Option<Place>,
    },
    /// `second` overlaps `first`, and must be refused.
    Overlap { first: Place, second: Place },
    /// The two need more engines than the GPU has, so `second` must be refused.
    Engines { first: Place, second: Place },
    /// Whether a session that is already open sees a new instance.
    OpenSession(Place),
    /// Instances at these places, with CUDA jobs in some of them.
    Jobs(Vec<Place>),
}

impl Case {
    pub fn name(&self, board: &Board) -> String {
        let at = |place: &Place| text::place(Some(board), place);
        match self {
            Self::Placement(place) => format!("Create and destroy {}", at(place)),
            Self::Split(place, split) => {
                format!("Split {} into {}", place.profile, text::split(split))
            }
            Self::Fill { places, .. } => format!(
                "Fill the GPU with {} of {}",
                places.len(),
                places[0].profile
            ),
            Self::Overlap { first, second } => {
                format!("Refuse {}, which overlaps {}", at(second), at(first))
            }
            Self::Engines { first, second } => {
                format!(
                    "Refuse {} beside {}, for lack of engines",
                    second.profile, first.profile
                )
            }
            Self::OpenSession(_) => "Read a new instance in a session that was already open".into(),
            Self::Jobs(_) => "Run a CUDA job, and find its instance busy".into(),
        }
    }
}

/// Every case for a board. `empty` is the GPU without instances, so that the splits are migdeck's
/// prediction and not the driver's list.
pub fn all(empty: &Gpu, board: &Board) -> Vec<Case> {
    let mut places = Vec::new();
    for profile in &board.profiles {
        for &start in &profile.starts {
            places.push(Place::new(&profile.name, start));
        }
    }
    let mut cases: Vec<Case> = places.iter().cloned().map(Case::Placement).collect();
    cases.extend(split_cases(empty, board));
    cases.extend(fill_cases(board, &places));

    let overlapping = find_pair(&places, |first, second| {
        first.profile != second.profile && overlaps(board, [first, second])
    });
    if let Some((first, second)) = overlapping {
        cases.push(Case::Overlap { first, second });
    }
    let short_of_engines = find_pair(&places, |first, second| {
        lacks_only_engines(board, [first, second])
    });
    if let Some((first, second)) = short_of_engines {
        cases.push(Case::Engines { first, second });
    }

    cases.push(Case::OpenSession(places[0].clone()));
    let mut job_places = fill(board, &places[0].profile);
    job_places.truncate(JOB_INSTANCES);
    cases.push(Case::Jobs(job_places));
    cases
}

/// Profiles of one size can be split in the same ways, so each size is tried once.
fn split_cases(empty: &Gpu, board: &Board) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut seen_sizes = BTreeSet::new();
    for profile in &board.profiles {
        if !seen_sizes.insert(profile.compute_slices) {
            continue;
        }
        let place = Place::new(&profile.name, profile.starts[0]);
        for split in planner::full_splits(empty, &place) {
            if split.len() > 1 {
                cases.push(Case::Split(place.clone(), split));
            }
        }
    }
    cases
}

fn fill_cases(board: &Board, all_places: &[Place]) -> Vec<Case> {
    let mut cases = Vec::new();
    for profile in &board.profiles {
        if profile.starts.len() <= 1 {
            continue;
        }
        let places = fill(board, &profile.name);
        let extra = all_places
            .iter()
            .filter(|place| place.profile == profile.name)
            .find(|&place| !overlaps(board, places.iter().chain([place])))
            .cloned();
        cases.push(Case::Fill { places, extra });
    }
    cases
}

fn find_pair(
    places: &[Place],
    is_wanted: impl Fn(&Place, &Place) -> bool,
) -> Option<(Place, Place)> {
    places.iter().find_map(|first| {
        let second = places.iter().find(|second| is_wanted(first, second))?;
        Some((first.clone(), second.clone()))
    })
}

/// The places of as many instances of one profile as the rules allow. It is never empty.
fn fill(board: &Board, name: &str) -> Vec<Place> {
    let mut places = Vec::new();
    while let Some(place) = next_free_place(board, &places, name) {
        places.push(place);
    }
    // A driver may list a profile of which it allows no instance.
    if places.is_empty() {
        let first_start = board.profile(name).map_or(0, |profile| profile.starts[0]);
        places.push(Place::new(name, first_start));
    }
    places
}

fn next_free_place(board: &Board, taken: &[Place], name: &str) -> Option<Place> {
    let layout: Layout = taken
        .iter()
        .map(|place| Instance {
            place: place.clone(),
            compute: Vec::new(),
        })
        .collect();
    let (_, start) =
        slices::free_places(board, &layout).find(|(profile, _)| profile.name == name)?;
    Some(Place::new(name, start))
}

fn overlaps<'a>(board: &Board, places: impl IntoIterator<Item = &'a Place>) -> bool {
    rules::check_places(board, places)
        .iter()
        .any(|violation| matches!(violation, Violation::Overlap { .. }))
}

/// Whether the only rule that the two break is the GPU's number of engines.
fn lacks_only_engines(board: &Board, places: [&Place; 2]) -> bool {
    let violations = rules::check_places(board, places);
    !violations.is_empty()
        && violations
            .iter()
            .all(|violation| matches!(violation, Violation::Engines { .. }))
}
