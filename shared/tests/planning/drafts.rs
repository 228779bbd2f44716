//! Drafts over a live layout that keeps changing.

use migdeck_shared::GpuUuid;
use migdeck_shared::draft::{Draft, DraggedInstance, DropRefusal, Edit};
use migdeck_shared::*;

use crate::support::*;

fn drop_on(
    draft: &mut Draft,
    gpus: &[Gpu],
    carried: &DraggedInstance,
    gpu: usize,
    slice: u8,
) -> Result<(), DropRefusal> {
    let landing = carried.over(&gpus[gpu], slice, gpus, &draft.replay(gpus))?;
    draft.push(landing.edit, gpus);
    Ok(())
}

fn drafted(draft: &Draft, gpus: &[Gpu], gpu: usize) -> String {
    draft.replay(gpus).layout_of(&gpus[gpu]).to_string()
}

#[test]
fn a_drop_on_idle_instances_stages_their_replacement() {
    let gpus = [gpu("a100-40gb", "1g.5gb@0 1g.5gb@1 3g.20gb@4!")];
    let mut draft = Draft::default();
    drop_on(
        &mut draft,
        &gpus,
        &DraggedInstance::from_palette("2g.10gb"),
        0,
        1,
    )
    .unwrap();
    assert_eq!(drafted(&draft, &gpus, 0), "2g.10gb@0 3g.20gb@4");
    draft.undo();
    assert_eq!(draft.replay(&gpus).plans, []);
    draft.redo();
    assert_eq!(
        GpuPlan::summarise(&draft.replay(&gpus).plans),
        "Destroy 2, create 1 on GPU 0"
    );
}

#[test]
fn an_illegal_drop_says_why_and_names_the_legal_starts() {
    let gpus = [gpu("a100-40gb", "1g.5gb@2!")];
    let objection = |profile: &str, slice| {
        let DropRefusal { cause, advice } = drop_on(
            &mut Draft::default(),
            &gpus,
            &DraggedInstance::from_palette(profile),
            0,
            slice,
        )
        .unwrap_err();
        format!("{cause} {advice}")
    };
    assert_eq!(
        objection("2g.10gb", 3),
        "1g.5gb at slice 2 is busy with python (PID 4242). 2g.10gb can start at slice 0 or 4."
    );
    assert_eq!(
        objection("2g.10gb", 7),
        "No 2g.10gb can cover slice 7. 2g.10gb can start at slice 0 or 4."
    );
    assert_eq!(
        objection("7g.40gb", 0),
        "1g.5gb at slice 2 is busy with python (PID 4242). 7g.40gb fits nowhere on GPU 0 now."
    );
    assert!(objection("1g.5gb", 2).starts_with("1g.5gb at slice 2 is busy"));
    assert_eq!(
        objection("3g.40gb", 4),
        "The Test has no 3g.40gb. The nearest is 3g.20gb."
    );
}

#[test]
fn slices_are_counted_in_slices_where_the_driver_counts_thirds() {
    let gpus = [gpu("rtx-pro-6000", "1g.24gb@0!")];
    let objection = drop_on(
        &mut Draft::default(),
        &gpus,
        &DraggedInstance::from_palette("2g.48gb"),
        0,
        1,
    )
    .unwrap_err();
    assert_eq!(objection.advice, "2g.48gb can start at slice 2.");
}

#[test]
fn a_drop_on_a_gpu_with_mig_off_enables_it_in_the_same_plan() {
    let gpus = [Gpu {
        mig: Some(Mig::settled(Mode::Off)),
        ..gpu("a30", "")
    }];
    let mut draft = Draft::default();
    drop_on(
        &mut draft,
        &gpus,
        &DraggedInstance::from_palette("2g.12gb"),
        0,
        0,
    )
    .unwrap();
    drop_on(
        &mut draft,
        &gpus,
        &DraggedInstance::from_palette("1g.6gb"),
        0,
        3,
    )
    .unwrap();
    let replay = draft.replay(&gpus);
    assert_eq!(
        GpuPlan::summarise(&replay.plans),
        "Enable MIG, create 2 on GPU 0"
    );
    assert_eq!(
        planner::plan(&gpus[0], &replay.request().gpus[0].target()).unwrap(),
        replay.plans[0]
    );
}

#[test]
fn a_move_between_gpus_carries_the_split_and_is_one_edit() {
    let mut gpus = [gpu("a30", "2g.12gb@0[1,1]"), gpu("a30", "")];
    gpus[1].id.uuid = "GPU-1".into();
    let carried = DraggedInstance {
        profile: "2g.12gb".into(),
        from: Some(("GPU-0".into(), Place::new("2g.12gb", 0))),
        split: Some(vec![1, 1]),
    };
    let mut draft = Draft::default();
    drop_on(&mut draft, &gpus, &carried, 1, 3).unwrap();
    assert_eq!(
        [drafted(&draft, &gpus, 0), drafted(&draft, &gpus, 1)],
        ["no instances", "2g.12gb@2[1c+1c]"]
    );
    draft.undo();
    assert_eq!(draft.replay(&gpus).plans, []);
}

#[test]
fn an_edit_that_the_live_layout_overtakes_is_a_conflict_and_the_others_stand() {
    let before = [gpu("a30", "2g.12gb@0")];
    let mut draft = Draft::default();
    draft.push(Edit::remove(&before[0], &Place::new("2g.12gb", 0)), &before);
    drop_on(
        &mut draft,
        &before,
        &DraggedInstance::from_palette("1g.6gb"),
        0,
        3,
    )
    .unwrap();

    let busy = [gpu("a30", "2g.12gb@0!")];
    let conflicts = draft.replay(&busy).conflicts;
    assert_eq!(
        conflicts
            .iter()
            .map(|c| (c.position, c.problem.code))
            .collect::<Vec<_>>(),
        [(0, Code::Held)]
    );
    assert_eq!(drafted(&draft, &busy, 0), "2g.12gb@0 1g.6gb@3");

    let taken = [gpu("a30", "2g.12gb@0 2g.12gb@2")];
    assert_eq!(
        draft.replay(&taken).conflicts[0].problem.code,
        Code::IllegalLayout
    );
    assert_eq!(
        drafted(&draft, &taken, 0),
        "2g.12gb@2",
        "someone else's new instance is never replaced unseen"
    );
    assert_eq!(draft.replay(&before).conflicts, []);
}

#[test]
fn edits_that_cancel_out_are_no_conflict() {
    let idle = gpu("a30", "2g.12gb@0");
    let place = Place::new("2g.12gb", 0);
    let mut draft = Draft::default();
    let gpus = [idle.clone()];
    draft.push(Edit::remove(&idle, &place), &gpus);
    draft.push(Edit::keep(&idle, &Layout::default(), &place), &gpus);
    assert_eq!(
        draft.replay(&[gpu("a30", "2g.12gb@0!")]),
        Default::default()
    );
}

#[test]
fn the_full_splits_are_the_known_ones() {
    let gpu = gpu("a100-40gb", "");
    let splits = |profile: &str| planner::full_splits(&gpu, &Place::new(profile, 0));
    assert_eq!(splits("1g.5gb"), [vec![1]]);
    assert_eq!(splits("3g.20gb"), [vec![3], vec![2, 1], vec![1, 1, 1]]);
    assert_eq!(
        splits("4g.20gb"),
        [vec![4], vec![2, 2], vec![2, 1, 1], vec![1, 1, 1, 1]]
    );
}

#[test]
fn applying_forgets_only_the_edits_that_were_in_the_plan() {
    let gpus = [gpu("a30", "1g.6gb@0!")];
    let mut draft = Draft::default();
    draft.push(Edit::remove(&gpus[0], &Place::new("1g.6gb", 0)), &gpus);
    drop_on(
        &mut draft,
        &gpus,
        &DraggedInstance::from_palette("1g.6gb"),
        0,
        1,
    )
    .unwrap();
    draft.mark_planned(&draft.replay(&gpus));
    drop_on(
        &mut draft,
        &gpus,
        &DraggedInstance::from_palette("1g.6gb"),
        0,
        3,
    )
    .unwrap();
    draft.forget(&GpuUuid::from("GPU-0"));
    assert_eq!(drafted(&draft, &[gpu("a30", "1g.6gb@0")], 0), "1g.6gb@3");
}

fn two_a30s(first: &str, second: &str) -> [Gpu; 2] {
    let mut gpus = [gpu("a30", first), gpu("a30", second)];
    gpus[1].id.uuid = "GPU-1".into();
    gpus[1].id.index = 1;
    gpus
}

fn picked_up(gpu: &Gpu, profile: &str, start: u8) -> DraggedInstance {
    DraggedInstance {
        from: Some((gpu.id.uuid.clone(), Place::new(profile, start))),
        ..DraggedInstance::from_palette(profile)
    }
}

/// The only conflict's message. Nothing else of the draft may be left.
fn only_conflict(draft: &Draft, gpus: &[Gpu]) -> String {
    let replay = draft.replay(gpus);
    assert_eq!((replay.plans.len(), replay.conflicts.len()), (0, 1));
    replay.conflicts[0].problem.message.clone()
}

#[test]
fn edits_that_change_nothing_are_dropped() {
    let gpus = [gpu("a30", "2g.12gb@0")];
    let profile = DraggedInstance::from_palette("2g.12gb");
    let mut draft = Draft::default();
    drop_on(&mut draft, &gpus, &profile, 0, 0).unwrap();
    assert_eq!(draft, Draft::default());

    drop_on(&mut draft, &gpus, &profile, 0, 2).unwrap();
    draft.push(Edit::remove(&gpus[0], &Place::new("2g.12gb", 2)), &gpus);
    assert_eq!(draft, Draft::default());
}

#[test]
fn a_move_or_a_split_of_an_instance_that_has_gone_is_a_conflict() {
    let gpus = [gpu("a30", "2g.12gb@0")];
    let mut moved = Draft::default();
    drop_on(&mut moved, &gpus, &picked_up(&gpus[0], "2g.12gb", 0), 0, 2).unwrap();
    let mut split = Draft::default();
    split.push(
        Edit::split(&gpus[0], &Place::new("2g.12gb", 0), vec![1, 1]),
        &gpus,
    );

    let mut replaced = gpus.clone();
    replaced[0].instances[0].generation += 1;
    for draft in [moved, split] {
        assert!(only_conflict(&draft, &[gpu("a30", "")]).contains("has been destroyed"));
        assert!(only_conflict(&draft, &replaced).contains("has been replaced"));
        assert!(only_conflict(&draft, &[gpu("a30", "2g.12gb@0[1]")]).contains("split differently"));
    }
}

#[test]
fn turning_mig_off_never_takes_a_later_instance_and_can_be_taken_back() {
    let gpus = [gpu("a30", "2g.12gb@0")];
    let mut draft = Draft::default();
    draft.push(
        Edit::set_mode(&gpus[0], &gpus[0].layout(), Mode::Off),
        &gpus,
    );
    assert_eq!(
        only_conflict(&draft, &[gpu("a30", "2g.12gb@0 1g.6gb@3")]),
        "1g.6gb at slice 3 has been created since this edit was made."
    );
    draft.take_back_mode(&gpus[0].id.uuid);
    assert_eq!(draft, Draft::default());
}

#[test]
fn a_move_waits_for_its_destination_and_cannot_go_both_ways() {
    let gpus = two_a30s("1g.6gb@0", "2g.12gb@2");
    let mut draft = Draft::default();
    drop_on(&mut draft, &gpus, &picked_up(&gpus[0], "1g.6gb", 0), 1, 0).unwrap();
    let plans = draft.replay(&gpus).plans;
    assert_eq!(plans[0].waits_for, [gpus[1].id.uuid.clone()]);
    assert!(plans[1].waits_for.is_empty());

    let refusal = drop_on(&mut draft, &gpus, &picked_up(&gpus[1], "2g.12gb", 2), 0, 2);
    assert!(refusal.unwrap_err().cause.contains("and the other way"));
}

#[test]
fn undoing_the_second_half_of_a_move_in_two_steps_keeps_the_instance() {
    let mut gpus = two_a30s("1g.6gb@0", "").to_vec();
    gpus.push(gpu("a30", ""));
    gpus[2].id.uuid = "GPU-2".into();
    let mut draft = Draft::default();
    for (from, to) in [(0, 1), (1, 2)] {
        drop_on(
            &mut draft,
            &gpus,
            &picked_up(&gpus[from], "1g.6gb", 0),
            to,
            0,
        )
        .unwrap();
    }
    assert_eq!(
        draft.replay(&gpus).plans[0].waits_for,
        [gpus[2].id.uuid.clone()]
    );
    draft.undo();
    assert_eq!(drafted(&draft, &gpus, 1), "1g.6gb@0");
}

#[test]
fn a_move_that_is_taken_back_leaves_nothing_behind() {
    let gpus = two_a30s("1g.6gb@0", "");
    let mut draft = Draft::default();
    for (from, to) in [(0, 1), (1, 0)] {
        drop_on(
            &mut draft,
            &gpus,
            &picked_up(&gpus[from], "1g.6gb", 0),
            to,
            0,
        )
        .unwrap();
    }
    assert_eq!(draft, Draft::default());
}
