//! The state of the simulated machine, and what its driver answers when it is read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::boards::{self, Architecture, Board, ComputeProfile, Profile};
use crate::code::{self, Code};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub driver_version: String,
    pub driver: DriverState,
    pub privilege: Privilege,
    pub quirks: Quirks,
    pub gpus: Vec<Gpu>,
    /// How long each changing call takes.
    pub delay_ms: u64,
    pub faults: Vec<Fault>,
    /// Set while a call waits at an [`Effect::Stall`](crate::Effect::Stall). Clearing it lets the call go on.
    pub stalled: bool,
    pub xids: Vec<Xid>,
    pub boots: u32,
    /// Counts the loads of the kernel module, reboots included.
    pub driver_loads: u32,
    /// Counts changes of geometry, for the driver's "MIG configuration changed" event.
    pub generation: u64,
    pub next_pid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DriverState {
    Loaded,
    NotLoaded,
    VersionMismatch,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    /// May not even list instances.
    None,
    Monitor,
    /// Has the `mig/config` capability without CAP_SYS_ADMIN, and so may change instances but not the mode.
    Instances,
    /// Root.
    Config,
}

/// Ways in which real drivers and hosts differ, or might.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quirks {
    /// The caller is in a PID namespace of its own, and so is shown no processes.
    pub hidden_pids: bool,
    /// A session keeps seeing the instances that it saw first, but for its own changes.
    pub stale_sessions: bool,
    /// Profiles can't be listed while MIG is off.
    pub no_profiles_while_off: bool,
    /// Setting the current mode again does not disarm a pending one.
    pub sticky_pending_mode: bool,
    /// A 3g at start 0 offers other compute placements than a 3g elsewhere.
    pub shifted_compute: bool,
    /// The GPUs are passed through to a VM and can't be reset.
    pub no_reset: bool,
    /// The hypervisor hides itself, so the driver does not report that the GPUs are passed through.
    pub hidden_hypervisor: bool,
    /// The machine is a vGPU host, even while no VM runs.
    pub vgpu_host: bool,
    /// The `nvidia_drm` kernel module is loaded, which blocks a reset.
    pub drm_loaded: bool,
    /// The caller can't reach the socket of `nvidia-persistenced`, which then does not let go for a reset.
    pub no_persistenced_socket: bool,
    /// Creating a compute instance at a given placement answers INVALID_ARGUMENT.
    pub refuses_compute_placement: bool,
    /// A utilisation sample keeps the GPU's instances in use for a moment.
    pub sampling_holds_instances: bool,
    /// The driver creates instances that overlap. No real one should.
    pub allows_overlap: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub board: String,
    /// The board itself, if it is not one of the recorded ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_board: Option<Arc<Board>>,
    pub uuid: String,
    pub mig: bool,
    pub pending_mig: bool,
    pub instances: Vec<Instance>,
    pub jobs: Vec<Job>,
    /// What every call on this GPU answers, such as GPU_IS_LOST.
    pub error: Option<Code>,
    /// What the process lists answer.
    pub process_list_error: Option<Code>,
    /// Reads of this GPU don't return while this is set.
    pub hanging: bool,
    /// Until this time a client in the kernel, which has no process, keeps every instance in use.
    #[serde(default)]
    pub in_use_until_ms: u64,
    /// The value of NVML's field 230: 0 for none, 1 for a reset, 2 for a reboot.
    #[serde(default)]
    pub recovery_action: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: u32,
    pub profile_id: u32,
    pub start: u32,
    pub compute: Vec<Compute>,
    /// Unlike an id or a UUID, this is never given again: a test can tell a survivor from a copy.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compute {
    pub id: u32,
    pub profile_id: u32,
    pub start: u32,
    pub device_index: u32,
    pub uuid: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub pid: u32,
    pub kind: JobKind,
    /// The ids of its instance and compute instance.
    pub on: Option<(u32, u32)>,
    /// Further compute instances that it uses. The driver's lists show it only at `on`.
    #[serde(default)]
    pub also_on: Vec<(u32, u32)>,
    pub command: Vec<String>,
    pub uid: u32,
    /// The whole of /proc/PID/cgroup.
    pub cgroup: String,
    pub memory_mib: u64,
    /// The share of its SMs that it keeps busy, in percent.
    pub load: u32,
    pub started_at_ms: u64,
    /// When the workload ends it.
    pub ends_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Compute,
    Graphics,
    /// In both the compute list and the MPS list.
    Mps,
    /// In no list, as DCGM is. It still makes a destroy, or a mode change that needs a reset, answer "in use".
    Attached,
    /// A VM on a MIG-backed vGPU. It is no process of the host's, and its command is its id.
    Vm,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xid {
    pub gpu: usize,
    pub code: u64,
    pub instance: Option<u32>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            driver_version: "580.178.04".into(),
            driver: DriverState::Loaded,
            privilege: Privilege::Config,
            quirks: Quirks::default(),
            gpus: Vec::new(),
            delay_ms: 0,
            faults: Vec::new(),
            stalled: false,
            xids: Vec::new(),
            boots: 1,
            driver_loads: 1,
            generation: 0,
            next_pid: 81_400,
        }
    }
}

impl Machine {
    pub fn driver_answers(&self) -> Result<(), Code> {
        match self.driver {
            DriverState::Loaded => Ok(()),
            DriverState::NotLoaded => Err(code::DRIVER_NOT_LOADED),
            DriverState::VersionMismatch => Err(code::VERSION_MISMATCH),
        }
    }

    pub fn gpu(&self, index: usize) -> Result<&Gpu, Code> {
        self.driver_answers()?;
        let gpu = self.gpus.get(index).ok_or(code::INVALID_ARGUMENT)?;
        gpu.error.map_or(Ok(gpu), Err)
    }

    pub fn require(&self, privilege: Privilege) -> Result<(), Code> {
        if self.privilege >= privilege {
            Ok(())
        } else {
            Err(code::NO_PERMISSION)
        }
    }

    /// The profiles that the driver is willing to list for a GPU.
    pub fn profiles<'a>(&self, gpu: &'a Gpu) -> Result<&'a [Profile], Code> {
        if !gpu.has_mig() || (self.quirks.no_profiles_while_off && !gpu.mig) {
            return Err(code::NOT_SUPPORTED);
        }
        match &gpu.board().profiles_while_off {
            Some(other_table) if !gpu.mig => Ok(other_table),
            _ => Ok(&gpu.board().profiles),
        }
    }

    pub fn compute_profiles(&self, gpu: &Gpu, instance: &Instance) -> Vec<ComputeProfile> {
        let profile = gpu.profile_of(instance);
        match profile.compute_profiles.get(&instance.start) {
            Some(recorded) => recorded.clone(),
            None => gpu
                .board()
                .compute_profiles(profile, self.quirks.shifted_compute && instance.start == 0),
        }
    }

    /// Whether the driver reports that the GPUs are passed through to this machine.
    pub fn reports_passthrough(&self) -> bool {
        self.quirks.no_reset && !self.quirks.hidden_hypervisor
    }

    pub fn is_vgpu_host(&self, gpu: &Gpu) -> bool {
        self.quirks.vgpu_host || gpu.vms().next().is_some()
    }

    /// The jobs that the driver's process lists show.
    pub fn listed_jobs<'a>(&self, gpu: &'a Gpu) -> Result<Vec<&'a Job>, Code> {
        if gpu.mig {
            self.require(Privilege::Monitor)?;
        }
        let listed = gpu
            .jobs
            .iter()
            .filter(|job| job.is_listed() && !self.quirks.hidden_pids);
        gpu.process_list_error
            .map_or_else(|| Ok(listed.collect()), Err)
    }

    /// Starts a job with ordinary values, which the caller may then change.
    pub fn start_job(&mut self, gpu: usize, on: Option<(u32, u32)>, command: &str) -> &mut Job {
        self.next_pid += 7;
        let gpu = &mut self.gpus[gpu];
        let room = on
            .and_then(|(id, _)| gpu.instance(id).ok())
            .map_or(gpu.board().total_mib, |instance| {
                gpu.profile_of(instance).memory_mib()
            });
        gpu.jobs.push_mut(Job {
            pid: self.next_pid,
            kind: JobKind::Compute,
            on,
            also_on: Vec::new(),
            command: command.split(' ').map(str::to_owned).collect(),
            uid: 1204,
            cgroup: "0::/user.slice/user-1204.slice/session-3.scope".into(),
            memory_mib: room / 8,
            load: 60,
            started_at_ms: crate::now_ms(),
            ends_at_ms: None,
        })
    }

    /// Ends every job and instance. Only Ampere remembers its mode.
    pub fn reload_driver(&mut self) {
        self.driver_loads += 1;
        self.generation += 1;
        self.driver = DriverState::Loaded;
        for gpu in &mut self.gpus {
            gpu.pending_mig &= gpu.board().architecture == Architecture::Ampere;
            gpu.reset();
        }
    }

    pub fn reboot(&mut self) {
        self.boots += 1;
        self.reload_driver();
    }
}

impl Gpu {
    pub fn new(board: &Board, index: usize) -> Self {
        let is_recorded = boards::all().contains(board);
        Self {
            board: board.key.clone(),
            custom_board: (!is_recorded).then(|| Arc::new(board.clone())),
            uuid: format!("GPU-{}", uuid(&format!("{} {index}", board.key))),
            mig: false,
            pending_mig: false,
            instances: Vec::new(),
            jobs: Vec::new(),
            error: None,
            process_list_error: None,
            hanging: false,
            in_use_until_ms: 0,
            recovery_action: 0,
        }
    }

    #[expect(
        clippy::expect_used,
        reason = "a GPU is only ever made from a known board"
    )]
    pub fn board(&self) -> &Board {
        match &self.custom_board {
            Some(board) => board,
            None => boards::named(&self.board).expect("a known board"),
        }
    }

    pub fn has_mig(&self) -> bool {
        !self.board().profiles.is_empty()
    }

    #[expect(
        clippy::expect_used,
        reason = "an instance is only ever made from a profile of its board"
    )]
    pub fn profile_of(&self, instance: &Instance) -> &Profile {
        self.board()
            .profile(instance.profile_id)
            .expect("a profile of this board")
    }

    pub fn instance(&self, id: u32) -> Result<&Instance, Code> {
        self.instances
            .iter()
            .find(|instance| instance.id == id)
            .ok_or(code::NOT_FOUND)
    }

    /// The jobs in one instance, of any kind.
    pub fn jobs_in(&self, instance: u32) -> impl Iterator<Item = &Job> {
        self.jobs
            .iter()
            .filter(move |job| job.compute_instances().any(|(id, _)| id == instance))
    }

    pub fn vms(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.kind == JobKind::Vm)
    }

    /// As `nvidia-smi --gpu-reset` leaves it.
    pub fn reset(&mut self) {
        self.mig = self.pending_mig;
        self.instances.clear();
        self.jobs.clear();
        self.recovery_action = 0;
    }

    /// Keeps every instance in use for a while, with no process to show for it.
    pub fn hold_for(&mut self, duration_ms: u64) {
        self.in_use_until_ms = crate::now_ms() + duration_ms;
    }
}

impl Job {
    /// The ids of every compute instance that it uses, each with its instance's.
    pub fn compute_instances(&self) -> impl Iterator<Item = (u32, u32)> {
        self.on.into_iter().chain(self.also_on.iter().copied())
    }

    /// Whether the driver's process lists have it.
    pub fn is_listed(&self) -> bool {
        !matches!(self.kind, JobKind::Attached | JobKind::Vm)
    }
}

impl Instance {
    pub fn compute(&self, id: u32) -> Result<&Compute, Code> {
        self.compute
            .iter()
            .find(|compute| compute.id == id)
            .ok_or(code::NOT_FOUND)
    }
}

/// The same text always gives the same UUID.
pub(crate) fn uuid(seed: &str) -> String {
    let mut rng = fastrand::Rng::with_seed(seed.bytes().fold(0, |hash: u64, byte| {
        hash.wrapping_mul(131).wrapping_add(byte.into())
    }));
    format!(
        "{:08x}-{:04x}-5{:03x}-9{:03x}-{:012x}",
        rng.u32(..),
        rng.u16(..),
        rng.u16(..4096),
        rng.u16(..4096),
        rng.u64(..1 << 48)
    )
}
