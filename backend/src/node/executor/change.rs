//! One GPU's part of an operation: its steps in order, and undoing them in reverse if one fails.

use migdeck_shared::api::{GpuProgress, Outcome, StepStatus};
use migdeck_shared::{Code, Problem, Step};

use super::checks;
use super::locked_gpu::LockedGpu;
use crate::store::UndoInfo;

pub(super) struct Change<'a, 'b> {
    pub locked: &'a mut LockedGpu<'b>,
    pub progress: &'a mut GpuProgress,
    pub undo: &'a UndoInfo,
    /// Called whenever a step's status changes.
    pub report: &'a dyn Fn(&GpuProgress),
}

impl Change<'_, '_> {
    pub fn run(mut self) {
        if let Err(problem) = checks::plan_is_valid(&self.locked.gpu, &self.progress.plan) {
            return self.end(Outcome::Refused, Some(problem));
        }
        let steps = self.progress.plan.steps.clone();
        for (position, step) in steps.iter().enumerate() {
            self.set_status(position, StepStatus::Running);
            self.locked.touched = false;
            if let Err(problem) = self.locked.perform(step) {
                self.set_status(position, StepStatus::Failed);
                return self.fail(position, step, problem);
            }
            self.set_status(position, StepStatus::Done);
        }
        if self.locked.gpu.shape().matches(&self.progress.plan.after) {
            self.end(Outcome::Applied, None);
        } else {
            let problem = self.locked.read_back_differs();
            self.roll_back(steps.len(), problem);
        }
    }

    fn fail(mut self, position: usize, step: &Step, problem: Problem) {
        if matches!(problem.code, Code::NeedsReset | Code::NeedsReboot) {
            // The mode was asked for, so it stays pending. The rest of the plan follows the reset.
            return self.end(Outcome::Partial, Some(problem));
        }
        // A step that changed nothing is not undone: whatever is in its place is someone else's.
        let to_undo = position + usize::from(self.locked.touched);
        let problem = self.name_holder(step, problem);
        let plan = &self.progress.plan;
        let problem = problem.about(format_args!(
            "\"{}\" failed on {}",
            plan.describe(step),
            plan.gpu
        ));
        self.roll_back(to_undo, problem);
    }

    /// Undoes the first `count` steps in reverse. If one can't be undone, the others are still
    /// tried.
    pub fn roll_back(mut self, count: usize, mut problem: Problem) {
        let obstacle = self.undo_steps(count);
        let read = self.locked.read();
        let shape = self.locked.gpu.shape();
        if read.is_ok() && shape == self.progress.plan.before {
            return self.end(Outcome::RolledBack, Some(problem));
        }
        if let Some(obstacle) = obstacle.or(read.clone().err()) {
            problem.message += &format!(" {}", obstacle.message);
            problem.blockers.extend(obstacle.blockers);
        }
        if read.is_ok() {
            problem.message += &format!(" The GPU now has: {shape}.");
            self.end(Outcome::Partial, Some(problem));
        } else {
            problem.message += " The GPU could not be read back.";
            self.progress.result = None;
            self.progress.end(Outcome::Partial, Some(problem));
        }
    }

    /// Returns the first failure.
    fn undo_steps(&mut self, count: usize) -> Option<Problem> {
        let plan = self.progress.plan.clone();
        let mut first_failure = None;
        for (position, step) in plan.steps.iter().enumerate().take(count).rev() {
            match self.locked.undo(step, &plan.before, self.undo) {
                Ok(()) if self.progress.steps[position].status == StepStatus::Done => {
                    self.set_status(position, StepStatus::Undone)
                }
                Ok(()) => {}
                Err(problem) => {
                    let subject = format!("\"{}\" could not be undone", plan.describe(step));
                    let problem = self.name_holder(step, problem).about(subject);
                    first_failure = first_failure.or(Some(problem));
                }
            }
        }
        first_failure
    }

    /// The driver's "in use" is often a process that started after the check. If so, this names it.
    fn name_holder(&mut self, step: &Step, problem: Problem) -> Problem {
        if problem.code != Code::InUse {
            return problem;
        }
        self.find_holder(step).unwrap_or(problem)
    }

    fn find_holder(&mut self, step: &Step) -> Option<Problem> {
        let place = step.place()?;
        self.locked.read().ok()?;
        let check = match step {
            Step::DestroyCompute { compute, .. } | Step::CreateCompute { compute, .. } => {
                checks::compute_is_idle(&self.locked.gpu, place, *compute)
            }
            _ => checks::instance_is_idle(&self.locked.gpu, place),
        };
        check
            .err()
            .or_else(|| self.locked.clients().blocking_destroy())
    }

    fn set_status(&mut self, position: usize, status: StepStatus) {
        let step = &mut self.progress.steps[position];
        match status {
            StepStatus::Running => step.started_at_ms = Some(self.locked.now_ms()),
            StepStatus::Done | StepStatus::Failed => {
                step.finished_at_ms = Some(self.locked.now_ms())
            }
            _ => {}
        }
        step.status = status;
        (self.report)(self.progress);
    }

    /// Ends this GPU's part, with its last reading as the result.
    pub fn end(self, outcome: Outcome, problem: Option<Problem>) {
        self.progress.result = Some(self.locked.gpu.shape());
        self.progress.end(outcome, problem);
    }
}
