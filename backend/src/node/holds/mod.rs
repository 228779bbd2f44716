//! Works out who holds each instance. This turns the driver's [`Reading`] of a GPU into the
//! [`Gpu`] that the planner and the page work from.

mod clients;

use migdeck_shared::{
    Code, ComputeInstance, Gpu, GpuId, Hold, LiveCompute, LiveInstance, Mode, Owner, Place,
    Problem, Process, Revision,
};

pub use clients::Clients;

use crate::host::{Capability, Freshness, Host};
use crate::node::driver::{
    Card, ComputeReading, DriverError, InstanceReading, ProcessReading, Reading, System,
};

/// Something other than the driver that knows of holds, such as Docker or the store.
pub trait HoldSource: Send + Sync {
    /// Adds the holds that it knows of to `gpu`. An error is a few words on the cause, and makes
    /// the GPU's instances count as unknown.
    fn mark(
        &self,
        host: &Host,
        card: &Card,
        gpu: &mut Gpu,
        freshness: Freshness,
    ) -> Result<(), String>;

    /// The names of the services that it asks, if they are running now.
    fn running(&self, _: &Host) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Combines the driver's process lists with /proc and every [`HoldSource`].
pub struct HoldResolver {
    pub sources: Vec<Box<dyn HoldSource>>,
    pub host: Host,
    pub node: String,
    /// Whether to trust an empty process list even outside the host's PID namespace.
    pub trust_process_list: bool,
}

impl HoldResolver {
    /// What keeps migdeck from seeing or changing everything, although the driver answers.
    pub fn problems(&self, system: &System, read_only: bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        if system.gpu_count == 0 {
            problems.push(no_gpu());
        }
        if self.are_processes_hidden() {
            problems.push(Problem::new(
                Code::NoHostPids,
                "migdeck runs outside the host's PID namespace, where the driver hides \
                 processes. So every instance counts as unknown.",
                "Give its container the host's PIDs (--pid=host, hostPID: true), or pass \
                 --trust-process-list if nothing else uses these GPUs.",
            ));
        }
        if !read_only && !self.host.may_change_instances() {
            problems.push(DriverError::no_privilege("changing MIG"));
        }
        problems.extend(self.host.other_managers(Freshness::Recent));
        problems
    }

    /// The names of the running services that are asked for holds.
    pub fn running_sources(&self) -> Vec<&'static str> {
        self.sources
            .iter()
            .flat_map(|source| source.running(&self.host))
            .collect()
    }

    /// Outside the host's PID namespace, the driver leaves other processes out of its lists.
    fn are_processes_hidden(&self) -> bool {
        !self.trust_process_list && !self.host.has_host_pids()
    }

    /// The GPU with all its holds. Whatever can't be checked becomes a [`Hold::Unknown`].
    pub fn resolve(&self, card: &Card, reading: &Reading, freshness: Freshness) -> Gpu {
        let mut gpu = self.gpu_without_holds(card, reading);
        match &reading.processes {
            Ok(processes) => {
                self.add_processes(&mut gpu, card.identity.minor, processes, freshness);
            }
            Err(error) => mark_unknown(&mut gpu, &error.to_string()),
        }
        if self.are_processes_hidden() {
            mark_unknown(&mut gpu, "the host's processes can't be seen");
        }
        match &reading.vms {
            Ok(vms) => {
                for vm in vms {
                    let owner = Owner::Vm { id: vm.id.clone() };
                    holds_at(&mut gpu, vm.instance, None).push(Hold::Reservation { owner });
                }
            }
            Err(error) => mark_unknown(&mut gpu, &error.to_string()),
        }
        for source in &self.sources {
            if let Err(cause) = source.mark(&self.host, card, &mut gpu, freshness) {
                mark_unknown(&mut gpu, &cause);
            }
        }
        gpu
    }

    fn gpu_without_holds(&self, card: &Card, reading: &Reading) -> Gpu {
        let identity = &card.identity;
        let mut gpu = Gpu {
            id: GpuId {
                node: self.node.clone(),
                uuid: identity.uuid.clone().into(),
                index: identity.index,
                name: identity.name.clone(),
            },
            minor: identity.minor,
            pci_id: identity.pci_id,
            pci_subsystem_id: identity.pci_subsystem_id,
            pci_bus_id: identity.pci_bus_id.clone(),
            nvlink_peers: identity.nvlink_peers.clone(),
            mig: reading.mig,
            board: card.board.clone(),
            telemetry: reading.telemetry,
            recovery: reading.recovery(),
            can_reset: !identity.is_passed_through,
            ..Gpu::default()
        };
        match &reading.instances {
            Ok(instances) => {
                gpu.instances = instances
                    .iter()
                    .map(|instance| live_instance(card, instance))
                    .collect();
            }
            Err(error) => gpu.problem = Some(error.clone().into()),
        }
        gpu.revision = Revision::of(&self.host.boot_id(), &gpu.shape());
        gpu
    }

    /// Adds each process where the driver lists it, and on every other instance that it has open.
    fn add_processes(
        &self,
        gpu: &mut Gpu,
        gpu_minor: Option<u32>,
        listed: &[ProcessReading],
        freshness: Freshness,
    ) {
        let mut all_details = Vec::new();
        for reading in listed {
            let details = self.host.process(reading.pid, freshness);
            let process = Process {
                memory_mib: reading.memory_mib,
                ..details.process.clone()
            };
            holds_at(gpu, reading.instance, reading.compute).push(Hold::Process(process));
            all_details.push(details);
        }
        if gpu.instances.is_empty() {
            return;
        }

        let mut open: Vec<(&Capability, &Process)> = Vec::new();
        for details in &all_details {
            for capability in details.capabilities(&self.host) {
                if Some(capability.gpu_minor) == gpu_minor {
                    open.push((capability, &details.process));
                }
            }
        }
        // A process that uses a compute instance also has its GPU instance open. It holds the whole
        // GPU instance only if it has no compute instance there, so compute instances come first.
        open.sort_by_key(|(capability, _)| capability.compute.is_none());
        for (capability, process) in open {
            add_process_by_capability(gpu, capability, process);
        }
    }
}

/// Adds a process to the instance that it has open, unless it is a hold there already.
fn add_process_by_capability(gpu: &mut Gpu, capability: &Capability, process: &Process) {
    let is_this_process =
        |hold: &Hold| matches!(hold, Hold::Process(other) if other.pid == process.pid);
    let mut instances = gpu.instances.iter_mut();
    let Some(instance) = instances.find(|instance| instance.id == capability.instance) else {
        return;
    };
    match capability.compute {
        Some(id) => {
            if let Some(compute) = instance.compute.iter_mut().find(|compute| compute.id == id)
                && !compute.holds.iter().any(is_this_process)
            {
                compute.holds.push(Hold::Process(process.clone()));
            }
        }
        None => {
            if !instance.all_holds().any(is_this_process) {
                instance.holds.push(Hold::Process(process.clone()));
            }
        }
    }
}

/// The list that a hold with these ids belongs in. A hold that names no existing instance could be
/// in any of them, so it holds the whole GPU. The same goes for compute instances.
fn holds_at(gpu: &mut Gpu, instance_id: Option<u32>, compute_id: Option<u32>) -> &mut Vec<Hold> {
    let mut instances = gpu.instances.iter_mut();
    let Some(instance) = instances.find(|instance| Some(instance.id) == instance_id) else {
        return &mut gpu.holds;
    };
    let mut computes = instance.compute.iter_mut();
    match computes.find(|compute| Some(compute.id) == compute_id) {
        Some(compute) => &mut compute.holds,
        None => &mut instance.holds,
    }
}

/// The problem of a machine whose driver lists no GPU.
pub fn no_gpu() -> Problem {
    Problem::new(
        Code::NoGpu,
        "The driver is loaded, but it sees no GPU.",
        "Check `lspci -d 10de:` and `nvidia-smi`. A container needs the GPUs passed in.",
    )
}

/// Records that the holds could not be checked. With MIG on, work runs only inside instances, so
/// only those are marked, and the free slices stay usable.
fn mark_unknown(gpu: &mut Gpu, cause: &str) {
    let hold = Hold::Unknown {
        cause: cause.to_owned(),
    };
    if gpu.mode() == Some(Mode::On) {
        for instance in &mut gpu.instances {
            instance.holds.push(hold.clone());
        }
    } else {
        gpu.holds.push(hold);
    }
}

fn live_instance(card: &Card, instance: &InstanceReading) -> LiveInstance {
    let mut profiles = card.board.iter().flat_map(|board| &board.profiles);
    let profile_name = match profiles.find(|profile| profile.id == instance.profile_id) {
        Some(profile) => profile.name.clone(),
        None => format!("profile {}", instance.profile_id),
    };
    // Of several compute profiles of one size, only the one that migdeck would create is offered.
    let compute_profiles = instance
        .compute_kinds
        .iter()
        .filter(|kind| instance.kind_for(kind.profile.slices) == Some(kind))
        .map(|kind| kind.profile.clone())
        .collect();
    LiveInstance {
        place: Place::new(profile_name, instance.start),
        id: instance.id,
        generation: 0,
        compute: instance
            .compute
            .iter()
            .map(|compute| live_compute(instance, compute))
            .collect(),
        compute_profiles,
        holds: Vec::new(),
        memory: instance.memory,
        utilisation_percent: instance.utilisation_percent,
        idle_since_ms: None,
    }
}

fn live_compute(instance: &InstanceReading, compute: &ComputeReading) -> LiveCompute {
    let kind = instance.kind(compute.profile_id);
    LiveCompute {
        geometry: ComputeInstance {
            start: compute.start,
            slices: kind.map_or(compute.size, |kind| kind.profile.slices),
        },
        id: compute.id,
        profile_id: compute.profile_id,
        size: compute.size,
        sms: kind.map_or(0, |kind| kind.sms),
        uuid: compute.uuid.clone(),
        device_index: compute.device_index,
        holds: Vec::new(),
    }
}
