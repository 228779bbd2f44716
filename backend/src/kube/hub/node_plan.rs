//! Planning the smallest change that gives one node the idle instances that its pods need.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use migdeck_shared::consumers::kubernetes_resource;
use migdeck_shared::fleet::Geometry;
use migdeck_shared::{Goal, Gpu, GpuPlan, LiveInstance, names, planner};

use crate::kube::resources::{Amounts, ONE};

/// The size of a change. Destroying fewer instances matters more than taking fewer steps.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    destroys: usize,
    steps: usize,
}

impl Cost {
    fn of(plan: &GpuPlan) -> Self {
        Self {
            destroys: plan.steps.iter().filter(|step| step.destroys()).count(),
            steps: plan.steps.len(),
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    fn plus(self, other: Self) -> Self {
        Self {
            destroys: self.destroys + other.destroys,
            steps: self.steps + other.steps,
        }
    }

    fn saturating_sub(self, other: Self) -> Self {
        Self {
            destroys: self.destroys.saturating_sub(other.destroys),
            steps: self.steps.saturating_sub(other.steps),
        }
    }
}

/// The instances that have been reserved on one node in this round, and the plans that provide
/// them.
#[derive(Clone)]
pub struct NodePlan<'a> {
    geometry: &'a Geometry,
    /// By the GPU's position in the geometry.
    gpus: BTreeMap<usize, GpuReservation>,
}

#[derive(Clone)]
struct GpuReservation {
    /// The profile of each instance that must be idle on the GPU.
    profiles: Vec<String>,
    plan: GpuPlan,
}

/// One way to reserve one more instance.
struct Choice {
    position: usize,
    reservation: GpuReservation,
    added_cost: Cost,
}

impl<'a> NodePlan<'a> {
    /// `requested` is what the node's pods request. A pod that was just bound doesn't show as a
    /// hold yet, but it is about to take an idle instance, so one is reserved for it.
    pub fn new(geometry: &'a Geometry, requested: &Amounts) -> Self {
        let mut plan = Self {
            geometry,
            gpus: BTreeMap::new(),
        };
        for (resource, amount) in requested {
            let Some(profile) = profile_for(geometry, resource) else {
                continue;
            };
            let instances = geometry.gpus.iter().flat_map(|gpu| &gpu.instances);
            let existing = instances.filter(|instance| instance.place.profile == profile);
            let held = existing.clone().filter(|it| it.state.is_held()).count();
            let needed = existing.count().min((amount / ONE) as usize);
            for _ in held..needed {
                plan.reserve(profile);
            }
        }
        plan
    }

    /// A copy that also reserves an instance for each of `resources`, and the cost that this adds.
    /// Returns `None` if they don't all fit.
    pub fn with(&self, resources: &[&str]) -> Option<(Self, Cost)> {
        let mut extended = self.clone();
        let mut added_cost = Cost::default();
        // The names are sorted, so this places the largest profiles first.
        for resource in resources.iter().rev() {
            let profile = profile_for(self.geometry, resource)?;
            added_cost = added_cost.plus(extended.reserve(profile)?);
        }
        Some((extended, added_cost))
    }

    /// The plans of the GPUs that have to change.
    pub fn into_changes(self) -> Vec<GpuPlan> {
        let plans = self.gpus.into_values().map(|reservation| reservation.plan);
        plans.filter(|plan| !plan.steps.is_empty()).collect()
    }

    /// Reserves an instance on the GPU where that adds the least cost, and returns that cost.
    fn reserve(&mut self, profile: &str) -> Option<Cost> {
        let fits = self.geometry.fits(profile);
        let choices = fits.iter().filter_map(|fit| self.try_gpu(fit.gpu, profile));
        // Among equals the fullest GPU is taken, which keeps the others free for large instances.
        let best = choices.min_by_key(|choice| {
            let GpuReservation { profiles, plan } = &choice.reservation;
            (
                choice.added_cost,
                Reverse(plan.holds.len() + profiles.len()),
            )
        })?;
        self.gpus.insert(best.position, best.reservation);
        Some(best.added_cost)
    }

    fn try_gpu(&self, index: u32, profile: &str) -> Option<Choice> {
        let position = self
            .geometry
            .gpus
            .iter()
            .position(|gpu| gpu.index == index)?;
        let gpu = &self.geometry.gpus[position];
        let earlier = self.gpus.get(&position);
        let earlier_cost = earlier.map(|it| Cost::of(&it.plan)).unwrap_or_default();
        let mut profiles = earlier.map(|it| it.profiles.clone()).unwrap_or_default();
        profiles.push(profile.to_owned());

        let plan = smallest_change(&self.geometry.gpu(gpu), &profiles)?;
        if gpu.read_only && !plan.steps.is_empty() {
            return None;
        }
        Some(Choice {
            position,
            added_cost: Cost::of(&plan).saturating_sub(earlier_cost),
            reservation: GpuReservation { profiles, plan },
        })
    }
}

/// The node's profile that a resource such as `nvidia.com/mig-1g.5gb` stands for.
pub fn profile_for<'a>(geometry: &'a Geometry, resource: &str) -> Option<&'a str> {
    geometry
        .boards
        .iter()
        .flat_map(|board| &board.profiles)
        .map(|profile| profile.name.as_str())
        .find(|name| kubernetes_resource(name) == resource)
}

/// Plans the held instances and the wanted ones, and keeps each idle instance that can stay.
fn smallest_change(gpu: &Gpu, wanted: &[String]) -> Option<GpuPlan> {
    let (held, idle): (Vec<_>, Vec<_>) = gpu
        .instances
        .iter()
        .partition(|instance| instance.state().is_held());
    let mut devices: Vec<String> = held.into_iter().flat_map(device_profiles).collect();
    devices.extend_from_slice(wanted);
    let mut best = plan_devices(gpu, &devices)?;
    for instance in idle {
        let with_instance = [devices.clone(), device_profiles(instance)].concat();
        if let Some(plan) = plan_devices(gpu, &with_instance)
            && plan.steps.len() < best.steps.len()
        {
            devices = with_instance;
            best = plan;
        }
    }
    Some(best)
}

/// The profile of each of its compute instances.
fn device_profiles(instance: &LiveInstance) -> Vec<String> {
    instance
        .compute
        .iter()
        .map(|compute| names::of_compute(&instance.place.profile, compute.geometry.slices))
        .collect()
}

fn plan_devices(gpu: &Gpu, profiles: &[String]) -> Option<GpuPlan> {
    let mut counts = BTreeMap::new();
    for profile in profiles {
        *counts.entry(profile.clone()).or_default() += 1;
    }
    planner::plan(gpu, &Goal::Counts { counts }.into()).ok()
}
