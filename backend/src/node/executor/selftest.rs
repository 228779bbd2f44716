//! The self-test's operation: it empties an idle GPU, lets the test use it, and puts it back as it
//! was.
//!
//! Each step is written to the journal before it is performed, so the journal always has the steps
//! from the original layout to whatever the test may have made. Putting the GPU back means undoing
//! those steps, after a crash just as at the normal end.

use std::fs::File;

use migdeck_shared::api::{
    Actor, GpuProgress, Operation, OperationId, Outcome, Plan, PlanId, StepReport, StepStatus,
};
use migdeck_shared::{Gpu, GpuPlan, Mode, Problem, Profile, Step, planner, slices};

use super::change::Change;
use super::lock::GpuLock;
use super::locked_gpu::LockedGpu;
use super::{Executor, checks, progress};
use crate::host::Host;
use crate::node::driver::{Card, Event, Reading, Session};
use crate::random;
use crate::store::{JournalRecord, UndoInfo};

const REASON: &str = "Self-test";

/// The GPU as the self-test gets it.
pub struct SelftestGpu<'a, 'b> {
    executor: &'b Executor,
    lock: &'b GpuLock,
    locked: LockedGpu<'b>,
    record: &'a mut JournalRecord,
    /// The steps that are in effect, oldest first.
    stack: Vec<Step>,
    /// Everything that was done and undone, for the audit log.
    history: Vec<(Step, StepReport)>,
}

impl Executor {
    /// `gpu` is the reading that the user was shown. `test` gets the GPU empty, and returns a
    /// summary for the audit log.
    pub fn run_selftest(
        &self,
        gpu: &Gpu,
        changes_mode: bool,
        actor: Actor,
        test: impl FnOnce(&mut SelftestGpu<'_, '_>) -> Result<String, Problem>,
    ) -> Result<Operation, Problem> {
        let plan = Plan {
            id: PlanId(random::hex::<16>()?),
            expires_at_ms: self.clock.now_ms(),
            gpus: vec![representative_plan(gpu, changes_mode)],
        };
        let operation = Operation::new(
            OperationId(random::hex::<8>()?),
            &plan,
            actor,
            Some(REASON.into()),
            self.clock.now_ms(),
        );
        let record = JournalRecord {
            operation,
            undo: UndoInfo::for_selftest(),
        };
        Ok(self.run_operation(record, |record, locks| {
            let _suspension = self.observer.suspend_sampling(None);
            match LockedGpu::open(self, &locks[0], &gpu.id) {
                Ok(locked) => SelftestGpu {
                    executor: self,
                    lock: &locks[0],
                    locked,
                    record,
                    stack: Vec::new(),
                    history: Vec::new(),
                }
                .run(test),
                Err(problem) => record.operation.gpus[0].end(Outcome::Refused, Some(problem)),
            }
        }))
    }
}

/// A plan with one step of each kind that the test takes. The guards and the checks that come
/// before any operation see this plan.
fn representative_plan(gpu: &Gpu, changes_mode: bool) -> GpuPlan {
    let mut plan = GpuPlan::unchanged(gpu);
    plan.steps = destroy_all(gpu);
    if changes_mode {
        let mode = if gpu.mode() == Some(Mode::On) {
            Mode::Off
        } else {
            Mode::On
        };
        plan.steps.push(Step::SetMode { mode });
    }
    let empty = gpu.blank();
    let first_place = empty
        .board
        .as_ref()
        .and_then(|board| slices::free_places(board, &empty.layout()).next());
    if let Some((profile, start)) = first_place {
        let place = migdeck_shared::Place::new(&profile.name, start);
        let instance = planner::arrange(&empty, &place, &[profile.compute_slices]);
        plan.steps
            .extend(instance.map(|instance| Step::Create { instance }));
    }
    plan
}

fn destroy_all(gpu: &Gpu) -> Vec<Step> {
    gpu.instances
        .iter()
        .map(|live| Step::Destroy {
            instance: live.geometry(),
        })
        .collect()
}

impl SelftestGpu<'_, '_> {
    /// As last read. Every step ends with a reading.
    pub fn gpu(&self) -> &Gpu {
        &self.locked.gpu
    }

    pub fn card(&self) -> &Card {
        self.locked.card()
    }

    /// What the driver itself said at the last reading.
    pub fn reading(&self) -> Option<&Reading> {
        self.locked.reading()
    }

    pub fn host(&self) -> &Host {
        self.executor.host()
    }

    /// A child that is given this file keeps the GPU locked until it exits, even if this process is
    /// killed.
    pub fn lock_file(&self) -> &File {
        &self.lock.file
    }

    pub fn read(&mut self) -> Result<(), Problem> {
        self.locked.read()
    }

    /// What the driver has reported since the last such call, or since the last change of mode.
    pub fn events(&self) -> Result<Vec<Event>, Problem> {
        Ok(self.locked.events()?)
    }

    /// The profile table as the driver gives it now, uncorrected.
    pub fn listed_profiles(&self) -> Result<Vec<Profile>, Problem> {
        Ok(self
            .open_second_session()?
            .profiles(self.card().identity.index)?)
    }

    /// Another client of the driver, which can only read.
    pub fn open_second_session(&self) -> Result<Box<dyn Session>, Problem> {
        Ok(self.executor.driver.open()?)
    }

    /// How many steps are in effect. [`SelftestGpu::undo_to`] takes it.
    pub fn depth(&self) -> usize {
        self.stack.len()
    }

    /// Writes a step to the journal and performs it. A step that fails after it has changed
    /// something still counts as in effect, so that it is undone.
    pub fn perform(&mut self, step: Step) -> Result<(), Problem> {
        self.stack.push(step.clone());
        if let Err(problem) = self.journal() {
            self.stack.pop();
            return Err(problem);
        }
        self.locked.touched = false;
        let result = self.log_step(step.clone(), |locked| locked.perform(&step));
        if !self.locked.touched {
            self.stack.pop();
        }
        result
    }

    /// Sets the mode again while a change of mode is in effect. Undoing that change covers this
    /// too.
    pub fn set_mode_again(&mut self, mode: Mode) -> Result<(), Problem> {
        let is_current = self.gpu().mode() == Some(mode);
        let step = if is_current {
            Step::CancelPendingMode { mode }
        } else {
            Step::SetMode { mode }
        };
        self.log_step(step.clone(), |locked| locked.perform(&step))
    }

    /// Undoes the steps beyond `depth` in reverse. It stops at one that can't be undone.
    pub fn undo_to(&mut self, depth: usize) -> Result<(), Problem> {
        let before = self.record.operation.gpus[0].plan.before.clone();
        let undo = self.record.undo.clone();
        while self.stack.len() > depth {
            let step = self.stack[self.stack.len() - 1].clone();
            self.log_step(opposite(&step), |locked| locked.undo(&step, &before, &undo))?;
            self.stack.pop();
        }
        Ok(())
    }

    fn run(mut self, test: impl FnOnce(&mut Self) -> Result<String, Problem>) {
        let progress = &mut self.record.operation.gpus[0];
        if let Err(problem) = checks::plan_is_valid(&self.locked.gpu, &progress.plan) {
            return progress.end(Outcome::Refused, Some(problem));
        }
        let emptied = destroy_all(self.gpu())
            .into_iter()
            .try_for_each(|step| self.perform(step));
        let result = emptied.and_then(|()| test(&mut self));
        let undone = self.undo_to(0).and_then(|()| self.read());
        let is_back = self.gpu().shape() == self.record.operation.gpus[0].plan.before;
        match undone {
            Ok(()) if is_back => self.finish(result),
            _ => {
                let problem = result
                    .and(undone)
                    .err()
                    .unwrap_or_else(|| self.locked.read_back_differs());
                self.roll_back(problem);
            }
        }
    }

    /// Ends the operation once the GPU is as it was. The audit entry gets every step that was
    /// taken.
    fn finish(self, result: Result<String, Problem>) {
        let operation = &mut self.record.operation;
        let progress = &mut operation.gpus[0];
        let (steps, reports) = self.history.into_iter().unzip();
        progress.plan.steps = steps;
        progress.steps = reports;
        progress.plan.after = progress.plan.before.clone();
        progress.result = Some(self.locked.gpu.shape());
        match result {
            Ok(summary) => {
                operation.reason = Some(format!("{REASON}: {summary}"));
                progress.end(Outcome::Applied, None);
            }
            Err(problem) => progress.end(Outcome::RolledBack, Some(problem)),
        }
    }

    /// Tries the undo once more, skipping any step that can't be undone, and records the result.
    fn roll_back(mut self, problem: Problem) {
        self.copy_stack_to_plan();
        let JournalRecord { operation, undo } = self.record;
        let change = Change {
            locked: &mut self.locked,
            progress: &mut operation.gpus[0],
            undo,
            report: &|_| {},
        };
        change.roll_back(self.stack.len(), problem);
    }

    fn journal(&mut self) -> Result<(), Problem> {
        self.copy_stack_to_plan();
        self.executor.store.write_journal(self.record)
    }

    fn copy_stack_to_plan(&mut self) {
        let GpuProgress { plan, steps, .. } = &mut self.record.operation.gpus[0];
        plan.steps.clone_from(&self.stack);
        plan.after = self.stack.iter().fold(plan.before.clone(), |shape, step| {
            progress::shape_after(&shape, step)
        });
        *steps = vec![
            StepReport {
                status: StepStatus::Done,
                ..StepReport::default()
            };
            self.stack.len()
        ];
    }

    fn log_step(
        &mut self,
        step: Step,
        test: impl FnOnce(&mut LockedGpu<'_>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let started_at_ms = Some(self.locked.now_ms());
        let result = test(&mut self.locked);
        let status = if result.is_ok() {
            StepStatus::Done
        } else {
            StepStatus::Failed
        };
        self.history.push((
            step,
            StepReport {
                status,
                started_at_ms,
                finished_at_ms: Some(self.locked.now_ms()),
            },
        ));
        result
    }
}

/// The step that undoes `step`.
fn opposite(step: &Step) -> Step {
    match step.clone() {
        Step::SetMode { mode: Mode::On } => Step::SetMode { mode: Mode::Off },
        Step::SetMode { mode: Mode::Off } => Step::SetMode { mode: Mode::On },
        Step::Create { instance } => Step::Destroy { instance },
        Step::Destroy { instance } => Step::Create { instance },
        Step::CreateCompute { place, compute } => Step::DestroyCompute { place, compute },
        Step::DestroyCompute { place, compute } => Step::CreateCompute { place, compute },
        cancel @ Step::CancelPendingMode { .. } => cancel,
    }
}
