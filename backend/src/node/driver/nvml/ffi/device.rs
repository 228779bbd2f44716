//! Calls on a GPU or a MIG device.

use std::ffi::c_uint;
use std::ptr::null_mut;

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::*;

use super::{RawInstance, RawResult, fetch, list, optional_id, string_from};
use crate::node::driver::{VmReading, code};

/// How often a process list is read before giving up on one that keeps growing.
const MAX_LIST_ATTEMPTS: usize = 8;

/// A GPU or a MIG device.
#[derive(Clone, Copy)]
pub struct RawDevice<'a> {
    lib: &'a NvmlLib,
    handle: nvmlDevice_t,
}

/// The GPU instance and the compute instance of a MIG device.
#[derive(Clone, Copy)]
pub struct MigIds {
    pub instance: u32,
    pub compute: u32,
}

/// NVML has a separate list for each kind of process.
#[derive(Clone, Copy)]
pub enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

impl<'a> RawDevice<'a> {
    pub fn of(device: &Device<'a>) -> Self {
        Self {
            lib: device.nvml().lib(),
            handle: unsafe { device.handle() },
        }
    }

    pub fn profile(self, index: u32) -> RawResult<nvmlGpuInstanceProfileInfo_v2_t> {
        fetch(|info: &mut nvmlGpuInstanceProfileInfo_v2_t| {
            // As nvml.h's NVML_STRUCT_VERSION: the size, and the version in the top byte.
            info.version = size_of::<nvmlGpuInstanceProfileInfo_v2_t>() as u32 | 2 << 24;
            call!(
                self.lib,
                nvmlDeviceGetGpuInstanceProfileInfoV(self.handle, index, info)
            )
        })
    }

    pub fn placements(self, profile_id: u32) -> RawResult<Vec<nvmlGpuInstancePlacement_t>> {
        list(0, |items, count| {
            call!(
                self.lib,
                nvmlDeviceGetGpuInstancePossiblePlacements_v2(
                    self.handle,
                    profile_id,
                    items,
                    count
                )
            )
        })
    }

    pub fn remaining_capacity(self, profile_id: u32) -> RawResult<u32> {
        fetch(|count| {
            call!(
                self.lib,
                nvmlDeviceGetGpuInstanceRemainingCapacity(self.handle, profile_id, count)
            )
        })
    }

    pub fn instances(self, profile_id: u32, max_count: u8) -> RawResult<Vec<RawInstance<'a>>> {
        let handles = list(max_count.into(), |items, count| {
            call!(
                self.lib,
                nvmlDeviceGetGpuInstances(self.handle, profile_id, items, count)
            )
        })?;
        Ok(handles
            .into_iter()
            .map(|handle| RawInstance {
                lib: self.lib,
                handle,
            })
            .collect())
    }

    pub fn instance(self, id: u32) -> RawResult<RawInstance<'a>> {
        let handle = fetch(|found| {
            call!(
                self.lib,
                nvmlDeviceGetGpuInstanceById(self.handle, id, found)
            )
        })?;
        Ok(RawInstance {
            lib: self.lib,
            handle,
        })
    }

    pub fn create_instance(self, profile_id: u32, start: u8, size: u8) -> RawResult<()> {
        let placement = nvmlGpuInstancePlacement_t {
            start: start.into(),
            size: size.into(),
        };
        call!(
            self.lib,
            nvmlDeviceCreateGpuInstanceWithPlacement(
                self.handle,
                profile_id,
                &placement,
                &mut null_mut()
            )
        )
    }

    /// Fails for a whole GPU.
    pub fn mig_ids(self) -> RawResult<MigIds> {
        let instance = fetch(|id| call!(self.lib, nvmlDeviceGetGpuInstanceId(self.handle, id)))?;
        let compute = fetch(|id| call!(self.lib, nvmlDeviceGetComputeInstanceId(self.handle, id)))?;
        Ok(MigIds { instance, compute })
    }

    /// If the driver can't tell, the mode is "none".
    fn virtualisation(self) -> RawResult<u32> {
        match fetch(|mode| call!(self.lib, nvmlDeviceGetVirtualizationMode(self.handle, mode))) {
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND) => {
                Ok(nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_NONE)
            }
            result => result,
        }
    }

    pub fn is_vgpu_host(self) -> RawResult<bool> {
        Ok(self.virtualisation()?
            == nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU)
    }

    pub fn is_passed_through(self) -> RawResult<bool> {
        Ok(self.virtualisation()?
            == nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH)
    }

    /// Returns a number, so that an architecture that this build doesn't know is no error.
    pub fn architecture(self) -> RawResult<u32> {
        fetch(|architecture| {
            call!(
                self.lib,
                nvmlDeviceGetArchitecture(self.handle, architecture)
            )
        })
    }

    /// The VMs that have a vGPU on this GPU.
    pub fn vms(self) -> RawResult<Vec<VmReading>> {
        if !self.is_vgpu_host()? {
            return Ok(Vec::new());
        }
        let vgpus = list(0, |items, count| {
            call!(
                self.lib,
                nvmlDeviceGetActiveVgpus(self.handle, count, items)
            )
        })?;
        vgpus.into_iter().map(|vgpu| self.vm_of(vgpu)).collect()
    }

    fn vm_of(self, vgpu: nvmlVgpuInstance_t) -> RawResult<VmReading> {
        let mut id = [0; NVML_DEVICE_UUID_BUFFER_SIZE as usize];
        call!(
            self.lib,
            nvmlVgpuInstanceGetVmID(vgpu, id.as_mut_ptr(), id.len() as c_uint, &mut 0)
        )?;
        let instance =
            fetch(|instance| call!(self.lib, nvmlVgpuInstanceGetGpuInstanceId(vgpu, instance)))?;
        Ok(VmReading {
            id: string_from(&id),
            instance: optional_id(instance),
        })
    }

    /// The list can grow between two calls, so this asks again with more room until it fits.
    pub fn processes(self, kind: ProcessList) -> RawResult<Vec<nvmlProcessInfo_t>> {
        let mut needed = 0;
        for _ in 0..MAX_LIST_ATTEMPTS {
            let result = list(needed * 2, |items, count| {
                let result = match kind {
                    ProcessList::Compute => call!(
                        self.lib,
                        nvmlDeviceGetComputeRunningProcesses_v3(self.handle, count, items)
                    ),
                    ProcessList::Graphics => call!(
                        self.lib,
                        nvmlDeviceGetGraphicsRunningProcesses_v3(self.handle, count, items)
                    ),
                    ProcessList::Mps => call!(
                        self.lib,
                        nvmlDeviceGetMPSComputeRunningProcesses_v3(self.handle, count, items)
                    ),
                };
                needed = *count as usize;
                result
            });
            if !matches!(result, Err(code::INSUFFICIENT_SIZE)) {
                return result;
            }
        }
        Err(code::INSUFFICIENT_SIZE)
    }
}
