//! The programs that run on the host, and which of them manage MIG too.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Code, Owner, Problem};

use super::Programs;
use super::{Freshness, Host, cgroup, process};

pub const PERSISTENCED: &str = "nvidia-persistenced";

/// The start of a program's name, and the command that stops it.
pub const SERVICES: [(&str, &str); 5] = [
    ("nv-hostengine", "systemctl stop nvidia-dcgm"),
    ("dcgm-exporter", "systemctl stop nvidia-dcgm-exporter"),
    ("nvsm", "systemctl stop nvsm"),
    (PERSISTENCED, "systemctl stop nvidia-persistenced"),
    ("migdeck", "migdeck pause"),
];

/// Walking /proc takes a while on a large machine.
const CENSUS_LASTS: Duration = Duration::from_secs(10);

/// A program's name, what it belongs to, and what that does to other tools' instances.
const MANAGERS: [(&str, &str, &str); 5] = [
    (
        "nvidia-mig-manager",
        "NVIDIA's mig-manager",
        "applies its node label again, clearing the GPUs",
    ),
    ("migagent", "nos", DESTROYS_IDLE),
    ("vGPUmonitor", "HAMi", DESTROYS_IDLE),
    ("gpu-kubelet-plugin", "The DRA driver", DESTROYS_IDLE),
    ("nvidia-dra-plugin", "The DRA driver", DESTROYS_IDLE),
];
const DESTROYS_IDLE: &str = "may destroy idle instances that it doesn't know";

impl Host {
    pub fn programs(&self, freshness: Freshness) -> Programs {
        let (began, will_do) = (Instant::now(), |at: &Instant| match freshness {
            Freshness::Recent => at.elapsed() < CENSUS_LASTS,
            Freshness::Since(since) => *at >= since,
            Freshness::Now => false,
        });
        if let Some((_, known)) = self.census.lock().as_ref().filter(|(at, _)| will_do(at)) {
            return known.clone();
        }
        let pids = fs::read_dir(self.path("proc"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let named = |pid: u32| {
            let name = self
                .read(&format!("proc/{pid}/comm"))?
                .trim_end()
                .to_owned();
            // The kernel cuts names at 15 bytes. Reading a command line can hang with its process, so it is rarely done.
            let is_cut = name.len() == 15
                && MANAGERS
                    .iter()
                    .map(|known| known.0)
                    .chain(SERVICES.map(|known| known.0))
                    .any(|known| known.starts_with(&name));
            let whole = is_cut
                .then(|| process::program(&self.read(&format!("proc/{pid}/cmdline"))?))
                .flatten();
            Some((pid, whole.unwrap_or(name)))
        };
        let programs: Programs = Arc::new(pids.filter_map(named).collect());
        *self.census.lock() = Some((began, programs.clone()));
        programs
    }

    /// Whichever of these is found owns boot too: migdeck then restores nothing.
    pub fn other_managers(&self, freshness: Freshness) -> Vec<Problem> {
        let warning = |message: String, stop: &str| {
            Problem::new(
                Code::OtherManager,
                message,
                format!(
                    "Let one tool manage MIG: {stop}, or run migdeck with --read-only. Until then migdeck restores nothing after a reboot."
                ),
            )
        };
        let programs = self.programs(freshness);
        let running = MANAGERS.iter().filter_map(|(program, tool, does)| {
            let (pid, _) = programs
                .iter()
                .find(|(pid, name)| name == program && self.could_manage(*pid))?;
            Some(warning(
                format!("{tool} runs here (PID {pid}), and {does}."),
                "keep it off this node",
            ))
        });
        let targets = fs::read_dir(self.path("etc/systemd/system"))
            .into_iter()
            .flatten()
            .flatten();
        let is_enabled = targets
            .filter(|target| {
                target
                    .path()
                    .extension()
                    .is_some_and(|kind| kind == "wants" || kind == "requires")
            })
            .any(|target| {
                target
                    .path()
                    .join("nvidia-mig-manager.service")
                    .is_symlink()
            });
        let at_boot = is_enabled.then(|| {
            warning(
                "mig-parted's nvidia-mig-manager.service is enabled, and sets the layouts at boot."
                    .into(),
                "run `systemctl disable nvidia-mig-manager`",
            )
        });
        running.chain(at_boot).collect()
    }

    /// A manager runs as root or in a pod. Otherwise any user could turn the restore off by naming a program like one.
    fn could_manage(&self, pid: u32) -> bool {
        // Users may make cgroups of any name below their own.
        let is_pod = |paths: String| {
            !paths.contains("/user.slice/")
                && matches!(cgroup::owner(&paths), Some(Owner::Pod { .. }))
        };
        self.is_roots(pid) || self.read(&format!("proc/{pid}/cgroup")).is_some_and(is_pod)
    }
}
