//! Drafts: a user's edits that have not been applied yet. They are replayed on the live layouts to
//! give a plan.

mod drafted_gpus;
mod drag;
mod edit;
mod gpu_edit;
mod moves;

use serde::{Deserialize, Serialize};

pub use drag::{DraggedInstance, DropRefusal, DropTarget};
pub use edit::Edit;
pub use gpu_edit::{GpuEdit, KnownInstance};
pub use moves::{Move, order_moves};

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
    pub moves: Vec<Move>,
    pub conflicts: Vec<Conflict>,
}

impl Draft {
    /// Adds an edit, which remembers the instances of `gpus` that it is made on. An edit that
    /// changes nothing is dropped, and so are earlier ones that it cancels out. Returns whether the
    /// draft has changed.
    pub fn push(&mut self, edit: Edit, gpus: &[Gpu]) -> bool {
        let edit = self.replay(gpus).bind(edit, gpus);
        if edit.parts.is_empty() {
            return false;
        }
        let touched: Vec<GpuUuid> = edit.parts.iter().map(|part| part.gpu.clone()).collect();
        self.edits.push(edit);
        self.undone.clear();

        self.drop_cancelled_out(touched, gpus);
        true
    }

    /// Drops the edits of those `candidates` that the draft leaves as they are.
    fn drop_cancelled_out(&mut self, mut candidates: Vec<GpuUuid>, gpus: &[Gpu]) {
        let replay = self.replay(gpus);
        candidates.retain(|uuid| replay.plan_of(uuid).is_none());
        // A move stays or goes as a whole. Half of one would destroy its instance for nothing.
        while let Some(moved) = replay
            .moves
            .iter()
            .find(|moved| candidates.contains(&moved.from) != candidates.contains(&moved.to))
        {
            candidates.retain(|uuid| !moved.involves(uuid));
        }
        for (position, edit) in self.edits.iter_mut().enumerate() {
            if !replay.has_conflict_at(position) {
                edit.parts.retain(|part| !candidates.contains(&part.gpu));
            }
        }
        self.drop_empty_edits();
    }

    /// Takes back a drafted change of a GPU's mode, with the later edits of that GPU.
    pub fn take_back_mode(&mut self, uuid: &GpuUuid) {
        let sets_mode = |part: &GpuEdit| part.gpu == *uuid && part.mode.is_some();
        let Some(first) = self
            .edits
            .iter()
            .position(|edit| edit.parts.iter().any(sets_mode))
        else {
            return;
        };
        let mut later = self.edits.split_off(first);
        // A move goes as a whole.
        later.retain(|edit| {
            edit.between_gpus
                .as_ref()
                .is_none_or(|moved| !moved.involves(uuid))
        });
        for edit in &mut later {
            edit.parts.retain(|part| part.gpu != *uuid);
        }
        self.edits.append(&mut later);
        self.drop_empty_edits();
        self.undone.clear();
    }

    fn drop_empty_edits(&mut self) {
        self.edits.retain(|edit| !edit.parts.is_empty());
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
            edit.is_planned = !replay.has_conflict_at(position);
        }
    }

    /// Notes that the plan that was last requested has none of these edits.
    pub fn unmark_planned(&mut self) {
        for edit in &mut self.edits {
            edit.is_planned = false;
        }
    }

    /// Removes all planned edits, once the whole plan has been applied or queued.
    pub fn forget_planned(&mut self) {
        self.edits.retain(|edit| !edit.is_planned);
        self.undone.clear();
    }

    /// Removes the planned edits of a GPU once the plan has been applied to it. Conflicting edits
    /// and later edits stay.
    pub fn forget(&mut self, uuid: &GpuUuid) {
        for edit in self.edits.iter_mut().filter(|edit| edit.is_planned) {
            edit.parts.retain(|part| part.gpu != *uuid);
            edit.between_gpus.take_if(|moved| moved.to == *uuid);
        }
        self.drop_empty_edits();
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
                moves: drafted.moves,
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
        replay.moves = drafted.moves;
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

    fn has_conflict_at(&self, position: usize) -> bool {
        self.conflicts
            .iter()
            .any(|conflict| conflict.position == position)
    }

    /// The drafted state of the GPUs that an edit depends on.
    fn drafted_for(&self, edit: &Edit) -> DraftedGpus {
        // The order of a move depends on the moves between other GPUs too.
        let is_needed = |plan: &&GpuPlan| {
            let has_moves = edit.between_gpus.is_some() && !self.moves.is_empty();
            has_moves || edit.parts.iter().any(|part| part.gpu == plan.gpu.uuid)
        };
        DraftedGpus {
            gpus: self
                .plans
                .iter()
                .filter(is_needed)
                .map(DraftedGpu::from)
                .collect(),
            moves: self.moves.clone(),
        }
    }

    /// Ties an edit to the instances that it is made on, and leaves out what changes nothing.
    fn bind(&self, mut edit: Edit, gpus: &[Gpu]) -> Edit {
        let mut drafted = self.drafted_for(&edit);
        for part in &mut edit.parts {
            if let Some(gpu) = gpus.iter().find(|gpu| gpu.id.uuid == part.gpu) {
                *part = std::mem::take(part).bound_to(gpu, drafted.get_or_insert(gpu));
            }
        }
        edit.parts.retain(|part| !part.is_empty());
        edit
    }

    /// Checks whether one more edit would work.
    pub fn admits(&self, edit: &Edit, gpus: &[Gpu]) -> Result<(), Problem> {
        let mut drafted = self.drafted_for(edit);
        drafted.apply(&self.bind(edit.clone(), gpus), gpus)?;
        drafted.plans(gpus).map(drop)
    }

    /// What the draft does to each GPU, as edits that can be queued. `gpus` are those that it was
    /// replayed on.
    pub fn edits(&self, gpus: &[Gpu]) -> Vec<GpuEdit> {
        gpus.iter()
            .filter_map(|gpu| Some(GpuEdit::of_plan(self.plan_of(&gpu.id.uuid)?, gpu)))
            .collect()
    }

    /// The request for the daemon's binding plan. It is tied to the revisions that the user saw.
    pub fn request(&self) -> PlanRequest {
        let to_request = |plan: &GpuPlan| GpuRequest {
            revision: Some(plan.revision.clone()),
            ..GpuRequest::new(&plan.gpu, DraftedGpu::from(plan).target())
        };
        PlanRequest {
            gpus: self.plans.iter().map(to_request).collect(),
            moves: self.moves.clone(),
            ..PlanRequest::default()
        }
    }
}
