//! Invents the jobs of a period, and decides where and when each ran.

use std::ops::Range;

use fastrand::Rng;
use migdeck_shared::{Gpu, Place};

use crate::usage::{DAY_MS, HOUR_MS, MINUTE_MS};

/// A request that would wait longer than this gives up.
const MAX_WAIT_MS: u64 = 4 * HOUR_MS;
/// Few jobs start at night and at the weekend.
const QUIET_ARRIVAL_SHARE: f64 = 0.3;

/// An invented user, and the kind of job that they run.
pub struct User {
    pub name: String,
    pub group: Option<String>,
    pub program: &'static str,
    /// The range of a job's peak memory.
    pub peak_mib: Range<u64>,
    /// What they ask for with a lease, or `None` if they just start their jobs.
    pub lease_mib: Option<u64>,
    pub mean_duration_ms: u64,
    pub utilisation_percent: Range<u8>,
    /// The most of a lease's time that passes without a process.
    pub max_unused_percent: u64,
    /// During working hours, for each instance of the node.
    pub jobs_per_day: f64,
}

pub struct Job<'a> {
    pub user: &'a User,
    pub arrival_ms: u64,
    pub duration_ms: u64,
    pub peak_mib: u64,
    pub utilisation_percent: u8,
    /// `None` if it was never served.
    pub placement: Option<Placement>,
}

pub struct Placement {
    /// The position in the list of GPUs.
    pub gpu: usize,
    /// `None` on a whole GPU.
    pub place: Option<Place>,
    pub held: Range<u64>,
    /// When the process exits. A lease may go on after that.
    pub exit_ms: u64,
}

/// An instance, or a GPU with MIG off.
struct Slot {
    gpu: usize,
    place: Option<Place>,
    memory_mib: u64,
    free_at_ms: u64,
}

/// The jobs that arrive in a period, oldest first.
pub fn invent<'a>(
    gpus: &[Gpu],
    users: &'a [User],
    period: &Range<u64>,
    rng: &mut Rng,
) -> Vec<Job<'a>> {
    let mut slots = slots(gpus);
    let mut jobs = Vec::new();
    for user in users {
        let mean_gap_ms = DAY_MS as f64 / (user.jobs_per_day * slots.len() as f64);
        let mut arrival_ms = period.start.saturating_add(exponential(mean_gap_ms, rng));
        while arrival_ms < period.end {
            if is_working_time(arrival_ms) || rng.f64() < QUIET_ARRIVAL_SHARE {
                jobs.push(Job {
                    user,
                    arrival_ms,
                    duration_ms: 5 * MINUTE_MS + exponential(user.mean_duration_ms as f64, rng),
                    peak_mib: rng.u64(user.peak_mib.clone()),
                    utilisation_percent: rng.u8(user.utilisation_percent.clone()),
                    placement: None,
                });
            }
            arrival_ms += exponential(mean_gap_ms, rng);
        }
    }
    jobs.sort_by_key(|job| job.arrival_ms);
    for job in &mut jobs {
        job.placement = place(job, &mut slots, period.end, rng);
    }
    jobs
}

fn slots(gpus: &[Gpu]) -> Vec<Slot> {
    let mut slots = Vec::new();
    for (position, gpu) in gpus.iter().enumerate() {
        let instances = gpu
            .instances
            .iter()
            .map(|live| (Some(&live.place), live.memory));
        let whole_gpu = gpu.device(None).map(|_| (None, gpu.telemetry.memory));
        for (place, memory) in instances.chain(whole_gpu) {
            slots.extend(memory.map(|memory| Slot {
                gpu: position,
                place: place.cloned(),
                memory_mib: memory.total_mib,
                free_at_ms: 0,
            }));
        }
    }
    slots
}

/// Takes the slot with enough memory that is free first, and of those the smallest.
fn place(job: &Job<'_>, slots: &mut [Slot], end_ms: u64, rng: &mut Rng) -> Option<Placement> {
    let needed_mib = job.user.lease_mib.unwrap_or(job.peak_mib);
    let is_lease = job.user.lease_mib.is_some();
    let slot = slots
        .iter_mut()
        .filter(|slot| slot.memory_mib >= needed_mib && (slot.place.is_some() || !is_lease))
        .min_by_key(|slot| (slot.free_at_ms.max(job.arrival_ms), slot.memory_mib))?;
    let start_ms = slot.free_at_ms.max(job.arrival_ms);
    if start_ms - job.arrival_ms > MAX_WAIT_MS || start_ms >= end_ms {
        return None;
    }
    let unused_ms = job.duration_ms * rng.u64(..=job.user.max_unused_percent) / 100;
    let held = start_ms..start_ms + job.duration_ms;
    slot.free_at_ms = held.end + MINUTE_MS;
    Some(Placement {
        gpu: slot.gpu,
        place: slot.place.clone(),
        exit_ms: held.end - unused_ms,
        held,
    })
}

/// From 8:00 to 18:00 UTC, Monday to Friday. The first of January 1970 was a Thursday.
fn is_working_time(ms: u64) -> bool {
    let days_since_monday = (ms / DAY_MS + 3) % 7;
    days_since_monday < 5 && (8..18).contains(&(ms % DAY_MS / HOUR_MS))
}

fn exponential(mean: f64, rng: &mut Rng) -> u64 {
    (-mean * (1.0 - rng.f64()).ln()) as u64
}
