//! When the host was booted, and when the NVIDIA kernel module was loaded.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{SysconfVar, sysconf};

use super::Host;

impl Host {
    /// The kernel's random id of this boot. Empty if it can't be read.
    pub fn boot_id(&self) -> String {
        if let Some(id) = self.boot_id.get() {
            return id.clone();
        }
        let Some(text) = self.read("proc/sys/kernel/random/boot_id") else {
            return String::new();
        };
        let id = text.trim().to_owned();
        // A simulated host can reboot while this process runs, so its id is never cached.
        if self.is_own_root() {
            self.boot_id.get_or_init(|| id.clone());
        }
        id
    }

    /// An id that changes with every reboot and every load of the kernel module. Both destroy all
    /// MIG instances.
    pub fn driver_load_id(&self) -> String {
        // sysfs gives each new directory a new inode number. The directory's timestamps are of no
        // use, because they change when the kernel drops its caches.
        let inode = fs::metadata(self.path("sys/module/nvidia")).map_or(0, |module| module.ino());
        format!("{} {inode}", self.boot_id())
    }

    /// Converts clock ticks since boot to milliseconds since 1970.
    pub(super) fn ticks_to_unix_ms(&self, ticks: u64) -> Option<u64> {
        let ticks_per_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
        Some(self.boot_time_s()? * 1000 + ticks * 1000 / ticks_per_second.max(1))
    }

    fn boot_time_s(&self) -> Option<u64> {
        if let Some(&seconds) = self.boot_time_s.get() {
            return Some(seconds);
        }
        let seconds = self.field("proc/stat", "btime ")?.parse().ok()?;
        Some(*self.boot_time_s.get_or_init(|| seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boot_time_that_could_not_be_read_is_read_again() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        assert_eq!(host.ticks_to_unix_ms(0), None);

        fs::create_dir(host.path("proc")).unwrap();
        fs::write(host.path("proc/stat"), "btime 1700000000\n").unwrap();
        assert_eq!(host.ticks_to_unix_ms(0), Some(1_700_000_000_000));
    }
}
