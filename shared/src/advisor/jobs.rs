//! Turns the recorded demand into the jobs that are replayed.

use super::{Demand, JudgedGpu};
use crate::Gpu;
use crate::hints::MAX_USE_PERCENT;

/// A job or a request, with the memory that its instance must have.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub arrival_ms: u64,
    pub duration_ms: u64,
    pub needed_mib: u64,
    pub was_served: bool,
}

/// The demand that ran on one of `gpus` or was never served, ordered by arrival.
pub(super) fn jobs_for(gpus: &[JudgedGpu], demand: &[Demand]) -> Vec<Job> {
    let mut jobs = Vec::new();
    for item in demand {
        let needed_mib = match &item.gpu {
            None => wanted_mib(item),
            Some(uuid) => match gpus.iter().find(|judged| judged.gpu.id.uuid == *uuid) {
                Some(judged) => needed_mib(item, judged.gpu),
                None => continue,
            },
        };
        jobs.push(Job {
            arrival_ms: item.arrival_ms,
            duration_ms: item.duration_ms,
            needed_mib,
            was_served: item.gpu.is_some(),
        });
    }
    jobs.sort_by_key(|job| job.arrival_ms);
    jobs
}

fn wanted_mib(item: &Demand) -> u64 {
    if item.is_peak {
        item.memory_mib.saturating_mul(100) / u64::from(MAX_USE_PERCENT)
    } else {
        item.memory_mib
    }
}

/// A job that ran is never too large for its instance, however little it had to spare.
fn needed_mib(item: &Demand, gpu: &Gpu) -> u64 {
    let instance_mib = item
        .instance_mib
        .unwrap_or_else(|| largest_possible_mib(item, gpu));
    if item.memory_mib == 0 {
        // Its memory was not measured, so it may have needed all that it had.
        return instance_mib;
    }
    wanted_mib(item).min(instance_mib)
}

/// The GPU's largest instance. If that is too small, the job ran on an earlier layout, and it is the
/// GPU's largest profile.
fn largest_possible_mib(item: &Demand, gpu: &Gpu) -> u64 {
    let largest_instance = gpu
        .instances
        .iter()
        .filter_map(|live| gpu.memory_of(Some(&live.place)))
        .max();
    let profiles = gpu.board.iter().flat_map(|board| &board.profiles);
    let largest_profile = profiles.map(|profile| profile.memory_mib).max();
    largest_instance
        .filter(|&mib| mib >= item.memory_mib)
        .or(largest_profile)
        .unwrap_or(item.memory_mib)
}
