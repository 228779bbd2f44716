//! Replays jobs on a fixed set of instances.
//!
//! As in the real queue, a job takes the smallest idle instance that has enough memory. If there is
//! none, it takes the first that becomes free, and later jobs pass it only on instances that are too
//! small for it. So no job delays an earlier one, and one pass in the order of arrival is enough.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ReplayResult;
use super::jobs::Job;

const HOUR_MS: u64 = 3_600_000;

/// A job gives up if it would have to wait longer than this.
pub(super) const MAX_WAIT_MS: u64 = 8 * HOUR_MS;

/// What one replay found.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// For the jobs that arrived in the first and in the second half of the time.
    pub halves: [Counts; 2],
    /// The memory of each served job times its duration, added up.
    pub served_mib_ms: f64,
}

impl Outcome {
    pub fn total(&self) -> Counts {
        let [first, second] = self.halves;
        Counts {
            served_at_once: first.served_at_once + second.served_at_once,
            waited: first.waited + second.waited,
            unserved: first.unserved + second.unserved,
            waited_ms: first.waited_ms + second.waited_ms,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub served_at_once: u64,
    pub waited: u64,
    pub unserved: u64,
    pub waited_ms: u64,
}

impl Counts {
    pub fn jobs(self) -> u64 {
        self.served_at_once + self.waited + self.unserved
    }

    /// How badly the jobs were served. An unserved job costs 1. One that waited costs from 1/4 for
    /// the shortest wait to 3/4 for the longest.
    pub fn cost(self) -> f64 {
        let longest_waits = self.waited_ms as f64 / MAX_WAIT_MS as f64;
        self.unserved as f64 + self.waited as f64 / 4.0 + longest_waits / 2.0
    }
}

impl From<Counts> for ReplayResult {
    fn from(counts: Counts) -> Self {
        Self {
            served_at_once: counts.served_at_once,
            waited: counts.waited,
            unserved: counts.unserved,
            waited_hours: counts.waited_ms as f64 / HOUR_MS as f64,
        }
    }
}

/// The instances of one size.
struct Pool {
    memory_mib: u64,
    /// When each of them becomes free, earliest first.
    free_at_ms: BinaryHeap<Reverse<u64>>,
}

/// `slots_mib` has the memory of each instance, smallest first.
pub(super) fn replay(jobs: &[Job], slots_mib: &[u64]) -> Outcome {
    let mut pools: Vec<Pool> = slots_mib
        .chunk_by(|a, b| a == b)
        .map(|same_size| Pool {
            memory_mib: same_size[0],
            free_at_ms: vec![Reverse(0); same_size.len()].into(),
        })
        .collect();
    let middle_ms = match (jobs.first(), jobs.last()) {
        (Some(first), Some(last)) => first.arrival_ms.midpoint(last.arrival_ms),
        _ => 0,
    };

    let mut outcome = Outcome::default();
    for job in jobs {
        let counts = &mut outcome.halves[usize::from(job.arrival_ms > middle_ms)];
        let Some(waited_ms) = serve(job, &mut pools) else {
            counts.unserved += 1;
            continue;
        };
        if waited_ms == 0 {
            counts.served_at_once += 1;
        } else {
            counts.waited += 1;
            counts.waited_ms += waited_ms;
        }
        outcome.served_mib_ms += job.needed_mib as f64 * job.duration_ms as f64;
    }
    outcome
}

/// An estimate of the time that a replay takes, in no particular unit. Each job costs a fixed
/// amount, and a little more for each size of instance. A replay of few jobs is mostly set-up.
pub(super) fn work(jobs: &[Job], slots_mib: &[u64]) -> usize {
    let sizes = slots_mib.chunk_by(|a, b| a == b).count();
    jobs.len().max(1_000) * (4 + sizes)
}

/// Gives the job an instance, and returns how long it waited. `None` if it gets none in time.
fn serve(job: &Job, pools: &mut [Pool]) -> Option<u64> {
    let mut best_pool = None;
    let mut start_ms = u64::MAX;
    for pool in pools {
        if pool.memory_mib >= job.needed_mib
            && let Some(&Reverse(free_at_ms)) = pool.free_at_ms.peek()
            && free_at_ms < start_ms
        {
            best_pool = Some(pool);
            start_ms = free_at_ms.max(job.arrival_ms);
            if start_ms == job.arrival_ms {
                break;
            }
        }
    }
    let waited_ms = start_ms - job.arrival_ms;
    if waited_ms > MAX_WAIT_MS {
        return None;
    }
    *best_pool?.free_at_ms.peek_mut()? = Reverse(start_ms.saturating_add(job.duration_ms));
    Some(waited_ms)
}
