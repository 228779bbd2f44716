//! The ways in which a container's configuration can name a GPU or a MIG device.

use migdeck_shared::{Gpu, LiveCompute};

use crate::host::{CAPABILITY_DEVICE_PREFIX, Host};
use crate::node::driver::Card;

/// What a name stands for, as seen from one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    AllGpus,
    ThisGpu,
    Compute { instance_id: u32, compute_id: u32 },
}

/// Returns `None` if the name has nothing to do with this GPU.
pub fn resolve(host: &Host, name: &str, card: &Card, gpu: &Gpu) -> Option<Device> {
    if let Some(minor) = name.strip_prefix(CAPABILITY_DEVICE_PREFIX) {
        return resolve_capability(host, minor.parse().ok()?, card.identity.minor?);
    }
    if let Some(minor) = name.strip_prefix("/dev/nvidia") {
        let is_this_gpu = minor.parse::<u32>().ok()? == card.identity.minor?;
        return is_this_gpu.then_some(Device::ThisGpu);
    }
    resolve_id(without_cdi_prefix(name), gpu)
}

/// A CDI name is `vendor/class=id`, and an index may be written as `gpu0` or `mig0:1`.
fn without_cdi_prefix(name: &str) -> &str {
    let id = name.rsplit_once('=').map_or(name, |(_, id)| id).trim();
    match id.strip_prefix("mig").or(id.strip_prefix("gpu")) {
        Some(index) if index.starts_with(|first: char| first.is_ascii_digit()) => index,
        _ => id,
    }
}

/// Resolves `all`, a GPU's index or UUID, `GPU:INDEX`, or a MIG UUID.
fn resolve_id(id: &str, gpu: &Gpu) -> Option<Device> {
    if id == "all" {
        return Some(Device::AllGpus);
    }
    if is_id_of(id, gpu) {
        return Some(Device::ThisGpu);
    }
    if let Some((parent, index)) = id.split_once(':') {
        if !is_id_of(parent, gpu) {
            return None;
        }
        return find_compute(gpu, |compute| compute.device_index == index.parse().ok());
    }
    // Drivers before 470 wrote MIG-GPU-uuid/instance/compute.
    let parts: Vec<&str> = id.split('/').collect();
    if let [parent, instance, compute] = parts[..]
        && is_id_of(parent.strip_prefix("MIG-")?, gpu)
    {
        return Some(Device::Compute {
            instance_id: instance.parse().ok()?,
            compute_id: compute.parse().ok()?,
        });
    }
    find_compute(gpu, |compute| {
        compute
            .uuid
            .as_ref()
            .is_some_and(|uuid| matches_uuid(id, uuid))
    })
}

fn find_compute(gpu: &Gpu, is_wanted: impl Fn(&LiveCompute) -> bool) -> Option<Device> {
    gpu.instances.iter().find_map(|instance| {
        let compute = instance.compute.iter().find(|compute| is_wanted(compute))?;
        Some(Device::Compute {
            instance_id: instance.id,
            compute_id: compute.id,
        })
    })
}

fn is_id_of(text: &str, gpu: &Gpu) -> bool {
    text.parse() == Ok(gpu.id.index) || matches_uuid(text, &gpu.id.uuid)
}

/// NVIDIA's tools accept the start of a UUID in place of the whole.
fn matches_uuid(text: &str, uuid: &str) -> bool {
    text.len() > "GPU-".len() && uuid.to_lowercase().starts_with(&text.to_lowercase())
}

/// Only the capability of a compute instance names a MIG device.
fn resolve_capability(host: &Host, minor: u32, gpu_minor: u32) -> Option<Device> {
    let capability = *host.capabilities().get(&minor)?;
    if capability.gpu_minor != gpu_minor {
        return None;
    }
    Some(Device::Compute {
        instance_id: capability.instance,
        compute_id: capability.compute?,
    })
}
