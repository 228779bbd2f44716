//! Rollouts, which apply a preset to many nodes, a few at a time.

use serde::{Deserialize, Serialize};

use crate::{GpuPlan, GpuUuid, RolloutId, Step};

/// Starts or previews a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RolloutRequest {
    pub preset: String,
    /// A label selector with at most 64 terms (`MAX_SELECTOR_TERMS`), each with at most 5000 values
    /// (`MAX_SELECTOR_VALUES`). An empty one selects every node.
    pub selector: String,
    /// How many nodes change at a time.
    pub at_once: u16,
    #[serde(default)]
    pub reason: Option<String>,
    /// Only reports what each node would do.
    #[serde(default)]
    pub dry_run: bool,
    /// The id of the dry run that was reviewed. A node that would now get other steps is skipped.
    /// By default, the caller's dry run of the last 10 minutes with the same preset and nodes, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed: Option<RolloutId>,
}

/// The state of a rollout, or of one node in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Failed,
    Running,
    /// Stopped before it was done.
    Stopped,
    Waiting,
    Done,
}

/// A rollout and the progress of each of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rollout {
    pub id: RolloutId,
    pub request: RolloutRequest,
    pub by: String,
    pub started_at_ms: u64,
    pub state: RolloutState,
    pub nodes: Vec<RolloutNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RolloutNode {
    pub name: String,
    pub state: RolloutState,
    /// What will change on the node, what has changed, or why it could not be changed.
    pub note: String,
    /// The node was left alone, because its plan was no longer the one that had been reviewed. Its
    /// state is `stopped`.
    #[serde(default)]
    pub skipped: bool,
}

/// The steps that a dry run showed for one node.
#[derive(Clone, Debug, Default)]
pub struct ReviewedSteps(Vec<(GpuUuid, Step)>);

impl ReviewedSteps {
    pub fn of(plans: &[GpuPlan]) -> Self {
        let steps = plans.iter().flat_map(|plan| {
            let uuid = &plan.gpu.uuid;
            plan.steps
                .iter()
                .map(|step| (uuid.clone(), comparable(step)))
        });
        Self(steps.collect())
    }

    /// Describes the first step of `plans` that was not shown.
    pub fn first_unreviewed(&self, plans: &[GpuPlan]) -> Option<String> {
        plans.iter().find_map(|plan| {
            let is_new =
                |step: &&Step| !self.0.contains(&(plan.gpu.uuid.clone(), comparable(step)));
            let step = plan.steps.iter().find(is_new)?;
            Some(format!("{} on {}", plan.describe(step), plan.gpu))
        })
    }
}

/// A hub only assumes where a new compute instance will start, so that is not compared.
fn comparable(step: &Step) -> Step {
    let mut step = step.clone();
    if let Step::CreateCompute { compute, .. } = &mut step {
        compute.start = 0;
    }
    step
}
