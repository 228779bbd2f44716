//! What the self-test tries on a board.

use std::collections::BTreeSet;

use migdeck_shared::rules::{self, Violation};
use migdeck_shared::{Board, Gpu, Layout, Place, planner, slices, text};

pub enum Case {
    /// One instance, whole.
    Placement(Place),
    Split(Place, Vec<u8>),
    /// As many of one profile as migdeck says fit. `extra` overlaps none of them, and must be refused all the same.
    Fill {
        places: Vec<Place>,
        extra: Option<Place>,
    },
    /// `second` overlaps `first`, and must be refused.
    Overlap {
        first: Place,
        second: Place,
    },
    /// The two need more engines than the GPU has, so `second` must be refused.
    Engines {
        first: Place,
        second: Place,
    },
    /// Whether a session that is already open sees a new instance.
    OpenSession(Place),
    /// CUDA jobs in some of these.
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

/// `empty` has no instances, so that the splits are migdeck's prediction and not the driver's list.
pub fn all(empty: &Gpu, board: &Board) -> Vec<Case> {
    let places: Vec<Place> = board
        .profiles
        .iter()
        .flat_map(|profile| {
            profile
                .starts
                .iter()
                .map(|&start| Place::new(&profile.name, start))
        })
        .collect();
    let mut cases: Vec<Case> = places.iter().cloned().map(Case::Placement).collect();

    // Profiles of one size split alike, so each size is tried once.
    let mut sizes = BTreeSet::new();
    for profile in board
        .profiles
        .iter()
        .filter(|profile| sizes.insert(profile.compute_slices))
    {
        let place = Place::new(&profile.name, profile.starts[0]);
        let splits = planner::full_splits(empty, &place)
            .into_iter()
            .filter(|split| split.len() > 1);
        cases.extend(splits.map(|split| Case::Split(place.clone(), split)));
    }

    for profile in board
        .profiles
        .iter()
        .filter(|profile| profile.starts.len() > 1)
    {
        let filled = fill(board, &profile.name);
        let is_extra = |place: &&Place| {
            place.profile == profile.name && !overlaps(board, filled.iter().chain([*place]))
        };
        let extra = places.iter().find(is_extra).cloned();
        cases.push(Case::Fill {
            places: filled,
            extra,
        });
    }

    let pairs = || {
        places.iter().flat_map(|first| {
            places
                .iter()
                .map(move |second| [first.clone(), second.clone()])
        })
    };
    let overlapping =
        pairs().find(|pair| pair[0].profile != pair[1].profile && overlaps(board, pair));
    cases.extend(overlapping.map(|[first, second]| Case::Overlap { first, second }));
    let short_of_engines = pairs().find(|pair| lacks_only_engines(board, pair));
    cases.extend(short_of_engines.map(|[first, second]| Case::Engines { first, second }));

    cases.push(Case::OpenSession(places[0].clone()));
    cases.push(Case::Jobs(
        fill(board, &places[0].profile)
            .into_iter()
            .take(3)
            .collect(),
    ));
    cases
}

/// The most instances of one profile that the rules allow. There is always one.
fn fill(board: &Board, name: &str) -> Vec<Place> {
    let mut places: Vec<Place> = Vec::new();
    loop {
        let layout: Layout = places
            .iter()
            .map(|place| migdeck_shared::Instance {
                place: place.clone(),
                compute: Vec::new(),
            })
            .collect();
        match slices::free_places(board, &layout).find(|(profile, _)| profile.name == name) {
            Some((_, start)) => places.push(Place::new(name, start)),
            None if places.is_empty() => {
                // A driver may list a profile of which it allows none.
                let first_start = board.profile(name).map_or(0, |profile| profile.starts[0]);
                return vec![Place::new(name, first_start)];
            }
            None => return places,
        }
    }
}

fn overlaps<'a>(board: &Board, places: impl IntoIterator<Item = &'a Place>) -> bool {
    rules::check_places(board, places)
        .iter()
        .any(|violation| matches!(violation, Violation::Overlap { .. }))
}

fn lacks_only_engines(board: &Board, places: &[Place]) -> bool {
    let violations = rules::check_places(board, places);
    !violations.is_empty()
        && violations
            .iter()
            .all(|violation| matches!(violation, Violation::Engines { .. }))
}
