//! What has a say before an operation, or work to do around it.

use std::any::Any;

use migdeck_shared::api::Operation;
use migdeck_shared::{Gpu, GpuPlan, Problem, Step, text};

use super::Executor;
use crate::clock::now_ms;
use crate::holds::{Host, Surveyor};

pub trait Guard: Send + Sync {
    /// Asked when a plan is made, and again when it is applied. `gpus` are all of the node's, as they are now.
    fn consent(&self, _: &Host, _plans: &[GpuPlan], _gpus: &[Gpu]) -> Result<(), Problem> {
        Ok(())
    }

    /// Kept from `before` until `after` has ended.
    fn turn(&self, _: &Host) -> Result<Box<dyn Any>, Problem> {
        Ok(Box::new(()))
    }

    /// Once the operation is in the journal. An error refuses it.
    fn before(&self, _: &Surveyor, _: &Operation) -> Result<(), Problem> {
        Ok(())
    }

    /// Follows `before` whatever came of it, also when an operation is closed after a crash.
    fn after(&self, _: &Host, _: &Operation) -> Vec<Problem> {
        Vec::new()
    }
}

impl Executor {
    /// Asks every guard, if the plans would alter any device.
    pub fn guard(&self, plans: &[GpuPlan]) -> Result<(), Problem> {
        if plans.iter().flat_map(|plan| &plan.steps).all(|step| matches!(step, Step::CancelPendingMode { .. })) {
            return Ok(());
        }
        self.guards.iter().try_for_each(|guard| guard.consent(self.host(), plans, &self.witness.gpus()))
    }

    pub(super) fn guards_turns(&self) -> Result<Vec<Box<dyn Any>>, Problem> {
        self.guards.iter().map(|guard| guard.turn(self.host())).collect()
    }

    pub(super) fn guards_before(&self, operation: &Operation) -> Result<(), Problem> {
        self.guards.iter().try_for_each(|guard| guard.before(&self.surveyor, operation))
    }

    /// It comes before the last outcome is written, so that after a crash in between it is done again.
    pub(super) fn guards_after(&self, operation: &mut Operation) {
        operation.finish(now_ms());
        let problems: Vec<Problem> =
            self.guards.iter().rev().flat_map(|guard| guard.after(self.host(), operation)).collect();
        problems.iter().for_each(|problem| tracing::warn!("{}", text::plain(&problem.to_string())));
        if let Some(last) = operation.gpus.iter_mut().rfind(|gpu| gpu.entry.is_none()) {
            last.afterwards = problems;
        }
    }
}
