//! Where the driver puts new instances and compute instances, and which ids it gives them.

use crate::boards::{ComputeProfile, Profile};
use crate::code::{self, Code};
use crate::{Gpu, Instance, Machine};

/// The placement units that an instance covers, or the slots that a compute instance covers.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    size: u32,
}

impl Span {
    fn new(start: u32, size: u32) -> Self {
        Self { start, size }
    }

    fn overlaps(self, other: Self) -> bool {
        self.start < other.start + other.size && other.start < self.start + self.size
    }
}

impl Machine {
    /// How many more instances of a profile would fit on the GPU.
    pub fn remaining_capacity(&self, gpu: &Gpu, profile: &Profile) -> u32 {
        let mut trial = gpu.clone();
        for &start in &profile.placements.starts {
            if self.has_room(&trial, profile, start) {
                trial.instances.push(Instance {
                    id: 0,
                    profile_id: profile.id,
                    start,
                    compute: Vec::new(),
                    serial: 0,
                });
            }
        }
        (trial.instances.len() - gpu.instances.len()) as u32
    }

    /// Whether the driver would create an instance of `profile` at `start`.
    pub(crate) fn has_room(&self, gpu: &Gpu, profile: &Profile, start: u32) -> bool {
        let span = Span::new(start, profile.placements.size);
        let overlaps = gpu.instances.iter().any(|other| {
            span.overlaps(Span::new(
                other.start,
                gpu.profile_of(other).placements.size,
            ))
        });
        let same_profile = gpu
            .instances
            .iter()
            .filter(|other| other.profile_id == profile.id)
            .count();
        (!overlaps || self.quirks.allows_overlap)
            && same_profile < profile.max_instances as usize
            && has_engines_for(gpu, profile)
    }

    /// The start for a new instance: the requested one, or else the one that the driver prefers.
    pub(crate) fn instance_start(
        &self,
        gpu: &Gpu,
        profile: &Profile,
        requested: Option<u32>,
    ) -> Result<u32, Code> {
        let mut starts = starts_to_try(&profile.placements.starts, requested)?;
        // A real driver was seen to place seven 1g instances in the order 6, 4, 5, 0, 1, 2, 3.
        starts.sort_by_key(|&start| (start != 6, start < 4, start));
        starts
            .into_iter()
            .find(|&start| self.has_room(gpu, profile, start))
            .ok_or(code::INSUFFICIENT_RESOURCES)
    }
}

fn has_engines_for(gpu: &Gpu, profile: &Profile) -> bool {
    // Profile 0 covers the whole GPU, so it has all the engines.
    let available = gpu
        .board()
        .profile(0)
        .map(Profile::engines)
        .unwrap_or_default();
    (0..available.len()).all(|kind| {
        let used: u32 = gpu
            .instances
            .iter()
            .map(|instance| gpu.profile_of(instance).engines()[kind])
            .sum();
        used + profile.engines()[kind] <= available[kind]
    })
}

/// The id for a new instance, which follows from its size and its position. GPUs with an odd index
/// number their two halves in the opposite order.
pub(crate) fn instance_id(gpu: &Gpu, gpu_index: usize, profile: &Profile, start: u32) -> u32 {
    let units = gpu.board().placement_units;
    let instances_per_gpu = units / profile.placements.size;
    let position = if gpu_index.is_multiple_of(2) {
        start
    } else {
        (start + units / 2) % units
    };
    let preferred = instances_per_gpu - 1 + position / profile.placements.size;
    (preferred..u32::MAX)
        .find(|&id| gpu.instance(id).is_err())
        .unwrap_or(preferred)
}

/// The start for a new compute instance: the requested one, or else the one that keeps the most
/// other placements free.
pub(crate) fn compute_start(
    instance: &Instance,
    profiles: &[ComputeProfile],
    profile_id: u32,
    requested: Option<u32>,
) -> Result<u32, Code> {
    let profile_of = |id: u32| profiles.iter().find(|profile| profile.id == id);
    let wanted = profile_of(profile_id).ok_or(code::INVALID_ARGUMENT)?;
    let starts = starts_to_try(&wanted.placements.starts, requested)?;
    let same_profile = instance
        .compute
        .iter()
        .filter(|compute| compute.profile_id == profile_id)
        .count();
    if same_profile >= wanted.max_instances as usize {
        return Err(code::INSUFFICIENT_RESOURCES);
    }

    let taken: Vec<Span> = instance
        .compute
        .iter()
        .filter_map(|compute| {
            let profile = profile_of(compute.profile_id)?;
            Some(Span::new(compute.start, profile.placements.size))
        })
        .collect();
    let is_free = |span: Span| !taken.iter().any(|other| other.overlaps(span));
    let mut free_placements = Vec::new();
    for profile in profiles {
        let placements = &profile.placements;
        let spans = placements
            .starts
            .iter()
            .map(|&start| Span::new(start, placements.size));
        free_placements.extend(spans.filter(|&span| is_free(span)));
    }
    let placements_lost = |span: Span| {
        free_placements
            .iter()
            .filter(|free| free.overlaps(span))
            .count()
    };
    starts
        .into_iter()
        .map(|start| Span::new(start, wanted.placements.size))
        .filter(|&span| is_free(span))
        .min_by_key(|&span| placements_lost(span))
        .map(|span| span.start)
        .ok_or(code::INSUFFICIENT_RESOURCES)
}

fn starts_to_try(legal: &[u32], requested: Option<u32>) -> Result<Vec<u32>, Code> {
    match requested {
        None => Ok(legal.to_vec()),
        Some(start) if legal.contains(&start) => Ok(vec![start]),
        Some(_) => Err(code::INVALID_ARGUMENT),
    }
}
