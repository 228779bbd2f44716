//! Programs that have a GPU or an instance open without being in the driver's process lists, such as monitors.

use std::path::Path;

use migdeck_shared::{Code, Gpu, Hold, Problem, Step, text};

use crate::host::{Capability, Freshness, Host, PERSISTENCED, SERVICES, process};
use crate::node::driver::Card;

/// Through this, the driver's library has the persistence daemon let go for a reset.
const PERSISTENCED_SOCKET: &str = "var/run/nvidia-persistenced/socket";

/// Something that is in the way, and what an administrator does about it.
struct Obstacle {
    name: String,
    remedy: String,
}

struct Client {
    pid: u32,
    program: String,
}

impl From<Client> for Obstacle {
    fn from(Client { pid, program }: Client) -> Self {
        let remedy = match SERVICES
            .iter()
            .find(|(start, _)| program.starts_with(start))
        {
            Some((_, command)) => format!("run `{command}`"),
            None => format!("stop {program}"),
        };
        Self {
            name: format!("{program} (PID {pid})"),
            remedy,
        }
    }
}

/// Finds the clients of one GPU. Each answer walks all of /proc, so it is for changes and not for samples.
pub struct Clients<'a> {
    pub host: &'a Host,
    pub card: &'a Card,
    pub gpu: &'a Gpu,
}

impl Clients<'_> {
    /// What would keep MIG mode from changing.
    pub fn expected_to_block_mode(&self) -> Option<Problem> {
        if !self.card.identity.resets_for_mode_change() {
            return None;
        }
        held_open(
            "MIG mode may not change: the GPU",
            self.mode_obstacles(false),
        )
    }

    /// What has kept MIG mode from changing, after the driver answered that the GPU is in use.
    pub fn blocking_mode(&self) -> Option<Problem> {
        held_open(
            "MIG mode could not change: the GPU",
            self.mode_obstacles(true),
        )
    }

    /// What may have kept an instance from being destroyed, after the driver answered that it is in use.
    pub fn blocking_destroy(&self) -> Option<Problem> {
        let clients = self
            .with_gpu_open()
            .into_iter()
            .filter(|client| client.program != PERSISTENCED);
        held_open(
            "The driver says that it is in use, and lists no process: the GPU",
            clients.map(Into::into).collect(),
        )
    }

    /// The first instance that `steps` would destroy, in whole or in part, and that a client is subscribed to.
    pub fn subscribed_to(&self, steps: &[Step]) -> Option<Problem> {
        let gpu_minor = self.card.identity.minor?;
        if !steps.iter().any(Step::destroys) {
            return None;
        }
        let mut subscribers: Vec<(u32, Vec<Capability>)> = self
            .unlisted()
            .into_iter()
            .map(|pid| (pid, self.host.open_capabilities(pid)))
            .collect();
        subscribers.retain(|(_, open)| !open.is_empty());
        steps
            .iter()
            .filter(|step| step.destroys())
            .find_map(|step| {
                let instance = self.gpu.instance(step.place()?)?;
                let only_compute = match step {
                    Step::DestroyCompute { compute, .. } => Some(instance.compute_at(*compute)?.id),
                    _ => None,
                };
                let is_in_the_way = |open: &Capability| {
                    (open.gpu_minor, open.instance) == (gpu_minor, instance.id)
                        && (only_compute.is_none() || open.compute == only_compute)
                };
                let holders = subscribers
                    .iter()
                    .filter(|(_, open)| open.iter().any(is_in_the_way));
                let obstacles = holders
                    .filter_map(|(pid, _)| self.client(*pid))
                    .map(Into::into)
                    .collect();
                held_open(
                    &text::place(self.gpu.board.as_ref(), &instance.place),
                    obstacles,
                )
            })
    }

    /// The persistence daemon always has the GPU open, and normally lets go. So it is blamed only if it can't be
    /// asked to, or if the change `has_failed` and nothing else explains that.
    fn mode_obstacles(&self, has_failed: bool) -> Vec<Obstacle> {
        let (persistenced, others): (Vec<Client>, Vec<Client>) = self
            .with_gpu_open()
            .into_iter()
            .partition(|client| client.program == PERSISTENCED);
        let mut obstacles: Vec<Obstacle> = others.into_iter().map(Into::into).collect();
        if self.card.identity.resets_for_mode_change()
            && self.host.path("sys/module/nvidia_drm").exists()
        {
            obstacles.push(Obstacle {
                name: "the nvidia_drm kernel module".into(),
                remedy: "run `modprobe -r nvidia_drm` (stop any display manager first)".into(),
            });
        }
        if !self.host.path(PERSISTENCED_SOCKET).exists() || (has_failed && obstacles.is_empty()) {
            obstacles.extend(persistenced.into_iter().map(Into::into));
        }
        obstacles
    }

    fn with_gpu_open(&self) -> Vec<Client> {
        let Some(minor) = self.card.identity.minor else {
            return Vec::new();
        };
        let device = format!("/dev/nvidia{minor}");
        let has_it_open = |pid: &u32| {
            self.host
                .open_files(*pid)
                .any(|path| path == Path::new(&device))
        };
        self.unlisted()
            .into_iter()
            .filter(has_it_open)
            .filter_map(|pid| self.client(pid))
            .collect()
    }

    /// The PIDs of the host that the driver does not list on this GPU, in order.
    fn unlisted(&self) -> Vec<u32> {
        let holds = self.gpu.all_holds();
        let is_listed = |pid: u32| {
            holds
                .iter()
                .any(|at| matches!(&at.hold, Hold::Process(process) if process.pid == pid))
        };
        let programs = self.host.programs(Freshness::Now);
        let mut pids: Vec<u32> = programs
            .iter()
            .map(|(pid, _)| *pid)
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
