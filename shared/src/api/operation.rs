//! Asking for a plan, and following it while it is applied.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Actor, OperationId, PlanId};
use crate::limits::{MAX_GPUS, check_length};
use crate::{Goal, GpuId, GpuPlan, Mode, Problem, Revision, Shape, Target};

pub const MAX_REASON_CHARS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    /// At most 256 (`MAX_GPUS`).
    pub gpus: Vec<GpuRequest>,
    /// Only asks what would happen: the plan can't be applied, and a refusal is not recorded.
    #[serde(default)]
    pub dry_run: bool,
    /// Recorded if the goal is refused, or if the plan is applied without one.
    #[serde(default)]
    pub reason: Option<String>,
}

impl PlanRequest {
    /// Refuses a request with an over-long list.
    pub fn check_limits(&self) -> Result<(), Problem> {
        GpuRequest::check_limits(&self.gpus)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct GpuRequest {
    /// May be left out where there is one node.
    #[serde(default)]
    pub node: Option<String>,
    pub gpu: GpuSelector,
    /// Refuses the goal unless the GPU is still at this revision.
    #[serde(default)]
    pub revision: Option<Revision>,
    #[serde(default)]
    pub mode: Option<Mode>,
    #[serde(default)]
    pub goal: Option<Goal>,
}

impl GpuRequest {
    /// Refuses an over-long list of GPUs, or one that has an over-long goal.
    pub fn check_limits(requests: &[Self]) -> Result<(), Problem> {
        check_length("GPUs in a request", requests.len(), MAX_GPUS)?;
        for goal in requests.iter().filter_map(|request| request.goal.as_ref()) {
            goal.check_limits()?;
        }
        Ok(())
    }

    pub fn new(gpu: &GpuId, target: Target) -> Self {
        Self {
            node: Some(gpu.node.clone()),
            gpu: GpuSelector::Uuid(gpu.uuid.to_string()),
            revision: None,
            mode: target.mode,
            goal: target.goal,
        }
    }

    pub fn target(&self) -> Target {
        Target {
            mode: self.mode,
            goal: self.goal.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(untagged, expecting = "a GPU's index or UUID")]
pub enum GpuSelector {
    #[cfg_attr(feature = "openapi", schema(example = 0))]
    Index(u32),
    Uuid(String),
}

impl GpuSelector {
    pub fn selects(&self, index: u32, uuid: &str) -> bool {
        match self {
            Self::Index(wanted) => *wanted == index,
            Self::Uuid(wanted) => wanted == uuid || wanted.parse() == Ok(index),
        }
    }
}

impl fmt::Display for GpuSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Plan {
    pub id: PlanId,
    pub expires_at_ms: u64,
    /// Ordered by index. Some may have no steps.
    pub gpus: Vec<GpuPlan>,
}

impl Plan {
    pub fn has_steps(&self) -> bool {
        self.gpus.iter().any(|gpu| !gpu.steps.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest {
    #[serde(default)]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    RolledBack,
    Partial,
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
    /// Takes the GPUs of `plan` that have steps.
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

    /// Each GPU succeeds or is undone by itself, so a mix of the two is partial as a whole.
    pub fn finish(&mut self, now_ms: u64) {
        let any = |outcome: Outcome| self.gpus.iter().any(|gpu| gpu.outcome == Some(outcome));
        self.outcome = Some(
            match (
                any(Outcome::Applied),
                any(Outcome::RolledBack),
                any(Outcome::Refused),
            ) {
                _ if any(Outcome::Partial) => Outcome::Partial,
                (_, false, false) => Outcome::Applied,
                (true, ..) => Outcome::Partial,
                (false, true, _) => Outcome::RolledBack,
                (false, false, true) => Outcome::Refused,
            },
        );
        self.finished_at_ms = Some(now_ms);
    }

    /// Why it was not applied: the problem of the GPU that came off worst.
    pub fn problem(&self) -> Option<&Problem> {
        let troubled = self.gpus.iter().filter(|gpu| gpu.problem.is_some());
        troubled
            .min_by_key(|gpu| gpu.outcome != Some(Outcome::Partial))?
            .problem
            .as_ref()
    }

    /// Whether any step was tried, so that the node's devices may be other ones now, even after an
    /// undo.
    pub fn has_touched_devices(&self) -> bool {
        let is_tried =
            |step: &StepReport| !matches!(step.status, StepStatus::Waiting | StepStatus::NotTried);
        self.gpus.iter().flat_map(|gpu| &gpu.steps).any(is_tried)
    }

    pub fn summary(&self) -> String {
        GpuPlan::summarise(self.gpus.iter().map(|gpu| &gpu.plan))
    }
}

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
    /// What failed once the operation's steps were over: a hook, or the refresh of CDI specs. The
    /// last GPU has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub afterwards: Vec<Problem>,
    /// What was done around the operation's steps on a Kubernetes node. The last GPU has them.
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
    pub fn end(&mut self, outcome: Outcome, problem: Option<Problem>) {
        (self.outcome, self.problem) = (Some(outcome), problem);
        self.steps
            .iter_mut()
            .filter(|step| step.status == StepStatus::Waiting)
            .for_each(|step| step.status = StepStatus::NotTried);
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
            Self::Running => '◐',
            Self::Done => '✓',
            Self::Failed => '✕',
            Self::NotTried => '–',
            Self::Undone => '↩',
        }
    }
}
