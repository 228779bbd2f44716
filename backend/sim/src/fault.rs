//! Faults that strike a chosen changing call.

use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::{Call, Machine};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// Only calls of this [`Call::name`].
    pub call: Option<String>,
    pub gpu: Option<usize>,
    /// How many such calls pass before it strikes.
    pub after: u32,
    pub times: u32,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The call does nothing and answers with this code.
    Fail(Code),
    /// The call does nothing and claims success.
    Ignore,
    /// Just before the call, a process starts in every compute instance of the GPU that has none.
    ProcessesArrive,
    /// The call waits, before or after it has done its work, until [`Machine::stalled`] is cleared.
    Stall { after_work: bool },
}

impl Fault {
    /// Strikes once, at the changing call with this number, counted from zero.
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
    /// Counts a call against every fault, and gives the effect of the first that is due.
    pub(crate) fn strike(&mut self, gpu: usize, call: Call) -> Option<Effect> {
        let mut struck = None;
        let concerned = |fault: &&mut Fault| {
            fault.gpu.is_none_or(|only| only == gpu)
                && fault.call.as_ref().is_none_or(|only| only == call.name())
        };
        for fault in self.faults.iter_mut().filter(concerned) {
            if fault.after > 0 {
                fault.after -= 1;
            } else if struck.is_none() {
                fault.times = fault.times.saturating_sub(1);
                struck = Some(fault.effect);
            }
        }
        self.faults.retain(|fault| fault.times > 0);
        struck
    }

    pub(crate) fn fill_with_processes(&mut self, index: usize) {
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
