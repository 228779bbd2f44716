//! Brings the store and the GPUs back in line after a crash, an outside change or a reboot. The
//! daemon does this every second, and `migdeck recover` does it once.

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{Actor, Channel, Operation};
use migdeck_shared::{Gpu, Problem};

use super::executor::Executor;
use super::operations::{OperationRequest, Operations, Trigger};
use super::sampler::Sampler;
use crate::store::Store;

pub struct Reconciler {
    pub executor: Arc<Executor>,
    pub operations: Arc<Operations>,
    pub sampler: Arc<Sampler>,
    pub store: Arc<Store>,
}

impl Reconciler {
    /// Writes outcomes that the store could not take earlier, closes interrupted operations,
    /// records outside changes, and restores GPUs after a reboot. A failure on one GPU does not
    /// stop the work on the others. Returns the operations that it closed or ran.
    ///
    /// A GPU that stays locked for `lock_timeout` is left for the next call.
    pub fn run(&self, sampled: &[Gpu], lock_timeout: Duration) -> Result<Vec<Operation>, Problem> {
        self.executor.write_pending_outcomes()?;
        if self.executor.is_paused() || self.operations.is_stopping() {
            return Ok(Vec::new());
        }

        let mut operations = Vec::new();
        let mut first_failure = None;
        if !self.executor.is_read_only() {
            match self.operations.recover(lock_timeout) {
                Ok(closed) => operations = closed,
                Err(problem) => first_failure = Some(problem),
            }
        }
        // A recovery changes GPUs, which makes the caller's sample out of date.
        let resampled = (!operations.is_empty()).then(|| self.sampler.latest_gpus());
        for gpu in resampled.as_deref().unwrap_or(sampled) {
            if self.operations.is_stopping() {
                break;
            }
            match self.reconcile_gpu(gpu, lock_timeout) {
                Ok(restore) => operations.extend(restore),
                Err(problem) => first_failure = first_failure.or(Some(problem)),
            }
        }
        match first_failure {
            Some(problem) => Err(problem),
            None => Ok(operations),
        }
    }

    /// Whether a restore is about to be made, so that schedulers should not start yet.
    pub fn is_restore_coming(&self, sampled: &[Gpu]) -> bool {
        // At boot the driver, or one GPU, may come up later than migdeck.
        let is_any_missing = sampled.is_empty() || sampled.iter().any(|gpu| gpu.problem.is_some());
        if is_any_missing {
            let driver_life = self.executor.host().driver_load_id();
            if self.store.has_baseline_from_before(&driver_life) == Ok(true) {
                return true;
            }
        }
        sampled
            .iter()
            .any(|gpu| self.executor.is_restore_coming(gpu))
    }

    /// Returns the restore, if one was made.
    fn reconcile_gpu(
        &self,
        gpu: &Gpu,
        lock_timeout: Duration,
    ) -> Result<Option<Operation>, Problem> {
        let Some(plan) = self.executor.compare_with_baseline(gpu, lock_timeout)? else {
            return Ok(None);
        };
        let id = plan.gpu.clone();
        let operation = self.operations.run(OperationRequest {
            plan_id: None,
            plans: vec![plan],
            actor: Actor::migdeck(Channel::Boot),
            reason: Some("Restoring the last applied layout".into()),
            trigger: Trigger::Restore,
        })?;
        self.executor.retry_restore_if_failed(&id, &operation)?;
        Ok(Some(operation))
    }
}
