//! Giving a GPU its mode and layout back after a reboot or a reload of the driver.

use std::time::{Duration, Instant};

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, Operation, Outcome};
use migdeck_shared::{Code, Gpu, GpuId, Problem, Step, planner};

use super::{Executor, LOCK_TIMEOUT};
use crate::clock::now_ms;
use crate::store::Baseline;

/// The wait after each failed restore. A GPU may not be ready just after boot. After the last, migdeck gives up.
const RETRY_DELAYS_S: [u64; 8] = [2, 5, 15, 30, 60, 120, 300, 600];
/// So many retries fit into the minute for which the daemon holds schedulers back.
const RETRIES_BEFORE_READY: u8 = 4;
/// How often a late restore asks the schedulers again.
const CONSENT_INTERVAL: Duration = Duration::from_secs(10);

impl Executor {
    /// Whether a restore that is due may be tried now. One that may not stays due.
    pub(super) fn may_restore(&self, gpu: &Gpu) -> bool {
        let is_waiting = self
            .restore_retry_at
            .lock()
            .get(&gpu.id.uuid)
            .is_some_and(|at| Instant::now() < *at);
        is_free_to_restore(gpu) && !is_waiting
    }

    /// Whether a GPU is about to be restored, or has not been looked at since the reboot and so may be.
    pub fn has_restore_coming(&self, gpu: &Gpu) -> bool {
        let is_coming = |baseline: Baseline| {
            baseline.driver_life != self.host().driver_life()
                || (baseline.restore_due && !is_late(&baseline))
        };
        gpu.mig.is_some()
            && is_free_to_restore(gpu)
            && self
                .store
                .baseline(&gpu.id.uuid)
                .ok()
                .flatten()
                .is_some_and(is_coming)
    }

    pub(super) fn restore(&self, gpu: &Gpu, baseline: &Baseline) -> Result<Operation, Problem> {
        let wanted = &baseline.wanted;
        let actor = Actor::migdeck(Channel::Boot);
        let mut plan = match planner::plan(gpu, &wanted.target()) {
            Ok(plan) => plan,
            Err(problem) => {
                let summary = format!("{} could not be restored", gpu.id);
                let entry = Entry {
                    outcome: Some(Outcome::Refused),
                    problem: Some(problem.clone()),
                    ..Entry::new(now_ms(), EntryKind::Refusal, actor, summary.clone()).about(gpu)
                };
                self.update_baseline(&gpu.id, Some(&entry), |baseline| {
                    baseline.restore_due = false
                })?;
                return Err(problem.about(summary));
            }
        };
        // A goal gives only the sizes of compute instances. Here their old positions are known.
        for step in &mut plan.steps {
            if let Step::Create { instance } = step {
                *instance = wanted
                    .layout
                    .get(&instance.place)
                    .unwrap_or(instance)
                    .clone();
            }
        }
        // A restore at boot needs nobody's consent. By the time of a late one, a scheduler may have given the GPU away.
        if is_late(baseline)
            && let Err(problem) = self.guard(std::slice::from_ref(&plan))
        {
            self.restore_retry_at
                .lock()
                .insert(gpu.id.uuid.clone(), Instant::now() + CONSENT_INTERVAL);
            return Err(problem.about(format_args!("{} is not restored yet", gpu.id)));
        }
        let operation = self.apply_unreviewed(
            vec![plan],
            actor,
            Some("Restoring the last applied layout".into()),
        )?;
        if has_failed(&operation) {
            self.update_baseline(&gpu.id, None, |baseline| {
                self.schedule_retry(&gpu.id, baseline)
            })?;
        }
        Ok(operation)
    }

    fn schedule_retry(&self, gpu: &GpuId, baseline: &mut Baseline) {
        if !baseline.restore_due {
            return;
        }
        match RETRY_DELAYS_S.get(usize::from(baseline.failed_restores)) {
            Some(&seconds) => {
                tracing::warn!(
                    "{gpu} could not be restored. The daemon tries again in {seconds} s."
                );
                self.restore_retry_at.lock().insert(
                    gpu.uuid.clone(),
                    Instant::now() + Duration::from_secs(seconds),
                );
                baseline.failed_restores += 1;
            }
            None => {
                let command = format!("migdeck gpu {} return", gpu.index);
                tracing::error!(
                    "{gpu} could not be restored, and migdeck has given up. `{command}` tries again."
                );
                baseline.restore_due = false;
            }
        }
    }

    fn update_baseline(
        &self,
        gpu: &GpuId,
        entry: Option<&Entry>,
        update: impl FnOnce(&mut Baseline),
    ) -> Result<(), Problem> {
        let _lock = self.lock_all(&[gpu], LOCK_TIMEOUT)?;
        let Some(mut baseline) = self.store.baseline(&gpu.uuid)? else {
            return Ok(());
        };
        update(&mut baseline);
        self.store.put_baseline(&gpu.uuid, &baseline, entry)
    }
}

fn is_free_to_restore(gpu: &Gpu) -> bool {
    gpu.holds.is_empty() && !gpu.read_only && gpu.cordon.is_none()
}

/// Whether the schedulers have started without waiting for this restore.
fn is_late(baseline: &Baseline) -> bool {
    baseline.restore_was_cordoned || baseline.failed_restores > RETRIES_BEFORE_READY
}

/// A restore that only met another operation or a new hold has not failed. It is made as soon as that has passed.
fn has_failed(operation: &Operation) -> bool {
    let passes = |problem: &Problem| {
        matches!(
            problem.code,
            Code::Held | Code::Locked | Code::Paused | Code::Stale | Code::Store
        )
    };
    match operation.outcome {
        Some(Outcome::Applied) => false,
        Some(Outcome::Refused) => !operation.problem().is_some_and(passes),
        _ => true,
    }
}
