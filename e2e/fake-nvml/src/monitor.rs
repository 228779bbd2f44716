//! Processes, telemetry and events.

use std::ffi::{c_int, c_uint, c_ulonglong};
use std::time::{Duration, Instant};

use migdeck_sim::JobKind;
use migdeck_sim::code::{self, Code};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlEventData_t, nvmlEventSet_t, nvmlFieldValue_t, nvmlGpmMetricsGet_t,
    nvmlGpmSample_t, nvmlGpmSupport_t, nvmlProcessInfo_t, nvmlUtilization_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT,
};

use crate::handle::{Handle, look_up};
use crate::out::{get, put, put_list};
use crate::session::client;

const NO_ID: c_uint = c_uint::MAX;
const SM_UTILISATION: c_uint = 2;
const XID_EVENT: c_ulonglong = 0x8;
const MIG_EVENT: c_ulonglong = 0x100;
const SAMPLE_HOLD_MS: u64 = 500;
const RECOVERY_ACTION_FIELD: c_uint = 230;

unsafe fn processes(
    device: nvmlDevice_t,
    count: *mut c_uint,
    list: *mut nvmlProcessInfo_t,
    kinds: &[JobKind],
) -> Result<(), Code> {
    look_up(device, |named| {
        if named.is_mig_device() && named.machine.is_vgpu_host(named.gpu) {
            return Err(code::NOT_SUPPORTED);
        }
        let only = named.handle.instance.zip(named.handle.compute);
        let mut jobs = named.machine.listed_jobs(named.gpu)?;
        jobs.retain(|job| kinds.contains(&job.kind) && (only.is_none() || job.on == only));
        if jobs.len() > unsafe { get(count) }? as usize {
            return unsafe { put(count, jobs.len() as c_uint) }.and(Err(code::INSUFFICIENT_SIZE));
        }
        let entries = jobs.iter().map(|job| {
            let (gpuInstanceId, computeInstanceId) = job.on.unwrap_or((NO_ID, NO_ID));
            nvmlProcessInfo_t {
                pid: job.pid,
                usedGpuMemory: job.memory_mib << 20,
                gpuInstanceId,
                computeInstanceId,
            }
        });
        unsafe { put_list(list, count, entries) }
    })
}

/// When the sample was taken, and the utilisation then.
type Sample = Option<(Instant, f64)>;

struct Events {
    /// GPU indices with their event masks.
    registered: Vec<(usize, c_ulonglong)>,
    xids_seen: usize,
    generation: u64,
}

impl Events {
    fn next(&mut self) -> Result<Option<nvmlEventData_t>, Code> {
        let machine = client()?.machine()?;
        let event = |gpu: usize, eventType, eventData, instance: Option<u32>| nvmlEventData_t {
            device: Handle::of_gpu(gpu).pointer(),
            eventType,
            eventData,
            gpuInstanceId: instance.unwrap_or(NO_ID),
            computeInstanceId: NO_ID,
        };
        while let Some(xid) = machine.xids.get(self.xids_seen) {
            self.xids_seen += 1;
            if self
                .registered
                .iter()
                .any(|&(gpu, mask)| gpu == xid.gpu && mask & XID_EVENT != 0)
            {
                return Ok(Some(event(xid.gpu, XID_EVENT, xid.code, xid.instance)));
            }
        }
        let changed =
            std::mem::replace(&mut self.generation, machine.generation) != machine.generation;
        Ok(self
            .registered
            .iter()
            .find(|(_, mask)| changed && mask & MIG_EVENT != 0)
            .map(|&(gpu, _)| event(gpu, MIG_EVENT, 0, None)))
    }
}

export! {
    fn nvmlDeviceGetComputeRunningProcesses_v3(device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_t) {
        processes(device, count, list, &[JobKind::Compute, JobKind::Mps])
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_t) {
        processes(device, count, list, &[JobKind::Graphics])
    }

    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(device: nvmlDevice_t, count: *mut c_uint, list: *mut nvmlProcessInfo_t) {
        processes(device, count, list, &[JobKind::Mps])
    }

    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, rates: *mut nvmlUtilization_t) {
        look_up(device, |named| {
            let gpu = named.gpu.utilisation() as c_uint;
            if named.gpu.mig { Err(code::NOT_SUPPORTED) } else { put(rates, nvmlUtilization_t { gpu, memory: gpu / 2 }) }
        })
    }

    fn nvmlDeviceGetTemperature(device: nvmlDevice_t, _sensor: c_uint, degrees: *mut c_uint) {
        look_up(device, |named| put(degrees, named.gpu.temperature_c()))
    }

    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, milliwatts: *mut c_uint) {
        look_up(device, |named| put(milliwatts, named.gpu.power_mw()))
    }

    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, fields: *mut nvmlFieldValue_t) {
        let recovery_action = look_up(device, |named| Ok(named.gpu.recovery_action))?;
        for position in 0..count as usize {
            let field = fields.add(position).as_mut().ok_or(code::INVALID_ARGUMENT)?;
            if field.fieldId == RECOVERY_ACTION_FIELD {
                field.nvmlReturn = code::SUCCESS;
                field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
                field.value.uiVal = recovery_action;
            } else {
                field.nvmlReturn = code::NOT_SUPPORTED;
            }
        }
        Ok(())
    }

    fn nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, support: *mut nvmlGpmSupport_t) {
        look_up(device, |named| put(support, nvmlGpmSupport_t { isSupportedDevice: named.gpu.board().has_gpm().into(), ..get(support)? }))
    }

    fn nvmlGpmSampleAlloc(sample: *mut nvmlGpmSample_t) {
        put(sample, Box::into_raw(Box::<Sample>::default()).cast())
    }

    fn nvmlGpmSampleFree(sample: nvmlGpmSample_t) {
        get(sample.cast::<Sample>()).map(|_| drop(Box::from_raw(sample.cast::<Sample>())))
    }

    fn nvmlGpmMigSampleGet(device: nvmlDevice_t, instance: c_uint, sample: nvmlGpmSample_t) {
        look_up(device, |named| {
            if !named.gpu.board().has_gpm() {
                return Err(code::NOT_SUPPORTED);
            }
            if named.machine.quirks.sampling_holds_instances {
                client()?.edit(|machine| machine.gpus[named.handle.gpu].hold_for(SAMPLE_HOLD_MS))?;
            }
            put(sample.cast::<Sample>(), Some((Instant::now(), named.gpu.utilisation_in(named.gpu.instance(instance)?))))
        })
    }

    // Callers' headers differ in the length of the array, so only the entries that were asked for are touched.
    fn nvmlGpmMetricsGet(request: *mut nvmlGpmMetricsGet_t) {
        let count = get(request.cast::<[c_uint; 2]>())?[1];
        let samples = get((*request).sample1.cast::<Sample>())?.zip(get((*request).sample2.cast::<Sample>())?);
        let ((earlier, _), (later, utilisation)) = samples.ok_or(code::INVALID_ARGUMENT)?;
        for n in 0..count as usize {
            let metric = &mut (*request).metrics[n];
            metric.value = utilisation;
            metric.nvmlReturn = match metric.metricId {
                SM_UTILISATION if later - earlier > Duration::from_millis(100) => code::SUCCESS,
                SM_UTILISATION => code::UNKNOWN,
                _ => code::NOT_SUPPORTED,
            };
        }
        Ok(())
    }

    fn nvmlDeviceGetSupportedEventTypes(device: nvmlDevice_t, types: *mut c_ulonglong) {
        look_up(device, |named| put(types, if named.gpu.has_mig() { XID_EVENT | MIG_EVENT } else { XID_EVENT }))
    }

    fn nvmlEventSetCreate(set: *mut nvmlEventSet_t) {
        let machine = client()?.machine()?;
        put(set, Box::into_raw(Box::new(Events { registered: Vec::new(), xids_seen: machine.xids.len(), generation: machine.generation })).cast())
    }

    fn nvmlDeviceRegisterEvents(device: nvmlDevice_t, types: c_ulonglong, set: nvmlEventSet_t) {
        let mut supported = 0;
        let answer = nvmlDeviceGetSupportedEventTypes(device, &mut supported);
        if answer != code::SUCCESS || types & !supported != 0 {
            return Err(answer.max(code::NOT_SUPPORTED));
        }
        set.cast::<Events>().as_mut().ok_or(code::INVALID_ARGUMENT)?.registered.push((Handle::from(device)?.gpu, types));
        Ok(())
    }

    fn nvmlEventSetWait_v2(set: nvmlEventSet_t, data: *mut nvmlEventData_t, timeout_ms: c_uint) {
        let events = set.cast::<Events>().as_mut().ok_or(code::INVALID_ARGUMENT)?;
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        loop {
            match events.next()? {
                Some(event) => return put(data, event),
                None if Instant::now() >= deadline => return Err(code::TIMEOUT),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    fn nvmlEventSetFree(set: nvmlEventSet_t) {
        set.cast::<Events>().as_mut().map(|events| drop(Box::from_raw(events))).ok_or(code::INVALID_ARGUMENT)
    }
}
