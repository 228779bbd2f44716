//! The calls of CUDA and cuBLAS that a probe and the self-test make. A product computes nothing and takes a millisecond, which is enough
//! to test how a probe is run. Arguments that a function has no use for are left out, as C allows.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::time::Duration;

use migdeck_sim::{DIRECTORY_VARIABLE, Machine, Simulator};

use crate::out::put;

const OUT_OF_MEMORY: u32 = 2;
const NO_DEVICE: u32 = 100;
const MEMORY_BYTES: usize = 1 << 30;

fn edit<T>(change: impl FnOnce(&mut Machine) -> Option<T>) -> Result<T, u32> {
    let directory = std::env::var_os(DIRECTORY_VARIABLE).ok_or(NO_DEVICE)?;
    let changed =
        Simulator::open(Path::new(&directory)).and_then(|simulator| simulator.edit(change));
    changed.ok().flatten().ok_or(NO_DEVICE)
}

/// The GPU's index and the ids of each MIG device in `CUDA_VISIBLE_DEVICES`. Before driver 570 only the first counts.
fn visible_devices(machine: &Machine) -> Vec<(usize, (u32, u32))> {
    let mut devices = Vec::new();
    for uuid in std::env::var("CUDA_VISIBLE_DEVICES")
        .unwrap_or_default()
        .split(',')
    {
        for (index, gpu) in machine.gpus.iter().enumerate() {
            for instance in &gpu.instances {
                let named = instance
                    .compute
                    .iter()
                    .filter(|compute| compute.uuid == uuid);
                devices.extend(named.map(|compute| (index, (instance.id, compute.id))));
            }
        }
    }
    if machine.driver_version.as_str() < "570" {
        devices.truncate(1);
    }
    devices
}

/// Makes this process a job of the simulated machine, on one more device.
fn start_using(machine: &mut Machine, ordinal: usize) -> Option<()> {
    let (gpu, on) = *visible_devices(machine).get(ordinal)?;
    let pid = std::process::id();
    match machine.gpus[gpu].jobs.iter_mut().find(|job| job.pid == pid) {
        Some(job) => job.also_on.push(on),
        None => machine.start_job(gpu, Some(on), "migdeck").pid = pid,
    }
    Some(())
}

fn stop_using(machine: &mut Machine) -> Option<()> {
    machine
        .gpus
        .iter_mut()
        .for_each(|gpu| gpu.jobs.retain(|job| job.pid != std::process::id()));
    Some(())
}

export! {
    fn cuInit() { Ok(()) }
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) { put(device, ordinal) }
    fn cuDeviceGetCount(count: *mut c_int) { put(count, edit(|machine| Some(visible_devices(machine).len()))? as c_int) }
    fn cuCtxCreate_v2(_context: *mut *mut c_void, _flags: c_uint, device: c_int) { edit(|machine| start_using(machine, device as usize)) }
    fn cuCtxDestroy_v2() { edit(stop_using) }
    fn cuMemsetD8_v2() { Ok(()) }
    fn cuDevicePrimaryCtxRetain() { Ok(()) }
    fn cuCtxSetCurrent() { Ok(()) }
    fn cuCtxSynchronize() { Ok(()) }
    fn cuMemAlloc_v2(_pointer: *mut u64, bytes: usize) { if bytes > MEMORY_BYTES { Err(OUT_OF_MEMORY) } else { Ok(()) } }
    fn cuMemFree_v2() { Ok(()) }
    fn cuMemcpyHtoD_v2() { Ok(()) }
    fn cublasCreate_v2() { Ok(()) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasSgemm_v2() -> c_int {
    std::thread::sleep(Duration::from_millis(1));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasSgemv_v2() -> c_int {
    cublasSgemm_v2()
}
