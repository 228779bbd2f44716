//! Event sets, which report Xid errors and changes of the MIG configuration.

use std::ffi::{c_uint, c_ulonglong};
use std::time::{Duration, Instant};

use migdeck_sim::code::{self, Code};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlEventData_t, nvmlEventSet_t};

use crate::handle::{Handle, NO_ID, look_up};
use crate::out::put;
use crate::session::client;

const XID_EVENT: c_ulonglong = 0x8;
const MIG_EVENT: c_ulonglong = 0x100;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct EventSet {
    /// GPU indices with their event masks.
    registered: Vec<(usize, c_ulonglong)>,
    xids_seen: usize,
    generation: u64,
}

impl EventSet {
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
        if self.generation == machine.generation {
            return Ok(None);
        }
        self.generation = machine.generation;
        let listener = self
            .registered
            .iter()
            .find(|(_, mask)| mask & MIG_EVENT != 0);
        Ok(listener.map(|&(gpu, _)| event(gpu, MIG_EVENT, 0, None)))
    }
}

export!(
    fn nvmlDeviceGetSupportedEventTypes(device: nvmlDevice_t, types: *mut c_ulonglong) {
        look_up(device, |target| {
            if target.gpu.has_mig() {
                put(types, XID_EVENT | MIG_EVENT)
            } else {
                put(types, XID_EVENT)
            }
        })
    }

    fn nvmlEventSetCreate(set: *mut nvmlEventSet_t) {
        let machine = client()?.machine()?;
        let events = EventSet {
            registered: Vec::new(),
            xids_seen: machine.xids.len(),
            generation: machine.generation,
        };
        put(set, Box::into_raw(Box::new(events)).cast())
    }

    fn nvmlDeviceRegisterEvents(device: nvmlDevice_t, types: c_ulonglong, set: nvmlEventSet_t) {
        let mut supported = 0;
        let answer = nvmlDeviceGetSupportedEventTypes(device, &mut supported);
        if answer != code::SUCCESS || types & !supported != 0 {
            return Err(answer.max(code::NOT_SUPPORTED));
        }
        let events = set
            .cast::<EventSet>()
            .as_mut()
            .ok_or(code::INVALID_ARGUMENT)?;
        events
            .registered
            .push((Handle::from_pointer(device)?.gpu, types));
        Ok(())
    }

    fn nvmlEventSetWait_v2(set: nvmlEventSet_t, data: *mut nvmlEventData_t, timeout_ms: c_uint) {
        let events = set
            .cast::<EventSet>()
            .as_mut()
            .ok_or(code::INVALID_ARGUMENT)?;
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        loop {
            match events.next()? {
                Some(event) => return put(data, event),
                None if Instant::now() >= deadline => return Err(code::TIMEOUT),
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    fn nvmlEventSetFree(set: nvmlEventSet_t) {
        let events = set
            .cast::<EventSet>()
            .as_mut()
            .ok_or(code::INVALID_ARGUMENT)?;
        drop(Box::from_raw(events));
        Ok(())
    }
);
