//! Reduces the state of a GPU to what the history keeps: who has which share of it.

use std::collections::{BTreeMap, HashSet};

use migdeck_shared::api::BarState;
use migdeck_shared::capacity::WHOLE_GPU;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{
    Board, Gpu, GpuId, Hold, LeaseId, LiveInstance, Memory, Mode, Owner, Process, State,
};

/// Stands for the user of a VM, of a container without a process, or of a hidden process.
const UNKNOWN_USER: &str = "(unknown)";
/// An older reading says too little about the present. An operation can hold one up for a while.
const MAX_READING_AGE_MS: u64 = 60 * 1000;
const MAX_JOB_CHARS: usize = 120;

/// One GPU at one moment.
pub struct GpuSample {
    pub gpu: GpuDetails,
    /// False if some holds could not be checked. The processes that were seen still count.
    pub is_complete: bool,
    /// The part of the GPU that is stranded, from 0 to 1.
    pub stranded_share: f64,
    pub power_w: Option<u32>,
    /// The driver's counter.
    pub energy_j: Option<u64>,
    pub uses: Vec<Use>,
    pub leases: Vec<LeaseId>,
}

#[derive(Clone, PartialEq)]
pub struct GpuDetails {
    pub id: GpuId,
    pub board: Option<Board>,
}

impl GpuDetails {
    pub fn of(gpu: &Gpu) -> Self {
        Self {
            id: gpu.id.clone(),
            board: gpu.board.clone(),
        }
    }

    /// A GPU without MIG counts as one slice.
    pub fn slices(&self) -> u8 {
        self.board.as_ref().map_or(1, Board::memory_slices)
    }
}

/// An instance, or a whole GPU.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Device {
    pub first_slice: u8,
    pub slices: u8,
    pub profile: String,
    pub memory_mib: Option<u64>,
}

/// What one user has of a device. A device that nobody has gets one `Use` without a user.
pub struct Use {
    pub device: Device,
    pub user: Option<String>,
    pub group: Option<String>,
    pub job: Option<String>,
    /// The three shares are parts of the whole GPU, from 0 to 1.
    pub allocated_share: f64,
    pub occupied_share: f64,
    pub unused_share: f64,
    pub is_leased: bool,
    /// Of the device, while the user has a process on it.
    pub utilisation_percent: Option<u8>,
    /// Of the device, while the user has a process on it.
    pub used_mib: Option<u64>,
}

impl Use {
    fn idle(device: &Device) -> Self {
        Self {
            device: device.clone(),
            user: None,
            group: None,
            job: None,
            allocated_share: 0.0,
            occupied_share: 0.0,
            unused_share: 0.0,
            is_leased: false,
            utilisation_percent: None,
            used_mib: None,
        }
    }

    pub fn state(&self) -> BarState {
        if self.occupied_share > 0.0 {
            BarState::Running
        } else if self.user.is_some() {
            BarState::Reserved
        } else {
            BarState::Idle
        }
    }
}

/// The holds and the readings of one device.
struct DeviceState<'a> {
    device: Device,
    holds: Vec<&'a Hold>,
    memory: Option<Memory>,
    utilisation_percent: Option<u8>,
}

impl GpuSample {
    /// `None` if the GPU could not be read. The groups of the users are left empty.
    pub fn of(gpu: &Gpu) -> Option<Self> {
        if gpu.problem.is_some() || gpu.age_ms > MAX_READING_AGE_MS {
            return None;
        }
        let details = GpuDetails::of(gpu);
        let devices = devices(gpu, details.slices());
        let holds = || {
            let on_devices = devices.iter().flat_map(|state| state.holds.iter().copied());
            on_devices.chain(&gpu.holds)
        };
        // With MIG on, a process of the GPU itself is one whose instance the driver did not name.
        let has_stray_process = mig_board(gpu).is_some() && State::of(&gpu.holds) == State::Busy;
        let is_complete = !has_stray_process && holds().all(|hold| hold.state() != State::Unknown);
        let leases = holds().filter_map(|hold| match hold.owner()? {
            Owner::Lease { id, .. } => Some(id.clone()),
            _ => None,
        });
        let mut uses = Vec::new();
        for state in &devices {
            let share = f64::from(state.device.slices) / f64::from(details.slices());
            uses.extend(state.uses(share, is_complete));
        }
        Some(Self {
            is_complete,
            stranded_share: stranded_share(gpu),
            power_w: gpu.telemetry.power_w,
            energy_j: gpu.telemetry.energy_j,
            leases: leases.collect(),
            uses,
            gpu: details,
        })
    }
}

fn devices(gpu: &Gpu, gpu_slices: u8) -> Vec<DeviceState<'_>> {
    let Some(board) = mig_board(gpu) else {
        let memory = gpu.telemetry.memory;
        return vec![DeviceState {
            device: Device {
                first_slice: 0,
                slices: gpu_slices,
                profile: WHOLE_GPU.into(),
                memory_mib: memory.map(|memory| memory.total_mib),
            },
            holds: gpu.holds.iter().collect(),
            memory,
            utilisation_percent: gpu.telemetry.utilisation_percent,
        }];
    };
    // A process also holds the instances that it merely has open, but it uses no memory there.
    let all_holds = gpu.instances.iter().flat_map(LiveInstance::all_holds);
    let with_memory = all_holds
        .filter_map(Hold::process)
        .filter(|process| process.memory_mib.is_some());
    let pids_with_memory: HashSet<u32> = with_memory.map(|process| process.pid).collect();
    let is_only_open =
        |process: &Process| process.memory_mib.is_none() && pids_with_memory.contains(&process.pid);

    let instances = gpu.instances.iter().filter_map(|live| {
        let profile = board.profile(&live.place.profile)?;
        Some(DeviceState {
            device: Device {
                first_slice: board.slice_of(live.place.start),
                slices: board.slice_of(profile.size),
                profile: profile.name.clone(),
                memory_mib: Some(profile.memory_mib),
            },
            holds: live
                .all_holds()
                .filter(|hold| !hold.process().is_some_and(is_only_open))
                .collect(),
            memory: live.memory,
            utilisation_percent: live.utilisation_percent,
        })
    });
    instances.collect()
}

/// The GPU's board, if MIG is on.
fn mig_board(gpu: &Gpu) -> Option<&Board> {
    gpu.board.as_ref().filter(|_| gpu.mode() == Some(Mode::On))
}

fn stranded_share(gpu: &Gpu) -> f64 {
    let Some(board) = mig_board(gpu) else {
        return 0.0;
    };
    let slices = Slices::of(board, &gpu.layout()).memory;
    let stranded = slices.iter().filter(|slice| **slice == Slice::Stranded);
    stranded.count() as f64 / slices.len() as f64
}

/// Users, each with the name of their job if they have one.
type Holders = BTreeMap<String, Option<String>>;

impl DeviceState<'_> {
    /// Divides `share` of the GPU among the users. If the holds are not complete, a device without
    /// a process may still be in use, so it counts neither as idle nor as unused.
    fn uses(&self, share: f64, is_complete: bool) -> Vec<Use> {
        let occupants = self.occupants(|_| true);
        let assignees = self.assignees(&occupants);
        if occupants.is_empty() && !is_complete {
            return Vec::new();
        }
        if occupants.is_empty() && assignees.is_empty() {
            return vec![Use::idle(&self.device)];
        }

        let mut holders = assignees.clone();
        holders.extend(occupants.clone());
        let mut uses = Vec::new();
        for (user, job) in holders {
            let mut usage = Use::idle(&self.device);
            if assignees.contains_key(&user) {
                usage.allocated_share = share / assignees.len() as f64;
            }
            if occupants.contains_key(&user) {
                usage.occupied_share = share / occupants.len() as f64;
                usage.utilisation_percent = self.utilisation_percent;
                usage.used_mib = self.used_mib();
            }
            if occupants.is_empty() {
                usage.unused_share = usage.allocated_share;
            }
            usage.is_leased = self.holds.iter().any(|hold| hold.is_lease());
            usage.job = job.map(|job| format!("{job:.MAX_JOB_CHARS$}"));
            usage.user = Some(user);
            uses.push(usage);
        }
        uses
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.holds.iter().filter_map(|hold| hold.process())
    }

    fn reservations(&self) -> impl Iterator<Item = &Owner> {
        self.holds.iter().filter_map(|hold| hold.owner())
    }

    /// The device's own reading, or else the sum over its processes.
    fn used_mib(&self) -> Option<u64> {
        match self.memory {
            Some(memory) => Some(memory.used_mib),
            None => self.processes().map(|process| process.memory_mib).sum(),
        }
    }

    /// The users of the processes that `counts` accepts. A job's name never comes from a command
    /// line, because every role may read it.
    fn occupants(&self, counts: impl Fn(&Process) -> bool) -> Holders {
        let mut occupants = Holders::new();
        for process in self.processes().filter(|process| counts(process)) {
            let owner = process.owner.as_ref();
            let user = owner.and_then(namespace).or(process.user_name());
            let job = owner.map(Owner::to_string).or(process.program.clone());
            occupants
                .entry(user.unwrap_or(UNKNOWN_USER.into()))
                .or_insert(job);
        }
        occupants
    }

    /// Those to whom the device is leased or assigned.
    fn assignees(&self, occupants: &Holders) -> Holders {
        let mut assignees = Holders::new();
        for owner in self.reservations() {
            if let Owner::Lease { of, .. } = owner {
                // Someone who signs in as "Ana" runs processes as "ana".
                let account = occupants.keys().find(|user| user.eq_ignore_ascii_case(of));
                assignees.insert(account.unwrap_or(of).clone(), None);
            } else if let Some(user) = namespace(owner) {
                assignees.insert(user, Some(owner.to_string()));
            }
        }
        if !assignees.is_empty() {
            return assignees;
        }
        match self.reservations().find(|owner| owner.is_workload()) {
            Some(owner) if occupants.is_empty() => {
                Holders::from([(UNKNOWN_USER.into(), Some(owner.to_string()))])
            }
            Some(_) => occupants.clone(),
            None => self.occupants(|process| {
                matches!(
                    process.owner,
                    Some(Owner::SlurmJob { .. } | Owner::Pod { .. })
                )
            }),
        }
    }
}

/// A pod's usage belongs to its namespace, because the uid inside a pod says nothing.
fn namespace(owner: &Owner) -> Option<String> {
    let Owner::Pod {
        name: Some(name), ..
    } = owner
    else {
        return None;
    };
    let (namespace, _) = name.split_once('/')?;
    Some(format!("namespace {namespace}"))
}
