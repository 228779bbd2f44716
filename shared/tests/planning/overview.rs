//! Who is where: the words of a tile, the search, and what needs attention.

use migdeck_shared::history::History;
use migdeck_shared::occupants::Occupants;
use migdeck_shared::search::Query;
use migdeck_shared::*;

use crate::support::*;

fn job_of(user: &str, is_stranger: bool) -> Hold {
    Hold::Process(Process {
        pid: 81502,
        program: Some("python".into()),
        command: Some("python train.py --token=secret".into()),
        user: Some(user.into()),
        owner: Some(Owner::SlurmJob { id: "48213".into() }),
        is_stranger,
        ..Process::default()
    })
}

fn lease_of(user: &str) -> Hold {
    let owner = Owner::Lease {
        id: "l1".into(),
        of: user.into(),
    };
    Hold::Reservation { owner }
}

fn gpu_holding(holds: Vec<Hold>) -> Gpu {
    let mut gpu = gpu("a30", "2g.12gb@0");
    gpu.instances[0].holds = holds;
    gpu.instances[0].compute[0].uuid = Some("MIG-4f1c22d0-aaaa".into());
    gpu
}

#[test]
fn a_lease_is_needed_on_an_on_demand_gpu_or_a_shared_device_but_not_by_a_slurm_job() {
    let labels = |holds: Vec<Hold>, on_demand: bool| -> Vec<String> {
        let mut gpu = gpu_holding(holds);
        gpu.on_demand = on_demand;
        let found = lease_status::processes_without_own_lease(&[gpu]);
        found.iter().map(|one| one.status.label()).collect()
    };
    let plain = || Hold::Process(Process::default());
    let share = Hold::Reservation {
        owner: Owner::Shared {
            way: capacity::SharingMode::TimeSlicing,
            seats: 2,
        },
    };
    assert!(labels(vec![plain()], false).is_empty());
    assert_eq!(labels(vec![plain()], true), ["without a lease"]);
    assert_eq!(labels(vec![plain(), share], false), ["without a lease"]);
    assert!(labels(vec![job_of("bob", false)], true).is_empty());
    assert!(labels(vec![plain(), lease_of("alice")], true).is_empty());
    assert_eq!(
        labels(vec![job_of("bob", true), lease_of("alice")], false),
        ["on alice's lease"]
    );
}

#[test]
fn a_tile_and_a_refusal_name_the_user() {
    let holds = [
        job_of("bob", true),
        job_of("bob", true),
        job_of("eve", true),
        lease_of("alice"),
    ];
    let occupants = Occupants::of(&holds.each_ref()).unwrap();
    assert_eq!(occupants.who, "bob, eve");
    assert_eq!(
        occupants.what,
        "python train.py · Slurm job 48213 · +2 more"
    );
    assert_eq!(occupants.warning.unwrap(), "on alice's lease");
    assert_eq!(Occupants::of(&[&lease_of("alice")]).unwrap().who, "alice");
    assert_eq!(
        holds[0].predicate(),
        "is busy with python (PID 81502), run by bob"
    );
}

#[test]
fn the_search_finds_users_pids_uuids_and_jobs() {
    let gpu = gpu_holding(vec![job_of("bob", false)]);
    let finds = |text: &str| {
        Query::new(text)
            .unwrap()
            .finds_instance(&gpu, &gpu.instances[0])
    };
    for text in [
        " BOB ", "81502", "MIG-4f1c", "4f1c22d0", "48213", "train.py",
    ] {
        assert!(finds(text), "{text}");
    }
    for text in ["alice", "1502", "4f", "secret"] {
        assert!(!finds(text), "{text}");
    }
}

fn attention_after_two_hours(gpu: Gpu) -> Vec<String> {
    let mut history = History::default();
    history.record([&gpu].into_iter(), 7_200_000, 7_200_000);
    let items = attention::items(&[gpu], &history);
    items.into_iter().map(|item| item.text).collect()
}

#[test]
fn only_what_is_known_to_be_unused_needs_attention() {
    let mut busy = gpu_holding(vec![job_of("bob", false)]);
    assert!(attention_after_two_hours(busy.clone()).is_empty());
    busy.instances[0].utilisation_percent = Some(0);
    assert_eq!(
        attention_after_two_hours(busy),
        ["2g.12gb on GPU 0 (bob) has been unused for 2 h"]
    );
    assert_eq!(
        attention_after_two_hours(gpu_holding(vec![lease_of("alice")])),
        ["2g.12gb on GPU 0 (alice) has been unused for 2 h"]
    );
}

#[test]
fn a_cordon_comes_before_an_outside_change_and_a_stranger() {
    let mut gpu = gpu_holding(vec![job_of("bob", true), lease_of("alice")]);
    gpu.unadopted = true;
    gpu.cordon = Some(Cordon {
        by: "ana".into(),
        reason: "The fan rattles.".into(),
        at_ms: 0,
        recovery: None,
    });
    assert_eq!(
        attention_after_two_hours(gpu),
        [
            "GPU 0 is cordoned: The fan rattles",
            "GPU 0 was changed by another tool",
            "bob is running on alice's lease"
        ]
    );
}

#[test]
fn an_interpreter_is_named_with_its_script_but_not_with_inline_code() {
    let title = |command: &str| {
        let process = Process {
            program: Some("python3".into()),
            command: Some(command.into()),
            ..Process::default()
        };
        process.title()
    };
    assert_eq!(
        title("python3 -u /work/train.py -c a.yaml"),
        "python3 train.py"
    );
    assert_eq!(title("python3 -c import torch"), "python3");
}
