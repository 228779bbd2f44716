//! The driver's changing calls.

use serde::{Deserialize, Serialize};

use crate::boards::{Architecture, ComputeProfile, Profile};
use crate::code::{self, Code};
use crate::machine::uuid;
use crate::{Compute, Gpu, Instance, Job, JobKind, Machine, Privilege};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    SetMode {
        on: bool,
    },
    /// Without a start, the driver chooses one.
    CreateInstance {
        profile_id: u32,
        start: Option<u32>,
    },
    DestroyInstance {
        instance: u32,
    },
    CreateCompute {
        instance: u32,
        profile_id: u32,
        start: Option<u32>,
    },
    DestroyCompute {
        instance: u32,
        compute: u32,
    },
}

/// The id of what was created, or a mode change's activation status. Zero for a destroy.
pub type Done = u32;

impl Call {
    pub fn name(self) -> &'static str {
        match self {
            Self::SetMode { .. } => "set_mode",
            Self::CreateInstance { .. } => "create_instance",
            Self::DestroyInstance { .. } => "destroy_instance",
            Self::CreateCompute { .. } => "create_compute",
            Self::DestroyCompute { .. } => "destroy_compute",
        }
    }

    /// The id of the existing instance that the call names.
    pub fn instance(self) -> Option<u32> {
        match self {
            Self::SetMode { .. } | Self::CreateInstance { .. } => None,
            Self::DestroyInstance { instance }
            | Self::CreateCompute { instance, .. }
            | Self::DestroyCompute { instance, .. } => Some(instance),
        }
    }
}

impl Machine {
    /// Carries out a call at once, without faults. `others_attached` says whether another client has the driver open.
    pub fn call(&mut self, index: usize, call: Call, others_attached: bool) -> Result<Done, Code> {
        let gpu = self.gpu(index)?;
        if !gpu.has_mig() || (!gpu.mig && !matches!(call, Call::SetMode { .. })) {
            return Err(code::NOT_SUPPORTED);
        }
        let is_mode_change = matches!(call, Call::SetMode { .. });
        self.require(if is_mode_change {
            Privilege::Config
        } else {
            Privilege::Instances
        })?;
        let done = match call {
            Call::SetMode { on } => self.set_mode(index, on, others_attached),
            Call::CreateInstance { profile_id, start } => {
                self.create_instance(index, profile_id, start)
            }
            Call::CreateCompute {
                instance,
                profile_id,
                start,
            } => self.create_compute(index, instance, profile_id, start),
            Call::DestroyInstance { instance } => destroy_instance(&mut self.gpus[index], instance),
            Call::DestroyCompute { instance, compute } => {
                destroy_compute(&mut self.gpus[index], instance, compute)
            }
        }?;
        self.generation += 1;
        Ok(done)
    }

    fn set_mode(&mut self, index: usize, on: bool, others_attached: bool) -> Result<Done, Code> {
        let gpu = &mut self.gpus[index];
        if on == gpu.mig {
            if !self.quirks.sticky_pending_mode {
                gpu.pending_mig = on;
            }
            return Ok(code::SUCCESS);
        }
        if !gpu.instances.is_empty() {
            return Err(code::IN_USE);
        }
        gpu.pending_mig = on;
        let resets = gpu.board().architecture == Architecture::Ampere;
        let has_work = gpu.jobs.iter().any(|job| job.kind != JobKind::Attached);
        let lets_go = |job: &Job| is_persistenced(job) && !self.quirks.no_persistenced_socket;
        let blocks_reset =
            others_attached || self.quirks.drm_loaded || !gpu.jobs.iter().all(lets_go);
        if has_work || (resets && blocks_reset) {
            return Ok(code::IN_USE);
        }
        if resets && self.quirks.no_reset {
            return Ok(code::RESET_REQUIRED);
        }
        gpu.mig = on;
        Ok(code::SUCCESS)
    }

    /// How many more instances of a profile the GPU would take.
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

    pub(crate) fn has_room(&self, gpu: &Gpu, profile: &Profile, start: u32) -> bool {
        let standing = || {
            gpu.instances
                .iter()
                .map(|instance| (instance.start, gpu.profile_of(instance)))
        };
        let whole = gpu
            .board()
            .profile(0)
            .map(Profile::engines)
            .unwrap_or_default();
        let is_free = standing().all(|(at, other)| {
            apart(
                (at, other.placements.size),
                (start, profile.placements.size),
            )
        });
        (is_free || self.quirks.allows_overlap)
            && standing()
                .filter(|(_, other)| other.id == profile.id)
                .count()
                < profile.max_instances as usize
            && (0..whole.len()).all(|e| {
                standing().map(|(_, other)| other.engines()[e]).sum::<u32>() + profile.engines()[e]
                    <= whole[e]
            })
    }

    fn create_instance(
        &mut self,
        index: usize,
        profile_id: u32,
        start: Option<u32>,
    ) -> Result<Done, Code> {
        let gpu = &self.gpus[index];
        let profile = gpu
            .board()
            .profile(profile_id)
            .ok_or(code::INVALID_ARGUMENT)?;
        let mut starts = candidates(&profile.placements.starts, start)?;
        // Left to itself, the driver put seven 1g at 6, 4, 5, 0, 1, 2, 3.
        starts.sort_by_key(|&start| (start != 6, start < 4, start));
        let start = starts
            .into_iter()
            .find(|&start| self.has_room(gpu, profile, start))
            .ok_or(code::INSUFFICIENT_RESOURCES)?;
        let id = instance_id(gpu, index, profile, start);
        let instances = &mut self.gpus[index].instances;
        instances.push(Instance {
            id,
            profile_id,
            start,
            compute: Vec::new(),
            serial: self.generation,
        });
        Ok(id)
    }

    fn create_compute(
        &mut self,
        index: usize,
        instance_id: u32,
        profile_id: u32,
        start: Option<u32>,
    ) -> Result<Done, Code> {
        if start.is_some() && self.quirks.refuses_compute_placement {
            return Err(code::INVALID_ARGUMENT);
        }
        let gpu = &self.gpus[index];
        let instance = gpu.instance(instance_id)?;
        let profiles = self.compute_profiles(gpu, instance);
        let start = compute_start(instance, &profiles, profile_id, start)?;
        let id = lowest_free(instance.compute.iter().map(|compute| compute.id));
        let compute = Compute {
            id,
            profile_id,
            start,
            device_index: lowest_free(
                gpu.instances
                    .iter()
                    .flat_map(|instance| &instance.compute)
                    .map(|compute| compute.device_index),
            ),
            uuid: format!("MIG-{}", uuid(&format!("{} {instance_id} {id}", gpu.uuid))),
        };
        instance_mut(&mut self.gpus[index], instance_id)?
            .compute
            .push(compute);
        Ok(id)
    }
}

fn is_persistenced(job: &Job) -> bool {
    job.command
        .first()
        .is_some_and(|program| program.ends_with("nvidia-persistenced"))
}

/// An id belongs to a size and a place. Every other card of a host numbers its two halves the other way round.
fn instance_id(gpu: &Gpu, index: usize, profile: &Profile, start: u32) -> u32 {
    let units = gpu.board().placement_units;
    let across = units / profile.placements.size;
    let position = if index.is_multiple_of(2) {
        start
    } else {
        (start + units / 2) % units
    };
    let preferred = across - 1 + position / profile.placements.size;
    (preferred..u32::MAX)
        .find(|&id| gpu.instance(id).is_err())
        .unwrap_or(preferred)
}

/// The start for a new compute instance. Left to itself, the driver keeps as many other placements free as it can.
fn compute_start(
    instance: &Instance,
    profiles: &[ComputeProfile],
    profile_id: u32,
    asked: Option<u32>,
) -> Result<u32, Code> {
    let profile_of = |id: u32| profiles.iter().find(|profile| profile.id == id);
    let wanted = profile_of(profile_id).ok_or(code::INVALID_ARGUMENT)?;
    let starts = candidates(&wanted.placements.starts, asked)?;
    let existing: Vec<(u32, &ComputeProfile)> = instance
        .compute
        .iter()
        .filter_map(|compute| Some((compute.start, profile_of(compute.profile_id)?)))
        .collect();
    let alike = existing
        .iter()
        .filter(|(_, profile)| profile.id == profile_id)
        .count();
    if alike >= wanted.max_instances as usize {
        return Err(code::INSUFFICIENT_RESOURCES);
    }
    let is_free = |span: (u32, u32)| {
        existing
            .iter()
            .all(|(at, other)| apart((*at, other.placements.size), span))
    };
    let placements_lost = |start: u32| {
        let spans = profiles.iter().flat_map(|profile| {
            profile
                .placements
                .starts
                .iter()
                .map(|&at| (at, profile.placements.size))
        });
        spans
            .filter(|&span| is_free(span) && !apart(span, (start, wanted.placements.size)))
            .count()
    };
    let free_starts = starts
        .into_iter()
        .filter(|&start| is_free((start, wanted.placements.size)));
    free_starts
        .min_by_key(|&start| placements_lost(start))
        .ok_or(code::INSUFFICIENT_RESOURCES)
}

fn destroy_instance(gpu: &mut Gpu, id: u32) -> Result<Done, Code> {
    if !gpu.instance(id)?.compute.is_empty()
        || gpu.jobs_in(id).next().is_some()
        || is_held_in_kernel(gpu)
    {
        return Err(code::IN_USE);
    }
    gpu.instances.retain(|instance| instance.id != id);
    Ok(0)
}

fn destroy_compute(gpu: &mut Gpu, instance: u32, id: u32) -> Result<Done, Code> {
    gpu.instance(instance)?.compute(id)?;
    let is_used = gpu
        .jobs
        .iter()
        .flat_map(Job::compute_instances)
        .any(|used| used == (instance, id));
    if is_used || is_held_in_kernel(gpu) {
        return Err(code::IN_USE);
    }
    instance_mut(gpu, instance)?
        .compute
        .retain(|compute| compute.id != id);
    Ok(0)
}

fn is_held_in_kernel(gpu: &Gpu) -> bool {
    crate::now_ms() < gpu.in_use_until_ms
}

fn instance_mut(gpu: &mut Gpu, id: u32) -> Result<&mut Instance, Code> {
    gpu.instances
        .iter_mut()
        .find(|instance| instance.id == id)
        .ok_or(code::NOT_FOUND)
}

fn candidates(legal: &[u32], asked: Option<u32>) -> Result<Vec<u32>, Code> {
    match asked {
        None => Ok(legal.to_vec()),
        Some(start) if legal.contains(&start) => Ok(vec![start]),
        Some(_) => Err(code::INVALID_ARGUMENT),
    }
}

fn apart((a, a_size): (u32, u32), (b, b_size): (u32, u32)) -> bool {
    a + a_size <= b || b + b_size <= a
}

fn lowest_free(taken: impl Iterator<Item = u32> + Clone) -> u32 {
    (0..u32::MAX)
        .find(|id| !taken.clone().any(|other| other == *id))
        .unwrap_or(0)
}
