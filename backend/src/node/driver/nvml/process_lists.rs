//! Lists the processes that use a GPU.

use std::cmp::Reverse;

use nvml_wrapper_sys::bindings::nvmlProcessInfo_t;

use super::ffi::{MigIds, ProcessList, RawDevice, RawResult, optional_id};
use crate::node::driver::ProcessReading;

const ALL_LISTS: [ProcessList; 3] = [
    ProcessList::Compute,
    ProcessList::Graphics,
    ProcessList::Mps,
];
/// NVML's value for a process whose memory use is not known.
const UNKNOWN_MEMORY: u64 = u64::MAX;

/// Merges all process lists of the devices. A process appears once for each compute instance that
/// it is listed on, with the largest memory figure.
pub fn list<'a>(devices: impl Iterator<Item = RawDevice<'a>>) -> RawResult<Vec<ProcessReading>> {
    let mut processes = Vec::new();
    for device in devices {
        // Only a MIG device has these.
        let device_ids = device.mig_ids().ok();
        for list in ALL_LISTS {
            for info in device.processes(list)? {
                processes.push(to_reading(&info, device_ids));
            }
        }
    }
    let key = |process: &ProcessReading| (process.pid, process.instance, process.compute);
    processes.sort_by_key(|process| (key(process), Reverse(process.memory_mib)));
    processes.dedup_by_key(|process| key(process));
    Ok(processes)
}

/// An entry without ids gets those of the MIG device that listed it.
fn to_reading(info: &nvmlProcessInfo_t, device_ids: Option<MigIds>) -> ProcessReading {
    ProcessReading {
        pid: info.pid,
        instance: optional_id(info.gpuInstanceId).or_else(|| optional_id(device_ids?.instance)),
        compute: optional_id(info.computeInstanceId).or_else(|| optional_id(device_ids?.compute)),
        memory_mib: (info.usedGpuMemory != UNKNOWN_MEMORY).then_some(info.usedGpuMemory >> 20),
    }
}
