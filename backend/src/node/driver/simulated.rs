//! The simulator as a [`Driver`]. It runs in this process, without a worker.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::{ComputeProfile, Memory, Mig, Mode, Profile, Telemetry};
use migdeck_sim::{self as sim, Client, Machine, Privilege, Simulator};
use parking_lot::Mutex;

use super::built_in::{profile, starts};
use super::energy::EnergyCache;
use super::{
    Call, ChangingSession, ComputeKind, ComputeReading, Driver, DriverError, DriverResult, Event,
    Identity, InstanceReading, InstanceRef, ProcessReading, Reading, Session, System, VmReading,
    code,
};

pub struct Simulated(pub Simulator);

struct SimulatedSession {
    /// `None` once the session is closed.
    client: Mutex<Option<Arc<Client>>>,
    /// By GPU index, for the GPUs whose events have been asked for.
    event_cursors: Mutex<HashMap<u32, EventCursor>>,
    /// By GPU index.
    energy: Mutex<HashMap<u32, EnergyCache>>,
}

/// How much of the machine's history has been reported as events.
#[derive(Clone, Copy)]
struct EventCursor {
    xid_count: usize,
    generation: u64,
}

impl Simulated {
    fn attach(&self) -> DriverResult<Box<SimulatedSession>> {
        let client = self.0.attach().map_err(nvml_error("opening the driver"))?;
        let session = SimulatedSession {
            client: Mutex::new(Some(Arc::new(client))),
            event_cursors: Mutex::default(),
            energy: Mutex::default(),
        };
        session.system()?;
        Ok(Box::new(session))
    }
}

impl Driver for Simulated {
    fn open(&self) -> DriverResult<Box<dyn Session>> {
        Ok(self.attach()?)
    }

    fn open_changing(&self, _lock: &File) -> DriverResult<Box<dyn ChangingSession>> {
        Ok(self.attach()?)
    }
}

/// Converts an NVML return code of the simulator to an error.
fn nvml_error(action: &str) -> impl Fn(u32) -> DriverError {
    move |code| DriverError::nvml(action, code)
}

impl SimulatedSession {
    fn client(&self) -> DriverResult<Arc<Client>> {
        self.client.lock().clone().ok_or_else(|| DriverError::Gone {
            cause: "closed".into(),
        })
    }

    fn with_gpu<T>(
        &self,
        index: u32,
        read: impl FnOnce(&Machine, &sim::Gpu) -> T,
    ) -> DriverResult<T> {
        let machine = self
            .client()?
            .machine_for(index as usize)
            .map_err(nvml_error("reading the GPU"))?;
        Ok(read(&machine, &machine.gpus[index as usize]))
    }
}

impl Session for SimulatedSession {
    fn system(&self) -> DriverResult<System> {
        let machine = self
            .client()?
            .machine()
            .map_err(nvml_error("counting the GPUs"))?;
        let system = System {
            driver_version: machine.driver_version.clone(),
            simulated: true,
            gpu_count: machine.gpus.len() as u32,
        };
        system.check_supported()?;
        Ok(system)
    }

    fn identify(&self, index: u32) -> DriverResult<Identity> {
        self.with_gpu(index, |machine, gpu| Identity {
            index,
            uuid: gpu.uuid.clone(),
            name: gpu.board().product_name().to_owned(),
            pci_id: gpu.board().pci_id(),
            pci_subsystem_id: sim::boards::PCI_SUBSYSTEM_ID,
            pci_bus_id: Some(sim::boards::pci_bus_id(index as usize)),
            nvlink_peers: Vec::from_iter(gpu.nvlink_bridge.map(sim::boards::pci_bus_id)),
            architecture: Some(gpu.board().architecture.nvml_number()),
            minor: Some(index),
            is_passed_through: machine.reports_passthrough(),
        })
    }

    fn mig(&self, index: u32) -> DriverResult<Option<Mig>> {
        self.with_gpu(index, |_, gpu| mig(gpu))
    }

    fn profiles(&self, index: u32) -> DriverResult<Vec<Profile>> {
        self.with_gpu(index, |machine, gpu| {
            machine
                .profiles(gpu)
                .unwrap_or_default()
                .iter()
                .map(profile)
                .collect()
        })
    }

    fn read(&self, index: u32, _profiles: &[(u32, u8)]) -> DriverResult<Reading> {
        self.with_gpu(index, read_gpu)
    }

    fn events(&self, index: u32) -> DriverResult<Vec<Event>> {
        // This does not use `with_gpu`, because a GPU that is lost still delivers its last Xid.
        let machine = self
            .client()?
            .machine()
            .map_err(nvml_error("reading events"))?;
        let now = EventCursor {
            xid_count: machine.xids.len(),
            generation: machine.generation,
        };
        let previous = self.event_cursors.lock().insert(index, now).unwrap_or(now);
        let mut events: Vec<Event> = machine
            .xids
            .iter()
            .skip(previous.xid_count)
            .filter(|xid| xid.gpu == index as usize)
            .map(|xid| Event::Xid {
                code: xid.code,
                instance: xid.instance,
            })
            .collect();
        if previous.generation != now.generation {
            events.push(Event::MigChanged);
        }
        Ok(events)
    }

    fn unread_events(&self) -> Vec<(u32, Event)> {
        let indices: Vec<u32> = self.event_cursors.lock().keys().copied().collect();
        let mut events = Vec::new();
        for index in indices {
            for event in self.events(index).unwrap_or_default() {
                events.push((index, event));
            }
        }
        events
    }

    fn sample(
        &self,
        index: u32,
        _profiles: &[(u32, u8)],
    ) -> DriverResult<(Vec<Event>, DriverResult<Reading>)> {
        let events = self.events(index)?;
        let reading = self.with_gpu(index, |machine, gpu| {
            let mut reading = read_gpu(machine, gpu);
            let mut caches = self.energy.lock();
            let cache = caches.entry(index).or_default();
            reading.telemetry.energy_j = cache.joules(|| Some(gpu.energy_mj()));
            reading
        });
        Ok((events, reading))
    }

    fn close(&self, _timeout: Duration) -> bool {
        if let Some(client) = self.client.lock().take() {
            client.detach();
        }
        true
    }
}

impl ChangingSession for SimulatedSession {
    fn change(&self, index: u32, call: &Call) -> DriverResult<()> {
        if let Some(instance) = call.instance()
            && !self.with_gpu(index, |_, gpu| has_instance(gpu, instance))?
        {
            return Err(DriverError::nvml("finding the instance", code::NOT_FOUND));
        }
        let status = self
            .client()?
            .call(index as usize, to_simulator_call(call))
            .map_err(nvml_error(call.action()))?;
        if matches!(call, Call::SetMode(_)) && status != 0 {
            return Err(DriverError::ModeNotActive { status });
        }
        Ok(())
    }
}

fn has_instance(gpu: &sim::Gpu, wanted: InstanceRef) -> bool {
    gpu.instance(wanted.id).is_ok_and(|instance| {
        instance.profile_id == wanted.profile_id && instance.start == u32::from(wanted.start)
    })
}

fn to_simulator_call(call: &Call) -> sim::Call {
    match *call {
        Call::SetMode(mode) => sim::Call::SetMode {
            on: mode == Mode::On,
        },
        Call::CreateInstance {
            profile_id, start, ..
        } => sim::Call::CreateInstance {
            profile_id,
            start: Some(start.into()),
        },
        Call::DestroyInstance(instance) => sim::Call::DestroyInstance {
            instance: instance.id,
        },
        Call::CreateCompute {
            instance,
            profile_id,
            start,
            ..
        } => sim::Call::CreateCompute {
            instance: instance.id,
            profile_id,
            start: Some(start.into()),
        },
        Call::CreateFullCompute {
            instance,
            profile_id,
        } => sim::Call::CreateCompute {
            instance: instance.id,
            profile_id,
            start: None,
        },
        Call::DestroyCompute { instance, id } => sim::Call::DestroyCompute {
            instance: instance.id,
            compute: id,
        },
    }
}

fn read_gpu(machine: &Machine, gpu: &sim::Gpu) -> Reading {
    // With MIG on, listing instances and reading memory need the monitor privilege.
    let access = if gpu.mig {
        machine.require(Privilege::Monitor)
    } else {
        Ok(())
    };
    let mut instances: Vec<InstanceReading> = gpu
        .instances
        .iter()
        .map(|instance| read_instance(machine, gpu, instance))
        .collect();
    instances.sort_by_key(|instance| instance.start);
    let processes = machine
        .listed_jobs(gpu)
        .map(|jobs| jobs.into_iter().map(read_process).collect());
    let memory = Memory {
        used_mib: gpu.used_mib(),
        total_mib: gpu.board().total_mib,
    };
    Reading {
        mig: mig(gpu),
        instances: access
            .map(|()| instances)
            .map_err(nvml_error("listing instances")),
        processes: processes.map_err(nvml_error("listing processes")),
        vms: Ok(gpu.vms().map(read_vm).collect()),
        telemetry: Telemetry {
            memory: access.is_ok().then_some(memory),
            utilisation_percent: (!gpu.mig).then(|| gpu.utilisation() as u8),
            temperature_c: Some(gpu.temperature_c()),
            power_w: Some(gpu.power_mw() / 1000),
            ..Telemetry::default()
        },
        recovery_action: Some(gpu.recovery_action.into()),
    }
}

fn mig(gpu: &sim::Gpu) -> Option<Mig> {
    let mode = |on: bool| if on { Mode::On } else { Mode::Off };
    gpu.has_mig().then(|| Mig {
        current: mode(gpu.mig),
        pending: mode(gpu.pending_mig),
    })
}

fn read_instance(machine: &Machine, gpu: &sim::Gpu, instance: &sim::Instance) -> InstanceReading {
    let compute_kinds: Vec<ComputeKind> = machine
        .compute_profiles(gpu, instance)
        .iter()
        .map(compute_kind)
        .collect();
    let mut compute: Vec<ComputeReading> = instance
        .compute
        .iter()
        .map(|compute| read_compute(compute, &compute_kinds))
        .collect();
    compute.sort_by_key(|compute| compute.start);
    InstanceReading {
        id: instance.id,
        profile_id: instance.profile_id,
        start: instance.start as u8,
        // Memory is read from a MIG device, and an instance without compute instances has none.
        memory: (!compute.is_empty()).then(|| Memory {
            used_mib: gpu.used_mib_in(instance),
            total_mib: gpu.profile_of(instance).memory_mib_at(instance.start),
        }),
        utilisation_percent: gpu
            .board()
            .has_gpm()
            .then(|| gpu.utilisation_in(instance) as u8),
        compute_kinds,
        compute,
    }
}

fn compute_kind(profile: &sim::boards::ComputeProfile) -> ComputeKind {
    ComputeKind {
        id: profile.id,
        sms: profile.sm,
        profile: ComputeProfile {
            slices: profile.slices as u8,
            max_instances: profile.max_instances as u8,
            size: profile.placements.size as u8,
            starts: starts(&profile.placements),
        },
    }
}

fn read_compute(compute: &sim::Compute, kinds: &[ComputeKind]) -> ComputeReading {
    let kind = kinds.iter().find(|kind| kind.id == compute.profile_id);
    ComputeReading {
        id: compute.id,
        profile_id: compute.profile_id,
        start: compute.start as u8,
        size: kind.map_or(0, |kind| kind.profile.size),
        uuid: Some(compute.uuid.clone()),
        device_index: Some(compute.device_index),
    }
}

fn read_process(job: &sim::Job) -> ProcessReading {
    ProcessReading {
        pid: job.pid,
        instance: job.on.map(|(instance, _)| instance),
        compute: job.on.map(|(_, compute)| compute),
        memory_mib: Some(job.memory_mib),
    }
}

fn read_vm(job: &sim::Job) -> VmReading {
    VmReading {
        id: job.command.join(" "),
        instance: job.on.map(|(instance, _)| instance),
    }
}
