//! The NVML calls that nvml-wrapper lacks or gets wrong. This is all of migdeck's unsafe code.
//!
//! Every call here passes handles that NVML gave out in this session, and pointers to live values of the types that
//! nvml.h names. NVML's list calls don't check their buffer, so each gets room for the most that it can write.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_uint};
use std::mem::zeroed;
use std::ptr::null_mut;

use nvml_wrapper::{Device, EventSet};
use nvml_wrapper_sys::bindings::*;

use crate::node::driver::code;

/// Errors are NVML's own numbers, so that codes that this build doesn't know survive.
pub type Raw<T> = Result<T, u32>;

/// More than any GPU has of instances, compute instances or placements.
const LIST_ROOM: usize = 256;

/// Calls through the symbol's `Result` field: the generated methods panic if an older driver lacks it.
macro_rules! call {
    ($lib:expr, $name:ident($($argument:expr),*)) => {
        match $lib.$name.as_ref() {
            Ok(function) => match unsafe { function($($argument),*) } {
                0 => Ok(()),
                code => Err(code),
            },
            Err(_) => Err(code::FUNCTION_NOT_FOUND),
        }
    };
}

/// The plain C structs and handles that NVML fills in, for which all zeroes is a valid value.
trait Blank: Copy {
    fn blank() -> Self {
        unsafe { zeroed() }
    }
}

impl<T> Blank for *mut T {}
impl Blank for c_uint {}
impl Blank for nvmlGpuInstanceProfileInfo_v2_t {}
impl Blank for nvmlGpuInstancePlacement_t {}
impl Blank for nvmlGpuInstanceInfo_t {}
impl Blank for nvmlComputeInstanceProfileInfo_t {}
impl Blank for nvmlComputeInstancePlacement_t {}
impl Blank for nvmlComputeInstanceInfo_t {}
impl Blank for nvmlProcessInfo_t {}
impl Blank for nvmlEventData_t {}

fn fetch<T: Blank>(fill: impl FnOnce(&mut T) -> Raw<()>) -> Raw<T> {
    let mut value = T::blank();
    fill(&mut value).map(|()| value)
}

fn list<T: Blank>(most: usize, fill: impl FnOnce(*mut T, &mut c_uint) -> Raw<()>) -> Raw<Vec<T>> {
    let mut items = vec![T::blank(); most.max(LIST_ROOM)];
    let mut count = items.len() as c_uint;
    fill(items.as_mut_ptr(), &mut count)?;
    items.truncate(count as usize);
    Ok(items)
}

pub fn text(buffer: &[c_char]) -> String {
    String::from_utf8_lossy(
        &buffer
            .iter()
            .map(|&c| c.to_ne_bytes()[0])
            .take_while(|&byte| byte != 0)
            .collect::<Vec<_>>(),
    )
    .into_owned()
}

/// Doesn't wait. The wrapper's form of this drops the instance that an Xid concerns.
pub fn next_event(lib: &NvmlLib, set: &EventSet<'_>) -> Raw<nvmlEventData_t> {
    fetch(|data| call!(lib, nvmlEventSetWait_v2(set.handle(), data, 0)))
}

/// A GPU or a MIG device.
#[derive(Clone, Copy)]
pub struct RawDevice<'a> {
    lib: &'a NvmlLib,
    handle: nvmlDevice_t,
}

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

    pub fn profile(self, index: u32) -> Raw<nvmlGpuInstanceProfileInfo_v2_t> {
        fetch(|info: &mut nvmlGpuInstanceProfileInfo_v2_t| {
            info.version = size_of::<nvmlGpuInstanceProfileInfo_v2_t>() as u32 | 2 << 24;
            call!(
                self.lib,
                nvmlDeviceGetGpuInstanceProfileInfoV(self.handle, index, info)
            )
        })
    }

    pub fn placements(self, profile_id: u32) -> Raw<Vec<nvmlGpuInstancePlacement_t>> {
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

    pub fn remaining_capacity(self, profile_id: u32) -> Raw<u32> {
        fetch(|count| {
            call!(
                self.lib,
                nvmlDeviceGetGpuInstanceRemainingCapacity(self.handle, profile_id, count)
            )
        })
    }

    pub fn instances(self, profile_id: u32, most: u8) -> Raw<Vec<RawInstance<'a>>> {
        let handles = list(most.into(), |items, count| {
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

    pub fn instance(self, id: u32) -> Raw<RawInstance<'a>> {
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

    pub fn create_instance(self, profile_id: u32, start: u8, size: u8) -> Raw<()> {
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

    /// A MIG device's instance id and compute instance id.
    pub fn mig_ids(self) -> Raw<(u32, u32)> {
        let instance = fetch(|id| call!(self.lib, nvmlDeviceGetGpuInstanceId(self.handle, id)))?;
        Ok((
            instance,
            fetch(|id| call!(self.lib, nvmlDeviceGetComputeInstanceId(self.handle, id)))?,
        ))
    }

    /// A driver that can't say has no virtualisation.
    pub fn virtualisation(self) -> Raw<u32> {
        match fetch(|mode| call!(self.lib, nvmlDeviceGetVirtualizationMode(self.handle, mode))) {
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND) => {
                Ok(nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_NONE)
            }
            answer => answer,
        }
    }

    pub fn is_vgpu_host(self) -> Raw<bool> {
        Ok(self.virtualisation()?
            == nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU)
    }

    /// As a number, so that an architecture that this build doesn't know is no error.
    pub fn architecture(self) -> Raw<u32> {
        fetch(|architecture| {
            call!(
                self.lib,
                nvmlDeviceGetArchitecture(self.handle, architecture)
            )
        })
    }

    /// The id of each VM that has a vGPU here, and the id of the instance behind it.
    pub fn vms(self) -> Raw<Vec<(String, u32)>> {
        if !self.is_vgpu_host()? {
            return Ok(Vec::new());
        }
        let describe = |vgpu: nvmlVgpuInstance_t| {
            let mut id = [0; NVML_DEVICE_UUID_BUFFER_SIZE as usize];
            call!(
                self.lib,
                nvmlVgpuInstanceGetVmID(vgpu, id.as_mut_ptr(), id.len() as c_uint, &mut 0)
            )?;
            Ok((
                text(&id),
                fetch(|instance| {
                    call!(self.lib, nvmlVgpuInstanceGetGpuInstanceId(vgpu, instance))
                })?,
            ))
        };
        list(0, |items, count| {
            call!(
                self.lib,
                nvmlDeviceGetActiveVgpus(self.handle, count, items)
            )
        })?
        .into_iter()
        .map(describe)
        .collect()
    }

    /// The list can grow between being sized and being read, so this asks until it fits.
    pub fn processes(self, kind: ProcessList) -> Raw<Vec<nvmlProcessInfo_t>> {
        let mut needed = 0;
        for _ in 0..8 {
            let answer = list(needed * 2, |items, count| {
                let answer = match kind {
                    ProcessList::Compute => {
                        call!(
                            self.lib,
                            nvmlDeviceGetComputeRunningProcesses_v3(self.handle, count, items)
                        )
                    }
                    ProcessList::Graphics => {
                        call!(
                            self.lib,
                            nvmlDeviceGetGraphicsRunningProcesses_v3(self.handle, count, items)
                        )
                    }
                    ProcessList::Mps => {
                        call!(
                            self.lib,
                            nvmlDeviceGetMPSComputeRunningProcesses_v3(self.handle, count, items)
                        )
                    }
                };
                needed = *count as usize;
                answer
            });
            if !matches!(answer, Err(code::INSUFFICIENT_SIZE)) {
                return answer;
            }
        }
        Err(code::INSUFFICIENT_SIZE)
    }
}

#[derive(Clone, Copy)]
pub struct RawInstance<'a> {
    lib: &'a NvmlLib,
    handle: nvmlGpuInstance_t,
}

impl RawInstance<'_> {
    pub fn info(self) -> Raw<nvmlGpuInstanceInfo_t> {
        fetch(|info| call!(self.lib, nvmlGpuInstanceGetInfo(self.handle, info)))
    }

    pub fn destroy(self) -> Raw<()> {
        call!(self.lib, nvmlGpuInstanceDestroy(self.handle))
    }

    pub fn compute_profile(self, index: u32) -> Raw<nvmlComputeInstanceProfileInfo_t> {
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

    pub fn compute_placements(self, profile_id: u32) -> Raw<Vec<nvmlComputeInstancePlacement_t>> {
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
        most: u8,
    ) -> Raw<Vec<nvmlComputeInstanceInfo_t>> {
        let handles = list(most.into(), |items, count| {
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

    pub fn create_compute(self, profile_id: u32, start: u8, size: u8) -> Raw<()> {
        let placement = nvmlComputeInstancePlacement_t {
            start: start.into(),
            size: size.into(),
        };
        match call!(
            self.lib,
            nvmlGpuInstanceCreateComputeInstanceWithPlacement(
                self.handle,
                profile_id,
                &placement,
                &mut null_mut()
            )
        ) {
            // Otherwise a driver that takes no placement could destroy but never undo. The read-back judges where it went.
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND | code::INVALID_ARGUMENT) => {
                self.create_compute_anywhere(profile_id)
            }
            answer => answer,
        }
    }

    /// The call that mig-parted and NVIDIA's DRA driver use, and so the one that is known to work on every driver.
    pub fn create_compute_anywhere(self, profile_id: u32) -> Raw<()> {
        call!(
            self.lib,
            nvmlGpuInstanceCreateComputeInstance(self.handle, profile_id, &mut null_mut())
        )
    }

    pub fn destroy_compute(self, id: u32) -> Raw<()> {
        let handle = fetch(|found| {
            call!(
                self.lib,
                nvmlGpuInstanceGetComputeInstanceById(self.handle, id, found)
            )
        })?;
        call!(self.lib, nvmlComputeInstanceDestroy(handle))
    }
}
