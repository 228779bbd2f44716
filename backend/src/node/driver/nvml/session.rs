//! The process's one NVML session: the driver's answers, turned into readings.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;

use migdeck_shared::{ComputeProfile, Engines, Mig, Mode, Profile, Telemetry};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::nvmlComputeInstancePlacement_t;
use nvml_wrapper_sys::bindings::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH;
use parking_lot::Mutex;

use super::events::Events;
use super::ffi::{self, ProcessList, Raw, RawDevice, RawInstance};
use super::monitor::{Monitor, Status};
use super::telemetry::{memory, recovery_action, telemetry};
use crate::node::driver::{
    Call, ComputeKind, ComputeReading, DriverError, DriverResult, Event, Identity, InstanceReading,
    InstanceRef, ProcessReading, Reading, System, VmReading, code,
};

/// Ends the walk over profile indices with a driver that never answers INVALID_ARGUMENT.
const MAX_PROFILE_INDICES: u32 = 64;

pub struct NvmlSession {
    nvml: &'static Nvml,
    /// A session for changes asks every MIG device for its processes too.
    changing: bool,
    pub events: Events,
    gpus: Mutex<HashMap<u32, Arc<Mutex<Kept>>>>,
}

#[derive(Default)]
struct Kept {
    monitor: Monitor,
    compute_kinds: KnownComputeKinds,
}

/// By an instance's profile id and start, since instances of one profile can differ. Asking takes milliseconds.
type KnownComputeKinds = HashMap<(u32, u32), Vec<ComputeKind>>;

/// Gives an error the words for what was being done.
trait Doing<T> {
    fn doing(self, action: &str) -> DriverResult<T>;
}

impl<T> Doing<T> for Raw<T> {
    fn doing(self, action: &str) -> DriverResult<T> {
        self.map_err(|code| DriverError::nvml(action, code))
    }
}

impl<T> Doing<T> for Result<T, NvmlError> {
    fn doing(self, action: &str) -> DriverResult<T> {
        self.map_err(|error| match error {
            NvmlError::LibloadingError(cause) => DriverError::NoLibrary {
                cause: std::error::Error::source(&cause)
                    .unwrap_or(&cause)
                    .to_string(),
            },
            NvmlError::UnexpectedVariant(code) => DriverError::nvml(action, code),
            NvmlError::FailedToLoadSymbol(_) => DriverError::nvml(action, code::FUNCTION_NOT_FOUND),
            other => DriverError::nvml(action, other.into()),
        })
    }
}

impl NvmlSession {
    pub fn open(library: &OsStr, changing: bool) -> DriverResult<Self> {
        // The session lasts as long as the process.
        let nvml = Box::leak(Box::new(
            Nvml::builder()
                .lib_path(library)
                .init()
                .doing("opening the driver")?,
        ));
        Ok(Self {
            nvml,
            changing,
            events: Events::new(nvml),
            gpus: Mutex::default(),
        })
    }

    pub fn system(&self) -> DriverResult<System> {
        System {
            driver_version: self
                .nvml
                .sys_driver_version()
                .doing("reading the driver's version")?,
            simulated: self
                .nvml
                .sys_nvml_version()
                .is_ok_and(|version| version.ends_with("-simulated")),
            gpu_count: self.nvml.device_count().doing("counting the GPUs")?,
        }
        .if_supported()
    }

    fn device(&self, index: u32) -> DriverResult<Device<'static>> {
        self.nvml.device_by_index(index).doing("reading the GPU")
    }

    fn kept(&self, index: u32) -> Arc<Mutex<Kept>> {
        self.gpus.lock().entry(index).or_default().clone()
    }

    pub fn identify(&self, index: u32) -> DriverResult<Identity> {
        let device = self.device(index)?;
        let pci = device.pci_info().ok();
        Ok(Identity {
            index,
            uuid: device.uuid().doing("reading the GPU")?,
            name: device.name().doing("reading the GPU")?,
            pci_id: pci.as_ref().map_or(0, |pci| pci.pci_device_id),
            pci_subsystem_id: pci
                .as_ref()
                .and_then(|pci| pci.pci_sub_system_id)
                .unwrap_or(0),
            pci_bus_id: pci.map(|pci| pci.bus_id),
            architecture: RawDevice::of(&device).architecture().ok(),
            minor: device.minor_number().ok(),
            is_passed_through: RawDevice::of(&device).virtualisation()
                == Ok(nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH),
        })
    }

    pub fn mig(&self, index: u32) -> DriverResult<Option<Mig>> {
        mig(&self.device(index)?)
    }

    pub fn profiles(&self, index: u32) -> DriverResult<Vec<Profile>> {
        let device = RawDevice::of(&self.device(index)?);
        let mut profiles = Vec::new();
        for (index, info) in walk(|index| device.profile(index)).doing("listing profiles")? {
            let placements = match device.placements(info.id) {
                Err(code::NOT_SUPPORTED) => return Ok(Vec::new()),
                answer => answer.doing("listing placements")?,
            };
            let name = ffi::text(&info.name);
            profiles.push(Profile {
                name: name.strip_prefix("MIG ").unwrap_or(&name).to_owned(),
                id: info.id,
                index,
                compute_slices: info.sliceCount as u8,
                max_instances: info.instanceCount as u8,
                memory_mib: info.memorySizeMB,
                sms: info.multiprocessorCount,
                engines: Engines {
                    copy: info.copyEngineCount,
                    decode: info.decoderCount,
                    encode: info.encoderCount,
                    jpeg: info.jpegCount,
                    optical_flow: info.ofaCount,
                },
                size: placements
                    .first()
                    .map_or(0, |placement| placement.size as u8),
                starts: placements
                    .iter()
                    .map(|placement| placement.start as u8)
                    .collect(),
            });
        }
        Ok(profiles)
    }

    pub fn read(&self, index: u32, profiles: &[(u32, u8)]) -> DriverResult<Reading> {
        let device = self.device(index)?;
        self.read_in_mode(
            index,
            &device,
            profiles,
            status(&device)?,
            telemetry(&device),
        )
    }

    /// A utilisation sample may keep an instance from being destroyed for a moment, so it is taken only when asked for.
    pub fn sample(
        &self,
        index: u32,
        profiles: &[(u32, u8)],
        with_utilisation: bool,
    ) -> DriverResult<(Vec<Event>, DriverResult<Reading>)> {
        let reading = self.sample_reading(index, profiles, with_utilisation);
        // They are taken only now, so that a reading that hangs leaves them to be collected.
        Ok((self.events.take(index), reading))
    }

    fn sample_reading(
        &self,
        index: u32,
        profiles: &[(u32, u8)],
        with_utilisation: bool,
    ) -> DriverResult<Reading> {
        let has_events = self.events.has_unread(index);
        let device = self.device(index)?;
        self.events.listen(index, &device);
        let kept = self.kept(index);
        let telemetry = telemetry(&device);
        let status = kept
            .lock()
            .monitor
            .status(has_events, &telemetry, || status(&device))?;
        let mut reading = self.read_in_mode(index, &device, profiles, status, telemetry)?;
        if with_utilisation && let Ok(instances) = &mut reading.instances {
            kept.lock().monitor.measure(&device, instances);
        }
        Ok(reading)
    }

    fn read_in_mode(
        &self,
        index: u32,
        device: &Device<'static>,
        profiles: &[(u32, u8)],
        Status {
            mig,
            recovery_action,
        }: Status,
        telemetry: Telemetry,
    ) -> DriverResult<Reading> {
        let is_on = mig.is_some_and(|mig| mig.current == Mode::On);
        let vm = |(id, instance)| VmReading {
            id,
            instance: (instance != u32::MAX).then_some(instance),
        };
        let mut mig_devices = Vec::new();
        let instances = if is_on {
            self.instances(index, device, profiles, &mut mig_devices)
        } else {
            Ok(Vec::new())
        };
        // On a vGPU host, a MIG device has no process lists. Its vGPUs are what holds it.
        if !self.changing || RawDevice::of(device).is_vgpu_host() == Ok(true) {
            mig_devices.clear();
        }
        let asked = std::iter::once(device).chain(&mig_devices);
        Ok(Reading {
            mig,
            instances,
            processes: processes(asked.map(RawDevice::of)).doing("listing processes"),
            vms: RawDevice::of(device)
                .vms()
                .doing("listing VMs")
                .map(|vms| vms.into_iter().map(vm).collect()),
            telemetry,
            recovery_action,
        })
    }

    fn instances(
        &self,
        index: u32,
        device: &Device<'static>,
        profiles: &[(u32, u8)],
        mig_devices: &mut Vec<Device<'static>>,
    ) -> DriverResult<Vec<InstanceReading>> {
        let kept = self.kept(index);
        let mut kept = kept.lock();
        let mut instances = Vec::new();
        for &(profile_id, most) in profiles {
            for handle in RawDevice::of(device)
                .instances(profile_id, most)
                .doing("listing instances")?
            {
                instances.push(
                    instance(handle, &mut kept.compute_kinds).doing("listing compute instances")?,
                );
            }
        }
        instances.sort_by_key(|instance| instance.start);

        // The count is the maximum, and indices have gaps.
        for device_index in 0..device.mig_device_count().doing("listing MIG devices")? {
            let mig_device = match device.mig_device_by_index(device_index) {
                Err(NvmlError::NotFound) => continue,
                answer => answer.doing("listing MIG devices")?,
            };
            let (instance_id, compute_id) = RawDevice::of(&mig_device)
                .mig_ids()
                .doing("listing MIG devices")?;
            if let Some(instance) = instances
                .iter_mut()
                .find(|instance| instance.id == instance_id)
            {
                // Every compute instance reports the memory of the whole instance.
                instance.memory = instance.memory.or_else(|| memory(&mig_device));
                if let Some(compute) = instance
                    .compute
                    .iter_mut()
                    .find(|compute| compute.id == compute_id)
                {
                    (compute.uuid, compute.device_index) =
                        (mig_device.uuid().ok(), Some(device_index));
                }
            }
            mig_devices.push(mig_device);
        }
        Ok(instances)
    }

    pub fn events(&self, index: u32) -> DriverResult<Vec<Event>> {
        if !self.events.is_listening(index) {
            self.events.listen(index, &self.device(index)?);
        }
        Ok(if self.events.has_unread(index) {
            self.events.take(index)
        } else {
            Vec::new()
        })
    }

    pub fn change(&self, index: u32, call: &Call) -> DriverResult<()> {
        let device = self.device(index)?;
        let raw = RawDevice::of(&device);
        let find = |wanted: InstanceRef| {
            let checked = raw.instance(wanted.id).and_then(|handle| {
                let info = handle.info()?;
                let same = (info.profileId, info.placement.start)
                    == (wanted.profile_id, wanted.start.into());
                if same {
                    Ok(handle)
                } else {
                    Err(code::NOT_FOUND)
                }
            });
            checked.doing("finding the instance")
        };
        match *call {
            // The wrapper gives the activation status as a success.
            Call::SetMode(mode) => {
                match device.set_mig_mode(mode == Mode::On).doing(call.action())? {
                    0 => Ok(()),
                    status => return Err(DriverError::ModeNotActive { status }),
                }
            }
            Call::CreateInstance { profile_id, .. }
                if raw.remaining_capacity(profile_id) == Ok(0) =>
            {
                Err(code::INSUFFICIENT_RESOURCES)
            }
            Call::CreateInstance {
                profile_id,
                start,
                size,
            } => raw.create_instance(profile_id, start, size),
            Call::DestroyInstance(instance) => find(instance)?.destroy(),
            Call::CreateCompute {
                instance,
                profile_id,
                start,
                size,
            } => find(instance)?.create_compute(profile_id, start, size),
            Call::CreateFullCompute {
                instance,
                profile_id,
            } => find(instance)?.create_compute_anywhere(profile_id),
            Call::DestroyCompute { instance, id } => find(instance)?.destroy_compute(id),
        }
        .doing(call.action())
    }
}

/// Counts indices up from 0, skips NOT_SUPPORTED, and stops at INVALID_ARGUMENT.
fn walk<T>(ask: impl Fn(u32) -> Raw<T>) -> Raw<Vec<(u32, T)>> {
    let mut found = Vec::new();
    for index in 0..MAX_PROFILE_INDICES {
        match ask(index) {
            Err(code::NOT_SUPPORTED) => {}
            Err(code::INVALID_ARGUMENT) => break,
            answer => found.push((index, answer?)),
        }
    }
    Ok(found)
}

fn instance(handle: RawInstance<'_>, known_kinds: &mut KnownComputeKinds) -> Raw<InstanceReading> {
    let info = handle.info()?;
    let place = (info.profileId, info.placement.start);
    let compute_kinds = match known_kinds.get(&place) {
        Some(kinds) => kinds.clone(),
        None => known_kinds
            .entry(place)
            .or_insert(compute_kinds(handle)?)
            .clone(),
    };
    let mut compute = Vec::new();
    for kind in &compute_kinds {
        compute.extend(
            handle
                .compute_instances(kind.id, kind.profile.max_instances)?
                .iter()
                .map(|info| ComputeReading {
                    id: info.id,
                    profile_id: info.profileId,
                    start: info.placement.start as u8,
                    size: info.placement.size as u8,
                    uuid: None,
                    device_index: None,
                }),
        );
    }
    compute.sort_by_key(|compute| compute.start);
    let start = info.placement.start as u8;
    Ok(InstanceReading {
        id: info.id,
        profile_id: info.profileId,
        start,
        compute_kinds,
        compute,
        memory: None,
        utilisation_percent: None,
    })
}

fn compute_kinds(handle: RawInstance<'_>) -> Raw<Vec<ComputeKind>> {
    let mut kinds = Vec::new();
    for (_, info) in walk(|index| handle.compute_profile(index))? {
        // A driver that can't list placements offers only the kinds that have a single place.
        let placements = match handle.compute_placements(info.id) {
            Err(code::NOT_SUPPORTED | code::FUNCTION_NOT_FOUND) => Vec::from_iter(
                (info.instanceCount == 1).then_some(nvmlComputeInstancePlacement_t {
                    start: 0,
                    size: info.sliceCount,
                }),
            ),
            answer => answer?,
        };
        let profile = ComputeProfile {
            slices: info.sliceCount as u8,
            max_instances: info.instanceCount as u8,
            size: placements
                .first()
                .map_or(info.sliceCount, |placement| placement.size) as u8,
            starts: placements
                .iter()
                .map(|placement| placement.start as u8)
                .collect(),
        };
        kinds.push(ComputeKind {
            id: info.id,
            sms: info.multiprocessorCount,
            profile,
        });
    }
    Ok(kinds)
}

fn status(device: &Device<'_>) -> DriverResult<Status> {
    Ok(Status {
        mig: mig(device)?,
        recovery_action: recovery_action(device),
    })
}

fn mig(device: &Device<'_>) -> DriverResult<Option<Mig>> {
    let mode = |number: u32| if number == 0 { Mode::Off } else { Mode::On };
    match device.mig_mode() {
        Err(NvmlError::NotSupported) => Ok(None),
        answer => answer.doing("reading MIG mode").map(|mig| {
            Some(Mig {
                current: mode(mig.current),
                pending: mode(mig.pending),
            })
        }),
    }
}

/// All three lists of each device. A process that is in several counts once.
fn processes<'a>(devices: impl Iterator<Item = RawDevice<'a>>) -> Raw<Vec<ProcessReading>> {
    let id = |id: u32| (id != u32::MAX).then_some(id);
    let mut all = Vec::new();
    for device in devices {
        let inside = device.mig_ids().ok();
        for kind in [
            ProcessList::Compute,
            ProcessList::Graphics,
            ProcessList::Mps,
        ] {
            all.extend(device.processes(kind)?.iter().map(|info| ProcessReading {
                pid: info.pid,
                instance: id(info.gpuInstanceId).or(inside.and_then(|ids| id(ids.0))),
                compute: id(info.computeInstanceId).or(inside.and_then(|ids| id(ids.1))),
                memory_mib: (info.usedGpuMemory != u64::MAX).then_some(info.usedGpuMemory >> 20),
            }));
        }
    }
    all.sort_by_key(|process| {
        (
            process.pid,
            process.instance,
            process.compute,
            std::cmp::Reverse(process.memory_mib),
        )
    });
    all.dedup_by_key(|process| (process.pid, process.instance, process.compute));
    Ok(all)
}
