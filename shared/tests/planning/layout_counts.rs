//! The numbers of layouts that NVIDIA publishes, or that follow from its tables, come out of
//! `rules`.

use migdeck_shared::rules::{Violation, check, check_places};
use migdeck_shared::*;

use crate::support::*;

/// Every set of places that breaks no rule but the one on engines.
fn layouts(board: &Board, keep: impl Fn(&Profile) -> bool) -> Vec<Vec<Place>> {
    let mut all = vec![vec![]];
    for profile in board.profiles.iter().filter(|profile| keep(profile)) {
        for &start in &profile.starts {
            let grown = all.iter().map(|layout: &Vec<Place>| {
                [&layout[..], &[Place::new(&profile.name, start)]].concat()
            });
            let legal: Vec<_> = grown
                .filter(|layout| {
                    check_places(board, layout)
                        .iter()
                        .all(|v| matches!(v, Violation::Engines { .. }))
                })
                .collect();
            all.extend(legal);
        }
    }
    all
}

#[test]
fn each_board_has_the_known_number_of_layouts() {
    for (key, total, broken_by_engines) in [
        ("a100-40gb", 2319, 0),
        ("a100-80gb", 2319, 0),
        ("h100-80gb-sxm", 2319, 0),
        ("a30", 84, 8),
        ("rtx-pro-6000", 1249, 532),
    ] {
        let board = board(key);
        let all = layouts(&board, |_| true);
        assert_eq!(all.len(), total, "{key}");
        assert_eq!(
            all.iter()
                .filter(|layout| !check_places(&board, *layout).is_empty())
                .count(),
            broken_by_engines,
            "{key}"
        );
    }
}

#[test]
fn the_full_layouts_of_the_classic_profiles_are_nvidias_published_ones() {
    for (key, published) in [("a100-40gb", 19), ("h100-80gb-sxm", 19), ("a30", 5)] {
        let all = layouts(&board(key), |profile| profile.index <= 4);
        let is_full = |layout: &&Vec<Place>| {
            !all.iter().any(|other| {
                other.len() > layout.len() && layout.iter().all(|place| other.contains(place))
            })
        };
        assert_eq!(all.iter().filter(is_full).count(), published, "{key}");
    }
}

#[test]
fn check_reports_every_violation_by_kind() {
    let gpu = gpu(
        "a100-40gb",
        "1g.5gb+me@0 1g.5gb+me@1 2g.10gb@1 4g.20gb@4[3,2]",
    );
    let found = check(gpu.board.as_ref().unwrap(), &gpu.layout(), &[]);
    let four = Place::new("4g.20gb", 4);
    for expected in [
        Violation::NotAPlacement {
            place: Place::new("2g.10gb", 1),
        },
        Violation::NotAPlacement {
            place: four.clone(),
        },
        Violation::Overlap {
            first: Place::new("1g.5gb+me", 1),
            second: Place::new("2g.10gb", 1),
        },
        Violation::TooMany {
            profile: "1g.5gb+me".into(),
            count: 2,
            max: 1,
        },
        Violation::Engines {
            engine: "JPEG",
            needed: 2,
            available: 1,
        },
        Violation::NotAComputePlacement {
            place: four.clone(),
            compute: ComputeInstance {
                start: 0,
                slices: 3,
            },
        },
        Violation::ComputeSlices {
            place: four,
            needed: 5,
            available: 4,
        },
    ] {
        assert!(
            found.contains(&expected),
            "{expected:?} is missing from {found:#?}"
        );
    }
}

#[test]
fn a_3c_takes_four_slots_on_every_board_but_the_ampere_ones() {
    for (key, profile, fits) in [
        ("a100-40gb", "7g.40gb", true),
        ("h100-80gb-sxm", "7g.80gb", false),
        ("h100-80gb-pcie", "7g.80gb", false),
        ("b200", "7g.180gb", false),
    ] {
        let empty = gpu(key, "");
        let place = Place::new(profile, 0);
        assert_eq!(
            planner::arrange(&empty, &place, &[3, 3, 1]).is_some(),
            fits,
            "{key}"
        );
        assert!(planner::arrange(&empty, &place, &[4, 3]).is_some(), "{key}");
    }
}

#[test]
fn stranded_slices_are_told_from_free_ones() {
    let draw = |key: &str, notation: &str| {
        let gpu = gpu(key, notation);
        let slices = slices::Slices::of(gpu.board.as_ref().unwrap(), &gpu.layout());
        let letter = |slice: &slices::Slice| match slice {
            slices::Slice::Taken(_) => '#',
            slices::Slice::Free => '.',
            slices::Slice::Stranded => 'x',
        };
        format!(
            "{} {}",
            String::from_iter(slices.memory.iter().map(letter)),
            String::from_iter(slices.compute.iter().map(letter))
        )
    };
    assert_eq!(draw("a100-40gb", "1g.5gb@6"), "......#x ......#");
    assert_eq!(draw("a100-40gb", "3g.20gb@0"), "####.... ###x...");
    assert_eq!(draw("a100-40gb", "3g.20gb@4"), "....#### ....###");
    assert_eq!(draw("rtx-pro-6000", "2g.48gb@6"), "..## ..##");
}
