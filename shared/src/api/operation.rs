//! The progress and the outcome of a plan that is being applied.

use serde::{Deserialize, Serialize};

use super::{Actor, OperationId, Plan, PlanId};
use crate::{Code, GpuPlan, Problem, Shape};

/// How an operation ended, as a whole or on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    /// A step failed, and the earlier steps were undone.
    RolledBack,
    /// Some steps took effect and were not undone.
    Partial,
    /// Nothing was changed.
    Refused,
}

impl Outcome {
    pub const ALL: [Self; 4] = [
        Self::Applied,
        Self::RolledBack,
        Self::Partial,
        Self::Refused,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::RolledBack => "rolled back",
            Self::Partial => "partial",
            Self::Refused => "refused",
        }
    }
}

/// A plan that is being applied, or has been.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Operation {
    pub id: OperationId,
    pub plan: PlanId,
    pub actor: Actor,
    pub reason: Option<String>,
    pub started_at_ms: u64,
    pub finished_at_ms: Option<u64>,
    /// Absent while it runs.
    pub outcome: Option<Outcome>,
    /// The GPUs that have steps.
    pub gpus: Vec<GpuProgress>,
}

impl Operation {
    /// An operation for those GPUs of `plan` that have steps.
    pub fn new(
        id: OperationId,
        plan: &Plan,
        actor: Actor,
        reason: Option<String>,
        now_ms: u64,
    ) -> Self {
        let gpus = plan
            .gpus
            .iter()
            .filter(|gpu| !gpu.steps.is_empty())
            .cloned()
            .map(Into::into)
            .collect();
        Self {
            id,
            plan: plan.id.clone(),
            actor,
            reason,
            started_at_ms: now_ms,
            finished_at_ms: None,
            outcome: None,
            gpus,
        }
    }

    /// Sets the outcome from those of the GPUs. Each GPU succeeds or is rolled back independently,
    /// so a mix of successes and failures is partial.
    pub fn finish(&mut self, now_ms: u64) {
        let any = |outcome: Outcome| self.gpus.iter().any(|gpu| gpu.outcome == Some(outcome));
        let any_failed = any(Outcome::RolledBack) || any(Outcome::Refused);
        let outcome = if any(Outcome::Partial) || (any_failed && any(Outcome::Applied)) {
            Outcome::Partial
        } else if any(Outcome::RolledBack) {
            Outcome::RolledBack
        } else if any(Outcome::Refused) {
            Outcome::Refused
        } else {
            Outcome::Applied
        };
        self.outcome = Some(outcome);
        self.finished_at_ms = Some(now_ms);
    }

    /// Why it was not applied. The problem of a GPU that was left partly changed comes first.
    pub fn problem(&self) -> Option<&Problem> {
        let failed = self.gpus.iter().filter(|gpu| gpu.problem.is_some());
        failed
            .min_by_key(|gpu| gpu.outcome != Some(Outcome::Partial))?
            .problem
            .as_ref()
    }

    /// Whether any step was tried. If so, the node's devices may have been recreated, even after a
    /// rollback.
    pub fn has_touched_devices(&self) -> bool {
        let is_tried =
            |step: &StepReport| !matches!(step.status, StepStatus::Waiting | StepStatus::NotTried);
        self.gpus.iter().flat_map(|gpu| &gpu.steps).any(is_tried)
    }

    pub fn summary(&self) -> String {
        GpuPlan::summarise(self.gpus.iter().map(|gpu| &gpu.plan))
    }
}

/// The progress of an operation on one GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GpuProgress {
    pub plan: GpuPlan,
    /// One for each step of the plan.
    pub steps: Vec<StepReport>,
    pub outcome: Option<Outcome>,
    pub problem: Option<Problem>,
    /// The GPU as it was read back at the end. Absent if it could not be read.
    pub result: Option<Shape>,
    /// The id of its audit entry.
    pub entry: Option<i64>,
    /// What failed after the operation's steps: a hook, or the refresh of CDI specs. Only set on
    /// the operation's last GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub afterwards: Vec<Problem>,
    /// What was done before and after the operation's steps on a Kubernetes node. Only set on the
    /// operation's last GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stage {
    pub name: String,
    pub began_at_ms: u64,
}

impl GpuProgress {
    /// Whether the only thing missing is the reset or the reboot that a new MIG mode needs.
    pub fn is_pending(&self) -> bool {
        let code = self.problem.as_ref().map(|problem| problem.code);
        self.outcome == Some(Outcome::Partial)
            && matches!(code, Some(Code::NeedsReset | Code::NeedsReboot))
    }

    /// Records the outcome, and marks the steps that have not started as not tried.
    pub fn end(&mut self, outcome: Outcome, problem: Option<Problem>) {
        self.outcome = Some(outcome);
        self.problem = problem;
        for step in &mut self.steps {
            if step.status == StepStatus::Waiting {
                step.status = StepStatus::NotTried;
            }
        }
    }
}

impl From<GpuPlan> for GpuProgress {
    fn from(plan: GpuPlan) -> Self {
        Self {
            steps: vec![StepReport::default(); plan.steps.len()],
            plan,
            outcome: None,
            problem: None,
            result: None,
            entry: None,
            afterwards: Vec::new(),
            stages: Vec::new(),
        }
    }
}

/// The progress of one step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StepReport {
    pub status: StepStatus,
    pub started_at_ms: Option<u64>,
    pub finished_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Waiting,
    Running,
    Done,
    Failed,
    NotTried,
    Undone,
}

impl StepStatus {
    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::NotTried => "not tried",
            Self::Undone => "undone",
        }
    }

    pub fn symbol(self) -> char {
        match self {
            Self::Waiting => '○',
            Self::Running => '◌',
            Self::Done => '✓',
            Self::Failed => '✕',
            Self::NotTried => '–',
            Self::Undone => '↩',
        }
    }
}
