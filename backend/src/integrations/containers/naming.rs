//! The ways in which a container's configuration names a GPU or a MIG device.

use migdeck_shared::Gpu;

use crate::host::Host;
use crate::node::driver::Card;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    /// Every GPU of the machine.
    All,
    Gpu,
    /// By the ids of the instance and of the compute instance.
    Compute(u32, u32),
}

/// What a name means on one GPU, if anything.
pub fn resolve(host: &Host, name: &str, card: &Card, gpu: &Gpu) -> Option<Named> {
    if let Some(minor) = name.strip_prefix("/dev/nvidia-caps/nvidia-cap") {
        return capability(host, minor, card.identity.minor?);
    }
    if let Some(minor) = name.strip_prefix("/dev/nvidia") {
        return (minor.parse::<u32>().ok()? == card.identity.minor?).then_some(Named::Gpu);
    }
    // A CDI name is vendor/class=name, and its name may begin with the kind of device.
    let name = name.rsplit('=').next()?.trim();
    let name = name
        .strip_prefix("mig")
        .or(name.strip_prefix("gpu"))
        .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or(name);
    let is_this_gpu =
        |text: &str| text.parse() == Ok(gpu.id.index) || is_uuid_of(text, &gpu.id.uuid);
    let mut all = gpu.instances.iter().flat_map(|instance| {
        instance
            .compute
            .iter()
            .map(move |compute| (instance.id, compute))
    });
    let found = match (
        name.split_once(':'),
        &name.split('/').collect::<Vec<_>>()[..],
    ) {
        _ if name == "all" => return Some(Named::All),
        _ if is_this_gpu(name) => return Some(Named::Gpu),
        (Some((parent, index)), _) => all
            .find(|(_, compute)| is_this_gpu(parent) && index.parse().ok() == compute.device_index),
        // Drivers before 470 wrote MIG-GPU-uuid/instance/compute.
        (_, [parent, instance, compute]) if is_this_gpu(parent.strip_prefix("MIG-")?) => {
            return Some(Named::Compute(
                instance.parse().ok()?,
                compute.parse().ok()?,
            ));
        }
        _ => all.find(|(_, compute)| {
            compute
                .uuid
                .as_ref()
                .is_some_and(|uuid| is_uuid_of(name, uuid))
        }),
    };
    found.map(|(instance, compute)| Named::Compute(instance, compute.id))
}

/// NVIDIA's tools take the beginning of a UUID for the whole.
fn is_uuid_of(text: &str, uuid: &str) -> bool {
    text.len() > "GPU-".len() && uuid.to_lowercase().starts_with(&text.to_lowercase())
}

/// mig-minors has lines such as `gpu0/gi3/ci0/access 31`.
fn capability(host: &Host, minor: &str, gpu_minor: u32) -> Option<Named> {
    let table = host.read("proc/driver/nvidia-caps/mig-minors")?;
    let path = table
        .lines()
        .find_map(|line| line.strip_suffix(minor)?.strip_suffix("/access "))?;
    let (instance, compute) = path
        .strip_prefix(&format!("gpu{gpu_minor}/gi"))?
        .split_once("/ci")?;
    Some(Named::Compute(
        instance.parse().ok()?,
        compute.parse().ok()?,
    ))
}
