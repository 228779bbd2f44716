//! One GPU's part of an operation: its steps in order, and their undoing in reverse if one fails.

use migdeck_shared::api::{GpuProgress, Outcome, StepStatus};
use migdeck_shared::{Code, Problem, Step};

use super::checks;
use super::locked_gpu::LockedGpu;
use crate::store::UndoInfo;

pub(super) struct Change<'a, 'b> {
    pub locked: &'a mut LockedGpu<'b>,
    pub progress: &'a mut GpuProgress,
    pub found: &'a UndoInfo,
    /// Called whenever a step's status changes.
    pub report: &'a dyn Fn(&GpuProgress),
}

impl Change<'_, '_> {
    pub fn run(mut self) {
        if let Err(problem) = checks::plan_is_valid(&self.locked.gpu, &self.progress.plan) {
            return self.end(Outcome::Refused, Some(problem), true);
        }
        let steps = self.progress.plan.steps.clone();
        for (position, step) in steps.iter().enumerate() {
            self.mark(position, StepStatus::Running);
            self.locked.touched = false;
            if let Err(problem) = self.locked.perform(step) {
                self.mark(position, StepStatus::Failed);
                // A step that changed nothing isn't undone: what stands in its place now is someone else's.
                let to_undo = position + usize::from(self.locked.touched);
                if matches!(problem.code, Code::NeedsReset | Code::NeedsReboot) {
                    // The mode was asked for by name, and stays armed. The rest of the plan follows the reset.
                    return self.end(Outcome::Partial, Some(problem), true);
                }
                let problem = self.explain(step, problem);
                return self.roll_back(to_undo, problem);
            }
            self.mark(position, StepStatus::Done);
        }
        if self.locked.gpu.shape().matches(&self.progress.plan.after) {
            self.end(Outcome::Applied, None, true);
        } else {
            let problem = self.locked.differs();
            self.roll_back(steps.len(), problem);
        }
    }

    /// The driver's "in use" is often a process that started after the check. If so, name it.
    fn explain(&mut self, step: &Step, problem: Problem) -> Problem {
        let problem = if problem.code == Code::InUse {
            self.holder_of(step).unwrap_or(problem)
        } else {
            problem
        };
        problem.about(format_args!(
            "\"{}\" failed on {}",
            self.progress.plan.describe(step),
            self.progress.plan.gpu
        ))
    }

    /// Undoes the first `count` steps, last first. One that can't be undone doesn't keep the others from being tried.
    pub fn roll_back(mut self, count: usize, mut problem: Problem) {
        let plan = self.progress.plan.clone();
        let mut obstacle = None;
        for (position, step) in plan.steps.iter().enumerate().take(count).rev() {
            match self.locked.undo(step, &plan.before, self.found) {
                Ok(()) if self.progress.steps[position].status == StepStatus::Done => {
                    self.mark(position, StepStatus::Undone)
                }
                Ok(()) => {}
                Err(cause) => {
                    let cause = if cause.code == Code::InUse {
                        self.holder_of(step).unwrap_or(cause)
                    } else {
                        cause
                    };
                    obstacle = obstacle.or(Some(cause.about(format_args!(
                        "\"{}\" could not be undone",
                        plan.describe(step)
                    ))));
                }
            }
        }
        let read = self.locked.read();
        let now = self.locked.gpu.shape();
        if read.is_ok() && now == plan.before {
            return self.end(Outcome::RolledBack, Some(problem), true);
        }
        let stands = match &read {
            Ok(()) => format!("What stands now: {now}."),
            Err(_) => "The GPU could not be read back.".to_owned(),
        };
        if let Some(obstacle) = obstacle.or(read.clone().err()) {
            problem.message = format!("{} {}", problem.message, obstacle.message);
            problem.blockers.extend(obstacle.blockers);
        }
        problem.message = format!("{} {stands}", problem.message);
        self.end(Outcome::Partial, Some(problem), read.is_ok());
    }

    fn holder_of(&mut self, step: &Step) -> Option<Problem> {
        let place = step.place()?;
        self.locked.read().ok()?;
        let held = match step {
            Step::DestroyCompute { compute, .. } | Step::CreateCompute { compute, .. } => {
                checks::compute_idle(&self.locked.gpu, place, *compute)
            }
            _ => checks::instance_idle(&self.locked.gpu, place),
        };
        held.err()
            .or_else(|| self.locked.clients().blocking_destroy())
    }

    fn mark(&mut self, position: usize, status: StepStatus) {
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

    pub fn end(self, outcome: Outcome, problem: Option<Problem>, was_read: bool) {
        self.progress.result = was_read.then(|| self.locked.gpu.shape());
        self.progress.end(outcome, problem);
    }
}
