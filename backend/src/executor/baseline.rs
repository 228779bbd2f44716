//! Noticing what others do to a GPU. migdeck records an outside change and never reverts it. The one exception is a
//! reboot or a reload of the driver, after which an empty GPU gets its last mode and layout back, once.

use std::time::Duration;

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind, GpuProgress, Operation, OperationId, Plan, PlanId, Role};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Mode, Problem, Shape, State, Step, Target, planner};

use super::{Executor, LOCK_PATIENCE};
use crate::clock::now_ms;
use crate::holds::Freshness;
use crate::random;
use crate::store::Baseline;

impl Executor {
    /// Compares a sample with the GPU's baseline. If they differ it reads the GPU afresh under its lock, records
    /// what happened, and restores if that is due.
    pub fn keep_baseline(&self, sampled: &Gpu) -> Result<Option<Operation>, Problem> {
        let is_known =
            |known: Baseline| known.seen == sampled.shape() && known.driver_life == self.host().driver_life();
        // A doubt about the whole GPU may pass, and would meanwhile refuse the one restore.
        let is_in_doubt = sampled.holds.iter().any(|hold| hold.state() == State::Unknown);
        if sampled.mig.is_none()
            || is_in_doubt
            || sampled.problem.is_some()
            || self.store.baseline(&sampled.id.uuid)?.is_some_and(is_known)
        {
            return Ok(None);
        }
        let (gpu, wanted) = match self.under_lock(&sampled.id, Duration::ZERO, |gpu| Ok((gpu.clone(), self.note(gpu)?)))
        {
            Ok((gpu, Some(wanted))) => (gpu, wanted),
            Err(problem) if !matches!(problem.code, Code::Locked | Code::Interrupted | Code::Paused) => {
                return Err(problem);
            }
            _ => return Ok(None),
        };
        let (actor, reason) = (itself("migdeck", Channel::Boot), Some("Restoring the last applied layout".to_owned()));
        match planner::plan(&gpu, &wanted.target()) {
            Ok(mut plan) => {
                // A goal gives only the sizes of compute instances. Here their old positions are known.
                for step in &mut plan.steps {
                    if let Step::Create { instance } = step {
                        *instance = wanted.layout.get(&instance.place).unwrap_or(instance).clone();
                    }
                }
                let plan = Plan { id: PlanId(random::hex::<16>()?), expires_at_ms: now_ms(), gpus: vec![plan] };
                Ok(Some(self.apply(Operation::new(OperationId(random::hex::<8>()?), &plan, actor, reason, now_ms()))))
            }
            Err(problem) => {
                let entry =
                    Entry::new(now_ms(), EntryKind::Refusal, actor, format!("{} could not be restored", gpu.id));
                self.store.append(&Entry { gpu: Some(gpu.id.clone()), problem: Some(problem.clone()), ..entry })?;
                Err(problem.about(format_args!("{} could not be restored", gpu.id)))
            }
        }
    }

    /// Runs `work` on a fresh reading of a GPU that no operation is changing. Pins and adoptions are written so.
    pub fn with_settled<T>(&self, id: &GpuId, work: impl FnOnce(&Gpu) -> Result<T, Problem>) -> Result<T, Problem> {
        self.under_lock(id, LOCK_PATIENCE, |gpu| self.note(gpu).and_then(|_| work(gpu)))
    }

    fn under_lock<T>(
        &self,
        id: &GpuId,
        patience: Duration,
        work: impl FnOnce(&Gpu) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let _lock = self.lock_all(&[id], patience)?;
        self.none_unfinished(&[id])?;
        work(&self.read(&[id])?[0].1)
    }

    /// Brings the baseline up to date with a reading made under the lock. Gives the shape to restore, if that is due.
    pub(super) fn note(&self, gpu: &Gpu) -> Result<Option<Shape>, Problem> {
        let (now, driver_life) = (gpu.shape(), self.host().driver_life());
        let Some(old) = self.store.baseline(&gpu.id.uuid)? else {
            return self
                .store
                .put_baseline(&gpu.id.uuid, &Baseline::adopting(&now, driver_life, true), None)
                .map(|()| None);
        };
        let (was_reloaded, wanted_mode) = (old.driver_life != driver_life, old.wanted.target().mode);
        // A read-only migdeck must not use up the one restore.
        if (!was_reloaded && old.seen == now) || (was_reloaded && self.is_read_only()) {
            return Ok(None);
        }
        // Neither a reboot nor a reset makes instances, or turns MIG on unasked: that was another tool.
        let was_emptied = (was_reloaded || (old.awaits_reset && gpu.mode() == wanted_mode))
            && now.layout.is_empty()
            && (gpu.mode() == Some(Mode::Off) || gpu.mode() == wanted_mode);
        let is_as_wanted = now.matches(&old.wanted)
            || planner::plan(gpu, &old.wanted.target()).is_ok_and(|plan| plan.steps.is_empty());
        let obstacle = match () {
            () if !old.restores => Some("restoring is off for it"),
            () if old.unadopted => Some("an outside change was not adopted"),
            () if self.is_read_only() => Some("migdeck is read-only"),
            () if was_emptied && !self.host().other_managers(Freshness::Now).is_empty() => {
                Some("another tool manages MIG here")
            }
            () => None,
        };
        let summary = match (was_emptied, obstacle) {
            (true, Some(why)) if !is_as_wanted => {
                format!("{} was emptied by a reboot or a reset, and is not restored: {why}", gpu.id)
            }
            (true, _) => format!("{} was emptied by a reboot or a reset", gpu.id),
            (false, _) => format!("{} was changed outside migdeck", gpu.id),
        };
        let entry = (old.seen != now).then(|| outside_change(gpu, &old.seen, summary));
        let new = Baseline {
            driver_life,
            wanted: if is_as_wanted { now.clone() } else { old.wanted.clone() },
            seen: now,
            unadopted: !is_as_wanted && (old.unadopted || !was_emptied),
            awaits_reset: false,
            restores: old.restores,
        };
        self.store.put_baseline(&gpu.id.uuid, &new, entry.as_ref())?;
        Ok((was_emptied && !is_as_wanted && obstacle.is_none()).then_some(old.wanted))
    }
}

fn outside_change(gpu: &Gpu, before: &Shape, summary: String) -> Entry {
    // A plan with no target has no steps, and carries the board and the holds.
    let change = planner::plan(gpu, &Target::default())
        .ok()
        .map(|plan| GpuProgress { result: Some(gpu.shape()), ..GpuPlan { before: before.clone(), ..plan }.into() });
    Entry {
        gpu: Some(gpu.id.clone()),
        change,
        ..Entry::new(now_ms(), EntryKind::OutsideChange, itself("unknown", Channel::Daemon), summary)
    }
}

fn itself(name: &str, channel: Channel) -> Actor {
    Actor { name: name.to_owned(), role: Role::Admin, channel, address: None }
}
