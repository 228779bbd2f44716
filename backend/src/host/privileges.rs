//! What this process is allowed to see and to change.

use std::fs::{self, File};
use std::path::Path;

use super::{Host, MIG_MINORS};

/// The kernel gives the initial PID namespace this fixed inode number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const CAP_SYS_ADMIN: u64 = 1 << 21;

impl Host {
    /// Whether this process is in the host's PID namespace, and so can see every process.
    pub fn has_host_pids(&self) -> bool {
        fs::read_link(self.path("proc/self/ns/pid"))
            .is_ok_and(|namespace| namespace == Path::new(HOST_PID_NAMESPACE))
    }

    /// Whether the driver is expected to let this process change MIG mode. This is a prediction:
    /// only the driver decides.
    pub fn may_change_mode(&self) -> bool {
        let effective = self
            .field("proc/self/status", "CapEff:")
            .and_then(|bits| u64::from_str_radix(&bits, 16).ok());
        effective.is_none_or(|bits| bits & CAP_SYS_ADMIN != 0)
    }

    /// Whether the driver is expected to let this process create and destroy instances. NVIDIA's
    /// `mig/config` capability is enough for that.
    pub fn may_change_instances(&self) -> bool {
        if self.may_change_mode() {
            return true;
        }
        let Some(minor) = self.field(MIG_MINORS, "config ") else {
            return false;
        };
        File::open(self.path(&format!("dev/nvidia-caps/nvidia-cap{minor}"))).is_ok()
    }
}
