//! Someone's edits, replayed on the live layouts to give a goal.

mod drag;

use serde::{Deserialize, Serialize};

pub use drag::{DraggedInstance, DropRefusal, DropTarget};

use crate::api::{GpuRequest, PlanRequest};
use crate::{
    Code, Goal, Gpu, GpuPlan, GpuUuid, Layout, Mode, Place, Problem, Shape, Target, Wanted,
    planner, text,
};

/// One action of the user's, undone and redone as a whole. A move between GPUs has two parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub label: String,
    pub parts: Vec<Part>,
    /// Whether it is in the plan that was last asked for.
    is_planned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The GPU's UUID.
    pub gpu: GpuUuid,
    pub mode: Option<Mode>,
    pub remove: Vec<Place>,
    pub add: Vec<Wanted>,
}

impl Part {
    fn towards(uuid: &GpuUuid, drafted: &Layout, shape: &Shape) -> Self {
        let mode = shape.target().mode;
        let add = shape
            .layout
            .instances()
            .iter()
            .filter(|_| mode == Some(Mode::On))
            .map(Wanted::from)
            .collect();
        Self {
            gpu: uuid.clone(),
            mode,
            remove: drafted.places().cloned().collect(),
            add,
        }
    }
}

impl Edit {
    pub(crate) fn on(gpu: &Gpu, action: String, part: Part) -> Self {
        Self {
            label: format!("{action} on {}", gpu.id),
            parts: vec![Part {
                gpu: gpu.id.uuid.clone(),
                ..part
            }],
            is_planned: false,
        }
    }

    pub fn remove(gpu: &Gpu, place: &Place) -> Self {
        let action = format!("Remove {}", text::place(gpu.board.as_ref(), place));
        Self::on(
            gpu,
            action,
            Part {
                remove: vec![place.clone()],
                ..Part::default()
            },
        )
    }

    pub fn split(gpu: &Gpu, place: &Place, split: Vec<u8>) -> Self {
        let action = format!(
            "Split {} into {}",
            text::place(gpu.board.as_ref(), place),
            text::split(&split)
        );
        Self::on(
            gpu,
            action,
            Part {
                add: vec![Wanted::new(place.clone(), Some(split))],
                ..Part::default()
            },
        )
    }

    /// Takes back the removal of a live instance, and with it whatever was drafted in its way.
    pub fn keep(gpu: &Gpu, drafted: &Layout, place: &Place) -> Self {
        let add = gpu
            .instance(place)
            .map(|live| Wanted::from(&live.geometry()))
            .into_iter()
            .collect();
        let action = format!("Keep {}", text::place(gpu.board.as_ref(), place));
        Self::on(
            gpu,
            action,
            Part {
                mode: gpu.mode(),
                remove: drag::overlapped(gpu, drafted, place),
                add,
                ..Part::default()
            },
        )
    }

    /// Back to the mode and layout that the GPU had earlier.
    pub fn back_to(gpu: &Gpu, drafted: &Layout, shape: &Shape) -> Self {
        Self::on(
            gpu,
            "Return to an earlier layout".into(),
            Part::towards(&gpu.id.uuid, drafted, shape),
        )
    }

    /// Takes each plan's GPU to where the plan leads, whatever was drafted for it.
    pub fn following(what: &str, plans: &[GpuPlan], replay: &Replay) -> Self {
        let part = |plan: &GpuPlan| {
            let drafted = replay
                .plan_of(&plan.gpu.uuid)
                .map_or(&plan.before.layout, |drafted| &drafted.after.layout);
            Part::towards(&plan.gpu.uuid, drafted, &plan.after)
        };
        let label = format!(
            "{what} on {}",
            text::gpus(plans.iter().map(|plan| plan.gpu.index))
        );
        Self {
            label,
            parts: plans.iter().map(part).collect(),
            is_planned: false,
        }
    }

    pub fn set_mode(gpu: &Gpu, drafted: &Layout, mode: Mode) -> Self {
        let remove = if mode == Mode::Off {
            drafted.places().cloned().collect()
        } else {
            Vec::new()
        };
        Self::on(
            gpu,
            format!("Turn MIG {mode}"),
            Part {
                mode: Some(mode),
                remove,
                ..Part::default()
            },
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    edits: Vec<Edit>,
    undone: Vec<Edit>,
}

/// An edit that no longer works on the live layout. It is left out of the goal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub position: usize,
    pub label: String,
    pub problem: Problem,
}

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

    /// Undoes everything, so that a slip of the hand can be redone.
    pub fn discard(&mut self) {
        self.undone.extend(self.edits.drain(..).rev());
    }

    pub fn last(&self) -> Option<&Edit> {
        self.edits.last()
    }

    pub fn next(&self) -> Option<&Edit> {
        self.undone.last()
    }

    pub fn drop_edit(&mut self, position: usize) {
        if position < self.edits.len() {
            self.edits.remove(position);
        }
    }

    /// Notes which edits the plan for `replay` stands for.
    pub fn mark_planned(&mut self, replay: &Replay) {
        for (position, edit) in self.edits.iter_mut().enumerate() {
            edit.is_planned = replay
                .conflicts
                .iter()
                .all(|conflict| conflict.position != position);
        }
    }

    /// Forgets the planned edits of a GPU to which the plan has been applied. Conflicts and later
    /// edits stay.
    pub fn forget(&mut self, uuid: &GpuUuid) {
        self.edits
            .iter_mut()
            .filter(|edit| edit.is_planned)
            .for_each(|edit| edit.parts.retain(|part| part.gpu != *uuid));
        self.edits.retain(|edit| !edit.parts.is_empty());
        self.undone.clear();
    }

    pub fn replay(&self, gpus: &[Gpu]) -> Replay {
        // Edits can cancel out: removing an instance and keeping it again is no conflict when it
        // turns busy.
        let mut sketch = Sketch::default();
        if self
            .edits
            .iter()
            .all(|edit| sketch.take(edit, gpus).is_ok())
            && let Ok(plans) = sketch.plans(gpus)
        {
            return Replay {
                plans,
                conflicts: Vec::new(),
            };
        }
        let mut sketch = Sketch::default();
        let mut replay = Replay::default();
        for (position, edit) in self.edits.iter().enumerate() {
            let mut next = sketch.clone();
            match next.take(edit, gpus).and_then(|()| next.plans(gpus)) {
                Ok(plans) => (sketch, replay.plans) = (next, plans),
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

    /// Whether one more edit would work.
    pub fn admits(&self, edit: &Edit, gpus: &[Gpu]) -> Result<(), Problem> {
        let concerned = self
            .plans
            .iter()
            .filter(|plan| edit.parts.iter().any(|part| part.gpu == plan.gpu.uuid));
        let mut sketch = Sketch(concerned.map(Outline::from).collect());
        sketch.take(edit, gpus)?;
        sketch.plans(gpus).map(drop)
    }

    /// Asks the daemon for the plan that counts, tied to the revisions that the user was looking
    /// at.
    pub fn request(&self) -> PlanRequest {
        let ask = |plan: &GpuPlan| GpuRequest {
            revision: Some(plan.revision.clone()),
            ..GpuRequest::new(&plan.gpu, Outline::from(plan).target())
        };
        PlanRequest {
            gpus: self.plans.iter().map(ask).collect(),
            ..PlanRequest::default()
        }
    }
}

/// The GPUs that edits have touched so far.
#[derive(Clone, Default)]
struct Sketch(Vec<Outline>);

#[derive(Clone)]
struct Outline {
    uuid: GpuUuid,
    mode: Option<Mode>,
    instances: Vec<Wanted>,
}

impl Outline {
    fn new(uuid: &GpuUuid, mode: Option<Mode>, layout: &Layout) -> Self {
        Self {
            uuid: uuid.clone(),
            mode,
            instances: layout.instances().iter().map(Wanted::from).collect(),
        }
    }

    fn target(&self) -> Target {
        Target {
            mode: self.mode,
            goal: Some(Goal::Layout {
                instances: self.instances.clone(),
            }),
        }
    }
}

impl From<&GpuPlan> for Outline {
    fn from(plan: &GpuPlan) -> Self {
        let mode = plan
            .after
            .mig
            .filter(|_| plan.changes_mode())
            .map(|mig| mig.current);
        Self::new(&plan.gpu.uuid, mode, &plan.after.layout)
    }
}

impl Sketch {
    fn take(&mut self, edit: &Edit, gpus: &[Gpu]) -> Result<(), Problem> {
        for part in &edit.parts {
            let gpu = gpus.iter().find(|gpu| gpu.id.uuid == part.gpu);
            let gpu = gpu.ok_or_else(|| {
                Problem::new(
                    Code::NotFound,
                    "Its GPU is no longer there.",
                    "Drop the edit.",
                )
            })?;
            let position = self
                .0
                .iter()
                .position(|outline| outline.uuid == part.gpu)
                .unwrap_or_else(|| {
                    self.0.push(Outline::new(&part.gpu, None, &gpu.layout()));
                    self.0.len() - 1
                });
            let outline = &mut self.0[position];
            outline.mode = part.mode.or(outline.mode);
            let goes = |place: Place| {
                part.remove.contains(&place) || part.add.iter().any(|added| added.place() == place)
            };
            outline.instances.retain(|instance| !goes(instance.place()));
            outline.instances.extend(part.add.iter().cloned());
        }
        Ok(())
    }

    fn plans(&self, gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
        let mut plans = Vec::new();
        for gpu in gpus {
            if let Some(outline) = self.0.iter().find(|outline| outline.uuid == gpu.id.uuid) {
                plans.push(planner::plan(gpu, &outline.target())?);
            }
        }
        plans.retain(|plan| !plan.steps.is_empty());
        Ok(plans)
    }
}
