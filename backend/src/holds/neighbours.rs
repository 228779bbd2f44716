//! The other programs on the host that matter: those that have a GPU open, and those that manage MIG too.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Code, Gpu, Hold, Owner, Problem, text};

use super::host::Programs;
use super::{Freshness, Host, cgroup, process};
use crate::driver::Card;

/// Walking /proc takes a while on a large machine.
const CENSUS_LASTS: Duration = Duration::from_secs(10);

/// A program's name, what it belongs to, and what that does to other tools' instances.
const MANAGERS: [(&str, &str, &str); 5] = [
    ("nvidia-mig-manager", "NVIDIA's mig-manager", "applies its node label again, clearing the GPUs"),
    ("migagent", "nos", DESTROYS_IDLE),
    ("vGPUmonitor", "HAMi", DESTROYS_IDLE),
    ("gpu-kubelet-plugin", "The DRA driver", DESTROYS_IDLE),
    ("nvidia-dra-plugin", "The DRA driver", DESTROYS_IDLE),
];
const DESTROYS_IDLE: &str = "may destroy idle instances that it doesn't know";

/// The start of a program's name, and the command that stops it.
const SERVICES: [(&str, &str); 5] = [
    ("nv-hostengine", "systemctl stop nvidia-dcgm"),
    ("dcgm-exporter", "systemctl stop nvidia-dcgm-exporter"),
    ("nvsm", "systemctl stop nvsm"),
    ("nvidia-persistenced", "systemctl stop nvidia-persistenced"),
    ("migdeck", "migdeck pause"),
];

impl Host {
    pub(super) fn programs(&self, freshness: Freshness) -> Programs {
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
            let name = self.read(&format!("proc/{pid}/comm"))?.trim_end().to_owned();
            // The kernel cuts names at 15 bytes. Reading a command line can hang with its process, so it is rarely done.
            let is_cut = name.len() == 15
                && MANAGERS
                    .iter()
                    .map(|known| known.0)
                    .chain(SERVICES.map(|known| known.0))
                    .any(|known| known.starts_with(&name));
            let whole = is_cut.then(|| process::program(&self.read(&format!("proc/{pid}/cmdline"))?)).flatten();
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
            let (pid, _) = programs.iter().find(|(pid, name)| name == program && self.could_manage(*pid))?;
            Some(warning(format!("{tool} runs here (PID {pid}), and {does}."), "keep it off this node"))
        });
        let targets = fs::read_dir(self.path("etc/systemd/system")).into_iter().flatten().flatten();
        let is_enabled = targets
            .filter(|target| target.path().extension().is_some_and(|kind| kind == "wants" || kind == "requires"))
            .any(|target| target.path().join("nvidia-mig-manager.service").is_symlink());
        let at_boot = is_enabled.then(|| {
            warning(
                "mig-parted's nvidia-mig-manager.service is enabled, and sets the layouts at boot.".into(),
                "run `systemctl disable nvidia-mig-manager`",
            )
        });
        running.chain(at_boot).collect()
    }

    /// A manager runs as root or in a pod. Otherwise any user could turn the restore off by naming a program like one.
    fn could_manage(&self, pid: u32) -> bool {
        // Users may make cgroups of any name below their own.
        let is_pod =
            |paths: String| !paths.contains("/user.slice/") && matches!(cgroup::owner(&paths), Some(Owner::Pod { .. }));
        self.is_roots(pid) || self.read(&format!("proc/{pid}/cgroup")).is_some_and(is_pod)
    }
}

/// A program that has a GPU open without being in the driver's process lists.
pub struct Client {
    pid: u32,
    program: String,
}

impl Client {
    /// `what` went wrong, or may. The problem names the clients and the commands that stop them. nvidia-persistenced
    /// always has the GPU open, and is only ever in the way of a mode change.
    pub fn in_the_way(host: &Host, card: &Card, gpu: &Gpu, what: &str, of_mode: bool) -> Option<Problem> {
        let mut clients = Self::all(host, card.identity.minor?, gpu);
        clients.retain(|client| of_mode || client.program != "nvidia-persistenced");
        let stop = |client: &Self| match SERVICES.iter().find(|(start, _)| client.program.starts_with(start)) {
            Some((_, command)) => format!("run `{command}`"),
            None => format!("stop {}", client.program),
        };
        let mut steps: Vec<String> = clients.iter().map(stop).collect();
        steps.sort();
        steps.dedup();
        let names = text::list(clients.iter().map(|client| format!("{} (PID {})", client.program, client.pid)), "and");
        let message = format!("{what}: the GPU is held open by {names}.");
        (!clients.is_empty()).then(|| {
            Problem::new(
                Code::InUse,
                message,
                format!("{}, then try again.", text::capitalised(&text::list(steps, "and"))),
            )
        })
    }

    fn all(host: &Host, minor: u32, gpu: &Gpu) -> Vec<Self> {
        let (device, holds, this) = (format!("/dev/nvidia{minor}"), gpu.all_holds(), std::process::id().to_string());
        let has_open = |pid: u32| {
            let mut files = fs::read_dir(host.path(&format!("proc/{pid}/fd"))).into_iter().flatten().flatten();
            files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == Path::new(&device)))
        };
        let is_listed =
            |pid: u32| holds.iter().any(|at| matches!(&at.hold, Hold::Process(process) if process.pid == pid));
        let is_ours = |pid: u32| host.field(&format!("proc/{pid}/status"), "PPid:").as_ref() == Some(&this);
        let programs = host.programs(Freshness::Now);
        let others = programs.iter().filter(|(pid, _)| !is_listed(*pid) && has_open(*pid) && !is_ours(*pid));
        let mut clients: Vec<Self> = others
            .map(|(pid, name)| Self {
                pid: *pid,
                program: process::describe(host, *pid, None).program.unwrap_or_else(|| name.clone()),
            })
            .collect();
        clients.sort_by_key(|client| client.pid);
        clients
    }
}
