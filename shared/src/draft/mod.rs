//! Drafts: a user's edits that have not been applied yet. They are replayed on the live layouts to
//! give a plan.

mod drafted_gpus;
mod drag;
mod edit;

use serde::{Deserialize, Serialize};

pub use drag::{DraggedInstance, DropRefusal, DropTarget};
pub use edit::{Edit, Part};

use crate::api::{GpuRequest, PlanRequest};
use crate::{Gpu, GpuPlan, GpuUuid, Layout, Problem};
use drafted_gpus::{DraftedGpu, DraftedGpus};

/// A list of edits, with undo and redo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    edits: Vec<Edit>,
    undone: Vec<Edit>,
}

/// An edit that no longer works on the live layout. It is left out of the goal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The edit's index in the draft.
    pub position: usize,
    pub label: String,
    pub problem: Problem,
}

/// The result of replaying a draft on the live GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replay {
    /// One for each GPU that the draft changes, in the order of the GPUs.
    pub plans: Vec<GpuPlan>,
    pub conflicts: Vec<Conflict>,
}

impl Draft {
    pub fn push(&mut self, edit: Edit) {
        self.edits.push(edit);
        self.undone.clear();
    }

    pub fn undo(&mut self) {
        self.undone.extend(self.edits.pop());
    }

    pub fn redo(&mut self) {
        self.edits.extend(self.undone.pop());
    }

    /// Undoes every edit. They can still be redone, in case this was a mistake.
    pub fn discard(&mut self) {
        self.undone.extend(self.edits.drain(..).rev());
    }

    /// The edit that `undo` would undo.
    pub fn last(&self) -> Option<&Edit> {
        self.edits.last()
    }

    /// The edit that `redo` would redo.
    pub fn next(&self) -> Option<&Edit> {
        self.undone.last()
    }

    pub fn drop_edit(&mut self, position: usize) {
        if position < self.edits.len() {
            self.edits.remove(position);
        }
    }

    /// Marks the edits that are part of the plan for `replay`, which are those without a conflict.
    pub fn mark_planned(&mut self, replay: &Replay) {
        for (position, edit) in self.edits.iter_mut().enumerate() {
            edit.is_planned = replay
                .conflicts
                .iter()
                .all(|conflict| conflict.position != position);
        }
    }

    /// Removes the planned edits of a GPU once the plan has been applied to it. Conflicting edits
    /// and later edits stay.
    pub fn forget(&mut self, uuid: &GpuUuid) {
        for edit in self.edits.iter_mut().filter(|edit| edit.is_planned) {
            edit.parts.retain(|part| part.gpu != *uuid);
        }
        self.edits.retain(|edit| !edit.parts.is_empty());
        self.undone.clear();
    }

    /// Plans the edits against the GPUs as they are now.
    pub fn replay(&self, gpus: &[Gpu]) -> Replay {
        // Try all edits together first, because they can cancel out. Removing an instance and then
        // keeping it is no conflict, even if the instance has become busy.
        let mut drafted = DraftedGpus::default();
        if self
            .edits
            .iter()
            .all(|edit| drafted.apply(edit, gpus).is_ok())
            && let Ok(plans) = drafted.plans(gpus)
        {
            return Replay {
                plans,
                conflicts: Vec::new(),
            };
        }

        // Otherwise apply them one by one, and leave out those that fail.
        let mut drafted = DraftedGpus::default();
        let mut replay = Replay::default();
        for (position, edit) in self.edits.iter().enumerate() {
            let mut next = drafted.clone();
            match next.apply(edit, gpus).and_then(|()| next.plans(gpus)) {
                Ok(plans) => {
                    drafted = next;
                    replay.plans = plans;
                }
                Err(problem) => replay.conflicts.push(Conflict {
                    position,
                    label: edit.label.clone(),
                    problem,
                }),
            }
        }
        replay
    }
}

impl Replay {
    pub fn plan_of(&self, uuid: &GpuUuid) -> Option<&GpuPlan> {
        self.plans.iter().find(|plan| plan.gpu.uuid == *uuid)
    }

    /// The GPU's layout as the draft leaves it.
    pub fn layout_of(&self, gpu: &Gpu) -> Layout {
        self.plan_of(&gpu.id.uuid)
            .map_or_else(|| gpu.layout(), |plan| plan.after.layout.clone())
    }

    /// Checks whether one more edit would work.
    pub fn admits(&self, edit: &Edit, gpus: &[Gpu]) -> Result<(), Problem> {
        let affected = self
            .plans
            .iter()
            .filter(|plan| edit.parts.iter().any(|part| part.gpu == plan.gpu.uuid));
        let mut drafted = DraftedGpus(affected.map(DraftedGpu::from).collect());
        drafted.apply(edit, gpus)?;
        drafted.plans(gpus).map(drop)
    }

    /// The request for the daemon's binding plan. It is tied to the revisions that the user saw.
    pub fn request(&self) -> PlanRequest {
        let to_request = |plan: &GpuPlan| GpuRequest {
            revision: Some(plan.revision.clone()),
            ..GpuRequest::new(&plan.gpu, DraftedGpu::from(plan).target())
        };
        PlanRequest {
            gpus: self.plans.iter().map(to_request).collect(),
            ..PlanRequest::default()
        }
    }
}
