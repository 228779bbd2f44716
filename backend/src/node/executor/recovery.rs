//! Closing the operations that a crash cut short.

use std::time::Duration;

use migdeck_shared::api::{Channel, EntryKind, GpuProgress, Operation, Outcome, StepStatus};
use migdeck_shared::{Code, GpuId, GpuPlan, Instance, Mig, Mode, Problem, Shape, Step};

use super::Executor;
use super::change::Change;
use super::lock::GpuLock;
use super::locked_gpu::LockedGpu;
use crate::clock::now_ms;
use crate::node::driver::DriverError;
use crate::store::{JournalRecord, UndoInfo};

impl Executor {
    /// Closes every unfinished operation whose process has gone, and gives those that it closed.
    pub fn recover(&self, timeout: Duration) -> Result<Vec<Operation>, Problem> {
        if self.driver.is_read_only() {
            return Err(DriverError::ReadOnly.into());
        }
        let (mut closed, mut failure) = (Vec::new(), None);
        for intent in self.store.unfinished()? {
            // An operation that is still running holds all its locks.
            let open: Vec<&GpuId> = intent
                .operation
                .gpus
                .iter()
                .filter(|gpu| gpu.outcome.is_none())
                .map(|gpu| &gpu.plan.gpu)
                .collect();
            match self
                .lock_all(&open, timeout)
                .and_then(|locks| self.close(&intent.operation, &open, &locks))
            {
                Ok(operation) => closed.extend(operation),
                Err(problem) if problem.code == Code::Locked => {}
                Err(problem) => failure = failure.or(Some(problem)),
            }
        }
        failure.map_or(Ok(closed), Err)
    }

    /// Each GPU is settled and recorded by itself, so one that can't be read holds up no other.
    fn close(
        &self,
        operation: &Operation,
        gpus: &[&GpuId],
        locks: &[GpuLock],
    ) -> Result<Option<Operation>, Problem> {
        // It may have ended by itself while the locks were being waited for, even if that isn't on record yet.
        self.record_late()?;
        let Some(mut intent) = self
            .store
            .unfinished()?
            .into_iter()
            .find(|intent| intent.operation.id == operation.id)
        else {
            return Ok(None);
        };
        let _turn = self.turn(
            intent
                .operation
                .gpus
                .iter()
                .any(|gpu| gpu.outcome.is_none() && gpu.plan.changes_mode()),
        )?;
        let mut failure = None;
        for (gpu, lock) in gpus.iter().zip(locks) {
            let JournalRecord { operation, found } = &mut intent;
            let Some(progress) = operation
                .gpus
                .iter_mut()
                .find(|progress| progress.plan.gpu == **gpu && progress.outcome.is_none())
            else {
                continue;
            };
            // It stays open for a migdeck that may change this GPU.
            if let Err(problem) = self.may_change(gpu) {
                failure = failure.or(Some(
                    problem.about("An interrupted operation is still open"),
                ));
                continue;
            }
            if let Err(problem) = self.settle(
                progress,
                found,
                lock,
                operation.actor.channel == Channel::Boot,
            ) {
                failure = failure.or(Some(problem.about(gpu)));
                continue;
            }
            if operation.gpus.iter().all(|gpu| gpu.outcome.is_some()) {
                let _turns = self.guards_turns();
                self.guards_after(&mut intent, false);
            }
            if let Err(problem) =
                self.store
                    .commit_outcomes(&mut intent, EntryKind::Recovery, now_ms())
            {
                self.unrecorded.lock().push((intent, EntryKind::Recovery));
                return Err(problem);
            }
        }
        failure.map_or(Ok(()), Err)?;
        tracing::warn!(
            "Closed the interrupted operation {} as {}",
            intent.operation.id,
            intent.operation.outcome.map_or("", Outcome::label)
        );
        self.observer.progressed(&intent.operation);
        Ok(Some(intent.operation))
    }

    /// An error leaves the operation open, to be tried again when the driver is back.
    fn settle(
        &self,
        progress: &mut GpuProgress,
        found: &UndoInfo,
        lock: &GpuLock,
        is_restore: bool,
    ) -> Result<(), Problem> {
        let interrupted = |what: &str| {
            Problem::new(
                Code::Interrupted,
                what,
                "Look at the layout, and plan the change again.",
            )
        };
        // This is tried every second, and must not disturb the sampler each time for a GPU that is known to be lost.
        let sampled = self
            .observer
            .gpus()
            .into_iter()
            .find(|gpu| gpu.id.index == progress.plan.gpu.index);
        sampled.and_then(|gpu| gpu.problem).map_or(Ok(()), Err)?;
        let _aside = self.observer.suspend(Some(&progress.plan.gpu.uuid));
        let mut locked = match LockedGpu::open(self, lock, &progress.plan.gpu) {
            Err(problem) if problem.code == Code::NotFound => {
                progress.end(
                    Outcome::Partial,
                    Some(interrupted("migdeck stopped in the middle of this change, and the GPU is no longer there.")),
                );
                return Ok(());
            }
            opened => opened?,
        };
        if found.is_trial {
            progress
                .steps
                .iter_mut()
                .for_each(|step| step.status = StepStatus::Waiting);
        }
        let (now, plan) = (locked.gpu.shape(), progress.plan.clone());
        let was_reset = found.driver_life != self.resolver.host.driver_life();
        let reached = if found.is_trial {
            // No instance outlasts a reboot, and only Ampere's mode does. Anything more is someone else's work.
            let keeps_mode = locked.card().identity.resets_for_mode_change();
            let is_as_booted =
                now.layout.is_empty() && (keeps_mode || locked.gpu.mode() == Some(Mode::Off));
            if was_reset && !is_as_booted {
                None
            } else {
                reached_in_selftest(&plan, &now)
            }
        } else if now.matches(&plan.after) {
            Some(Reached {
                done: plan.steps.len(),
                begun: false,
            })
        } else {
            reached(&plan, &now).filter(|_| !was_reset)
        };
        if let Some(Reached { done, begun }) = reached {
            progress
                .steps
                .iter_mut()
                .take(done)
                .for_each(|step| step.status = StepStatus::Done);
            progress
                .steps
                .iter_mut()
                .skip(done)
                .take(begun.into())
                .for_each(|step| step.status = StepStatus::Failed);
        }
        // The node may have been handed back to its scheduler since.
        let consent = || {
            if is_restore {
                Ok(())
            } else {
                self.guard(&[GpuPlan {
                    after: plan.before.clone(),
                    ..plan.clone()
                }])
            }
        };
        let change = Change {
            locked: &mut locked,
            progress,
            found,
            report: &|_| {},
        };
        match reached {
            Some(Reached { done, .. }) if done == plan.steps.len() && !found.is_trial => {
                change.end(Outcome::Applied, None, true)
            }
            Some(Reached { done, begun })
                if (done > 0 || begun)
                    && let Err(problem) = consent() =>
            {
                let message = format!(
                    "migdeck stopped in the middle of this change, and it could not be undone. {} What stands now: {now}.",
                    problem.message
                );
                change.end(Outcome::Partial, Some(Problem { message, ..problem }), true);
            }
            Some(Reached { done, begun }) => change.roll_back(
                done + usize::from(begun),
                interrupted("migdeck stopped in the middle of this change."),
            ),
            None if was_reset => {
                let problem = interrupted(&format!(
                    "A reboot or a reload of the driver cut this change short. What stands now: {now}."
                ));
                change.end(
                    if now == plan.before {
                        Outcome::RolledBack
                    } else {
                        Outcome::Partial
                    },
                    Some(problem),
                    true,
                );
            }
            None => {
                let what = format!(
                    "migdeck stopped in the middle of this change, and something else has changed the GPU since, so it was left alone. What stands now: {now}."
                );
                change.end(
                    Outcome::Partial,
                    Some(Problem {
                        code: Code::Stale,
                        ..interrupted(&what)
                    }),
                    true,
                );
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Reached {
    done: usize,
    /// Whether the next step is half done.
    begun: bool,
}

/// How far the plan had got, if the GPU is as some of its steps would leave it.
fn reached(plan: &GpuPlan, now: &Shape) -> Option<Reached> {
    let mut shape = plan.before.clone();
    for (done, step) in plan.steps.iter().enumerate() {
        let next = after(&shape, step);
        if shape.matches(now) || is_half_done(&shape, step, now) && !next.matches(now) {
            return Some(Reached {
                done,
                begun: !shape.matches(now),
            });
        }
        shape = next;
    }
    None
}

/// A self-test passes through the same layout more than once, so the layout doesn't tell how far it had got. An undo
/// goes by what stands, so undoing all the steps is right from any of those layouts.
fn reached_in_selftest(plan: &GpuPlan, now: &Shape) -> Option<Reached> {
    if *now == plan.before {
        return Some(Reached {
            done: 0,
            begun: false,
        });
    }
    let is_own_work = now.matches(&plan.after) || reached(plan, now).is_some();
    is_own_work.then_some(Reached {
        done: plan.steps.len(),
        begun: false,
    })
}

pub(super) fn after(shape: &Shape, step: &Step) -> Shape {
    let mut instances = shape.layout.instances().to_vec();
    let inside = instances
        .iter_mut()
        .find(|instance| Some(&instance.place) == step.place())
        .map(|instance| &mut instance.compute);
    match step {
        Step::SetMode { mode } | Step::CancelPendingMode { mode } => {
            return Shape {
                mig: Some(Mig::settled(*mode)),
                ..shape.clone()
            };
        }
        Step::CreateCompute { compute, .. } => {
            inside.into_iter().for_each(|inside| inside.push(*compute))
        }
        Step::DestroyCompute { compute, .. } => inside
            .into_iter()
            .for_each(|inside| inside.retain(|other| other != compute)),
        Step::Create { instance } => instances.push(instance.clone()),
        Step::Destroy { instance } => instances.retain(|other| other.place != instance.place),
    }
    Shape {
        mig: shape.mig,
        layout: instances.into(),
    }
}

/// A mode that is only armed, or an instance with only some of its compute instances.
fn is_half_done(shape: &Shape, step: &Step, now: &Shape) -> bool {
    match step {
        Step::SetMode { mode } => Shape {
            mig: shape.mig.map(|mig| Mig {
                pending: *mode,
                ..mig
            }),
            ..shape.clone()
        }
        .matches(now),
        Step::Create { instance } | Step::Destroy { instance } => {
            let without = |shape: &Shape| {
                after(
                    shape,
                    &Step::Destroy {
                        instance: instance.clone(),
                    },
                )
            };
            let count = |of: &Instance, slices: u8| {
                of.compute
                    .iter()
                    .filter(|compute| compute.slices == slices)
                    .count()
            };
            let is_part = |part: &Instance| {
                part.compute
                    .iter()
                    .all(|compute| count(part, compute.slices) <= count(instance, compute.slices))
            };
            now.layout.get(&instance.place).is_some_and(is_part)
                && without(shape).matches(&without(now))
        }
        _ => false,
    }
}
