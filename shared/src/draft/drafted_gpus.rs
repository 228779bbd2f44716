//! The state that edits give their GPUs while a draft is replayed.

use super::Edit;
use crate::{Code, Goal, Gpu, GpuPlan, GpuUuid, Layout, Mode, Problem, Target, Wanted, planner};

/// The GPUs that edits have touched so far.
#[derive(Clone, Default)]
pub(super) struct DraftedGpus(pub Vec<DraftedGpu>);

/// The mode and the instances that the edits so far ask of one GPU.
#[derive(Clone)]
pub(super) struct DraftedGpu {
    uuid: GpuUuid,
    /// `None` unless an edit sets the mode.
    mode: Option<Mode>,
    instances: Vec<Wanted>,
}

impl DraftedGpu {
    fn new(uuid: &GpuUuid, mode: Option<Mode>, layout: &Layout) -> Self {
        Self {
            uuid: uuid.clone(),
            mode,
            instances: layout.instances().iter().map(Wanted::from).collect(),
        }
    }

    pub fn target(&self) -> Target {
        Target {
            mode: self.mode,
            goal: Some(Goal::Layout {
                instances: self.instances.clone(),
            }),
        }
    }
}

impl From<&GpuPlan> for DraftedGpu {
    fn from(plan: &GpuPlan) -> Self {
        let mode = if plan.changes_mode() {
            plan.after.mig.map(|mig| mig.current)
        } else {
            None
        };
        Self::new(&plan.gpu.uuid, mode, &plan.after.layout)
    }
}

impl DraftedGpus {
    /// Applies an edit without checking that the result is legal. That is left to `plans`.
    pub fn apply(&mut self, edit: &Edit, gpus: &[Gpu]) -> Result<(), Problem> {
        for part in &edit.parts {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.id.uuid == part.gpu) else {
                return Err(Problem::new(
                    Code::NotFound,
                    "Its GPU is no longer there.",
                    "Drop the edit.",
                ));
            };
            let drafted_gpu = self.get_or_insert(gpu);
            drafted_gpu.mode = part.mode.or(drafted_gpu.mode);
            drafted_gpu.instances.retain(|instance| {
                let place = instance.place();
                let is_replaced = part.add.iter().any(|added| added.place() == place);
                !is_replaced && !part.remove.contains(&place)
            });
            drafted_gpu.instances.extend(part.add.iter().cloned());
        }
        Ok(())
    }

    /// A GPU that no edit has touched yet starts from its live layout.
    fn get_or_insert(&mut self, gpu: &Gpu) -> &mut DraftedGpu {
        match self.0.iter().position(|known| known.uuid == gpu.id.uuid) {
            Some(index) => &mut self.0[index],
            None => self
                .0
                .push_mut(DraftedGpu::new(&gpu.id.uuid, None, &gpu.layout())),
        }
    }

    /// The plan for each GPU that changes, in the order of `gpus`.
    pub fn plans(&self, gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
        let mut plans = Vec::new();
        for gpu in gpus {
            if let Some(drafted_gpu) = self
                .0
                .iter()
                .find(|drafted_gpu| drafted_gpu.uuid == gpu.id.uuid)
            {
                plans.push(planner::plan(gpu, &drafted_gpu.target())?);
            }
        }
        plans.retain(|plan| !plan.steps.is_empty());
        Ok(plans)
    }
}
