//! Which instances a process uses, by the capability files that it has open.
//!
//! The driver lists a process on only one instance of a GPU. But the kernel keeps a descriptor of
//! `/dev/nvidia-caps/nvidia-capN` in the process for every instance that it is subscribed to, and
//! `/proc/driver/nvidia-caps/mig-minors` says which instance each N stands for.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::Host;

pub const MIG_MINORS: &str = "proc/driver/nvidia-caps/mig-minors";
const DEVICE_PREFIX: &str = "/dev/nvidia-caps/nvidia-cap";

/// Access to one instance or compute instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability {
    /// The N of /dev/nvidiaN, which need not be the GPU's index.
    pub gpu_minor: u32,
    pub instance: u32,
    pub compute: Option<u32>,
}

/// By the N of `nvidia-capN`.
pub type Capabilities = HashMap<u32, Capability>;

impl Host {
    /// Empty if the file can't be read. It is the same for as long as the driver is loaded, and long, so it is kept.
    pub fn capabilities(&self) -> Arc<Capabilities> {
        let mut known = self.capabilities.lock();
        if known.is_empty() {
            *known = Arc::new(
                self.read(MIG_MINORS)
                    .unwrap_or_default()
                    .lines()
                    .filter_map(parse_line)
                    .collect(),
            );
        }
        known.clone()
    }

    /// Sorted. Empty for a process whose descriptors can't be read, as another user's can't without root.
    pub fn open_capabilities(&self, pid: u32) -> Vec<Capability> {
        let minor_of = |path: PathBuf| {
            path.to_str()?
                .strip_prefix(DEVICE_PREFIX)?
                .parse::<u32>()
                .ok()
        };
        let minors = self.open_files(pid).filter_map(minor_of);
        let mut open: Vec<Capability> = minors
            .filter_map(|minor| self.capabilities().get(&minor).copied())
            .collect();
        open.sort();
        open.dedup();
        open
    }

    /// The paths that a process has open. A device node that was removed since is given under its old path.
    pub fn open_files(&self, pid: u32) -> impl Iterator<Item = PathBuf> {
        let descriptors = fs::read_dir(self.path(&format!("proc/{pid}/fd")))
            .into_iter()
            .flatten()
            .flatten();
        let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        targets.map(|path| {
            path.to_str()
                .and_then(|text| text.strip_suffix(" (deleted)"))
                .map_or(path.clone(), Into::into)
        })
    }
}

/// Reads `gpu0/gi2/access 21` or `gpu0/gi2/ci0/access 22`. The lines for `config` and `monitor` give `None`.
fn parse_line(line: &str) -> Option<(u32, Capability)> {
    let (path, minor) = line.split_once(' ')?;
    let mut parts = path.strip_suffix("/access")?.split('/');
    let gpu_minor = parts.next()?.strip_prefix("gpu")?.parse().ok()?;
    let instance = parts.next()?.strip_prefix("gi")?.parse().ok()?;
    let compute = match parts.next() {
        Some(part) => Some(part.strip_prefix("ci")?.parse().ok()?),
        None => None,
    };
    Some((
        minor.trim().parse().ok()?,
        Capability {
            gpu_minor,
            instance,
            compute,
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_are_looked_up_in_mig_minors() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path());
        fs::create_dir_all(host.path("proc/driver/nvidia-caps")).unwrap();
        fs::create_dir_all(host.path("proc/7/fd")).unwrap();
        fs::write(
            host.path(MIG_MINORS),
            "config 1\nmonitor 2\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n",
        )
        .unwrap();
        let targets = [
            "nvidia-cap2",
            "nvidia-cap156",
            "nvidia-cap156",
            "nvidia-cap157 (deleted)",
        ];
        for (number, target) in targets.iter().enumerate() {
            let descriptor = host.path(&format!("proc/7/fd/{number}"));
            std::os::unix::fs::symlink(format!("/dev/nvidia-caps/{target}"), descriptor).unwrap();
        }
        let capability = |compute| Capability {
            gpu_minor: 1,
            instance: 2,
            compute,
        };
        assert_eq!(
            host.open_capabilities(7),
            [capability(None), capability(Some(0))]
        );
    }
}
