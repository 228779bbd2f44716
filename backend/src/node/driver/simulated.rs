//! The simulator as a driver, in this process.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::{ComputeProfile, Memory, Mig, Mode, Profile, Telemetry};
use migdeck_sim::{self as sim, Client, Machine, Privilege, Simulator};
use parking_lot::Mutex;

use super::built_in::{profile, starts};
use super::{
    Call, ChangingSession, ComputeKind, ComputeReading, Driver, DriverError, DriverResult, Event,
    Identity, InstanceReading, ProcessReading, Reading, Session, System, VmReading, code,
};

pub struct Simulated(pub Simulator);

struct SimulatedSession {
    client: Mutex<Option<Arc<Client>>>,
    /// For each GPU that is listened to, the Xids and the generation already reported.
    heard: Mutex<HashMap<u32, (usize, u64)>>,
}

impl Simulated {
    fn attach(&self) -> DriverResult<Box<SimulatedSession>> {
        let client = self.0.attach().map_err(failed("opening the driver"))?;
        let session = SimulatedSession {
            client: Mutex::new(Some(Arc::new(client))),
            heard: Mutex::default(),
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

fn failed(action: &str) -> impl Fn(u32) -> DriverError {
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
        answer: impl FnOnce(&Machine, &sim::Gpu) -> T,
    ) -> DriverResult<T> {
        let machine = self
            .client()?
            .machine_for(index as usize)
            .map_err(failed("reading the GPU"))?;
        Ok(answer(&machine, &machine.gpus[index as usize]))
    }
}

impl Session for SimulatedSession {
    fn system(&self) -> DriverResult<System> {
        let machine = self
            .client()?
            .machine()
            .map_err(failed("counting the GPUs"))?;
        System {
            driver_version: machine.driver_version.clone(),
            simulated: true,
            gpu_count: machine.gpus.len() as u32,
        }
        .if_supported()
    }

    fn identify(&self, index: u32) -> DriverResult<Identity> {
        self.with_gpu(index, |machine, gpu| Identity {
            index,
            uuid: gpu.uuid.clone(),
            name: gpu.board().product_name().to_owned(),
            pci_id: gpu.board().pci_id(),
            pci_subsystem_id: sim::boards::PCI_SUBSYSTEM_ID,
            pci_bus_id: Some(sim::boards::pci_bus_id(index as usize)),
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
        self.with_gpu(index, |machine, gpu| {
            let visible = if gpu.mig {
                machine.require(Privilege::Monitor)
            } else {
                Ok(())
            };
            let mut instances: Vec<_> = gpu
                .instances
                .iter()
                .map(|found| instance(machine, gpu, found))
                .collect();
            instances.sort_by_key(|instance| instance.start);
            let processes = machine
                .listed_jobs(gpu)
                .map(|jobs| jobs.into_iter().map(process).collect());
            Reading {
                mig: mig(gpu),
                instances: visible
                    .map(|()| instances)
                    .map_err(failed("listing instances")),
                processes: processes.map_err(failed("listing processes")),
                vms: Ok(gpu
                    .vms()
                    .map(|job| VmReading {
                        id: job.command.join(" "),
                        instance: job.on.map(|on| on.0),
                    })
                    .collect()),
                telemetry: Telemetry {
                    memory: visible.ok().map(|()| Memory {
                        used_mib: gpu.used_mib(),
                        total_mib: gpu.board().total_mib,
                    }),
                    utilisation_percent: (!gpu.mig).then(|| gpu.utilisation() as u8),
                    temperature_c: Some(gpu.temperature_c()),
                    power_w: Some(gpu.power_mw() / 1000),
                    ..Telemetry::default()
                },
                recovery_action: Some(gpu.recovery_action.into()),
            }
        })
    }

    fn events(&self, index: u32) -> DriverResult<Vec<Event>> {
        // A GPU that is lost still delivers the Xid that says so.
        let machine = self.client()?.machine().map_err(failed("reading events"))?;
        let now = (machine.xids.len(), machine.generation);
        let (xids_heard, generation) = self.heard.lock().insert(index, now).unwrap_or(now);
        let xids = machine
            .xids
            .iter()
            .skip(xids_heard)
            .filter(|xid| xid.gpu == index as usize);
        let changed = (generation != machine.generation).then_some(Event::MigChanged);
        Ok(xids
            .map(|xid| Event::Xid {
                code: xid.code,
                instance: xid.instance,
            })
            .chain(changed)
            .collect())
    }

    fn unread_events(&self) -> Vec<(u32, Event)> {
        let listened_to: Vec<u32> = self.heard.lock().keys().copied().collect();
        let gpu_records = |index: u32| {
            self.events(index)
                .unwrap_or_default()
                .into_iter()
                .map(move |event| (index, event))
        };
        listened_to.into_iter().flat_map(gpu_records).collect()
    }

    fn close(&self, _patience: Duration) -> bool {
        self.client.lock().take().inspect(|client| client.detach());
        true
    }
}

impl ChangingSession for SimulatedSession {
    fn change(&self, index: u32, call: &Call) -> DriverResult<()> {
        if let Some(named) = call.instance() {
            let stands = |gpu: &sim::Gpu| {
                gpu.instance(named.id).is_ok_and(|found| {
                    (found.profile_id, found.start) == (named.profile_id, named.start.into())
                })
            };
            if !self.with_gpu(index, |_, gpu| stands(gpu))? {
                return Err(DriverError::nvml("finding the instance", code::NOT_FOUND));
            }
        }
        let translated = match *call {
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
        };
        match self
            .client()?
            .call(index as usize, translated)
            .map_err(failed(call.action()))?
        {
            status if status != 0 && matches!(call, Call::SetMode(_)) => {
                Err(DriverError::ModeNotActive { status })
            }
            _ => Ok(()),
        }
    }
}

fn mig(gpu: &sim::Gpu) -> Option<Mig> {
    let mode = |on: bool| if on { Mode::On } else { Mode::Off };
    gpu.has_mig().then(|| Mig {
        current: mode(gpu.mig),
        pending: mode(gpu.pending_mig),
    })
}

fn instance(machine: &Machine, gpu: &sim::Gpu, instance: &sim::Instance) -> InstanceReading {
    let kind = |kind: sim::boards::ComputeProfile| {
        let starts = starts(&kind.placements);
        let profile = ComputeProfile {
            slices: kind.slices as u8,
            max_instances: kind.max_instances as u8,
            size: kind.placements.size as u8,
            starts,
        };
        ComputeKind {
            id: kind.id,
            sms: kind.sm,
            profile,
        }
    };
    let compute_kinds: Vec<_> = machine
        .compute_profiles(gpu, instance)
        .into_iter()
        .map(kind)
        .collect();
    let read = |compute: &sim::Compute| ComputeReading {
        id: compute.id,
        profile_id: compute.profile_id,
        start: compute.start as u8,
        size: compute_kinds
            .iter()
            .find(|kind| kind.id == compute.profile_id)
            .map_or(0, |kind| kind.profile.size),
        uuid: Some(compute.uuid.clone()),
        device_index: Some(compute.device_index),
    };
    let mut compute: Vec<_> = instance.compute.iter().map(read).collect();
    compute.sort_by_key(|compute| compute.start);
    InstanceReading {
        id: instance.id,
        profile_id: instance.profile_id,
        start: instance.start as u8,
        // Memory is asked of a MIG device, and a half-made instance has none.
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

fn process(job: &sim::Job) -> ProcessReading {
    ProcessReading {
        pid: job.pid,
        instance: job.on.map(|on| on.0),
        compute: job.on.map(|on| on.1),
        memory_mib: Some(job.memory_mib),
    }
}
