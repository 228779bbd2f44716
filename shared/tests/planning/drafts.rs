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
    draft.push(landing.edit);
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
    draft.push(Edit::remove(&before[0], &Place::new("2g.12gb", 0)));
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
    draft.push(Edit::remove(&idle, &place));
    draft.push(Edit::keep(&idle, &Layout::default(), &place));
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
    draft.push(Edit::remove(&gpus[0], &Place::new("1g.6gb", 0)));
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
