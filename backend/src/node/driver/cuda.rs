//! The few CUDA and cuBLAS calls that the probe and the self-test need. Both libraries are loaded
//! at run time, and only in a child process.
#![allow(unsafe_code)]

use std::ffi::{OsStr, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;
use migdeck_shared::probe::{Kernel, Work};
use serde::{Deserialize, Serialize};

const DRIVER_LIBRARY: &str = "libcuda.so.1";
/// The names under which cuBLAS is looked for, in order.
const CUBLAS_LIBRARIES: [&str; 5] = [
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublas.so.11",
    "libcublas.so",
    "/usr/local/cuda/lib64/libcublas.so",
];
const CUDA_ERROR_OUT_OF_MEMORY: c_int = 2;

/// An address in the device's memory.
type DevicePointer = u64;
type Handle = *mut c_void;

/// Causes are kept as text, because these errors are sent from a child process to its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CudaError {
    #[error("the device is out of memory")]
    OutOfMemory,
    #[error("{function} failed with code {code}")]
    Call { function: String, code: i32 },
    /// A library or one of its functions could not be loaded.
    #[error("{0}")]
    Library(String),
    #[error("cuBLAS was not found")]
    NoCublas,
    #[error("nothing is loaded")]
    NothingLoaded,
}

impl From<libloading::Error> for CudaError {
    fn from(error: libloading::Error) -> Self {
        Self::Library(error.to_string())
    }
}

/// Calls a function of a library. Each argument is written as `value => C type`, which gives the
/// function's signature. All of these functions return 0 for success.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: the types are those of cuda.h and cublas_api.h, and each pointer is valid for
        // what the function does with it.
        let result = unsafe {
            $library
                .get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes())
                .map(|function| function($($value),*))
        };
        check(name, result)
    }};
}

fn check(function: &str, result: Result<c_int, libloading::Error>) -> Result<(), CudaError> {
    match result? {
        0 => Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY => Err(CudaError::OutOfMemory),
        code => Err(CudaError::Call {
            function: function.to_owned(),
            code,
        }),
    }
}

fn load_library(name: impl AsRef<OsStr>) -> Result<Library, CudaError> {
    // SAFETY: loading runs the library's initialisers, and those of NVIDIA's libraries are sound.
    Ok(unsafe { Library::new(name) }?)
}

/// A CUDA context on every device that the process can see. It does not need cuBLAS.
pub struct Contexts {
    driver: Library,
    contexts: Vec<Handle>,
}

impl Contexts {
    /// `None` if the machine has no CUDA.
    pub fn load() -> Option<Self> {
        Some(Self {
            driver: load_library(DRIVER_LIBRARY).ok()?,
            contexts: Vec::new(),
        })
    }

    /// Creates a context on each device and does a little work in it. Returns the number of
    /// devices.
    pub fn use_every_device(&mut self) -> Result<u32, CudaError> {
        const BYTES: usize = 16 << 20;
        let mut count = 0;
        call!(self.driver, cuInit(0 => c_uint))?;
        call!(self.driver, cuDeviceGetCount(&mut count => *mut c_int))?;
        for ordinal in 0..count {
            let mut device = 0;
            let mut context = null_mut();
            let mut memory = 0;
            call!(self.driver, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int))?;
            call!(self.driver, cuCtxCreate_v2(
                &mut context => *mut Handle, 0 => c_uint, device => c_int
            ))?;
            self.contexts.push(context);
            call!(self.driver, cuMemAlloc_v2(&mut memory => *mut DevicePointer, BYTES => usize))?;
            call!(self.driver, cuMemsetD8_v2(memory => DevicePointer, 1 => u8, BYTES => usize))?;
            call!(self.driver, cuCtxSynchronize())?;
        }
        Ok(self.contexts.len() as u32)
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        for &context in &self.contexts {
            // If this fails, the context is destroyed when the process exits.
            let _ = call!(self.driver, cuCtxDestroy_v2(context => Handle));
        }
    }
}

/// A cuBLAS context on the one device that the process can see.
pub struct Cuda {
    driver: Library,
    cublas: Library,
    handle: Handle,
    operands: Option<Operands>,
}

/// The operands of `c = a × b` in the device's memory. They share one allocation, which starts at
/// `a`. `a` is a matrix, and `b` and `c` are matrices for GEMM and vectors for GEMV.
#[derive(Clone, Copy)]
struct Operands {
    work: Work,
    a: DevicePointer,
    b: DevicePointer,
    c: DevicePointer,
}

impl Cuda {
    /// `cublas` is the library's path, if it is not in a usual place.
    pub fn open(cublas: Option<&Path>) -> Result<Self, CudaError> {
        let driver = load_library(DRIVER_LIBRARY)?;
        let cublas = match cublas {
            Some(path) => load_library(path)?,
            None => CUBLAS_LIBRARIES
                .iter()
                .find_map(|name| load_library(name).ok())
                .ok_or(CudaError::NoCublas)?,
        };
        let mut device = 0;
        let mut context = null_mut();
        let mut handle = null_mut();
        call!(driver, cuInit(0 => c_uint))?;
        call!(driver, cuDeviceGet(&mut device => *mut c_int, 0 => c_int))?;
        call!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => c_int))?;
        call!(driver, cuCtxSetCurrent(context => Handle))?;
        call!(cublas, cublasCreate_v2(&mut handle => *mut Handle))?;
        Ok(Self {
            driver,
            cublas,
            handle,
            operands: None,
        })
    }

    /// Puts the operands for `work` on the device, in place of any others.
    pub fn load(&mut self, work: Work) -> Result<(), CudaError> {
        if self.operands.is_some_and(|operands| operands.work == work) {
            return Ok(());
        }
        if let Some(old) = self.operands.take() {
            call!(self.driver, cuMemFree_v2(old.a => DevicePointer))?;
        }
        let vector_bytes = work.size as usize * size_of::<f32>();
        let a_bytes = work.size as usize * vector_bytes;
        let b_bytes = match work.kernel {
            Kernel::Gemm => a_bytes,
            Kernel::Gemv => vector_bytes,
        };
        // `c` has the size of `b`.
        let total_bytes = a_bytes + 2 * b_bytes;
        let mut a = 0;
        call!(self.driver, cuMemAlloc_v2(&mut a => *mut DevicePointer, total_bytes => usize))?;
        let b = a + a_bytes as DevicePointer;
        let c = b + b_bytes as DevicePointer;
        self.operands = Some(Operands { work, a, b, c });
        self.fill_with_noise(a, total_bytes)
    }

    /// Uniform data would not do, because a GPU draws less power on it than on real data.
    fn fill_with_noise(&self, start: DevicePointer, bytes: usize) -> Result<(), CudaError> {
        // Knuth's multiplicative hash, scaled to between -0.5 and 0.5.
        let noise: Vec<f32> = (0..1u32 << 20)
            .map(|n| n.wrapping_mul(2_654_435_761) as f32 / u32::MAX as f32 - 0.5)
            .collect();
        let noise_bytes = size_of_val(&noise[..]);
        for offset in (0..bytes).step_by(noise_bytes) {
            let target = start + offset as DevicePointer;
            let length = noise_bytes.min(bytes - offset);
            call!(self.driver, cuMemcpyHtoD_v2(
                target => DevicePointer, noise.as_ptr() => *const f32, length => usize
            ))?;
        }
        Ok(())
    }

    /// Runs the loaded work `times` times, and waits for the last run to end.
    pub fn run(&self, times: u32) -> Result<(), CudaError> {
        let Operands { work, a, b, c } = self.operands.ok_or(CudaError::NothingLoaded)?;
        let n = work.size as c_int;
        // cuBLAS computes `c = alpha × a × b + beta × c`.
        let alpha = &1.0f32;
        let beta = &0.0f32;
        for _ in 0..times {
            match work.kernel {
                Kernel::Gemm => call!(self.cublas, cublasSgemm_v2(
                    self.handle => Handle, 0 => c_int, 0 => c_int,
                    n => c_int, n => c_int, n => c_int,
                    alpha => *const f32,
                    a => DevicePointer, n => c_int,
                    b => DevicePointer, n => c_int,
                    beta => *const f32,
                    c => DevicePointer, n => c_int
                ))?,
                Kernel::Gemv => call!(self.cublas, cublasSgemv_v2(
                    self.handle => Handle, 0 => c_int,
                    n => c_int, n => c_int,
                    alpha => *const f32,
                    a => DevicePointer, n => c_int,
                    b => DevicePointer, 1 => c_int,
                    beta => *const f32,
                    c => DevicePointer, 1 => c_int
                ))?,
            }
        }
        call!(self.driver, cuCtxSynchronize())
    }
}
