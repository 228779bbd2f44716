//! Changes that wait until nothing that they would destroy is held.

use serde::{Deserialize, Serialize};

use crate::api::{Actor, GpuRequest};
use crate::draft::{GpuEdit, Move};
use crate::{Gpu, GpuId, GpuPlan, Problem, QueuedChangeId, Target, planner};

/// A change that is applied once nothing that it would destroy is held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = QueuedGoal))]
pub struct QueuedChange {
    pub id: QueuedChangeId,
    pub actor: Actor,
    /// The GPUs that are still to be changed, each named by its UUID. If there are `edits`, these
    /// goals only show the result that was expected when the change was queued.
    pub gpus: Vec<GpuRequest>,
    /// Without edits the goals are whole layouts, which also replace instances that appear later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<GpuEdit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// Whether each GPU changes as soon as it can. Otherwise they all change together.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_gpu: bool,
    pub summary: String,
    pub reason: Option<String>,
    pub not_before_ms: u64,
    pub gives_up_at_ms: u64,
    pub waits_for: String,
}

impl QueuedChange {
    pub fn request_for(&self, gpu: &GpuId) -> Option<&GpuRequest> {
        self.gpus
            .iter()
            .find(|request| request.gpu.selects(gpu.index, &gpu.uuid))
    }

    pub fn edit_for(&self, gpu: &GpuId) -> Option<&GpuEdit> {
        self.edits.iter().find(|edit| edit.gpu == gpu.uuid)
    }

    /// The plan for a GPU as it is now, or `None` if the change is not for that GPU.
    pub fn plan(&self, gpu: &Gpu) -> Option<Result<GpuPlan, Problem>> {
        let request = self.request_for(&gpu.id)?;
        let target = match self.edit_for(&gpu.id) {
            // Half of a move is never done by itself: someone else has destroyed or created that instance.
            Some(edit) if self.moves.is_empty() && edit.is_done(gpu) => Ok(Target::default()),
            Some(edit) => edit.target(gpu),
            None => Ok(request.target()),
        };
        let plan = target.and_then(|target| planner::plan(gpu, &target));
        Some(plan.map_err(|problem| problem.about(&gpu.id)))
    }

    /// What the change would do to a GPU if all its holds ended now.
    pub fn plan_when_idle(&self, gpu: &Gpu) -> Option<GpuPlan> {
        self.request_for(&gpu.id)?;
        self.plan(&gpu.without_holds())?.ok()
    }

    /// The parts that can be applied separately.
    pub fn parts(&self) -> Vec<Self> {
        if !self.per_gpu {
            return vec![self.clone()];
        }
        let part = |request: &GpuRequest| Self {
            gpus: vec![request.clone()],
            ..self.clone()
        };
        self.gpus.iter().map(part).collect()
    }

    /// Takes GPUs out of the change.
    pub fn remove_gpus(&mut self, removed: &[GpuRequest]) {
        let is_removed = |uuid: &str| removed.iter().any(|other| other.gpu.to_string() == uuid);
        self.gpus
            .retain(|request| !is_removed(&request.gpu.to_string()));
        self.edits.retain(|edit| !is_removed(&edit.gpu));
    }

    /// Whether two changes ask for something on the same part of a GPU.
    pub fn overlaps(&self, other: &Self, gpu: &Gpu) -> bool {
        if self.request_for(&gpu.id).is_none() || other.request_for(&gpu.id).is_none() {
            return false;
        }
        match (self.edit_for(&gpu.id), other.edit_for(&gpu.id)) {
            (Some(ours), Some(theirs)) => ours.overlaps(theirs, gpu),
            _ => true,
        }
    }
}
