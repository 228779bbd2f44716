//! Finds the ways of sharing that a probe can measure with the leases that it has.

use std::collections::BTreeMap;

use migdeck_shared::capacity::{Lease, SharingMode};
use migdeck_shared::probe::Arrangement;
use migdeck_shared::{Gpu, names};

/// The most jobs that share one device.
const MAX_JOBS: usize = 7;

/// A job's environment variables.
pub(super) type Environment = BTreeMap<String, String>;

/// One way of sharing a GPU.
pub struct Setup {
    pub arrangement: Arrangement,
    /// The kind of device that each job runs on, such as "1g.5gb".
    pub device: String,
    /// One for each job that there is room for.
    pub(super) job_environments: Vec<Environment>,
}

/// Devices of one kind, which each run one job.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DeviceGroup {
    arrangement: Arrangement,
    device: String,
    /// Compute instances are grouped by their GPU instance. This is its start.
    parent_start: Option<u8>,
}

/// The setups in the order in which they are measured. MPS is last, because its server stays on
/// the device once it has started.
pub fn setups(gpu: &Gpu, leases: &[Lease]) -> Vec<Setup> {
    // A lease is either one CUDA device, or an instance that is split into compute instances.
    let (whole, split): (Vec<&Lease>, Vec<&Lease>) = leases
        .iter()
        .partition(|lease| gpu.device(lease.grant.place.as_ref()).is_some());
    let to_share = whole
        .iter()
        .max_by_key(|lease| (lease.grant.way == SharingMode::Mps, lease.grant.memory_mib));

    let mut setups = Vec::new();
    if let Some(lease) = to_share {
        setups.push(Setup {
            arrangement: Arrangement::TimeSlicing,
            device: device_name(lease),
            job_environments: vec![environment_for(&lease.uuid); MAX_JOBS],
        });
    }
    setups.extend(mig_setups(gpu, &whole, &split));
    if let Some(lease) = to_share
        && lease.grant.way == SharingMode::Mps
    {
        setups.push(Setup {
            arrangement: Arrangement::Mps,
            device: device_name(lease),
            job_environments: vec![lease.variables.clone(); MAX_JOBS],
        });
    }
    setups
}

/// The setups in which each job has a GPU instance or a compute instance to itself.
fn mig_setups(gpu: &Gpu, whole: &[&Lease], split: &[&Lease]) -> Vec<Setup> {
    let mut groups: BTreeMap<DeviceGroup, Vec<Environment>> = BTreeMap::new();
    for lease in whole.iter().filter(|lease| lease.grant.place.is_some()) {
        let group = DeviceGroup {
            arrangement: Arrangement::Instances,
            device: device_name(lease),
            parent_start: None,
        };
        groups
            .entry(group)
            .or_default()
            .push(environment_for(&lease.uuid));
    }
    let split_instances = split
        .iter()
        .filter_map(|lease| gpu.instance(lease.grant.place.as_ref()?));
    for instance in split_instances {
        for compute in &instance.compute {
            let Some(uuid) = &compute.uuid else { continue };
            let group = DeviceGroup {
                arrangement: Arrangement::ComputeInstances,
                device: names::of_compute(&instance.place.profile, compute.geometry.slices),
                parent_start: Some(instance.place.start),
            };
            groups.entry(group).or_default().push(environment_for(uuid));
        }
    }
    let mut setups: Vec<Setup> = groups
        .into_iter()
        .map(|(group, job_environments)| Setup {
            arrangement: group.arrangement,
            device: group.device,
            job_environments,
        })
        .collect();
    // If several instances have compute instances of one kind, only the first is measured.
    setups.dedup_by(|later, first| {
        later.arrangement == first.arrangement && later.device == first.device
    });
    setups
}

fn device_name(lease: &Lease) -> String {
    match &lease.grant.place {
        Some(place) => place.profile.clone(),
        None => "the whole GPU".into(),
    }
}

fn environment_for(device_uuid: &str) -> Environment {
    Environment::from([("CUDA_VISIBLE_DEVICES".to_owned(), device_uuid.to_owned())])
}
