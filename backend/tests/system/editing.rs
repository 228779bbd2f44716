//! `migdeck gpu GPU create`, `destroy` and `split`.

use migdeck_shared::api::EntryKind;

use crate::daemon::Daemon;
use crate::rig::{Ran, Rig};

/// Runs a command line whose arguments have no spaces.
pub fn migdeck(rig: &Rig, line: &str) -> Ran {
    rig.migdeck(&line.split(' ').collect::<Vec<_>>())
}

/// The UUID of a compute instance. The instances are counted in the order of their starts.
pub fn mig_uuid(rig: &Rig, gpu: usize, instance: usize, compute: usize) -> String {
    let instances = &rig.json(&["status"])["nodes"][0]["gpus"][gpu]["instances"];
    instances[instance]["compute"][compute]["uuid"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn one_instance_is_created_split_and_destroyed_with_or_without_a_daemon() {
    for with_daemon in [false, true] {
        let rig = Rig::new(&["a100-40gb: 1g.5gb@0! 2g.10gb@2[1,1]"]);
        let _daemon = with_daemon.then(|| Daemon::start(&rig, &[]));
        assert_eq!(
            migdeck(&rig, "gpu 0 create 3g.20gb --reason class").succeeded(),
            "Created 3g.20gb at slices 4–7 on GPU 0.\n"
        );
        assert_eq!(rig.entries().pop().unwrap().reason.unwrap(), "class");
        migdeck(&rig, "gpu 0 split 5 2c,1c").succeeded();
        assert_eq!(rig.shown(0), "1g.5gb@0! 2g.10gb@2[1,1] 3g.20gb@4[2,1]");
        migdeck(&rig, "gpu 0 split 4 3c").succeeded();
        assert_eq!(rig.shown(0), "1g.5gb@0! 2g.10gb@2[1,1] 3g.20gb@4");
        migdeck(&rig, "gpu 0 destroy 6 7").succeeded();
        assert_eq!(rig.shown(0), "1g.5gb@0! 2g.10gb@2[1,1]");
        let calls = rig.calls();
        assert!(calls.iter().all(|call| call.contains("@4")), "{calls:?}");
    }
}

#[test]
fn create_finds_an_arrangement_whatever_the_order_of_the_profiles() {
    for (profiles, layout) in [
        ("3g.20gb 4g.20gb", "4g.20gb@0 3g.20gb@4"),
        ("1g.5gb 1g.5gb@6 4g.20gb", "4g.20gb@0 1g.5gb@4 1g.5gb@6"),
        (
            "9:0,14,nvidia.com/mig-1g.5gb.me",
            "3g.20gb@0 2g.10gb@4 1g.5gb+me@6",
        ),
    ] {
        let rig = Rig::new(&["a100-40gb"]);
        migdeck(&rig, &format!("gpu 0 create {profiles}")).succeeded();
        assert_eq!(rig.shown(0), layout);
    }
}

#[test]
fn create_never_destroys_or_moves_an_idle_instance_and_its_refusal_is_recorded() {
    let rig = Rig::new(&["a100-40gb: 1g.5gb@0", "a30: off", "t4"]);
    for (line, words) in [
        (
            "gpu 0 create 4g.20gb",
            "no room for 4g.20gb. The GPU already has 1g.5gb at slice 0",
        ),
        ("gpu 0 create 1g.5gb@0", "no room for 1g.5gb@0"),
        ("gpu 0 create 3g.20gb 3g.20gb", "together"),
        ("gpu 0 create 3g.20gb@1", "It can start at 0 or 4."),
        ("gpu 0 create 1c.3g.20gb", "is a compute instance"),
        ("gpu 0 create 99", "no profile with the id 99"),
        ("gpu 0,1 create 14", "`migdeck gpu 1 mode on`"),
        ("gpu 2 create 1g.5gb", "does not support MIG"),
    ] {
        migdeck(&rig, line).failed_with(&[words]);
    }
    assert_eq!(rig.calls().len(), 0);
    let kinds: Vec<EntryKind> = rig.entries().iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [EntryKind::Refusal; 8]);
}

#[test]
fn a_dry_run_shows_the_steps_and_changes_nothing_even_when_read_only() {
    let rig = Rig::new(&["a30: 2g.12gb@0"]);
    for (line, step) in [
        ("create 1g.6gb@3", "Create 1g.6gb at slice 3"),
        ("destroy 1", "Destroy 2g.12gb at slices 0–1"),
        ("split 0 1c + 1c", "1c + 1c"),
    ] {
        let out = migdeck(&rig, &format!("gpu 0 {line} --dry-run --read-only")).succeeded();
        assert!(out.contains(step), "{out}");
    }
    assert_eq!(rig.calls().len(), 0);
}

#[test]
fn destroy_and_split_refuse_what_is_busy_missing_or_ambiguous() {
    let rig = Rig::new(&["a100-40gb: 1g.5gb@0! 1g.5gb@1 3g.20gb@4[2!,1]"]);
    let part = mig_uuid(&rig, 0, 2, 1);
    for (line, words) in [
        ("destroy 0 1", "is busy"),
        ("destroy 1 2", "GPU 0 has no instance on slice 2"),
        ("destroy 1g.5gb", "Choose 1g.5gb@0 or 1g.5gb@1."),
        ("destroy 1g.6gb@1", "has no instance 1g.6gb@1"),
        (&format!("destroy {part}"), "one of 2 compute instances"),
        ("split 4 1c,1c,1c", "is busy"),
        ("split 4 2c,2c", "can't be split into 2c + 2c"),
        ("split 4 half", "Write it like 2c,1c."),
    ] {
        migdeck(&rig, &format!("gpu 0 {line}")).failed_with(&[words]);
    }
    assert_eq!(rig.calls().len(), 0);
}

#[test]
fn a_start_is_in_the_drivers_units_and_a_slice_is_as_status_numbers_it() {
    let rig = Rig::new(&["rtx-pro-6000"]);
    let out = migdeck(&rig, "gpu 0 create 1g.24gb@3 2g.48gb@6").succeeded();
    assert!(
        out.contains("1g.24gb at slice 1 and 2g.48gb at slices 2–3"),
        "{out}"
    );
    migdeck(&rig, "gpu 0 destroy 3").succeeded();
    assert_eq!(rig.shown(0), "1g.24gb@3");
}
