//! Noticing what others do to a GPU. migdeck records an outside change and never reverts it. The one exception is a
//! reboot or a reload of the driver, after which an empty GPU gets its last mode and layout back.

use std::time::Duration;

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, GpuProgress, Operation};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Mode, Problem, Shape, planner};

use super::{Executor, LOCK_TIMEOUT};
use crate::clock::{self, now_ms};
use crate::host::Freshness;

use crate::store::Baseline;

impl Executor {
    /// Compares a sample with the GPU's baseline. If they differ it reads the GPU afresh under its lock, records
    /// what happened, and restores if that is due. A GPU that stays locked for `timeout` is left for the next call.
    pub fn keep_baseline(
        &self,
        sampled: &Gpu,
        timeout: Duration,
    ) -> Result<Option<Operation>, Problem> {
        let (has_other_manager, driver_life) = (
            !self.host().other_managers(Freshness::Recent).is_empty(),
            self.host().driver_life(),
        );
        let may_restore = self.may_restore(sampled);
        let is_known = |known: Baseline| {
            (&known.seen, &known.driver_life) == (&sampled.shape(), &driver_life)
                && known.has_other_manager >= has_other_manager
                && !(known.restore_due && may_restore)
        };
        if sampled.mig.is_none()
            || sampled.problem.is_some()
            || self.store.baseline(&sampled.id.uuid)?.is_some_and(is_known)
        {
            return Ok(None);
        }
        let (gpu, baseline) =
            match self.under_lock(&[&sampled.id], timeout.min(LOCK_TIMEOUT), |gpus| {
                Ok((gpus[0].clone(), self.note(&gpus[0])?))
            }) {
                Ok((gpu, baseline)) if baseline.restore_due && self.may_restore(&gpu) => {
                    (gpu, baseline)
                }
                Err(problem)
                    if !matches!(
                        problem.code,
                        Code::Locked | Code::Interrupted | Code::Paused
                    ) =>
                {
                    return Err(problem);
                }
                _ => return Ok(None),
            };
        self.restore(&gpu, &baseline).map(Some)
    }

    /// Runs `work` on a fresh reading of a GPU that no operation is changing. Pins and adoptions are written so.
    pub fn with_settled<T>(
        &self,
        id: &GpuId,
        work: impl FnOnce(&Gpu) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.with_all_settled(&[id], |gpus| work(&gpus[0]))
    }

    /// The same for several, which must be ordered by index.
    pub fn with_all_settled<T>(
        &self,
        ids: &[&GpuId],
        work: impl FnOnce(&[Gpu]) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.under_lock(ids, LOCK_TIMEOUT, |gpus| {
            gpus.iter()
                .filter(|gpu| gpu.mig.is_some())
                .try_for_each(|gpu| self.note(gpu).map(drop))
                .and_then(|()| work(gpus))
        })
    }

    fn under_lock<T>(
        &self,
        ids: &[&GpuId],
        timeout: Duration,
        work: impl FnOnce(&[Gpu]) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let _locks = self.lock_all(ids, timeout)?;
        self.none_unfinished(ids)?;
        work(&Vec::from_iter(
            self.read(ids)?.into_iter().map(|(_, gpu)| gpu),
        ))
    }

    /// Brings the baseline up to date with a reading made under the lock, and gives it.
    pub(super) fn note(&self, gpu: &Gpu) -> Result<Baseline, Problem> {
        let (now, driver_life) = (gpu.shape(), self.host().driver_life());
        let stored = self.store.baseline(&gpu.id.uuid)?;
        let old = stored
            .clone()
            .unwrap_or_else(|| Baseline::adopting(&now, driver_life.clone(), true));
        let was_reloaded = old.driver_life != driver_life;
        let has_other_manager = !self
            .host()
            .other_managers(if was_reloaded {
                Freshness::Now
            } else {
                Freshness::Recent
            })
            .is_empty();
        let mut new = Baseline {
            driver_life,
            seen: now.clone(),
            has_other_manager: has_other_manager || (old.has_other_manager && !was_reloaded),
            ..old.clone()
        };
        let mut entry = None;
        if was_reloaded || old.seen != now {
            // Neither a reboot nor a reset makes instances, or turns MIG on unasked: that was another tool.
            let has_wanted_mode = gpu.mode() == old.wanted.target().mode;
            let was_emptied = (was_reloaded || (old.awaits_reset && has_wanted_mode))
                && now.layout.is_empty()
                && (has_wanted_mode || gpu.mode() == Some(Mode::Off));
            let is_as_wanted = now.matches(&old.wanted)
                || planner::plan(gpu, &old.wanted.target()).is_ok_and(|plan| plan.steps.is_empty());
            let obstacles = [
                (!old.restores, "restoring is off for it"),
                (old.unadopted, "an outside change was not adopted"),
                (
                    old.has_other_manager || has_other_manager,
                    "another tool manages MIG here",
                ),
            ];
            let obstacle = obstacles
                .into_iter()
                .find(|(stands, _)| *stands && !is_as_wanted);
            let summary = match (was_emptied, obstacle) {
                (true, Some((_, why))) => {
                    format!(
                        "{} was emptied by a reboot or a reset, and is not restored: {why}",
                        gpu.id
                    )
                }
                (true, None) => format!("{} was emptied by a reboot or a reset", gpu.id),
                (false, _) => format!("{} was changed outside migdeck", gpu.id),
            };
            let when = self.store.unwatched_since(now_ms())?.map(|since| {
                format!(
                    " (at some time after {:.19}Z, with no daemon running)",
                    clock::utc(since)
                )
            });
            entry = (old.seen != now)
                .then(|| outside_change(gpu, &old.seen, summary + &when.unwrap_or_default()));
            new.unadopted = !is_as_wanted && (old.unadopted || !was_emptied);
            (new.restore_due, new.awaits_reset) =
                (was_emptied && !is_as_wanted && obstacle.is_none(), false);
            new.needs_reboot = false;
            new.restore_was_cordoned = new.restore_due && gpu.cordon.is_some();
            new.failed_restores = 0;
            new.wanted = if is_as_wanted { now } else { old.wanted };
        }
        if stored.as_ref() != Some(&new) {
            self.store
                .put_baseline(&gpu.id.uuid, &new, entry.as_ref())?;
        }
        Ok(new)
    }
}

fn outside_change(gpu: &Gpu, before: &Shape, summary: String) -> Entry {
    let change = GpuProgress {
        result: Some(gpu.shape()),
        ..GpuPlan {
            before: before.clone(),
            ..GpuPlan::unchanged(gpu)
        }
        .into()
    };
    Entry {
        gpu: Some(gpu.id.clone()),
        change: Some(change),
        ..Entry::new(
            now_ms(),
            EntryKind::OutsideChange,
            Actor::unknown(Channel::Daemon, None),
            summary,
        )
    }
}
