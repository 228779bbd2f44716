//! The NVML calls that change a GPU.

use migdeck_shared::Mode;
use nvml_wrapper::Device;

use super::context::Context;
use super::ffi::{RawDevice, RawInstance};
use crate::node::driver::{Call, DriverError, DriverResult, InstanceRef, code};

pub fn perform(device: &Device<'static>, call: &Call) -> DriverResult<()> {
    let raw = RawDevice::of(device);
    let result = match *call {
        Call::SetMode(mode) => return set_mode(device, mode, call.action()),
        Call::CreateInstance { profile_id, .. } if raw.remaining_capacity(profile_id) == Ok(0) => {
            Err(code::INSUFFICIENT_RESOURCES)
        }
        Call::CreateInstance {
            profile_id,
            start,
            size,
        } => raw.create_instance(profile_id, start, size),
        Call::DestroyInstance(instance) => find_instance(raw, instance)?.destroy(),
        Call::CreateCompute {
            instance,
            profile_id,
            start,
            size,
        } => find_instance(raw, instance)?.create_compute(profile_id, start, size),
        Call::CreateFullCompute {
            instance,
            profile_id,
        } => find_instance(raw, instance)?.create_compute_anywhere(profile_id),
        Call::DestroyCompute { instance, id } => find_instance(raw, instance)?.destroy_compute(id),
    };
    result.context(call.action())
}

fn set_mode(device: &Device<'static>, mode: Mode, action: &str) -> DriverResult<()> {
    // nvml-wrapper returns the activation status as `Ok`, even if it is an error code.
    match device.set_mig_mode(mode == Mode::On).context(action)? {
        0 => Ok(()),
        status => Err(DriverError::ModeNotActive { status }),
    }
}

/// Fails if the id now belongs to an instance of another profile or at another start.
fn find_instance(device: RawDevice<'_>, wanted: InstanceRef) -> DriverResult<RawInstance<'_>> {
    const ACTION: &str = "finding the instance";
    let instance = device.instance(wanted.id).context(ACTION)?;
    let info = instance.info().context(ACTION)?;
    if info.profileId != wanted.profile_id || info.placement.start != u32::from(wanted.start) {
        return Err(DriverError::nvml(ACTION, code::NOT_FOUND));
    }
    Ok(instance)
}
