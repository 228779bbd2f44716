//! Finds programs, such as monitors, that have a GPU or an instance open without being in the
//! driver's process lists.

use std::path::Path;

use migdeck_shared::{Code, Gpu, Hold, Problem, Step, text};

use crate::host::{Capability, Freshness, Host, PERSISTENCED, process, stop_command};
use crate::node::driver::Card;

/// NVML uses this socket to make the persistence daemon release a GPU for a reset.
const PERSISTENCED_SOCKET: &str = "var/run/nvidia-persistenced/socket";

/// Something that blocks a change, and how an administrator removes it.
struct Obstacle {
    name: String,
    remedy: String,
}

/// A process that has the driver open.
struct Client {
    pid: u32,
    program: String,
}

impl From<Client> for Obstacle {
    fn from(Client { pid, program }: Client) -> Self {
        let remedy = match stop_command(&program) {
            Some(command) => format!("run `{command}`"),
            None => format!("stop {program}"),
        };
        Self {
            name: format!("{program} (PID {pid})"),
            remedy,
        }
    }
}

/// A process that has at least one instance open.
struct Subscriber {
    pid: u32,
    capabilities: Vec<Capability>,
}

/// Finds the clients of one GPU. Each call scans all of /proc, which is too slow for sampling.
pub struct Clients<'a> {
    pub host: &'a Host,
    pub card: &'a Card,
    pub gpu: &'a Gpu,
}

impl Clients<'_> {
    /// Before a change of MIG mode: names the clients that are likely to block it.
    pub fn expected_to_block_mode(&self) -> Option<Problem> {
        if !self.card.identity.resets_for_mode_change() {
            return None;
        }
        held_open(
            "MIG mode may not change: the GPU",
            self.mode_obstacles(false),
        )
    }

    /// After the driver refused a change of MIG mode as "in use": names the clients to blame.
    pub fn blocking_mode(&self) -> Option<Problem> {
        held_open(
            "MIG mode could not change: the GPU",
            self.mode_obstacles(true),
        )
    }

    /// After the driver refused to destroy an instance as "in use": names the possible causes.
    pub fn blocking_destroy(&self) -> Option<Problem> {
        let clients = self
            .clients_with_gpu_open()
            .into_iter()
            .filter(|client| client.program != PERSISTENCED);
        held_open(
            "The driver says that it is in use, and lists no process: the GPU",
            clients.map(Obstacle::from).collect(),
        )
    }

    /// Names the first instance that a client has open and that `steps` would destroy, in whole or
    /// in part.
    pub fn subscribed_to(&self, steps: &[Step]) -> Option<Problem> {
        let gpu_minor = self.card.identity.minor?;
        if !steps.iter().any(Step::destroys) {
            return None;
        }
        let subscribers: Vec<Subscriber> = self
            .unlisted_pids()
            .into_iter()
            .map(|pid| Subscriber {
                pid,
                capabilities: self.host.open_capabilities(pid),
            })
            .filter(|subscriber| !subscriber.capabilities.is_empty())
            .collect();
        steps
            .iter()
            .filter(|step| step.destroys())
            .find_map(|step| self.blocking_step(step, gpu_minor, &subscribers))
    }

    /// Names the subscribers that have open what `step` destroys.
    fn blocking_step(
        &self,
        step: &Step,
        gpu_minor: u32,
        subscribers: &[Subscriber],
    ) -> Option<Problem> {
        let instance = self.gpu.instance(step.place()?)?;
        let only_compute = match step {
            Step::DestroyCompute { compute, .. } => Some(instance.compute_at(*compute)?.id),
            _ => None,
        };
        let is_destroyed = |capability: &Capability| {
            capability.gpu_minor == gpu_minor
                && capability.instance == instance.id
                && (only_compute.is_none() || capability.compute == only_compute)
        };
        let obstacles = subscribers
            .iter()
            .filter(|subscriber| subscriber.capabilities.iter().any(is_destroyed))
            .filter_map(|subscriber| self.client(subscriber.pid))
            .map(Obstacle::from)
            .collect();
        let subject = text::place(self.gpu.board.as_ref(), &instance.place);
        held_open(&subject, obstacles)
    }

    /// The persistence daemon always has the GPU open, and normally releases it when asked. So it
    /// is blamed only if it can't be asked, or if the change `has_failed` for no other known
    /// reason.
    fn mode_obstacles(&self, has_failed: bool) -> Vec<Obstacle> {
        let (persistenced, others): (Vec<Client>, Vec<Client>) = self
            .clients_with_gpu_open()
            .into_iter()
            .partition(|client| client.program == PERSISTENCED);
        let mut obstacles: Vec<Obstacle> = others.into_iter().map(Obstacle::from).collect();
        if self.card.identity.resets_for_mode_change()
            && self.host.path("sys/module/nvidia_drm").exists()
        {
            obstacles.push(Obstacle {
                name: "the nvidia_drm kernel module".into(),
                remedy: "run `modprobe -r nvidia_drm` (stop any display manager first)".into(),
            });
        }
        if !self.host.path(PERSISTENCED_SOCKET).exists() || (has_failed && obstacles.is_empty()) {
            obstacles.extend(persistenced.into_iter().map(Obstacle::from));
        }
        obstacles
    }

    fn clients_with_gpu_open(&self) -> Vec<Client> {
        let Some(minor) = self.card.identity.minor else {
            return Vec::new();
        };
        let device = format!("/dev/nvidia{minor}");
        let has_it_open = |pid: &u32| {
            self.host
                .open_files(*pid)
                .any(|path| path == Path::new(&device))
        };
        self.unlisted_pids()
            .into_iter()
            .filter(has_it_open)
            .filter_map(|pid| self.client(pid))
            .collect()
    }

    /// The host's PIDs that the driver does not list on this GPU, sorted.
    fn unlisted_pids(&self) -> Vec<u32> {
        let holds = self.gpu.all_holds();
        let is_listed = |pid: u32| {
            holds.iter().any(
                |located| matches!(&located.hold, Hold::Process(process) if process.pid == pid),
            )
        };
        let programs = self.host.programs(Freshness::Now);
        let mut pids: Vec<u32> = programs
            .iter()
            .map(|program| program.pid)
            .filter(|&pid| !is_listed(pid))
            .collect();
        pids.sort();
        pids
    }

    /// `None` for one of this process's own workers, and for a process that has ended.
    fn client(&self, pid: u32) -> Option<Client> {
        let parent = self.host.field(&format!("proc/{pid}/status"), "PPid:");
        if parent == Some(std::process::id().to_string()) {
            return None;
        }
        Some(Client {
            pid,
            program: process::describe(self.host, pid, None).program?,
        })
    }
}

/// The problem "SUBJECT is held open by …", or `None` if there is no obstacle.
fn held_open(subject: &str, obstacles: Vec<Obstacle>) -> Option<Problem> {
    if obstacles.is_empty() {
        return None;
    }
    let names = text::list(obstacles.iter().map(|obstacle| &obstacle.name), "and");
    let mut remedies: Vec<&str> = obstacles
        .iter()
        .map(|obstacle| obstacle.remedy.as_str())
        .collect();
    remedies.sort();
    remedies.dedup();
    let remedy = format!(
        "{}, then try again.",
        text::capitalised(&text::list(remedies, "and"))
    );
    Some(Problem::new(
        Code::InUse,
        format!("{subject} is held open by {names}."),
        remedy,
    ))
}
