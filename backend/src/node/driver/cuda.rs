//! The little of CUDA and cuBLAS that a probe and the self-test need. Both are loaded at run time, in a child process only.
#![allow(unsafe_code)]

use std::ffi::{OsStr, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;
use migdeck_shared::probe::{Kernel, Work};

const CUBLAS: [&str; 5] = [
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublas.so.11",
    "libcublas.so",
    "/usr/local/cuda/lib64/libcublas.so",
];
const OUT_OF_MEMORY: c_int = 2;

/// Memory on the device.
type Pointer = u64;
type Handle = *mut c_void;

/// Calls a function of a library with the C signature that its arguments' types give. All return 0 for success.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of cuda.h and cublas_api.h, and each pointer is valid for what the call does with it.
        let code = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes()).map(|function| function($($value),*)) };
        match code {
            Ok(0) => Ok(()),
            Ok(OUT_OF_MEMORY) => Err("the device is out of memory".to_owned()),
            Ok(code) => Err(format!("{} failed with code {code}", stringify!($name))),
            Err(cause) => Err(cause.to_string()),
        }
    }};
}

/// A context with a little work done in it, on every device that the process can see. It needs no cuBLAS.
pub struct Contexts {
    driver: Library,
    contexts: Vec<Handle>,
}

impl Contexts {
    /// `None` if the machine has no CUDA.
    pub fn load() -> Option<Self> {
        // SAFETY: loading runs the library's initialisers, which is what they are made for.
        let driver = unsafe { Library::new("libcuda.so.1") }.ok()?;
        Some(Self {
            driver,
            contexts: Vec::new(),
        })
    }

    /// Gives the number of devices.
    pub fn use_every_device(&mut self) -> Result<u32, String> {
        const BYTES: usize = 16 << 20;
        let mut count = 0;
        call!(self.driver, cuInit(0 => c_uint))?;
        call!(self.driver, cuDeviceGetCount(&mut count => *mut c_int))?;
        for ordinal in 0..count {
            let mut device = 0;
            let mut context = null_mut();
            let mut memory = 0;
            call!(self.driver, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int))?;
            call!(self.driver, cuCtxCreate_v2(&mut context => *mut Handle, 0 => c_uint, device => c_int))?;
            self.contexts.push(context);
            call!(self.driver, cuMemAlloc_v2(&mut memory => *mut Pointer, BYTES => usize))?;
            call!(self.driver, cuMemsetD8_v2(memory => Pointer, 1 => u8, BYTES => usize))?;
            call!(self.driver, cuCtxSynchronize())?;
        }
        Ok(self.contexts.len() as u32)
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        for &context in &self.contexts {
            let _ = call!(self.driver, cuCtxDestroy_v2(context => Handle));
        }
    }
}

/// A context on the one device that the process can see.
pub struct Cuda {
    driver: Library,
    cublas: Library,
    handle: Handle,
    loaded: Option<(Work, [Pointer; 3])>,
}

impl Cuda {
    pub fn open(cublas: Option<&Path>) -> Result<Self, String> {
        // SAFETY: loading runs the libraries' initialisers, which is what they are made for.
        let load = |name: &OsStr| unsafe { Library::new(name) }.map_err(|cause| cause.to_string());
        let driver = load("libcuda.so.1".as_ref())?;
        let usual = || {
            CUBLAS
                .iter()
                .find_map(|name| load(name.as_ref()).ok())
                .ok_or_else(|| "cuBLAS was not found".to_owned())
        };
        let cublas = cublas.map_or_else(usual, |path| load(path.as_os_str()))?;
        let (mut device, mut context, mut handle) = (0, null_mut(), null_mut());
        call!(driver, cuInit(0 => c_uint))?;
        call!(driver, cuDeviceGet(&mut device => *mut c_int, 0 => c_int))?;
        call!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => c_int))?;
        call!(driver, cuCtxSetCurrent(context => Handle))?;
        call!(cublas, cublasCreate_v2(&mut handle => *mut Handle))?;
        Ok(Self {
            driver,
            cublas,
            handle,
            loaded: None,
        })
    }

    /// Puts the operands on the device. They are varied, since a card draws less power on uniform data.
    pub fn load(&mut self, work: Work) -> Result<(), String> {
        if self.loaded.is_some_and(|(loaded, _)| loaded == work) {
            return Ok(());
        }
        self.loaded
            .take()
            .into_iter()
            .try_for_each(|(_, [first, ..])| call!(self.driver, cuMemFree_v2(first => Pointer)))?;
        let side = work.size as usize;
        let (matrix, other) = (
            side * side,
            if work.kernel == Kernel::Gemm {
                side * side
            } else {
                side
            },
        );
        let (mut first, bytes) = (0, size_of::<f32>() * (matrix + 2 * other));
        call!(self.driver, cuMemAlloc_v2(&mut first => *mut Pointer, bytes => usize))?;
        self.loaded = Some((
            work,
            [0, matrix, matrix + other]
                .map(|floats| first + (floats * size_of::<f32>()) as Pointer),
        ));
        let noise: Vec<f32> = (0..1u32 << 20)
            .map(|n| n.wrapping_mul(2_654_435_761) as f32 / u32::MAX as f32 - 0.5)
            .collect();
        let piece = size_of_val(&noise[..]);
        (0..bytes).step_by(piece).try_for_each(|at| call!(self.driver, cuMemcpyHtoD_v2(first + at as Pointer => Pointer, noise.as_ptr() => *const f32, piece.min(bytes - at) => usize)))
    }

    /// Does the loaded work so many times, and waits for the last.
    pub fn run(&self, times: u32) -> Result<(), String> {
        let (work, [a, b, c]) = self.loaded.ok_or("nothing is loaded")?;
        let (handle, n, one, zero) = (self.handle, work.size as c_int, &1.0f32, &0.0f32);
        (0..times).try_for_each(|_| match work.kernel {
            Kernel::Gemm => call!(self.cublas, cublasSgemm_v2(
                handle => Handle, 0 => c_int, 0 => c_int, n => c_int, n => c_int, n => c_int, one => *const f32,
                a => Pointer, n => c_int, b => Pointer, n => c_int, zero => *const f32, c => Pointer, n => c_int
            )),
            Kernel::Gemv => call!(self.cublas, cublasSgemv_v2(
                handle => Handle, 0 => c_int, n => c_int, n => c_int, one => *const f32,
                a => Pointer, n => c_int, b => Pointer, 1 => c_int, zero => *const f32, c => Pointer, 1 => c_int
            )),
        })?;
        call!(self.driver, cuCtxSynchronize())
    }
}
