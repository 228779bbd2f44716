//! NVML, run in child processes of this binary.
//!
//! A process is the only way to get a fresh session, since init is counted per process. It also lets migdeck survive
//! a call that hangs or crashes, and let go of the driver for a reset.

mod child;
mod events;
mod ffi;
mod monitor;
mod process;
mod protocol;
mod session;
mod telemetry;
pub mod worker;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::{ChangingSession, Driver, DriverResult, Session};
use child::ChildSession;
pub use process::stop_all_workers;

pub const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Nvml {
    /// The migdeck binary.
    pub program: PathBuf,
    pub library: OsString,
    /// Added to the children's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// For one call. Walking all devices has taken 10 s under load, and a mode change on Ampere 5 s.
    pub deadline: Duration,
    /// Whether samples have each instance's utilisation. That takes two of them, so only a daemon has use for it.
    pub measures_utilisation: bool,
}

impl Nvml {
    pub fn new(library: OsString) -> Self {
        // Unlike its path, this link leads to the running binary even after an upgrade has replaced the file.
        let running = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
        let program = running
            .or_else(|| std::env::current_exe().ok())
            .unwrap_or_else(|| "migdeck".into());
        Self {
            program,
            library,
            environment: Vec::new(),
            deadline: Duration::from_secs(60),
            measures_utilisation: true,
        }
    }
}

impl Driver for Nvml {
    fn open(&self) -> DriverResult<Box<dyn Session>> {
        Ok(Box::new(ChildSession::start(self, None)?))
    }

    fn open_changing(&self, lock: &File) -> DriverResult<Box<dyn ChangingSession>> {
        Ok(Box::new(ChildSession::start(self, Some(lock))?))
    }
}
