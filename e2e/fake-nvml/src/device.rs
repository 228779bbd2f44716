//! GPUs and MIG devices: identity, mode and memory.

use std::ffi::{c_char, c_uint};

use migdeck_sim::code::{self, Code};
use migdeck_sim::{Call, Privilege};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlMemory_t, nvmlMemory_v2_t, nvmlPciInfo_t};

use crate::handle::{Handle, Named, look_up};
use crate::out::{array, put, put_text, version_of};
use crate::session::client;

/// Total and used bytes. The compute instances of one instance all report the memory of that instance.
fn memory(named: &Named<'_>) -> Result<(u64, u64), Code> {
    let (total, used) = if named.is_mig_device() {
        let instance = named.instance()?;
        (
            named.gpu.profile_of(instance).memory_mib_at(instance.start),
            named.gpu.used_mib_in(instance),
        )
    } else {
        if named.gpu.mig {
            named.machine.require(Privilege::Monitor)?;
        }
        (named.gpu.board().total_mib, named.gpu.used_mib())
    };
    Ok((total << 20, used.min(total) << 20))
}

export! {
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: *mut nvmlDevice_t) {
        client()?.machine()?.gpu(index as usize)?;
        put(device, Handle::of_gpu(index as usize).pointer())
    }

    fn nvmlDeviceGetIndex(device: nvmlDevice_t, index: *mut c_uint) {
        look_up(device, |named| put(index, named.compute().map_or(named.handle.gpu as c_uint, |compute| compute.device_index)))
    }

    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, minor: *mut c_uint) {
        look_up(device, |named| put(minor, named.handle.gpu as c_uint))
    }

    fn nvmlDeviceGetName(device: nvmlDevice_t, buffer: *mut c_char, length: c_uint) {
        look_up(device, |named| {
            let product = named.gpu.board().product_name();
            let profile = named.instance().map(|instance| format!(" MIG {}", named.gpu.profile_of(instance).name));
            put_text(buffer, length, &format!("{product}{}", profile.unwrap_or_default()))
        })
    }

    fn nvmlDeviceGetUUID(device: nvmlDevice_t, buffer: *mut c_char, length: c_uint) {
        look_up(device, |named| put_text(buffer, length, if named.is_mig_device() { &named.compute()?.uuid } else { &named.gpu.uuid }))
    }

    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, info: *mut nvmlPciInfo_t) {
        look_up(device, |named| {
            let bus = 0x10 + named.handle.gpu as c_uint;
            put(info, nvmlPciInfo_t {
                busIdLegacy: array(&format!("0000:{bus:02X}:00.0")),
                domain: 0,
                bus,
                device: 0,
                pciDeviceId: named.gpu.board().pci_id(),
                pciSubSystemId: migdeck_sim::boards::PCI_SUBSYSTEM_ID,
                busId: array(&migdeck_sim::boards::pci_bus_id(named.handle.gpu)),
            })
        })
    }

    fn nvmlDeviceGetArchitecture(device: nvmlDevice_t, architecture: *mut c_uint) {
        look_up(device, |named| put(architecture, named.gpu.board().architecture.nvml_number()))
    }

    fn nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, info: *mut nvmlMemory_t) {
        let (total, used) = look_up(device, |named| memory(&named))?;
        put(info, nvmlMemory_t { total, free: total - used, used })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, info: *mut nvmlMemory_v2_t) {
        let (total, used) = look_up(device, |named| memory(&named))?;
        put(info, nvmlMemory_v2_t { version: version_of(info, 2)?, total, reserved: 0, free: total - used, used })
    }

    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: *mut c_uint, pending: *mut c_uint) {
        look_up(device, |named| {
            if !named.gpu.has_mig() {
                return Err(code::NOT_SUPPORTED);
            }
            put(current, named.gpu.mig.into()).and(put(pending, named.gpu.pending_mig.into()))
        })
    }

    fn nvmlDeviceSetMigMode(device: nvmlDevice_t, mode: c_uint, status: *mut Code) {
        if mode > 1 {
            return Err(code::INVALID_ARGUMENT);
        }
        put(status, Handle::from(device)?.call(Call::SetMode { on: mode == 1 })?)
    }

    fn nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, count: *mut c_uint) {
        look_up(device, |named| put(count, named.gpu.board().profile(0).filter(|_| named.gpu.mig).map_or(0, |whole| whole.compute_slices)))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(device: nvmlDevice_t, index: c_uint, found: *mut nvmlDevice_t) {
        look_up(device, |named| {
            let mut all = named.gpu.instances.iter().flat_map(|instance| instance.compute.iter().map(move |compute| (instance, compute)));
            let (instance, compute) = all.find(|(_, compute)| compute.device_index == index).ok_or(code::NOT_FOUND)?;
            put(found, named.handle.with_instance(instance.id).with_compute(compute.id).pointer())
        })
    }

    fn nvmlDeviceIsMigDeviceHandle(device: nvmlDevice_t, answer: *mut c_uint) {
        look_up(device, |named| put(answer, named.is_mig_device().into()))
    }

    fn nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device: nvmlDevice_t, parent: *mut nvmlDevice_t) {
        look_up(device, |named| named.compute().and_then(|_| put(parent, Handle::of_gpu(named.handle.gpu).pointer())))
    }

    fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, id: *mut c_uint) {
        look_up(device, |named| put(id, named.instance()?.id))
    }

    fn nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, id: *mut c_uint) {
        look_up(device, |named| put(id, named.compute()?.id))
    }
}
