//! Doing and undoing one step. An undo goes by what stands, not by what was reported, so it can be repeated, and
//! serves after a crash as well as after a failure.

use migdeck_shared::{Instance, Layout, Mig, Problem, Shape, Step, planner, rules};

use super::checks;
use super::locked_gpu::LockedGpu;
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
                self.placed_by_driver(instance)?
                    .compute
                    .into_iter()
                    .try_for_each(|compute| self.create_compute(&instance.place, compute, None))
            }
        }
    }

    /// The plan had to assume where compute instances may go. Now that the instance exists, the driver's list decides.
    fn placed_by_driver(&self, planned: &Instance) -> Result<Instance, Problem> {
        let board = self.gpu.board.as_ref().ok_or_else(checks::stale)?;
        if rules::check(
            board,
            &Layout::from(vec![planned.clone()]),
            &self.gpu.instances,
        )
        .is_empty()
        {
            return Ok(planned.clone());
        }
        planner::arrange(&self.gpu, &planned.place, &planned.split())
            .ok_or_else(|| self.no_such_split(&planned.place, &planned.split()))
    }

    /// Takes back as much of a step as was done. Whatever has become held is left alone, and is the error.
    pub fn undo(&mut self, step: &Step, before: &Shape, found: &UndoInfo) -> Result<(), Problem> {
        self.read()?;
        let live = step.place().and_then(|place| self.gpu.instance(place));
        match step {
            Step::SetMode { .. } => match before.mig {
                Some(Mig { current, .. })
                    if self.gpu.mig != before.mig
                        && self.gpu.mig != Some(Mig::settled(current)) =>
                {
                    self.set_mode(current)
                }
                _ => Ok(()),
            },
            // A mode is armed only when someone asks for it.
            Step::CancelPendingMode { .. } => Ok(()),
            Step::Create { instance } if live.is_some() => self.destroy_instance(&instance.place),
            Step::CreateCompute { place, compute }
                if live.is_some_and(|live| live.compute_at(*compute).is_some()) =>
            {
                self.destroy_compute(place, *compute)
            }
            Step::Create { .. } | Step::CreateCompute { .. } => Ok(()),
            Step::Destroy { instance } => self.bring_back(instance, found),
            Step::DestroyCompute { place, compute } => self.bring_back(
                &Instance {
                    place: place.clone(),
                    compute: vec![*compute],
                },
                found,
            ),
        }
    }

    /// Compute instances return in the order of their old ids, which gives them the best chance of their old UUIDs.
    fn bring_back(&mut self, instance: &Instance, found: &UndoInfo) -> Result<(), Problem> {
        let place = &instance.place;
        if self.gpu.instance(place).is_none() {
            self.create_instance(place)?;
        }
        let is_missing = |compute: &&_| {
            self.gpu
                .instance(place)
                .is_none_or(|live| live.compute_at(**compute).is_none())
        };
        let mut missing: Vec<_> = instance
            .compute
            .iter()
            .filter(is_missing)
            .map(|&compute| (found.ids(&self.gpu.id.uuid, place, compute), compute))
            .collect();
        missing.sort();
        missing.into_iter().try_for_each(|(ids, compute)| {
            self.create_compute(place, compute, ids.map(|(_, profile_id)| profile_id))
        })
    }
}
