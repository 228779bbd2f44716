//! Lists the profiles of a GPU, and the compute profiles of a GPU instance.

use migdeck_shared::{ComputeProfile, Engines, Profile};
use nvml_wrapper_sys::bindings::nvmlComputeInstancePlacement_t;

use super::context::Context;
use super::ffi::{self, RawDevice, RawInstance, RawResult};
use crate::node::driver::{ComputeKind, DriverResult, code};

/// Ends the list of profiles with a driver that never answers INVALID_ARGUMENT.
const MAX_PROFILE_INDICES: u32 = 64;

/// Empty if the driver does not list placements, as older ones don't while MIG is off.
pub fn gpu_profiles(device: RawDevice<'_>) -> DriverResult<Vec<Profile>> {
    let listed = list_by_index(|index| device.profile(index)).context("listing profiles")?;
    let mut profiles = Vec::new();
    for (index, info) in listed {
        let placements = match device.placements(info.id) {
            Err(code::NOT_SUPPORTED) => return Ok(Vec::new()),
            result => result.context("listing placements")?,
        };
        let name = ffi::string_from(&info.name);
        profiles.push(Profile {
            name: name.strip_prefix("MIG ").unwrap_or(&name).to_owned(),
            id: info.id,
            index,
            compute_slices: info.sliceCount as u8,
            max_instances: info.instanceCount as u8,
            memory_mib: info.memorySizeMB,
            sms: info.multiprocessorCount,
            engines: Engines {
                copy: info.copyEngineCount,
                decode: info.decoderCount,
                encode: info.encoderCount,
                jpeg: info.jpegCount,
                optical_flow: info.ofaCount,
            },
            size: placements
                .first()
                .map_or(0, |placement| placement.size as u8),
            starts: placements
                .iter()
                .map(|placement| placement.start as u8)
                .collect(),
        });
    }
    Ok(profiles)
}

pub fn compute_kinds(instance: RawInstance<'_>) -> RawResult<Vec<ComputeKind>> {
    let mut kinds = Vec::new();
    for (_, info) in list_by_index(|index| instance.compute_profile(index))? {
        let placements = match instance.compute_placements(info.id) {
            // If the driver can't list placements, only profiles with one possible place are
            // usable.
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND) if info.instanceCount == 1 => {
                vec![nvmlComputeInstancePlacement_t {
                    start: 0,
                    size: info.sliceCount,
                }]
            }
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND) => Vec::new(),
            result => result?,
        };
        let size = placements
            .first()
            .map_or(info.sliceCount, |placement| placement.size);
        let profile = ComputeProfile {
            slices: info.sliceCount as u8,
            max_instances: info.instanceCount as u8,
            size: size as u8,
            starts: placements
                .iter()
                .map(|placement| placement.start as u8)
                .collect(),
        };
        kinds.push(ComputeKind {
            id: info.id,
            sms: info.multiprocessorCount,
            profile,
        });
    }
    Ok(kinds)
}

/// Returns each profile with its index. NVML answers NOT_SUPPORTED for an index that this GPU
/// lacks, and INVALID_ARGUMENT after the last one.
fn list_by_index<T>(get: impl Fn(u32) -> RawResult<T>) -> RawResult<Vec<(u32, T)>> {
    let mut found = Vec::new();
    for index in 0..MAX_PROFILE_INDICES {
        match get(index) {
            Err(code::NOT_SUPPORTED) => {}
            Err(code::INVALID_ARGUMENT) => break,
            result => found.push((index, result?)),
        }
    }
    Ok(found)
}
