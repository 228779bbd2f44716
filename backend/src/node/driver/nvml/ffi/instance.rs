//! Calls on a GPU instance and its compute instances.

use std::ptr::null_mut;

use nvml_wrapper_sys::bindings::*;

use super::{RawResult, fetch, list};
use crate::node::driver::code;

/// A GPU instance.
#[derive(Clone, Copy)]
pub struct RawInstance<'a> {
    pub(super) lib: &'a NvmlLib,
    pub(super) handle: nvmlGpuInstance_t,
}

impl RawInstance<'_> {
    pub fn info(self) -> RawResult<nvmlGpuInstanceInfo_t> {
        fetch(|info| call!(self.lib, nvmlGpuInstanceGetInfo(self.handle, info)))
    }

    pub fn destroy(self) -> RawResult<()> {
        call!(self.lib, nvmlGpuInstanceDestroy(self.handle))
    }

    pub fn compute_profile(self, index: u32) -> RawResult<nvmlComputeInstanceProfileInfo_t> {
        let shared_engines = NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        fetch(|info| {
            call!(
                self.lib,
                nvmlGpuInstanceGetComputeInstanceProfileInfo(
                    self.handle,
                    index,
                    shared_engines,
                    info
                )
            )
        })
    }

    pub fn compute_placements(
        self,
        profile_id: u32,
    ) -> RawResult<Vec<nvmlComputeInstancePlacement_t>> {
        list(0, |items, count| {
            call!(
                self.lib,
                nvmlGpuInstanceGetComputeInstancePossiblePlacements(
                    self.handle,
                    profile_id,
                    items,
                    count
                )
            )
        })
    }

    pub fn compute_instances(
        self,
        profile_id: u32,
        max_count: u8,
    ) -> RawResult<Vec<nvmlComputeInstanceInfo_t>> {
        let handles = list(max_count.into(), |items, count| {
            call!(
                self.lib,
                nvmlGpuInstanceGetComputeInstances(self.handle, profile_id, items, count)
            )
        })?;
        handles
            .into_iter()
            .map(|handle| {
                fetch(|info| call!(self.lib, nvmlComputeInstanceGetInfo_v2(handle, info)))
            })
            .collect()
    }

    pub fn create_compute(self, profile_id: u32, start: u8, size: u8) -> RawResult<()> {
        let placement = nvmlComputeInstancePlacement_t {
            start: start.into(),
            size: size.into(),
        };
        let result = call!(
            self.lib,
            nvmlGpuInstanceCreateComputeInstanceWithPlacement(
                self.handle,
                profile_id,
                &placement,
                &mut null_mut()
            )
        );
        match result {
            // Without this fallback, migdeck could destroy a compute instance on a driver that
            // takes no placement, but never restore it. The executor reads back where it went.
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND | code::INVALID_ARGUMENT) => {
                self.create_compute_anywhere(profile_id)
            }
            result => result,
        }
    }

    /// mig-parted and NVIDIA's DRA driver use this call, so it is known to work on every driver.
    pub fn create_compute_anywhere(self, profile_id: u32) -> RawResult<()> {
        call!(
            self.lib,
            nvmlGpuInstanceCreateComputeInstance(self.handle, profile_id, &mut null_mut())
        )
    }

    pub fn destroy_compute(self, id: u32) -> RawResult<()> {
        let handle = fetch(|found| {
            call!(
                self.lib,
                nvmlGpuInstanceGetComputeInstanceById(self.handle, id, found)
            )
        })?;
        call!(self.lib, nvmlComputeInstanceDestroy(handle))
    }
}
