//! A simulated machine with MIG GPUs.
//!
//! It is written without migdeck's own rules, so that it can disagree with them, and it keeps the driver's awkward
//! habits: reused ids, repeating UUIDs, gaps in device indices, "in use" with no process, and pending modes.
//! Its state lives in a directory, so that any number of processes see one machine.

pub mod boards;
mod calls;
pub mod code;
mod compute;
mod fault;
mod host;
mod machine;
pub mod scene;
mod simulator;
mod telemetry;
mod workload;

pub use calls::{Call, Done};
pub use fault::{Effect, Fault};
pub use machine::{
    Compute, DriverState, Gpu, Instance, Job, JobKind, Machine, Privilege, Quirks, Xid,
};
pub use simulator::{Client, LoggedCall, Simulator};
pub use workload::Workload;

/// The variable that tells the fake library where the machine lives.
pub const DIRECTORY_VARIABLE: &str = "MIGDECK_SIM";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Scene(String),
    #[error("{path}: {cause}")]
    File {
        path: std::path::PathBuf,
        cause: std::io::Error,
    },
}

pub(crate) fn now_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}
