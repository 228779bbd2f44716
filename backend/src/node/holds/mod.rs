//! Who holds an instance. This turns the driver's reading of a GPU into what the planner and the page work from.

mod clients;

use migdeck_shared::{
    Code, ComputeInstance, Gpu, GpuId, Hold, LiveCompute, LiveInstance, Mode, Owner, Place,
    Problem, Process, Revision,
};

pub use clients::Clients;

use crate::host::{Capability, Freshness, Host};
use crate::node::driver::{Card, DriverError, InstanceReading, ProcessReading, Reading, System};

/// Something beside the driver that knows of holds.
pub trait HoldSource: Send + Sync {
    /// Adds what it knows to `gpu`. An error, a few words on the cause, makes the GPU's instances unknown.
    fn mark(
        &self,
        host: &Host,
        card: &Card,
        gpu: &mut Gpu,
        freshness: Freshness,
    ) -> Result<(), String>;

    /// The names of the services behind it that are up now.
    fn running(&self, _: &Host) -> Vec<&'static str> {
        Vec::new()
    }
}

pub struct HoldResolver {
    pub sources: Vec<Box<dyn HoldSource>>,
    pub host: Host,
    pub node: String,
    /// Believes an empty process list even outside the host's PID namespace.
    pub trust_process_list: bool,
}

impl HoldResolver {
    /// What keeps migdeck from seeing or changing everything, although the driver answers.
    pub fn problems(&self, system: &System, read_only: bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        if system.gpu_count == 0 {
            problems.push(no_gpu());
        }
        if self.is_blind() {
            problems.push(Problem::new(
                Code::NoHostPids,
                "migdeck runs outside the host's PID namespace, where the driver hides processes. So every instance counts as unknown.",
                "Give its container the host's PIDs (--pid=host, hostPID: true), or pass --trust-process-list if nothing else uses these GPUs.",
            ));
        }
        if !read_only && !self.host.may_change_instances() {
            problems.push(DriverError::no_privilege("changing MIG"));
        }
        problems.extend(self.host.other_managers(Freshness::Recent));
        problems
    }

    pub fn running_sources(&self) -> Vec<&'static str> {
        self.sources
            .iter()
            .flat_map(|source| source.running(&self.host))
            .collect()
    }

    fn is_blind(&self) -> bool {
        !self.trust_process_list && !self.host.has_host_pids()
    }

    pub fn resolve(&self, card: &Card, reading: &Reading, freshness: Freshness) -> Gpu {
        let identity = &card.identity;
        let mut gpu = Gpu {
            id: GpuId {
                node: self.node.clone(),
                uuid: identity.uuid.clone().into(),
                index: identity.index,
                name: identity.name.clone(),
            },
            pci_id: identity.pci_id,
            pci_subsystem_id: identity.pci_subsystem_id,
            pci_bus_id: identity.pci_bus_id.clone(),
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
                    .map(|found| instance(card, found))
                    .collect()
            }
            Err(error) => gpu.problem = Some(error.clone().into()),
        }
        gpu.revision = Revision::of(&self.host.boot_id(), &gpu.shape());

        match &reading.processes {
            Ok(processes) => self.attribute(&mut gpu, identity.minor, processes, freshness),
            Err(error) => doubt(&mut gpu, &error.to_string()),
        }
        if self.is_blind() {
            doubt(&mut gpu, "the host's processes can't be seen");
        }
        match &reading.vms {
            Ok(vms) => vms.iter().for_each(|vm| {
                holds_at(&mut gpu, vm.instance, None).push(Hold::Reservation {
                    owner: Owner::Vm { id: vm.id.clone() },
                })
            }),
            Err(error) => doubt(&mut gpu, &error.to_string()),
        }
        for source in &self.sources {
            if let Err(cause) = source.mark(&self.host, card, &mut gpu, freshness) {
                doubt(&mut gpu, &cause);
            }
        }
        gpu
    }

    /// Puts each process where the driver lists it, and on every other instance that it has open.
    fn attribute(
        &self,
        gpu: &mut Gpu,
        minor: Option<u32>,
        listed: &[ProcessReading],
        freshness: Freshness,
    ) {
        let mut unlisted_uses = Vec::new();
        for found in listed {
            let described = self.host.process(found.pid, freshness);
            let process = Process {
                memory_mib: found.memory_mib,
                ..described.process.clone()
            };
            holds_at(gpu, found.instance, found.compute).push(Hold::Process(process));
            let on_this_gpu = described
                .capabilities
                .iter()
                .filter(|open| Some(open.gpu_minor) == minor);
            unlisted_uses.extend(on_this_gpu.map(|open| (*open, described.process.clone())));
        }
        // A process has the instance open too, and holds all of it only if it has no compute instance there.
        unlisted_uses.sort_by_key(|(open, _)| open.compute.is_none());
        for (open, process) in unlisted_uses {
            add_unlisted_use(gpu, open, process);
        }
    }
}

fn add_unlisted_use(gpu: &mut Gpu, open: Capability, process: Process) {
    let is_this_process =
        |hold: &Hold| matches!(hold, Hold::Process(other) if other.pid == process.pid);
    let Some(instance) = gpu
        .instances
        .iter_mut()
        .find(|instance| instance.id == open.instance)
    else {
        return;
    };
    match open.compute {
        Some(id) => {
            if let Some(compute) = instance.compute.iter_mut().find(|compute| compute.id == id)
                && !compute.holds.iter().any(is_this_process)
            {
                compute.holds.push(Hold::Process(process));
            }
        }
        None => {
            if !instance.all_holds().any(is_this_process) {
                instance.holds.push(Hold::Process(process));
            }
        }
    }
}

/// Where a hold with these ids belongs. One that names no instance that is there could be in any, so it holds the whole GPU.
fn holds_at(gpu: &mut Gpu, instance: Option<u32>, compute: Option<u32>) -> &mut Vec<Hold> {
    match gpu
        .instances
        .iter_mut()
        .find(|found| Some(found.id) == instance)
    {
        None => &mut gpu.holds,
        Some(found) => match found
            .compute
            .iter_mut()
            .find(|part| Some(part.id) == compute)
        {
            None => &mut found.holds,
            Some(part) => &mut part.holds,
        },
    }
}

pub fn no_gpu() -> Problem {
    Problem::new(
        Code::NoGpu,
        "The driver is loaded, but it sees no GPU.",
        "Check `lspci -d 10de:` and `nvidia-smi`. A container needs the GPUs passed in.",
    )
}

/// With MIG on, work runs only inside instances, so the free slices stay usable.
fn doubt(gpu: &mut Gpu, cause: &str) {
    let hold = Hold::Unknown {
        cause: cause.to_owned(),
    };
    match gpu.mode() {
        Some(Mode::On) => gpu
            .instances
            .iter_mut()
            .for_each(|instance| instance.holds.push(hold.clone())),
        _ => gpu.holds.push(hold),
    }
}

fn instance(card: &Card, found: &InstanceReading) -> LiveInstance {
    let profile = card
        .board
        .iter()
        .flat_map(|board| &board.profiles)
        .find(|profile| profile.id == found.profile_id);
    let compute = found.compute.iter().map(|compute| {
        let kind = found.kind(compute.profile_id);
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
    });
    let offered = found
        .compute_kinds
        .iter()
        .filter(|kind| found.kind_for(kind.profile.slices) == Some(kind));
    LiveInstance {
        place: Place::new(
            profile.map_or_else(
                || format!("profile {}", found.profile_id),
                |profile| profile.name.clone(),
            ),
            found.start,
        ),
        id: found.id,
        compute: compute.collect(),
        compute_profiles: offered.map(|kind| kind.profile.clone()).collect(),
        holds: Vec::new(),
        memory: found.memory,
        utilisation_percent: found.utilisation_percent,
        idle_since_ms: None,
    }
}
