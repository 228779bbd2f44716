//! Failures reported against other tools, and the planner's refusals word for word.

use migdeck_shared::planner::plan;
use migdeck_shared::*;

use crate::support::*;

fn after(gpu: &Gpu, target: &Target) -> String {
    plan(gpu, target).unwrap().after.layout.to_string()
}

#[test]
fn instances_that_the_goal_can_use_are_kept() {
    let plan = plan(
        &gpu("a100-40gb", "1g.5gb@0! 1g.5gb@1 2g.10gb@2 3g.20gb@4"),
        &counts(&[("1g.5gb", 7)]),
    )
    .unwrap();
    assert_eq!(
        plan.untouched().map(Place::to_string).collect::<Vec<_>>(),
        ["1g.5gb@0", "1g.5gb@1"]
    );
    assert_eq!(GpuPlan::summarise([&plan]), "Destroy 2, create 5 on GPU 0");
}

#[test]
fn a_swap_beside_a_busy_instance_does_not_name_it() {
    let plan = plan(
        &gpu("a100-40gb", "4g.20gb@0! 2g.10gb@4"),
        &counts(&[("4g.20gb", 1), ("1g.5gb", 1)]),
    )
    .unwrap();
    assert_eq!(
        steps(&plan),
        ["Destroy 2g.10gb at slices 4–5", "Create 1g.5gb at slice 6"]
    );
}

#[test]
fn a_profile_of_another_board_is_refused_with_the_nearest() {
    let refusal = plan(&gpu("a100-80gb", "3g.40gb@4"), &counts(&[("2g.10gb", 1)])).unwrap_err();
    assert_eq!(refusal.code, Code::UnknownProfile);
    assert!(
        refusal.remedy.starts_with("The nearest is 2g.20gb."),
        "{refusal}"
    );
}

#[test]
fn a_set_that_fits_only_one_way_is_found() {
    let target = counts(&[("3g.20gb", 1), ("2g.10gb", 1), ("1g.5gb", 2)]);
    assert_eq!(
        after(&gpu("a100-40gb", ""), &target),
        "1g.5gb@0 1g.5gb@1 2g.10gb@2 3g.20gb@4"
    );
    assert_eq!(
        after(
            &gpu("a100-40gb", ""),
            &counts(&[("4g.20gb", 1), ("3g.20gb", 1)])
        ),
        "4g.20gb@0 3g.20gb@4"
    );
}

#[test]
fn a_refusal_names_the_smallest_set_of_holds() {
    let refusal = plan(
        &gpu("a100-80gb", "1g.10gb@0! 1g.10gb@1! 1g.10gb@5!"),
        &request("3g.40gb", false),
    )
    .unwrap_err();
    assert_eq!(
        refusal.message,
        "1g.10gb at slice 5 is busy with python (PID 4242)."
    );
    assert_eq!(
        refusal
            .blockers
            .iter()
            .map(|blocker| blocker.place.to_string())
            .collect::<Vec<_>>(),
        ["1g.10gb@5"]
    );
}

#[test]
fn a_request_moves_an_idle_instance_out_of_the_way() {
    let plan = plan(
        &gpu("a100-80gb", "1g.10gb@0! 1g.10gb@1! 1g.10gb@5"),
        &request("3g.40gb", false),
    )
    .unwrap();
    assert_eq!(
        steps(&plan),
        [
            "Destroy 1g.10gb at slice 5",
            "Create 1g.10gb at slice 2",
            "Create 3g.40gb at slices 4–7"
        ]
    );
    assert_eq!(plan.granted, Some(Place::new("3g.40gb", 4)));
}

#[test]
fn a_moved_instance_keeps_its_split() {
    let moved = after(
        &gpu("a100-40gb", "2g.10gb@0[1,1]"),
        &request("4g.20gb", false),
    );
    assert_eq!(moved, "4g.20gb@0 2g.10gb@4[1c+1c]");
}

#[test]
fn small_requests_leave_room_for_large_ones() {
    let board = board("a100-40gb");
    let mut layout = Layout::default();
    for profile in ["1g.5gb", "2g.10gb", "4g.20gb"] {
        let plan = plan(&gpu_with(&board, &layout), &request(profile, false)).unwrap();
        assert_eq!(plan.steps.len(), 1, "{profile} needed a move");
        layout = plan.after.layout;
    }
}

#[test]
fn on_demand_the_best_place_is_worth_an_idle_instance() {
    let gpu = gpu("a100-40gb", "3g.20gb@4");
    assert_eq!(after(&gpu, &request("1g.5gb", false)), "1g.5gb@0 3g.20gb@4");
    assert_eq!(after(&gpu, &request("1g.5gb", true)), "1g.5gb@6");
}

#[test]
fn names_are_read_as_other_tools_write_them() {
    let gpu = gpu("a100-80gb", "");
    for (name, warnings) in [
        ("7g.80gb", 0),
        ("MIG 7G.80GB", 0),
        ("7c.7g.80gb", 0),
        ("7g.79gb", 1),
    ] {
        let plan = plan(&gpu, &counts(&[(name, 1)])).unwrap();
        assert_eq!(
            (plan.after.layout.to_string().as_str(), plan.warnings.len()),
            ("7g.80gb@0", warnings),
            "{name}"
        );
    }
    for name in [
        "",
        "7g",
        "7g.80",
        "0c.7g.80gb",
        "7g.80gb+",
        "7g.80gbme",
        "999g.1gb",
    ] {
        assert_eq!(
            plan(&gpu, &counts(&[(name, 1)])).unwrap_err().code,
            Code::UnknownProfile,
            "{name:?}"
        );
    }
}

#[test]
fn a_size_is_matched_by_real_memory_not_by_name() {
    let board = board("a100-40gb");
    let chosen = |size: &str| {
        board
            .smallest_with_memory(names::parse_memory(size).unwrap())
            .map(|profile| profile.name.as_str())
    };
    assert_eq!(chosen("5120 MiB"), Some("1g.10gb"));
    assert_eq!(chosen("5G"), Some("1g.5gb"));
    assert_eq!(chosen("41 GiB"), None);
}

#[test]
fn a_size_is_read_exactly_and_rounded_up() {
    for (written, mib) in [
        ("9.75Gi", 9984),
        (".5 GiB", 512),
        ("10.", 9537),
        ("1.048576 MB", 1),
        ("1.048577mb", 2),
    ] {
        assert_eq!(names::parse_memory(written), Ok(mib), "{written}");
    }
    for written in [
        "lots",
        "",
        ".",
        "0.0G",
        "1.2.3",
        "-1G",
        "1e3",
        &"9".repeat(16),
        &"9".repeat(50),
    ] {
        assert!(names::parse_memory(written).is_err(), "{written}");
    }
}

#[test]
fn compute_instances_are_counted_into_as_few_instances_as_hold_them() {
    let empty = gpu("a30", "");
    assert_eq!(
        after(&empty, &counts(&[("1c.4g.24gb", 4)])),
        "4g.24gb@0[1c+1c+1c+1c]"
    );
    assert_eq!(
        after(&empty, &counts(&[("1c.2g.12gb", 2)])),
        "2g.12gb@0[1c+1c]"
    );
    assert_eq!(
        after(&empty, &counts(&[("1c.2g.12gb", 4)])),
        "2g.12gb@0[1c+1c] 2g.12gb@2[1c+1c]"
    );
}

#[test]
fn idle_siblings_of_a_busy_compute_instance_may_change() {
    let gpu = gpu("a100-40gb", "4g.20gb@0[2!,1,1]");
    let merged = plan(&gpu, &counts(&[("2c.4g.20gb", 2)])).unwrap();
    assert_eq!(merged.after.layout.to_string(), "4g.20gb@0[2c+2c]");
    assert_eq!(
        GpuPlan::summarise([&merged]),
        "Destroy 2, create 1 on GPU 0"
    );
    let refusal = plan(&gpu, &counts(&[("4g.20gb", 1)])).unwrap_err();
    assert_eq!(
        refusal.message,
        "A 2c compute instance in 4g.20gb at slices 0–3 is busy with python (PID 4242)."
    );
}

#[test]
fn the_drivers_compute_placements_outrank_the_assumed_ones() {
    let mut gpu = gpu("a100-40gb", "3g.20gb@4");
    gpu.instances[0].compute_profiles[1].starts = vec![1];
    assert_eq!(
        after(&gpu, &counts(&[("2c.3g.20gb", 1), ("1c.3g.20gb", 1)])),
        "3g.20gb@4[1c+2c]"
    );
}

#[test]
fn a_half_made_instance_is_completed() {
    let plan = plan(&gpu("a100-40gb", "3g.20gb@4[]"), &counts(&[("3g.20gb", 1)])).unwrap();
    assert_eq!(
        steps(&plan),
        ["Create a 3c compute instance in 3g.20gb at slices 4–7"]
    );
}

#[test]
fn a_goal_that_breaks_a_rule_is_told_which() {
    for (key, target, message) in [
        (
            "a100-40gb",
            counts(&[("1g.5gb", 8)]),
            "This GPU can have at most 7 of 1g.5gb, not 8.",
        ),
        (
            "a100-40gb",
            counts(&[("1g.5gb", u32::MAX)]),
            "This GPU can have at most 7 of 1g.5gb, not 4294967295.",
        ),
        (
            "a100-40gb",
            counts(&[("4g.20gb", 1), ("2g.10gb", 2)]),
            "These instances need 8 compute slices, and this GPU has 7.",
        ),
        (
            "a100-40gb",
            counts(&[("3g.20gb", 2), ("1g.5gb", 1)]),
            "These instances need 9 memory slices, and this GPU has 8.",
        ),
        (
            "a100-40gb",
            counts(&[("3c.4g.20gb", 1)]),
            "4g.20gb cannot hold 3c.",
        ),
        (
            "a100-40gb",
            counts(&[("9c.4g.20gb", 1)]),
            "4g.20gb cannot hold 9c.",
        ),
        (
            "a30",
            counts(&[("1g.6gb+me", 1), ("2g.12gb+me", 1)]),
            "These instances need 2 JPEG engines, and this GPU has 1.",
        ),
        (
            "a100-40gb",
            exactly(&[("2g.10gb", 1)]),
            "2g.10gb cannot start at 1.",
        ),
        (
            "a100-40gb",
            exactly(&[("7g.40gb", 255)]),
            "7g.40gb cannot start at 255.",
        ),
        (
            "a100-40gb",
            exactly(&[("1g.5gb", 1), ("1g.5gb", 1)]),
            "1g.5gb at slice 1 overlaps 1g.5gb at slice 1.",
        ),
        (
            "a100-40gb",
            exactly(&[("3g.20gb", 0), ("2g.10gb", 2)]),
            "3g.20gb at slices 0–3 overlaps 2g.10gb at slices 2–3.",
        ),
    ] {
        assert_eq!(plan(&gpu(key, ""), &target).unwrap_err().message, message);
    }
    let overlapping = plan(
        &gpu("a100-40gb", "1g.5gb@1"),
        &exactly(&[("1g.5gb", 1), ("1g.5gb", 1)]),
    )
    .unwrap_err();
    assert_eq!(overlapping.code, Code::IllegalLayout);
}

#[test]
fn mode_changes_only_when_named_and_never_under_a_hold() {
    let mut off = Gpu {
        mig: Some(Mig::settled(Mode::Off)),
        ..gpu("a30", "")
    };
    let goal = exactly(&[("2g.12gb", 0)]);
    assert_eq!(plan(&off, &goal).unwrap_err().code, Code::MigOff);
    let enable = Target {
        mode: Some(Mode::On),
        ..goal
    };
    assert_eq!(
        steps(&plan(&off, &enable).unwrap()),
        ["Enable MIG", "Create 2g.12gb at slices 0–1"]
    );
    off.holds.push(process());
    assert_eq!(
        plan(&off, &enable).unwrap_err().message,
        "The whole GPU is busy with python (PID 4242)."
    );

    let disable = Target {
        mode: Some(Mode::Off),
        goal: None,
    };
    assert_eq!(
        steps(&plan(&gpu("a30", "1g.6gb@3"), &disable).unwrap()),
        ["Destroy 1g.6gb at slice 3", "Disable MIG"]
    );
    assert_eq!(
        plan(&gpu("a30", "1g.6gb@3!"), &disable).unwrap_err().code,
        Code::Held
    );
}

#[test]
fn a_pending_mode_can_be_cancelled_even_while_the_gpu_is_busy() {
    let armed = Gpu {
        mig: Some(Mig {
            current: Mode::Off,
            pending: Mode::On,
        }),
        holds: vec![process()],
        ..gpu("a30", "")
    };
    let plan = plan(
        &armed,
        &Target {
            mode: Some(Mode::Off),
            goal: None,
        },
    )
    .unwrap();
    assert_eq!(plan.steps, [Step::CancelPendingMode { mode: Mode::Off }]);
}

#[test]
fn doubt_counts_as_busy() {
    let mut gpu = gpu("a30", "2g.12gb@0");
    gpu.instances[0].holds.push(Hold::Unknown {
        cause: "the process list failed".into(),
    });
    let refusal = plan(&gpu, &counts(&[])).unwrap_err();
    assert_eq!(
        refusal.message,
        "2g.12gb at slices 0–1 could not be checked (the process list failed)."
    );
}

#[test]
fn only_the_boot_the_mode_and_the_layout_change_a_revision() {
    let revision = |boot: &str, gpu: &Gpu| Revision::of(boot, &gpu.shape());
    let idle = gpu("a30", "2g.12gb@0[1]");
    assert_eq!(
        revision("a", &idle),
        revision("a", &gpu("a30", "2g.12gb@0[1!]"))
    );
    let mut shifted = idle.clone();
    shifted.instances[0].compute[0].geometry.start = 1;
    let armed = Gpu {
        mig: Some(Mig {
            current: Mode::On,
            pending: Mode::Off,
        }),
        ..idle.clone()
    };
    for other in [
        revision("b", &idle),
        revision("a", &shifted),
        revision("a", &armed),
        revision("a", &gpu("a30", "2g.12gb@0")),
    ] {
        assert_ne!(revision("a", &idle), other);
    }
}
