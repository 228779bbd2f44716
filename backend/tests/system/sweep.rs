//! Every fault at every changing call of several changes. Each run must end in the old layout, the
//! wanted one, or a partial that says why, with an audit log that agrees with the machine.

use std::time::Duration;

use migdeck::node::driver::nvml::Nvml;
use migdeck::service::Service;
use migdeck_shared::api::*;
use migdeck_shared::{Code, Shape};
use migdeck_sim::{Effect, Fault, code, scene};

use crate::daemon::Daemon;
use crate::rig::*;

struct Change {
    board: &'static str,
    before: &'static str,
    /// As a mig-parted entry.
    wanted: &'static str,
    after: &'static str,
    calls: u32,
}

const CHANGES: [Change; 6] = [
    Change {
        board: "a100-40gb",
        before: "2g.10gb@0 2g.10gb@2[1,1] 3g.20gb@4!",
        wanted: "true, mig-devices: {4g.20gb: 1, 3g.20gb: 1}",
        after: "4g.20gb@0 3g.20gb@4!",
        calls: 7,
    },
    Change {
        board: "a30",
        before: "4g.24gb@0[2!,1,1]",
        wanted: "true, mig-devices: {2c.4g.24gb: 2}",
        after: "4g.24gb@0[2!,2]",
        calls: 3,
    },
    Change {
        board: "a30",
        before: "off",
        wanted: "true, mig-devices: {1c.2g.12gb: 2, 2g.12gb: 1}",
        after: "2g.12gb@0[1,1] 2g.12gb@2",
        calls: 6,
    },
    Change {
        board: "gb200",
        before: "1g.47gb@0 3g.93gb@4[]",
        wanted: "false",
        after: "off",
        calls: 4,
    },
    Change {
        board: "rtx-pro-6000",
        before: "1g.24gb@0! 2g.48gb@6",
        wanted: "true, mig-devices: {1g.24gb: 2, 1g.24gb+gfx: 1}",
        after: "1g.24gb@0! 1g.24gb@3 1g.24gb+gfx@6",
        calls: 6,
    },
    Change {
        board: "h100-80gb-sxm",
        before: "4g.40gb@0! 3g.40gb@4",
        wanted: "true, mig-devices: {4g.40gb: 1, 2c.3g.40gb: 1, 1c.3g.40gb: 1}",
        after: "4g.40gb@0! 3g.40gb@4[2,1]",
        calls: 3,
    },
];

impl Change {
    fn rig(&self) -> Rig {
        let rig = Rig::new(&[
            &format!("{}: {}", self.board, self.before),
            "a30: 2g.12gb@0! 1g.6gb@3",
        ]);
        rig.config(&[&format!("devices: [0], mig-enabled: {}", self.wanted)]);
        rig
    }

    fn request(&self) -> GpuRequest {
        ask(
            0,
            &format!(
                "{} {}",
                if self.after == "off" { "" } else { "on" },
                self.after.replace('!', "")
            ),
        )
    }

    /// Checks what must hold after any run, and gives the entry.
    #[track_caller]
    fn judge(&self, rig: &Rig, run: &str) -> Entry {
        let context = format!(
            "{} -> {}, {run}: {:?}",
            self.before,
            self.after,
            rig.calls()
        );
        let [entry] = &rig.entries()[..] else {
            panic!("{context}: {:#?}", rig.entries())
        };
        let (stands, read): (String, Shape) = (
            rig.shown(0).replace('!', ""),
            rig.service().state().unwrap().nodes[0].gpus[0].shape(),
        );
        assert_eq!(
            entry.change.as_ref().unwrap().result.as_ref(),
            Some(&read),
            "{context}"
        );
        match entry.outcome.unwrap() {
            Outcome::Applied => assert_eq!(stands, self.after.replace('!', ""), "{context}"),
            Outcome::RolledBack => assert_eq!(stands, self.before.replace('!', ""), "{context}"),
            Outcome::Partial => {
                let message = &entry.problem.as_ref().unwrap().message;
                assert!(
                    message.contains("could not be undone")
                        && message.ends_with(&format!("The GPU now has: {read}.")),
                    "{context}: {message}"
                );
            }
            Outcome::Refused => panic!("{context}: {entry:#?}"),
        }
        assert!(
            rig.shown(0).matches('!').count() >= self.before.matches('!').count(),
            "{context}"
        );
        assert!(
            rig.simulator
                .calls()
                .unwrap()
                .iter()
                .all(|call| call.gpu == 0 && !(call.busy && call.call.name() == "destroy_instance")),
            "{context}"
        );
        entry.clone()
    }
}

fn at_each_call(run: impl Fn(&Change, u32)) {
    CHANGES
        .iter()
        .for_each(|change| (0..change.calls).for_each(|call| run(change, call)));
}

fn with_faults(change: &Change, faults: &[Fault]) -> Entry {
    let rig = change.rig();
    faults.iter().for_each(|fault| rig.fault(fault.clone()));
    crate::rig::change(&rig.service(), &[change.request()]);
    change.judge(&rig, &format!("{faults:?}"))
}

#[test]
fn the_sweep_knows_how_many_calls_each_change_takes() {
    for change in &CHANGES {
        let rig = change.rig();
        rig.migdeck(&["apply", "-f", "config.yaml"]).succeeded();
        assert_eq!(
            (
                change.judge(&rig, "no fault").outcome,
                rig.calls().len() as u32
            ),
            (Some(Outcome::Applied), change.calls)
        );
    }
}

#[test]
fn a_call_that_fails_or_does_nothing_is_undone() {
    at_each_call(|change, call| {
        for effect in [Effect::Fail(code::UNKNOWN), Effect::Ignore] {
            assert_eq!(
                with_faults(change, &[Fault::at(call, effect)]).outcome,
                Some(Outcome::RolledBack)
            );
        }
    });
}

#[test]
fn a_call_that_is_in_use_is_tried_again_if_it_destroys_and_is_otherwise_undone() {
    at_each_call(|change, call| {
        let rig = change.rig();
        rig.fault(Fault::at(call, Effect::Fail(code::IN_USE)));
        crate::rig::change(&rig.service(), &[change.request()]);
        let is_destroy = rig.calls()[call as usize].contains("destroy");
        let expected = if is_destroy {
            Outcome::Applied
        } else {
            Outcome::RolledBack
        };
        assert_eq!(change.judge(&rig, "in use once").outcome, Some(expected));
    });
}

#[test]
fn a_destroy_that_stays_in_use_is_undone() {
    // Each run waits out the retries, so they run side by side.
    std::thread::scope(|scope| {
        for change in &CHANGES {
            for call in 0..change.calls {
                let stays = Fault {
                    times: 6,
                    ..Fault::at(call, Effect::Fail(code::IN_USE))
                };
                scope.spawn(move || {
                    let rehearsal = change.rig();
                    crate::rig::change(&rehearsal.service(), &[change.request()]);
                    if rehearsal.calls()[call as usize].contains("destroy") {
                        assert_eq!(
                            with_faults(change, &[stays]).outcome,
                            Some(Outcome::RolledBack)
                        );
                    }
                });
            }
        }
    });
}

#[test]
fn an_undo_that_fails_too_is_partial_and_names_the_call() {
    at_each_call(|change, call| {
        let entry = with_faults(
            change,
            &[Fault {
                times: 99,
                ..Fault::at(call, Effect::Fail(code::UNKNOWN))
            }],
        );
        assert_eq!(
            entry.outcome,
            Some(if call == 0 {
                Outcome::RolledBack
            } else {
                Outcome::Partial
            })
        );
        assert_eq!(
            entry
                .problem
                .unwrap()
                .message
                .matches("failed with NVML error 999")
                .count(),
            if call == 0 { 1 } else { 2 }
        );
    });
}

#[test]
fn a_process_that_arrives_midway_is_left_alone_and_named() {
    let partials = std::cell::Cell::new(0);
    at_each_call(|change, call| {
        let arrives = Fault::at(call, Effect::ProcessesArrive);
        for faults in [
            vec![arrives.clone()],
            vec![arrives, Fault::at(call + 1, Effect::Fail(code::UNKNOWN))],
        ] {
            let entry = with_faults(change, &faults);
            if entry.outcome == Some(Outcome::Partial) {
                assert!(
                    entry
                        .problem
                        .as_ref()
                        .unwrap()
                        .message
                        .contains("is busy with latecomer"),
                    "{:?}",
                    entry.problem
                );
                partials.set(partials.get() + 1);
            }
        }
    });
    assert!(partials.get() > 0);
}

#[test]
fn a_full_disk_stops_neither_a_change_nor_its_undo_and_the_record_follows() {
    at_each_call(|change, call| {
        for then_fails in [false, true] {
            let rig = change.rig();
            rig.fault(Fault::at(call, Effect::Stall { after_work: true }));
            if then_fails {
                rig.fault(Fault::at(call + 1, Effect::Fail(code::UNKNOWN)));
            }
            let node = rig.node(rig.simulated());
            let service = node.services.for_actor(actor(Role::Admin));
            let id = service
                .apply(
                    &plan(&service, &[change.request()]).unwrap().id,
                    &ApplyRequest::default(),
                )
                .unwrap()
                .id;
            eventually("the call", || rig.is_stalled().then_some(()));
            let disk = rusqlite::Connection::open(rig.path("data/migdeck.db")).unwrap();
            let each_table = |sql: &str| {
                ["audit", "journal", "baselines"]
                    .iter()
                    .for_each(|table| disk.execute_batch(&sql.replace("{}", table)).unwrap())
            };
            each_table(
                "CREATE TRIGGER full_{} BEFORE INSERT ON {} BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END",
            );
            rig.edit(|machine| machine.stalled = false);

            let expected = if then_fails && call + 1 < change.calls {
                Outcome::RolledBack
            } else {
                Outcome::Applied
            };
            assert_eq!(
                (service.wait(&id).unwrap().outcome, rig.entries().len()),
                (Some(expected), 0)
            );
            assert_eq!(
                node.reconciler.run(&[], Duration::ZERO).unwrap_err().code,
                Code::Store
            );
            each_table("DROP TRIGGER full_{}");
            node.reconciler
                .run(&service.state().unwrap().nodes[0].gpus, Duration::ZERO)
                .unwrap();
            assert_eq!(change.judge(&rig, "a full disk").outcome, Some(expected));
        }
    });
}

const APPLY: [&str; 3] = ["apply", "-f", "config.yaml"];

#[test]
fn sigkill_before_or_after_any_call_is_repaired_at_the_next_start() {
    at_each_call(|change, call| {
        for after_work in [false, true] {
            let rig = change.rig();
            kill_at(&rig, &APPLY, call, after_work);
            assert_eq!(rig.calls().len() as u32, call + u32::from(after_work));
            if after_work {
                drop(Daemon::start(&rig, &[]))
            } else {
                drop(rig.migdeck(&["recover"]).succeeded())
            }
            let entry = change.judge(&rig, &format!("killed at {call}, {after_work}"));
            let expected = if after_work && call + 1 == change.calls {
                Outcome::Applied
            } else {
                Outcome::RolledBack
            };
            assert_eq!(
                (entry.kind, entry.outcome),
                (EntryKind::Recovery, Some(expected))
            );
        }
    });
}

#[test]
fn a_recovery_that_is_killed_too_is_taken_up_again() {
    for undo_call in 0..7 {
        let rig = CHANGES[0].rig();
        kill_at(&rig, &APPLY, 6, false);
        if undo_call < 6 {
            kill_at(&rig, &["recover"], undo_call, true);
        }
        rig.migdeck(&["recover"]).succeeded();
        assert_eq!(
            CHANGES[0].judge(&rig, "killed twice").outcome,
            Some(Outcome::RolledBack)
        );
    }
}

#[test]
fn recovery_never_runs_read_only_and_leaves_a_gpu_that_another_tool_has_changed() {
    let rig = CHANGES[0].rig();
    kill_at(&rig, &APPLY, 4, true);
    drop(Daemon::start(&rig, &["--read-only"]));
    rig.migdeck(&["recover", "--read-only"])
        .failed_with(&["read-only"]);
    rig.edit(|machine| scene::add(machine, 0, "1g.5gb@1").unwrap());
    rig.migdeck(&["recover"]).failed_with(&[
        "something else has changed the GPU since",
        "1g.5gb@1 3g.20gb@4",
    ]);
    rig.migdeck(&["recover"]).succeeded();
    let entries: Vec<_> = rig
        .entries()
        .iter()
        .map(|entry| (entry.kind, entry.outcome))
        .collect();
    assert_eq!(
        (rig.calls().len(), entries),
        (
            5,
            vec![
                (EntryKind::Recovery, Some(Outcome::Partial)),
                (EntryKind::OutsideChange, None)
            ]
        )
    );
}

#[test]
fn a_restore_that_is_killed_is_made_at_the_next_start() {
    let rig = Rig::new(&["h200: 2g.35gb@0 3g.71gb@4"]);
    rig.migdeck(&["recover"]).succeeded();
    rig.edit(|machine| machine.reboot());
    kill_at(&rig, &["recover"], 3, true);
    drop(Daemon::start(&rig, &[]));
    assert_eq!(rig.shown(0), "2g.35gb@0 3g.71gb@4");
}

#[test]
fn recovery_undoes_nothing_on_a_node_that_is_back_with_slurm() {
    let rig = CHANGES[0].rig();
    kill_at(&rig, &APPLY, 4, true);
    // A job step shows that the node is in use. Its slurm.conf leads scontrol nowhere.
    [
        ("etc/slurm/slurm.conf", "no configuration"),
        ("proc/77/comm", "slurmstepd\n"),
        ("proc/77/cmdline", "slurmstepd: [7.0]"),
    ]
    .iter()
    .for_each(|(path, text)| drop(rig.host_file(path, text)));
    rig.migdeck(&["recover"])
        .failed_with(&["could not be undone. This Slurm node still runs job steps."]);
    assert_eq!(rig.calls().len(), 5);
}

#[test]
fn a_lost_gpu_keeps_no_other_from_being_recovered_and_recorded() {
    let rig = Rig::new(&["a30: 4g.24gb@0", "a30: 4g.24gb@0"]);
    rig.config(&["devices: all, mig-enabled: true, mig-devices: {2g.12gb: 2}"]);
    kill_at(&rig, &APPLY, 1, true);
    rig.edit(|machine| machine.gpus[1].error = Some(code::GPU_IS_LOST));
    rig.migdeck(&["recover"])
        .failed_with(&["GPU 1: The GPU has fallen off the bus."]);
    assert_eq!(
        (rig.shown(0).as_str(), rig.entries().len()),
        ("4g.24gb@0", 1)
    );
    rig.migdeck(&[
        "apply",
        "-f",
        rig.config(&["devices: [0], mig-enabled: true, mig-devices: {}"]),
    ])
    .succeeded();
    rig.edit(|machine| machine.gpus[1].error = None);
    rig.migdeck(&["recover"]).succeeded();
    assert_eq!([rig.shown(0), rig.shown(1)], ["", "4g.24gb@0"]);
}

#[test]
fn applying_again_after_a_crash_recovers_first() {
    let rig = CHANGES[0].rig();
    kill_at(&rig, &APPLY, 5, true);
    assert!(
        rig.migdeck(&APPLY)
            .err
            .contains("Closed an interrupted operation")
    );
    assert_eq!(
        rig.entries()
            .iter()
            .map(|entry| entry.outcome.unwrap())
            .collect::<Vec<_>>(),
        [Outcome::RolledBack, Outcome::Applied]
    );
    assert_eq!(rig.shown(0), CHANGES[0].after);
}

#[test]
fn a_reboot_in_the_middle_of_a_change_ends_in_a_final_state_and_the_last_layout() {
    let rig = CHANGES[0].rig();
    kill_at(&rig, &APPLY, 5, true);
    rig.edit(|machine| machine.reboot());
    drop(Daemon::start(&rig, &[]));
    let entries = rig.entries();
    assert!(
        entries[0]
            .problem
            .as_ref()
            .unwrap()
            .message
            .starts_with("A reboot or a reload of the driver interrupted this change.")
    );
    assert_eq!(
        (entries.last().unwrap().outcome, rig.shown(0)),
        (Some(Outcome::Applied), CHANGES[0].before.replace('!', ""))
    );
}

#[test]
fn a_call_that_hangs_is_given_up_on_and_undone_and_can_be_tried_again() {
    for after_work in [false, true] {
        let rig = CHANGES[0].rig();
        rig.fault(Fault::at(5, Effect::Stall { after_work }));
        let service = rig
            .node(Box::new(Nvml {
                deadline: Duration::from_secs(5),
                ..rig.nvml()
            }))
            .services
            .for_actor(actor(Role::Admin));
        change(&service, &[CHANGES[0].request()]);
        let entry = CHANGES[0].judge(&rig, "a hang");
        assert_eq!(
            (entry.outcome, entry.problem.unwrap().code),
            (Some(Outcome::RolledBack), Code::Timeout)
        );
        assert_eq!(
            change(&service, &[CHANGES[0].request()]).outcome,
            Some(Outcome::Applied)
        );
    }
}

#[test]
fn a_driver_that_cannot_place_compute_instances_still_gets_them_created() {
    let rig = CHANGES[1].rig();
    rig.fault(Fault::at(2, Effect::Fail(code::NOT_SUPPORTED)));
    rig.migdeck(&APPLY).succeeded();
    assert_eq!(rig.shown(0), CHANGES[1].after);
}
