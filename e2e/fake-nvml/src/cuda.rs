//! The calls of CUDA and cuBLAS that a probe makes. A product computes nothing and takes a millisecond, which is enough
//! to test how a probe is run. Arguments that a function has no use for are left out, as C allows.

use std::ffi::c_int;
use std::time::Duration;

const OUT_OF_MEMORY: u32 = 2;
const MEMORY_BYTES: usize = 1 << 30;

export! {
    fn cuInit() { Ok(()) }
    fn cuDeviceGet() { Ok(()) }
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
