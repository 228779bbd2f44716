//! Compute instances and their profiles.

use std::ffi::c_uint;

use migdeck_sim::Call;
use migdeck_sim::boards::{COMPUTE_PROFILE_INDICES, ComputeProfile};
use migdeck_sim::code::{self, Code};
use nvml_wrapper_sys::bindings::{
    nvmlComputeInstance_t, nvmlComputeInstanceInfo_t, nvmlComputeInstancePlacement_t,
    nvmlComputeInstanceProfileInfo_t, nvmlComputeInstanceProfileInfo_v2_t, nvmlGpuInstance_t,
};

use crate::handle::{Handle, Named, look_up};
use crate::out::{array, get, put, put_list, put_placements, version_of};

/// A compute profile's id is also its index.
fn profile(named: &Named<'_>, id: c_uint) -> Result<ComputeProfile, Code> {
    let found = named
        .machine
        .compute_profiles(named.gpu, named.instance()?)
        .into_iter()
        .find(|profile| profile.id == id);
    found.ok_or(if id < COMPUTE_PROFILE_INDICES {
        code::NOT_SUPPORTED
    } else {
        code::INVALID_ARGUMENT
    })
}

/// The two versions of the struct differ only in the fields that are passed in.
macro_rules! profile_info {
    ($type:ident, $profile:expr, $parent:expr $(, $field:ident: $value:expr)*) => {
        $type {
            id: $profile.id,
            sliceCount: $profile.slices,
            instanceCount: $profile.max_instances,
            multiprocessorCount: $profile.sm,
            sharedCopyEngineCount: $parent.ce,
            sharedDecoderCount: $parent.dec,
            sharedEncoderCount: $parent.enc,
            sharedJpegCount: $parent.jpeg,
            sharedOfaCount: $parent.ofa,
            $($field: $value),*
        }
    };
}

unsafe fn create(
    parent: nvmlGpuInstance_t,
    profile_id: c_uint,
    start: Option<c_uint>,
    created: *mut nvmlComputeInstance_t,
) -> Result<(), Code> {
    let handle = Handle::from(parent)?;
    let id = handle.call(Call::CreateCompute {
        instance: handle.instance.ok_or(code::INVALID_ARGUMENT)?,
        profile_id,
        start,
    })?;
    unsafe { put(created, handle.with_compute(id).pointer()) }
}

export! {
    fn nvmlGpuInstanceGetComputeInstanceProfileInfo(parent: nvmlGpuInstance_t, index: c_uint, _engines: c_uint, info: *mut nvmlComputeInstanceProfileInfo_t) {
        look_up(parent, |named| {
            let (profile, parent) = (profile(&named, index)?, named.gpu.profile_of(named.instance()?));
            put(info, profile_info!(nvmlComputeInstanceProfileInfo_t, profile, parent))
        })
    }

    fn nvmlGpuInstanceGetComputeInstanceProfileInfoV(parent: nvmlGpuInstance_t, index: c_uint, _engines: c_uint, info: *mut nvmlComputeInstanceProfileInfo_v2_t) {
        let version = version_of(info, 2)?;
        look_up(parent, |named| {
            let (profile, parent) = (profile(&named, index)?, named.gpu.profile_of(named.instance()?));
            let part = if profile.slices == parent.compute_slices { String::new() } else { format!("{}c.", profile.slices) };
            let name = array(&format!("MIG {part}{}", parent.name));
            put(info, profile_info!(nvmlComputeInstanceProfileInfo_v2_t, profile, parent, version: version, name: name))
        })
    }

    fn nvmlGpuInstanceGetComputeInstancePossiblePlacements(parent: nvmlGpuInstance_t, id: c_uint, list: *mut nvmlComputeInstancePlacement_t, count: *mut c_uint) {
        put_placements(list.cast(), count, &look_up(parent, |named| profile(&named, id))?.placements)
    }

    fn nvmlGpuInstanceGetComputeInstances(parent: nvmlGpuInstance_t, id: c_uint, list: *mut nvmlComputeInstance_t, count: *mut c_uint) {
        look_up(parent, |named| {
            profile(&named, id)?;
            let inside = named.instance()?.compute.iter().filter(|compute| compute.profile_id == id);
            put_list(list, count, inside.map(|compute| named.handle.with_compute(compute.id).pointer()))
        })
    }

    fn nvmlGpuInstanceGetComputeInstanceById(parent: nvmlGpuInstance_t, id: c_uint, found: *mut nvmlComputeInstance_t) {
        look_up(parent, |named| put(found, named.handle.with_compute(named.instance()?.compute(id)?.id).pointer()))
    }

    fn nvmlComputeInstanceGetInfo_v2(handle: nvmlComputeInstance_t, info: *mut nvmlComputeInstanceInfo_t) {
        look_up(handle, |named| {
            let compute = named.compute()?;
            put(info, nvmlComputeInstanceInfo_t {
                device: Handle::of_gpu(named.handle.gpu).pointer(),
                gpuInstance: named.handle.with_instance(named.instance()?.id).pointer(),
                id: compute.id,
                profileId: compute.profile_id,
                placement: nvmlComputeInstancePlacement_t { start: compute.start, size: profile(&named, compute.profile_id)?.placements.size },
            })
        })
    }

    fn nvmlGpuInstanceCreateComputeInstance(parent: nvmlGpuInstance_t, id: c_uint, created: *mut nvmlComputeInstance_t) {
        create(parent, id, None, created)
    }

    fn nvmlGpuInstanceCreateComputeInstanceWithPlacement(parent: nvmlGpuInstance_t, id: c_uint, at: *const nvmlComputeInstancePlacement_t, created: *mut nvmlComputeInstance_t) {
        let placement = get(at)?;
        if placement.size != look_up(parent, |named| profile(&named, id))?.placements.size {
            return Err(code::INVALID_ARGUMENT);
        }
        create(parent, id, Some(placement.start), created)
    }

    fn nvmlComputeInstanceDestroy(handle: nvmlComputeInstance_t) {
        let handle = Handle::from(handle)?;
        let (instance, compute) = handle.instance.zip(handle.compute).ok_or(code::INVALID_ARGUMENT)?;
        handle.call(Call::DestroyCompute { instance, compute }).map(drop)
    }
}
