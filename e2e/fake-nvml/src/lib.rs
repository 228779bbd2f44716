//! The simulator behind NVML's C interface. Loaded as `libnvidia-ml.so.1`, it lets migdeck's real NVML code and
//! other people's tools run against the machine in the directory that `MIGDECK_SIM` names.
//!
//! Every exported function trusts its pointers as NVML does: each is null, or valid for what `nvml.h` says of it.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

/// Declares exported functions whose bodies give a `Result<(), Code>`.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> migdeck_sim::code::Code {
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            let body = || -> Result<(), migdeck_sim::code::Code> { unsafe { $body } };
            crate::meter::counted(body).err().unwrap_or(migdeck_sim::code::SUCCESS)
        }
    )*};
}

mod compute;
mod cuda;
mod device;
mod handle;
mod instance;
mod meter;
mod monitor;
mod out;
mod session;
mod vgpu;
