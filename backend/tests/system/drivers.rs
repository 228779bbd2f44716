//! One suite, run on the in-process simulator and on the NVML back end over the fake library.

use std::time::Duration;

use migdeck::node::driver::*;
use migdeck_shared::{Board, Code, Mig, Mode, Problem};
use migdeck_sim::{DriverState, JobKind, Privilege, Xid, boards, scene};

use crate::rig::{Rig, eventually};

type Open = fn(&Rig) -> Box<dyn Driver>;

macro_rules! on_both_drivers {
    ($($name:ident),* $(,)?) => {
        mod simulated {
            $(#[test] fn $name() { super::$name(|rig| rig.simulated()) })*
        }
        mod nvml {
            $(#[test] fn $name() { super::$name(|rig| Box::new(rig.nvml())) })*
        }
    };
}

on_both_drivers!(
    boards_match_what_nvidia_smi_printed_on_real_cards,
    every_profile_of_every_board_can_be_created_and_destroyed,
    splits_half_states_and_gaps_in_device_indices_are_read,
    a_process_counts_once_whichever_lists_it_is_in,
    utilisation_is_absent_where_the_card_has_none,
    samples_have_an_energy_counter_that_never_falls_until_the_driver_is_reloaded,
    refusals_keep_their_codes,
    a_reused_id_does_not_lead_to_another_instance,
    a_mode_that_is_only_armed_is_not_a_success,
    a_card_without_mig_still_shows_its_processes,
    an_older_driver_gives_its_board_once_mig_is_on,
    each_failure_has_its_own_problem,
    a_lost_or_hanging_gpu_fails_alone,
    events_are_heard,
    a_sample_shows_a_new_mode_and_a_lost_gpu_at_once_and_a_pending_mode_soon,
    closing_a_session_lets_go_of_the_driver,
    read_only_has_no_changing_session,
);

fn changing(driver: &dyn Driver) -> Box<dyn ChangingSession> {
    driver
        .open_changing(&tempfile::tempfile().unwrap())
        .unwrap()
}

fn card(session: &dyn Session, index: u32) -> Card {
    Card::new(
        session,
        &session.system().unwrap(),
        session.identify(index).unwrap(),
    )
}

fn read(session: &dyn Session, index: u32) -> Reading {
    card(session, index).read(session).unwrap()
}

fn reference(instance: &InstanceReading) -> InstanceRef {
    InstanceRef {
        id: instance.id,
        profile_id: instance.profile_id,
        start: instance.start,
    }
}

/// The figures of `nvidia-smi mig -lgip` and `-lgipp`, without its rules and spacing.
fn as_nvidia_smi_prints(board: &Board) -> Vec<String> {
    let lines = board.profiles.iter().flat_map(|p| {
        let (e, starts) = (
            p.engines,
            p.starts
                .iter()
                .map(u8::to_string)
                .collect::<Vec<_>>()
                .join(","),
        );
        let gib = p.memory_mib as f64 / 1024.0;
        let first = format!(
            "0 MIG {} {} {max}/{max} {gib:.2} No {} {} {}",
            p.name,
            p.id,
            p.sms,
            e.decode,
            e.encode,
            max = p.max_instances
        );
        let word = if p.starts.len() == 1 {
            "Placement :"
        } else {
            "Placements:"
        };
        [
            format!("{first} {} {} {} +", e.copy, e.jpeg, e.optical_flow),
            format!("Profile ID {} {word} {{{starts}}}:{}", p.id, p.size),
        ]
    });
    lines.collect()
}

fn boards_match_what_nvidia_smi_printed_on_real_cards(open: Open) {
    let rig = Rig::new(&["h100-80gb-sxm: off", "h200: off"]);
    let session = open(&rig).open().unwrap();
    let printed = [
        include_str!("../../../assets/boards/h100-nvidia-smi.txt"),
        include_str!("../../../assets/boards/h200-nvidia-smi.txt"),
    ];
    for (index, printed) in printed.into_iter().enumerate() {
        let printed = printed
            .replace('|', " ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let board = card(session.as_ref(), index as u32).board.unwrap();
        assert_eq!(board.profiles.len(), printed.matches("Profile ID").count());
        as_nvidia_smi_prints(&board)
            .iter()
            .for_each(|line| assert!(printed.contains(line), "{line}"));
    }
}

fn every_profile_of_every_board_can_be_created_and_destroyed(open: Open) {
    let recorded: Vec<_> = boards::all()
        .iter()
        .filter(|board| !board.profiles.is_empty())
        .collect();
    assert_eq!(recorded.len(), 23);
    let rig = Rig::new(
        &recorded
            .iter()
            .map(|board| board.key.as_str())
            .collect::<Vec<_>>(),
    );
    let session = changing(open(&rig).as_ref());
    for (index, recorded) in (0..).zip(recorded) {
        let mut card = card(session.as_ref(), index);
        let board = card.board.clone().unwrap();
        assert_eq!(
            (board.profiles.len(), u32::from(board.width)),
            (recorded.profiles.len(), recorded.placement_units)
        );
        for profile in &board.profiles {
            let start = *profile.starts.last().unwrap();
            let mut only = || {
                card.read(session.as_ref())
                    .unwrap()
                    .instances
                    .unwrap()
                    .pop()
                    .unwrap()
            };
            session
                .change(
                    index,
                    &Call::CreateInstance {
                        profile_id: profile.id,
                        start,
                        size: profile.size,
                    },
                )
                .unwrap();
            let created = only();
            let (instance, kind) = (
                reference(&created),
                created.kind_for(profile.compute_slices).unwrap(),
            );
            assert_eq!(
                kind.sms, profile.sms,
                "{}: the full-size compute instance must have all the SMs",
                profile.name
            );
            session
                .change(
                    index,
                    &Call::CreateFullCompute {
                        instance,
                        profile_id: kind.id,
                    },
                )
                .unwrap();
            assert_eq!(
                rig.shown(index as usize),
                format!("{}@{start}", profile.name)
            );
            let whole = only();
            assert_eq!(
                whole.memory.unwrap().total_mib,
                recorded
                    .profile(profile.id)
                    .unwrap()
                    .memory_mib_at(start.into())
            );
            session
                .change(
                    index,
                    &Call::DestroyCompute {
                        instance,
                        id: whole.compute[0].id,
                    },
                )
                .unwrap();
            session
                .change(index, &Call::DestroyInstance(instance))
                .unwrap();
        }
        assert_eq!(rig.shown(index as usize), "");
    }
}

fn splits_half_states_and_gaps_in_device_indices_are_read(open: Open) {
    let rig = Rig::new(&["a100-40gb: 1g.5gb@6 4g.20gb@0[2!,1,1!] 2g.10gb@4[]"]);
    rig.edit(|machine| scene::remove(machine, 0, 6).unwrap());
    let instances = read(open(&rig).open().unwrap().as_ref(), 0)
        .instances
        .unwrap();
    let [split, half_made] = &instances[..] else {
        panic!("{instances:?}")
    };
    assert_eq!(
        split
            .compute
            .iter()
            .map(|c| (c.start, c.size, c.device_index.unwrap()))
            .collect::<Vec<_>>(),
        [(0, 2, 1), (2, 1, 2), (3, 1, 3)]
    );
    let machine = rig.simulator.machine().unwrap();
    let simulated = &machine.gpus[0].instances[0];
    assert!(
        split
            .compute
            .iter()
            .zip(&simulated.compute)
            .all(|(read, there)| read.uuid.as_ref() == Some(&there.uuid))
    );
    assert_eq!(
        split.memory.unwrap().used_mib,
        machine.gpus[0].used_mib_in(simulated),
        "memory is not added up over compute instances"
    );
    assert_eq!(
        (half_made.start, half_made.compute.len(), half_made.memory),
        (4, 0, None)
    );
}

fn a_process_counts_once_whichever_lists_it_is_in(open: Open) {
    let rig = Rig::new(&["h200: 3g.71gb@4"]);
    let on = rig.edit(|machine| {
        let on = scene::locate(machine, 0, 4, 0).unwrap();
        // More than the first buffer has room for.
        for kind in [JobKind::Graphics, JobKind::Mps, JobKind::Attached]
            .into_iter()
            .chain([JobKind::Compute; 300])
        {
            let job = machine.start_job(0, Some(on), "job");
            (job.kind, job.memory_mib) = (kind, 100);
        }
        on
    });
    let driver = open(&rig);
    for processes in [
        read(driver.open().unwrap().as_ref(), 0).processes,
        read(changing(driver.as_ref()).as_ref(), 0).processes,
    ] {
        let processes = processes.unwrap();
        assert_eq!(processes.len(), 302);
        assert!(processes.iter().all(|process| (
            process.instance,
            process.compute,
            process.memory_mib
        ) == (Some(on.0), Some(on.1), Some(100))));
    }
}

fn utilisation_is_absent_where_the_card_has_none(open: Open) {
    let rig = Rig::new(&[
        "h100-80gb-sxm: 3g.40gb@4!",
        "a100-80gb: 3g.40gb@4!",
        "a100-80gb: off!",
    ]);
    let session = open(&rig).open().unwrap();
    let of_instance = |index| {
        let sample = card(session.as_ref(), index)
            .sample(session.as_ref(), &mut Vec::new())
            .unwrap();
        sample.instances.unwrap()[0].utilisation_percent
    };
    assert_eq!(of_instance(1), None);
    assert!(eventually("a second sample", || of_instance(0)) > 30);
    assert_eq!(
        (
            of_instance(1),
            read(session.as_ref(), 0).telemetry.utilisation_percent
        ),
        (None, None)
    );
    assert!(
        read(session.as_ref(), 2)
            .telemetry
            .utilisation_percent
            .unwrap()
            > 30
    );
}

fn samples_have_an_energy_counter_that_never_falls_until_the_driver_is_reloaded(open: Open) {
    let rig = Rig::new(&["h100-80gb-sxm: off!"]);
    let driver = open(&rig);
    let energy_j = || {
        let (_, reading) = driver.open().unwrap().sample(0, &[]).unwrap();
        reading.unwrap().telemetry.energy_j.unwrap()
    };
    let busy = eventually("some energy", || {
        Some(energy_j()).filter(|&used| used > 500)
    });
    rig.edit(|machine| machine.gpus[0].jobs.clear());
    assert!(energy_j() >= busy);
    rig.edit(|machine| machine.reload_driver());
    assert!(energy_j() < busy);
    let session = driver.open().unwrap();
    assert_eq!(read(session.as_ref(), 0).telemetry.energy_j, None);
}

fn refusals_keep_their_codes(open: Open) {
    let rig = Rig::new(&["a30: 2g.12gb@0!", "a100-40gb: off"]);
    let session = changing(open(&rig).as_ref());
    let busy = read(session.as_ref(), 0).instances.unwrap().remove(0);
    let create = |start| Call::CreateInstance {
        profile_id: 5,
        start,
        size: 2,
    };
    for (gpu, call, expected) in [
        (0, create(0), code::INSUFFICIENT_RESOURCES),
        (0, create(1), code::INVALID_ARGUMENT),
        (
            1,
            Call::CreateInstance {
                profile_id: 14,
                start: 0,
                size: 2,
            },
            code::NOT_SUPPORTED,
        ),
        (0, Call::DestroyInstance(reference(&busy)), code::IN_USE),
        (
            0,
            Call::DestroyCompute {
                instance: reference(&busy),
                id: 0,
            },
            code::IN_USE,
        ),
        (0, Call::SetMode(Mode::Off), code::IN_USE),
    ] {
        let error = session.change(gpu, &call).unwrap_err();
        assert!(error.is(expected), "{call:?}: {error}");
    }
    rig.fault(migdeck_sim::Fault::at(0, migdeck_sim::Effect::Fail(77)));
    assert!(session.change(0, &create(2)).unwrap_err().is(77));
    assert_eq!(rig.shown(0), "2g.12gb@0!");
}

fn a_reused_id_does_not_lead_to_another_instance(open: Open) {
    let rig = Rig::new(&["a100-40gb: 2g.10gb@0[]"]);
    let session = changing(open(&rig).as_ref());
    let old = reference(&read(session.as_ref(), 0).instances.unwrap()[0]);
    rig.edit(|machine| {
        scene::remove(machine, 0, 0)
            .and_then(|()| scene::add(machine, 0, "1g.10gb@0[]"))
            .unwrap()
    });
    assert!(
        session
            .change(0, &Call::DestroyInstance(old))
            .unwrap_err()
            .is(code::NOT_FOUND)
    );
    assert_eq!(rig.calls(), [""; 0]);
}

fn a_mode_that_is_only_armed_is_not_a_success(open: Open) {
    let rig = Rig::new(&["a30: off"]);
    let (session, other) = (
        changing(open(&rig).as_ref()),
        rig.simulator.attach().unwrap(),
    );
    assert_eq!(
        session.change(0, &Call::SetMode(Mode::On)),
        Err(DriverError::ModeNotActive {
            status: code::IN_USE
        })
    );
    assert_eq!(
        read(session.as_ref(), 0).mig,
        Some(Mig {
            current: Mode::Off,
            pending: Mode::On
        })
    );
    drop(other);
    session.change(0, &Call::SetMode(Mode::On)).unwrap();
    assert_eq!(read(session.as_ref(), 0).mig, Some(Mig::settled(Mode::On)));
}

fn a_card_without_mig_still_shows_its_processes(open: Open) {
    let rig = Rig::new(&["t4: off!"]);
    let session = open(&rig).open().unwrap();
    let reading = read(session.as_ref(), 0);
    assert_eq!((card(session.as_ref(), 0).board, reading.mig), (None, None));
    assert_eq!(
        reading
            .processes
            .unwrap()
            .iter()
            .map(|process| process.instance)
            .collect::<Vec<_>>(),
        [None]
    );
}

fn an_older_driver_gives_its_board_once_mig_is_on(open: Open) {
    let rig = Rig::new(&["h200: off"]);
    rig.edit(|machine| machine.quirks.no_profiles_while_off = true);
    let session = changing(open(&rig).as_ref());
    let mut card = card(session.as_ref(), 0);
    assert_eq!(card.board, None);
    session.change(0, &Call::SetMode(Mode::On)).unwrap();
    rig.edit(|machine| scene::add(machine, 0, "1g.18gb@0").unwrap());
    assert_eq!(
        card.read(session.as_ref())
            .unwrap()
            .instances
            .unwrap()
            .len(),
        1
    );
}

fn each_failure_has_its_own_problem(open: Open) {
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    let code = |error: DriverError| Problem::from(error).code;
    for (state, expected) in [
        (DriverState::NotLoaded, Code::DriverNotLoaded),
        (DriverState::VersionMismatch, Code::VersionMismatch),
    ] {
        rig.edit(|machine| machine.driver = state);
        assert_eq!(open(&rig).open().err().map(code), Some(expected));
    }
    rig.edit(|machine| {
        (machine.driver, machine.privilege) = (DriverState::Loaded, Privilege::None)
    });
    let session = changing(open(&rig).as_ref());
    let reading = read(session.as_ref(), 0);
    assert_eq!(
        (reading.mig, reading.instances.err().map(code)),
        (Some(Mig::settled(Mode::On)), Some(Code::NoPrivilege))
    );
    assert_eq!(
        session
            .change(
                0,
                &Call::CreateInstance {
                    profile_id: 14,
                    start: 1,
                    size: 1
                }
            )
            .err()
            .map(code),
        Some(Code::NoPrivilege)
    );
    rig.edit(|machine| machine.gpus[0].error = Some(code::OPERATING_SYSTEM));
    assert_eq!(session.identify(0).err().map(code), Some(Code::Blocked));
}

fn a_lost_or_hanging_gpu_fails_alone(open: Open) {
    let rig = Rig::new(&["a30", "a30", "a30: 1g.6gb@3"]);
    let session = open(&rig).open().unwrap();
    let wanted = session.identify(2).unwrap().uuid;
    rig.edit(|machine| {
        (machine.gpus[0].error, machine.gpus[1].hanging) = (Some(code::GPU_IS_LOST), true)
    });
    std::thread::scope(|scope| {
        let hanging = scope.spawn(|| session.identify(1));
        assert!(session.identify(0).unwrap_err().is(code::GPU_IS_LOST));
        assert_eq!(read(session.as_ref(), 2).instances.unwrap().len(), 1);
        assert!(!hanging.is_finished());
        rig.edit(|machine| machine.gpus[1].hanging = false);
    });
    assert_eq!(
        Card::find(session.as_ref(), &wanted, 0)
            .unwrap()
            .unwrap()
            .identity
            .index,
        2
    );
}

fn events_are_heard(open: Open) {
    let rig = Rig::new(&["a30", "t4"]);
    let session = open(&rig).open().unwrap();
    assert_eq!(
        [session.events(0).unwrap(), session.events(1).unwrap()],
        [[], []]
    );
    rig.edit(|machine| {
        machine.xids.extend([
            Xid {
                gpu: 0,
                code: 94,
                instance: Some(3),
            },
            Xid {
                gpu: 1,
                code: 79,
                instance: None,
            },
        ]);
        scene::add(machine, 0, "1g.6gb@0").unwrap();
    });
    assert_eq!(
        session.events(0).unwrap(),
        [
            Event::Xid {
                code: 94,
                instance: Some(3)
            },
            Event::MigChanged
        ]
    );
    assert!(session.events(1).unwrap().contains(&Event::Xid {
        code: 79,
        instance: None
    }));
    assert_eq!(session.events(0).unwrap(), []);
}

fn a_sample_shows_a_new_mode_and_a_lost_gpu_at_once_and_a_pending_mode_soon(open: Open) {
    let rig = Rig::new(&["a30"]);
    let session = open(&rig).open().unwrap();
    let mode = || {
        session
            .sample(0, &[])?
            .1
            .map(|reading| reading.mig.unwrap())
    };
    for wanted in [Mode::On, Mode::Off, Mode::On] {
        let is_on = wanted == Mode::On;
        rig.edit(|machine| (machine.gpus[0].mig, machine.gpus[0].pending_mig) = (is_on, is_on));
        assert_eq!(mode(), Ok(Mig::settled(wanted)));
    }
    rig.edit(|machine| machine.gpus[0].pending_mig = false);
    eventually("the pending mode", || {
        mode().ok().filter(|mig| mig.pending == Mode::Off)
    });
    rig.edit(|machine| machine.gpus[0].error = Some(code::GPU_IS_LOST));
    assert!(mode().unwrap_err().is(code::GPU_IS_LOST));
}

fn closing_a_session_lets_go_of_the_driver(open: Open) {
    let rig = Rig::new(&["a30"]);
    let session = open(&rig).open().unwrap();
    assert!(rig.simulator.has_clients());
    assert!(session.close(Duration::from_secs(30)));
    assert!(!rig.simulator.has_clients());
    assert!(session.identify(0).unwrap_err().ends_session());
}

fn read_only_has_no_changing_session(open: Open) {
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    let driver = ReadOnly(open(&rig));
    assert_eq!(
        driver.open_changing(&tempfile::tempfile().unwrap()).err(),
        Some(DriverError::ReadOnly)
    );
    assert_eq!(
        read(driver.open().unwrap().as_ref(), 0)
            .instances
            .unwrap()
            .len(),
        1
    );
}
