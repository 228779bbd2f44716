//! The simulator gives the figures that people have published from real cards with MIG on.
//!
//! The sources are the captures in utkuozdemir/nvidia_gpu_exporter (H100, H200),
//! NVIDIA/go-nvml#146, NVIDIA/DCGM#138, and `nv-caps.c` in NVIDIA's kernel modules.
#![allow(clippy::unwrap_used)]

use std::fs;

use migdeck_sim::{Call, Machine, Simulator, code, scene};

fn instance_ids(machine: &Machine, gpu: usize) -> Vec<u32> {
    machine.gpus[gpu]
        .instances
        .iter()
        .map(|instance| instance.id)
        .collect()
}

/// The id, the count and the SMs of each compute profile of GPU 0's first instance.
fn offered(machine: &Machine) -> Vec<(u32, u32, u32)> {
    let gpu = &machine.gpus[0];
    let profiles = machine.compute_profiles(gpu, &gpu.instances[0]);
    profiles
        .iter()
        .map(|profile| (profile.id, profile.max_instances, profile.sm))
        .collect()
}

#[test]
fn an_h100_gives_the_published_ids_sms_and_memory() {
    let machine = scene::machine(["h100: 3g.40gb@4 2g.20gb@0 1g.10gb@2 1g.10gb@3"]).unwrap();
    let gpu = &machine.gpus[0];
    let mut figures = Vec::new();
    for instance in &gpu.instances {
        let profile = gpu.profile_of(instance);
        figures.push((
            instance.id,
            profile.sm,
            profile.memory_mib_at(instance.start),
        ));
    }
    assert_eq!(
        figures,
        [
            (2, 60, 40448),
            (3, 32, 20096),
            (9, 16, 9984),
            (10, 16, 9984)
        ]
    );
}

#[test]
fn a_full_size_3c_on_an_h100_takes_four_slots() {
    let machine = scene::machine(["h100: 3g.40gb@4 2g.20gb@0"]).unwrap();
    let gpu = &machine.gpus[0];
    let mut placements = Vec::new();
    for instance in &gpu.instances {
        let compute = &instance.compute[0];
        let profiles = machine.compute_profiles(gpu, instance);
        let profile = profiles
            .iter()
            .find(|profile| profile.id == compute.profile_id)
            .unwrap();
        placements.push((profile.id, compute.start, profile.placements.size));
    }
    assert_eq!(placements, [(2, 0, 4), (1, 0, 2)]);
}

#[test]
fn a_2g_on_an_h100_offers_the_larger_1c() {
    assert_eq!(
        offered(&scene::machine(["h100: 2g.20gb@0"]).unwrap()),
        [(0, 2, 16), (1, 1, 32), (7, 1, 26)]
    );
}

#[test]
fn two_3c_fill_a_7g_on_an_h100_but_leave_a_1c_on_an_a100() {
    assert!(scene::machine(["h100: 7g.80gb@0[3,3]"]).is_ok());
    assert!(scene::machine(["h100: 7g.80gb@0[3,3,1]"]).is_err());
    assert!(scene::machine(["a100-80gb: 7g.80gb@0[3,3,1]"]).is_ok());
    assert!(scene::machine(["a100-80gb: 7g.80gb@0[1,2,3]"]).is_ok());
}

#[test]
fn capability_minors_follow_the_instance_id() {
    let directory = tempfile::tempdir().unwrap();
    let machine = scene::machine(["h100: 3g.40gb@4! 2g.20gb@0!"]).unwrap();
    let root = Simulator::create(directory.path(), &machine)
        .unwrap()
        .host_root();
    let minors = fs::read_to_string(root.join("proc/driver/nvidia-caps/mig-minors")).unwrap();
    for (job, (name, minor)) in machine.gpus[0]
        .jobs
        .iter()
        .zip([("gi2/ci0", 22), ("gi3/ci0", 31)])
    {
        assert!(minors.contains(&format!("gpu0/{name}/access {minor}\n")));
        let descriptor = fs::read_link(root.join(format!("proc/{}/fd/6", job.pid))).unwrap();
        assert_eq!(
            descriptor.to_str().unwrap(),
            format!("/dev/nvidia-caps/nvidia-cap{minor}")
        );
    }
}

#[test]
fn a_3g_on_an_h200_takes_a_1c_and_then_a_2c() {
    let mut machine = scene::machine(["h200: 3g.71gb@4[]"]).unwrap();
    let create = |profile_id| Call::CreateCompute {
        instance: 2,
        profile_id,
        start: None,
    };
    assert_eq!(machine.call(0, create(0), false), Ok(0));
    assert_eq!(machine.call(0, create(1), false), Ok(1));
    assert_eq!(
        machine.call(0, create(0), false),
        Err(code::INSUFFICIENT_RESOURCES)
    );
    assert_eq!(offered(&machine)[..2], [(0, 3, 16), (1, 1, 32)]);
    let gpu = &machine.gpus[0];
    assert_eq!(gpu.profile_of(&gpu.instances[0]).memory_mib_at(4), 71424);
}

#[test]
fn a_4g_on_an_a100_offers_no_3c() {
    assert_eq!(
        offered(&scene::machine(["a100-40gb: 4g.20gb@0"]).unwrap()),
        [(0, 4, 14), (1, 2, 28), (3, 1, 56)]
    );
}

#[test]
fn two_3g_on_an_a100_report_more_memory_than_the_table() {
    let machine = scene::machine(["a100-40gb", "a100-40gb: 3g.20gb@4 3g.20gb@0"]).unwrap();
    let profile = machine.gpus[1].board().profile(9).unwrap();
    assert_eq!(instance_ids(&machine, 1), [1, 2]);
    assert_eq!(
        [
            profile.memory_mib_at(4),
            profile.memory_mib_at(0),
            profile.memory_mib()
        ],
        [20224, 20096, 19968]
    );
}

#[test]
fn two_cards_of_one_host_number_the_same_layout_differently() {
    let machine =
        scene::machine(["a100-80gb: 2g.20gb@0 1g.10gb@2 1g.10gb@3 3g.40gb@4"; 2]).unwrap();
    assert_eq!(instance_ids(&machine, 0), [3, 9, 10, 2]);
    assert_eq!(instance_ids(&machine, 1), [5, 13, 14, 1]);
}

#[test]
fn an_a30_gives_1g_6gb_another_id_while_mig_is_off() {
    let machine = scene::machine(["a30: off", "a30"]).unwrap();
    let id_on = |gpu: usize| {
        let profiles = machine.profiles(&machine.gpus[gpu]).unwrap();
        profiles
            .iter()
            .find(|profile| profile.name == "1g.6gb")
            .unwrap()
            .id
    };
    assert_eq!([id_on(0), id_on(1)], [15, 14]);
}
