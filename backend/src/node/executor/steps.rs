//! Performing and undoing one step. An undo goes by what is on the GPU, not by what was reported.
//! So it can be repeated, and it works after a crash as well as after a failure.

use migdeck_shared::{Instance, Layout, Mig, Problem, Shape, Step, planner, rules};

use super::checks;
use super::locked_gpu::{LockedGpu, has_compute, no_such_split};
use crate::store::UndoInfo;

impl LockedGpu<'_> {
    pub fn perform(&mut self, step: &Step) -> Result<(), Problem> {
        match step {
            Step::SetMode { mode } | Step::CancelPendingMode { mode } => self.set_mode(*mode),
            Step::Destroy { instance } => self.destroy_instance(&instance.place),
            Step::DestroyCompute { place, compute } => self.destroy_compute(place, *compute),
            Step::CreateCompute { place, compute } => self.create_compute(place, *compute, None),
            Step::Create { instance } => {
                self.create_instance(&instance.place)?;
                for compute in self.with_driver_placements(instance)?.compute {
                    self.create_compute(&instance.place, compute, None)?;
                }
                Ok(())
            }
        }
    }

    /// The plan had to assume where compute instances can go. Now that the instance exists, the
    /// driver's list of placements decides.
    fn with_driver_placements(&self, planned: &Instance) -> Result<Instance, Problem> {
        let board = self.gpu.board.as_ref().ok_or_else(checks::stale)?;
        let layout = Layout::from(vec![planned.clone()]);
        if rules::check(board, &layout, &self.gpu.instances).is_empty() {
            return Ok(planned.clone());
        }
        let split = planned.split();
        planner::arrange(&self.gpu, &planned.place, &split)
            .ok_or_else(|| no_such_split(&planned.place, &split))
    }

    /// Undoes as much of a step as was done. If something has become held meanwhile, it is left
    /// alone and is the error.
    pub fn undo(&mut self, step: &Step, before: &Shape, undo: &UndoInfo) -> Result<(), Problem> {
        self.read()?;
        match step {
            Step::SetMode { .. } => self.undo_mode(before.mig),
            // Not undone: migdeck makes a mode pending only when someone asks for that mode.
            Step::CancelPendingMode { .. } => Ok(()),
            Step::Create { instance } if self.gpu.instance(&instance.place).is_some() => {
                self.destroy_instance(&instance.place)
            }
            Step::CreateCompute { place, compute } if has_compute(&self.gpu, place, *compute) => {
                self.destroy_compute(place, *compute)
            }
            Step::Create { .. } | Step::CreateCompute { .. } => Ok(()),
            Step::Destroy { instance } => self.recreate(instance, undo),
            Step::DestroyCompute { place, compute } => {
                let instance = Instance {
                    place: place.clone(),
                    compute: vec![*compute],
                };
                self.recreate(&instance, undo)
            }
        }
    }

    fn undo_mode(&mut self, before: Option<Mig>) -> Result<(), Problem> {
        let Some(before) = before else {
            return Ok(());
        };
        if self.gpu.mig == Some(before) || self.gpu.mig == Some(Mig::settled(before.current)) {
            return Ok(());
        }
        self.set_mode(before.current)
    }

    /// Creates whatever is missing of `instance`. Compute instances come back in the order of their
    /// old ids, which gives them the best chance of getting their old UUIDs.
    fn recreate(&mut self, instance: &Instance, undo: &UndoInfo) -> Result<(), Problem> {
        let place = &instance.place;
        if self.gpu.instance(place).is_none() {
            self.create_instance(place)?;
        }
        let mut missing = Vec::new();
        for &compute in &instance.compute {
            if !has_compute(&self.gpu, place, compute) {
                missing.push((undo.ids(&self.gpu.id.uuid, place, compute), compute));
            }
        }
        missing.sort();
        for (old_ids, compute) in missing {
            let profile_id = old_ids.map(|(_, profile_id)| profile_id);
            self.create_compute(place, compute, profile_id)?;
        }
        Ok(())
    }
}
