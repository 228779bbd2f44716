//! Lists a GPU's instances, their compute instances and their MIG devices.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::context::Context;
use super::ffi::{MigIds, RawDevice, RawInstance, RawResult};
use super::{profiles, telemetry};
use crate::node::driver::{ComputeKind, ComputeReading, DriverResult, InstanceReading};

/// Compute profiles, which take milliseconds to list. The key is an instance's profile id and its
/// start, because instances of one profile can have different compute profiles.
pub type ComputeKindCache = HashMap<(u32, u32), Vec<ComputeKind>>;

/// Lists the instances, ordered by start. `profiles` has the id and the maximum count of each
/// profile. Each MIG device that is found is added to `mig_devices`, even if the list then fails.
pub fn list(
    device: &Device<'static>,
    profiles: &[(u32, u8)],
    cache: &mut ComputeKindCache,
    mig_devices: &mut Vec<Device<'static>>,
) -> DriverResult<Vec<InstanceReading>> {
    let mut instances = Vec::new();
    for &(profile_id, max_count) in profiles {
        let handles = RawDevice::of(device)
            .instances(profile_id, max_count)
            .context("listing instances")?;
        for handle in handles {
            instances.push(read_instance(handle, cache).context("listing compute instances")?);
        }
    }
    instances.sort_by_key(|instance| instance.start);

    // This count is the maximum, and the indices in use can have gaps.
    for index in 0..device.mig_device_count().context("listing MIG devices")? {
        let mig_device = match device.mig_device_by_index(index) {
            Err(NvmlError::NotFound) => continue,
            result => result.context("listing MIG devices")?,
        };
        let ids = RawDevice::of(&mig_device)
            .mig_ids()
            .context("listing MIG devices")?;
        add_mig_device(&mut instances, &mig_device, index, ids);
        mig_devices.push(mig_device);
    }
    Ok(instances)
}

/// Fills in what only a MIG device can tell: its UUID, its index and its instance's memory.
fn add_mig_device(
    instances: &mut [InstanceReading],
    mig_device: &Device<'static>,
    index: u32,
    ids: MigIds,
) {
    let Some(instance) = instances
        .iter_mut()
        .find(|instance| instance.id == ids.instance)
    else {
        return;
    };
    // Every compute instance reports the memory of the whole instance, so one answer is enough.
    if instance.memory.is_none() {
        instance.memory = telemetry::memory(mig_device);
    }
    let mut computes = instance.compute.iter_mut();
    if let Some(compute) = computes.find(|compute| compute.id == ids.compute) {
        compute.uuid = mig_device.uuid().ok();
        compute.device_index = Some(index);
    }
}

fn read_instance(
    handle: RawInstance<'_>,
    cache: &mut ComputeKindCache,
) -> RawResult<InstanceReading> {
    let info = handle.info()?;
    let compute_kinds = match cache.entry((info.profileId, info.placement.start)) {
        Entry::Occupied(cached) => cached.get().clone(),
        Entry::Vacant(slot) => slot.insert(profiles::compute_kinds(handle)?).clone(),
    };
    let mut compute = Vec::new();
    for kind in &compute_kinds {
        for compute_info in handle.compute_instances(kind.id, kind.profile.max_instances)? {
            compute.push(ComputeReading {
                id: compute_info.id,
                profile_id: compute_info.profileId,
                start: compute_info.placement.start as u8,
                size: compute_info.placement.size as u8,
                uuid: None,
                device_index: None,
            });
        }
    }
    compute.sort_by_key(|compute| compute.start);
    Ok(InstanceReading {
        id: info.id,
        profile_id: info.profileId,
        start: info.placement.start as u8,
        compute_kinds,
        compute,
        memory: None,
        utilisation_percent: None,
    })
}
