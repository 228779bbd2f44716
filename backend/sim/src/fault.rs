//! Injected faults, which affect a chosen changing call.

use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::{Call, Machine};

/// A fault that is waiting for a matching call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// If set, only calls with this [`Call::name`] match.
    pub call: Option<String>,
    /// If set, only calls on this GPU match.
    pub gpu: Option<usize>,
    /// How many matching calls succeed before the fault takes effect.
    pub after: u32,
    /// How many calls it affects.
    pub times: u32,
    pub effect: Effect,
}

/// What a fault does to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The call does nothing and answers with this code.
    Fail(Code),
    /// The call does nothing, but reports success.
    Ignore,
    /// Just before the call, a process starts in every idle compute instance of the GPU.
    ProcessesArrive,
    /// The call waits, before or after it has done its work, until [`Machine::stalled`] is cleared.
    Stall { after_work: bool },
}

impl Fault {
    /// A fault that affects only the changing call with this number, counted from zero.
    pub fn at(after: u32, effect: Effect) -> Self {
        Self {
            call: None,
            gpu: None,
            after,
            times: 1,
            effect,
        }
    }
}

impl Machine {
    /// Counts a call against every matching fault, and returns the effect of the first that is due.
    pub(crate) fn take_due_fault(&mut self, gpu: usize, call: Call) -> Option<Effect> {
        let mut effect = None;
        let applies = |fault: &&mut Fault| {
            fault.gpu.is_none_or(|only| only == gpu)
                && fault.call.as_ref().is_none_or(|only| only == call.name())
        };
        for fault in self.faults.iter_mut().filter(applies) {
            if fault.after > 0 {
                fault.after -= 1;
            } else if effect.is_none() {
                fault.times = fault.times.saturating_sub(1);
                effect = Some(fault.effect);
            }
        }
        self.faults.retain(|fault| fault.times > 0);
        effect
    }

    pub(crate) fn start_jobs_on_idle_devices(&mut self, index: usize) {
        let Some(gpu) = self.gpus.get(index) else {
            return;
        };
        let all = gpu.instances.iter().flat_map(|instance| {
            instance
                .compute
                .iter()
                .map(|compute| Some((instance.id, compute.id)))
        });
        let idle: Vec<_> = all
            .chain((!gpu.mig).then_some(None))
            .filter(|on| gpu.jobs.iter().all(|job| job.on != *on))
            .collect();
        for on in idle {
            self.start_job(index, on, "latecomer");
        }
    }
}
