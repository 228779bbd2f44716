//! Leases on the compute instances of a split instance. They are never created for a request.

use super::mig_gpu::MigGpu;
use super::name_match::NameMatch;
use super::{Allocator, Grant, Request, SharingMode, Size};
use crate::{ComputeInstance, Gpu, Hold, LiveCompute, LiveInstance, Place};

impl Allocator<'_> {
    /// Allocates an idle compute instance, if the request names one, such as `1c.3g.20gb`. An
    /// instance that is partly in use is preferred, so that the others can stay idle.
    pub(super) fn allocate_compute(
        &mut self,
        request: &Request,
        matching: NameMatch,
    ) -> Option<Grant> {
        let Size::Profile(name) = &request.size else {
            return None;
        };
        let mut choices = Vec::new();
        for (position, mig_gpu) in self.mig_gpus.iter().enumerate() {
            for (live, compute) in mig_gpu.free_compute(name, matching) {
                choices.push((!mig_gpu.is_in_use(live), position, &live.place, compute));
            }
        }
        let (is_first_use, position, place, compute) = choices.into_iter().min()?;
        let mig_gpu = &mut self.mig_gpus[position];
        if is_first_use {
            mig_gpu.allocate(mig_gpu.placement_of(place)?);
        }
        mig_gpu.allocated_compute.push((place.clone(), compute));
        Some(Grant {
            gpu: mig_gpu.gpu.id.clone(),
            place: Some(place.clone()),
            compute: Some(compute),
            way: SharingMode::Instance,
            memory_mib: mig_gpu.gpu.memory_of(Some(place))?,
            sm_percent: None,
        })
    }
}

impl<'a> MigGpu<'a> {
    fn free_compute(
        &self,
        name: &str,
        matching: NameMatch,
    ) -> Vec<(&'a LiveInstance, ComputeInstance)> {
        let mut free = Vec::new();
        let Some(wanted) = matching.resolve(self.board, name) else {
            return free;
        };
        if wanted.compute == wanted.profile.compute_slices {
            return free;
        }
        for live in &self.gpu.instances {
            if live.place.profile != wanted.profile.name || !self.is_available(live) {
                continue;
            }
            for compute in &live.compute {
                if compute.geometry.slices == wanted.compute && self.is_idle(live, compute) {
                    free.push((live, compute.geometry));
                }
            }
        }
        free
    }

    /// Whether the instance is already counted in `usage`.
    fn is_in_use(&self, live: &LiveInstance) -> bool {
        let mut allocated = self.allocated_compute.iter();
        (self.counts_holds && live.state().is_held())
            || allocated.any(|(place, _)| *place == live.place)
    }

    /// False if the instance's space is reserved, or was allocated to a new instance.
    fn is_available(&self, live: &LiveInstance) -> bool {
        self.placement_of(&live.place).is_some_and(|placement| {
            placement.mask() & self.reserved == 0
                && (self.is_in_use(live) || self.is_free(placement))
        })
    }

    fn is_idle(&self, live: &LiveInstance, compute: &LiveCompute) -> bool {
        let is_held = !live.holds.is_empty() || !compute.holds.is_empty();
        let is_allocated = self
            .allocated_compute
            .contains(&(live.place.clone(), compute.geometry));
        !(is_allocated || (self.counts_holds && is_held)) && compute.uuid.is_some()
    }
}

impl Gpu {
    pub fn compute_instance(
        &self,
        place: &Place,
        geometry: ComputeInstance,
    ) -> Option<&LiveCompute> {
        self.instance(place)?.compute_at(geometry)
    }
}

impl Grant {
    /// The UUID of the granted device, if it exists on `gpu`.
    pub fn device<'a>(&self, gpu: &'a Gpu) -> Option<&'a str> {
        match (&self.place, self.compute) {
            (Some(place), Some(geometry)) => gpu.compute_instance(place, geometry)?.uuid.as_deref(),
            (place, _) => gpu.device(place.as_ref()),
        }
    }

    /// The holds on the granted device. Those on other compute instances don't count.
    pub fn holds(&self, gpu: &Gpu) -> Vec<Hold> {
        let mut holds = gpu.all_holds();
        holds.retain(|held| held.place.is_none() || held.place == self.place);
        if self.compute.is_some() {
            holds.retain(|held| held.compute.is_none() || held.compute == self.compute);
        }
        holds.into_iter().map(|held| held.hold).collect()
    }
}
