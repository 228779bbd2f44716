//! The forms in which GPUs, profiles and sizes are written.

use migdeck_shared::capacity::Size;
use migdeck_shared::{Code, Gpu, names};

use crate::support::{board, gpu};

fn node() -> Vec<Gpu> {
    let identities = [
        ("GPU-1a2b3c4d-0000", "00000000:07:00.0"),
        ("GPU-0a2b9999-0000", "00000000:3B:00.0"),
        ("GPU-1a2b7777-0000", "00000001:3B:00.0"),
    ];
    let mut gpus = Vec::new();
    for (index, (uuid, bus_id)) in identities.into_iter().enumerate() {
        let mut gpu = gpu("a30", "");
        gpu.id.index = index as u32;
        gpu.id.uuid = uuid.into();
        gpu.pci_bus_id = Some(bus_id.into());
        gpus.push(gpu);
    }
    gpus
}

#[test]
fn gpus_are_found_by_index_uuid_or_bus_id_alone_or_in_lists() {
    let gpus = node();
    for (written, expected) in [
        ("ALL", &[0, 1, 2][..]),
        ("2, 0,2", &[0, 2]),
        ("1-2", &[1, 2]),
        ("GPU 1", &[1]),
        ("00000000:3B:00.0", &[1]),
        ("0001:3b:00.0", &[2]),
        ("07:00.0", &[0]),
        ("GPU-1a2b3c4d-0000", &[0]),
        ("gpu-1A2B7,0a2b", &[1, 2]),
    ] {
        let found = names::find_gpus(&gpus, written).unwrap();
        let indices: Vec<u32> = found.iter().map(|gpu| gpu.id.index).collect();
        assert_eq!(indices, expected, "{written}");
    }
}

#[test]
fn a_name_that_could_mean_another_gpu_is_refused() {
    let gpus = node();
    for (written, message) in [
        ("GPU-1a2b", "matches GPUs 0 and 2"),
        ("GPU-0", "There is no GPU"),
        ("7:0", "There is no GPU"),
        ("0,3", "There is no GPU 3"),
        ("", "No GPU is named"),
        ("0,1", "only one GPU"),
    ] {
        let problem = names::find_gpu(&gpus, written).unwrap_err();
        assert!(problem.message.contains(message), "{written}: {problem}");
    }
}

#[test]
fn profiles_are_found_as_nvidia_smi_kubernetes_and_slurm_spell_them() {
    for (key, written, name) in [
        ("a100-40gb", "19", "1g.5gb"),
        ("a100-40gb", "0", "7g.40gb"),
        ("a100-40gb", "1g.5gb.me", "1g.5gb+me"),
        ("a100-40gb", "nvidia.com/mig-1g.5gb", "1g.5gb"),
        ("a100-40gb", "nvidia.com/mig-1g.5gb.me.shared", "1g.5gb+me"),
        ("a100-40gb", "NVIDIA A100-SXM4-40GB MIG 3g.20gb", "3g.20gb"),
        ("a100-40gb", "gpu:2g.10gb", "2g.10gb"),
        ("rtx-pro-6000", "mig-1g.24gb.me.all", "1g.24gb+me.all"),
        ("rtx-pro-6000", "nvidia.com/mig-1g.24gb-me", "1g.24gb-me"),
    ] {
        let board = board(key);
        let found = names::resolve(&board, written).unwrap();
        assert_eq!((found.profile.name.as_str(), found.warning), (name, None));
    }
}

#[test]
fn a_number_without_a_unit_means_gb_only_where_that_is_plausible() {
    for number in ["0.5", "24", "288"] {
        let with_unit = names::parse_memory(&format!("{number} GB")).unwrap();
        assert_eq!(names::parse_memory(number), Ok(with_unit));
    }
    assert_eq!(
        names::parse_quota("1000").unwrap(),
        names::parse_quota("1 TB").unwrap()
    );
    assert_eq!(names::parse_memory("5000MiB"), Ok(5000));
    assert_eq!(names::parse_quota("0"), Ok(0));
    for refused in [
        names::parse_memory("512"),
        names::parse_memory("5000"),
        names::parse_quota("5000"),
    ] {
        assert!(refused.unwrap_err().message.contains("needs a unit"));
    }
}

#[test]
fn a_size_is_a_memory_size_or_a_profile_and_its_error_says_which_was_meant() {
    assert_eq!(names::parse_size("10Gi"), Ok(Size::MemoryMib(10240)));
    assert_eq!(names::parse_size("10"), Ok(Size::MemoryMib(9537)));
    assert_eq!(
        names::parse_size(" 1g.5gb "),
        Ok(Size::Profile("1g.5gb".into()))
    );
    assert_eq!(
        names::parse_size("1g.5").unwrap_err().code,
        Code::UnknownProfile
    );
    assert_eq!(
        names::parse_size("lots").unwrap_err().code,
        Code::BadRequest
    );
}
