//! Every list in an input is accepted up to its limit, and refused beyond it.

use migdeck_shared::api::{GpuRequest, PlanRequest, PresetChange};
use migdeck_shared::fleet::{FleetQuery, Geometry, Selector};
use migdeck_shared::limits::*;
use migdeck_shared::preset::{DeviceFilter, PresetEntry};
use migdeck_shared::probe::{Arrangement, Kernel, Measurement, Probe, Work};
use migdeck_shared::rules::Violation;
use migdeck_shared::*;

use crate::support::{board, exactly, gpu, request};

/// Asserts that `check` accepts a list of `limit` items and refuses a longer one, naming the limit.
#[track_caller]
fn assert_limit<T>(limit: usize, check: impl Fn(usize) -> Result<T, Problem>) {
    assert_eq!(check(limit).err(), None);
    assert_names_limit(check(limit + 1), limit);
}

#[track_caller]
fn assert_names_limit<T>(result: Result<T, Problem>, limit: usize) {
    let message = result.err().unwrap().message;
    assert!(
        message.ends_with(&format!("the limit is {limit}.")),
        "{message}"
    );
}

fn layout_goal(instances: usize, split: Option<Vec<u8>>) -> Goal {
    Goal::Layout {
        instances: vec![Wanted::new(Place::new("1g.5gb", 0), split); instances],
    }
}

fn counts_goal(profiles: usize) -> Goal {
    Goal::Counts {
        counts: (0..profiles)
            .map(|size| (format!("1g.{size}gb"), 0))
            .collect(),
    }
}

fn entry(goal: Goal) -> PresetEntry {
    PresetEntry {
        gpus: None,
        filters: Vec::new(),
        mode: Mode::On,
        goal,
    }
}

fn numbered_words(count: usize, separator: &str) -> String {
    let words: Vec<String> = (0..count).map(|number| format!("w{number}")).collect();
    words.join(separator)
}

#[test]
fn the_planner_refuses_an_over_long_goal() {
    let gpu = gpu("a100-40gb", "");
    for (goal, limit) in [
        (layout_goal(6000, None), MAX_INSTANCES),
        (layout_goal(1, Some(vec![1; 6000])), MAX_COMPUTE_INSTANCES),
        (counts_goal(6000), MAX_PROFILES),
    ] {
        let result = planner::plan(&gpu, &goal.into());
        assert_eq!(result.as_ref().unwrap_err().code, Code::IllegalLayout);
        assert_names_limit(result, limit);
    }
}

#[test]
fn a_preset_does_not_retry_an_over_long_layout_as_counts() {
    // As counts this layout is empty, which would destroy the GPU's instance.
    let entry = entry(layout_goal(6000, Some(Vec::new())));
    assert_names_limit(entry.plan(&gpu("a100-40gb", "3g.20gb@4")), MAX_INSTANCES);
}

#[test]
fn a_repeated_instance_within_the_limit_is_still_reported_as_an_overlap() {
    let target = exactly(&[("1g.5gb", 0); MAX_INSTANCES]);
    let problem = planner::plan(&gpu("a100-40gb", ""), &target).unwrap_err();
    assert_eq!(
        problem.message,
        "1g.5gb at slice 0 overlaps 1g.5gb at slice 0."
    );
}

#[test]
fn the_rules_report_one_overlap_for_each_instance_and_not_for_each_pair() {
    let board = board("a100-40gb");
    let place = Place::new("1g.5gb", 0);
    let violations = rules::check_places(&board, vec![&place; 1000]);
    let overlaps = violations
        .iter()
        .filter(|violation| matches!(violation, Violation::Overlap { .. }));
    assert_eq!(overlaps.count(), 999);

    let compute = vec![
        ComputeInstance {
            start: 0,
            slices: 1
        };
        1000
    ];
    let violations = rules::check(&board, &vec![Instance { place, compute }].into(), &[]);
    let overlaps = violations
        .iter()
        .filter(|violation| matches!(violation, Violation::ComputeOverlap { .. }));
    assert_eq!(overlaps.count(), 999);
}

#[test]
fn the_lists_of_a_plan_request_are_limited() {
    let check = |gpus: usize, goal: Goal| {
        let request = PlanRequest {
            gpus: vec![GpuRequest::new(&GpuId::default(), goal.into()); gpus],
            ..PlanRequest::default()
        };
        request.check_limits()
    };
    assert_limit(MAX_GPUS, |length| check(length, counts_goal(1)));
    assert_limit(MAX_PROFILES, |length| check(1, counts_goal(length)));
    assert_limit(MAX_INSTANCES, |length| check(1, layout_goal(length, None)));
    assert_limit(MAX_COMPUTE_INSTANCES, |length| {
        check(1, layout_goal(1, Some(vec![1; length])))
    });
}

#[test]
fn the_lists_of_a_preset_are_limited() {
    let check = |entries: Vec<PresetEntry>| {
        let change = PresetChange::Save {
            name: "mine".into(),
            entries,
            replace: false,
        };
        change.check_limits()
    };
    let small = entry(counts_goal(1));
    let filter = DeviceFilter {
        id: 1,
        subsystem_id: None,
    };
    assert_limit(MAX_PRESET_ENTRIES, |length| {
        check(vec![small.clone(); length])
    });
    assert_limit(MAX_INSTANCES, |length| {
        check(vec![entry(layout_goal(length, None))])
    });
    assert_limit(MAX_PRESET_GPUS, |length| {
        check(vec![PresetEntry {
            gpus: Some(vec![0; length]),
            ..small.clone()
        }])
    });
    assert_limit(MAX_DEVICE_FILTERS, |length| {
        check(vec![PresetEntry {
            filters: vec![filter; length],
            ..small.clone()
        }])
    });
}

#[test]
fn a_stored_preset_beyond_the_limits_can_still_be_read() {
    let stored = entry(layout_goal(1, Some(vec![1; MAX_COMPUTE_INSTANCES + 1])));
    let json = serde_json::to_string(&stored).unwrap();
    assert_eq!(serde_json::from_str::<PresetEntry>(&json).unwrap(), stored);
}

#[test]
fn selectors_searches_and_class_lists_are_limited() {
    assert_limit(MAX_SELECTOR_TERMS, |length| {
        Selector::parse(&numbered_words(length, ","))
    });
    assert_limit(MAX_SELECTOR_VALUES, |length| {
        Selector::parse(&format!("rack in ({})", numbered_words(length, ",")))
    });
    assert_limit(MAX_SEARCH_WORDS, |length| {
        let query = FleetQuery {
            text: Some(numbered_words(length, " ")),
            ..FleetQuery::default()
        };
        query.check_limits()
    });
    for separator in [",", "\n"] {
        assert_limit(MAX_USERS, |length| {
            names::parse_class_list(&numbered_words(length, separator))
        });
    }
}

#[test]
fn the_lists_of_a_probe_are_limited() {
    let check = |measurements: usize, rates: usize, notes: usize| {
        let measurement = Measurement {
            arrangement: Arrangement::Mps,
            device: "1g.5gb".into(),
            work: Work {
                kernel: Kernel::Gemm,
                size: 1024,
            },
            jobs: 1,
            beside: None,
            rates: vec![1.0; rates],
            sm_clock_mhz: None,
            was_throttled: None,
        };
        let probe = Probe {
            id: 0,
            at_ms: 0,
            gpu: GpuId::default(),
            driver_version: None,
            run_ms: 100,
            measurements: vec![measurement; measurements],
            notes: vec![String::new(); notes],
        };
        probe.check_limits()
    };
    assert_limit(MAX_MEASUREMENTS, |length| check(length, 1, 1));
    assert_limit(MAX_RATES, |length| check(1, length, 1));
    assert_limit(MAX_NOTES, |length| check(1, 1, length));
}

#[test]
fn the_lists_of_a_nodes_geometry_are_limited() {
    fn check(length: usize, repeat: fn(&mut Geometry, usize)) -> Result<(), Problem> {
        let node = Node {
            gpus: vec![gpu("a100-40gb", "1g.5gb@0")],
            ..Node::default()
        };
        let mut geometry = Geometry::of(&node);
        repeat(&mut geometry, length);
        geometry.check_limits()
    }
    fn fill<T: Clone>(list: &mut Vec<T>, length: usize) {
        list.resize(length, list[0].clone());
    }
    assert_limit(MAX_GPUS, |n| check(n, |node, n| fill(&mut node.gpus, n)));
    assert_limit(MAX_GPUS, |n| check(n, |node, n| fill(&mut node.boards, n)));
    assert_limit(MAX_PROFILES, |n| {
        check(n, |node, n| fill(&mut node.boards[0].profiles, n))
    });
    assert_limit(MAX_PLACEMENTS, |n| {
        check(n, |node, n| fill(&mut node.boards[0].profiles[0].starts, n))
    });
    assert_limit(MAX_INSTANCES, |n| {
        check(n, |node, n| fill(&mut node.gpus[0].instances, n))
    });
    assert_limit(MAX_COMPUTE_INSTANCES, |n| {
        check(n, |node, n| fill(&mut node.gpus[0].instances[0].compute, n))
    });
}

#[test]
fn a_very_long_profile_name_gives_a_short_error_or_warning() {
    let gpu = gpu("a100-40gb", "");
    let problem = planner::plan(&gpu, &request(&"x".repeat(800_000), false)).unwrap_err();
    assert!(problem.message.len() < 200);

    let near_name = format!("1g.6gb{}", " ".repeat(800_000));
    let plan = planner::plan(&gpu, &request(&near_name, false)).unwrap();
    assert!(plan.warnings[0].len() < 200);
}
