//! A local search for the layouts that serve the jobs best.
//!
//! It starts from today's layouts. Each step takes the best change of one GPU or, if none helps, of
//! two. It ends when no change helps, or when its budget of replays is spent.

use std::collections::BTreeMap;

use super::candidates::Candidate;
use super::jobs::Job;
use super::replay::{Counts, Outcome, replay, work};

/// The budget of one search, in the units of [`work`].
const MAX_WORK: usize = 50_000_000;

/// A proposal must lower the cost by this share of the number of jobs, and by at least `MIN_GAIN`.
pub(super) const MIN_GAIN_PERCENT: f64 = 2.0;
const MIN_GAIN: f64 = 5.0;

/// The same for each half of the time.
const MIN_HALF_GAIN_PERCENT: f64 = 1.0;
const MIN_HALF_GAIN: f64 = 1.0;

/// The same for each GPU that is changed.
const GPU_COST_PERCENT: f64 = 0.5;
const MIN_GPU_COST: f64 = 2.0;

/// A proposal must serve this much of today's memory-hours, so that many short jobs don't displace
/// the large ones.
const MIN_SERVED_MEMORY_PERCENT: f64 = 95.0;

/// One candidate for each GPU, and how they serve the jobs.
#[derive(Clone)]
pub(super) struct Selection {
    /// For each GPU, an index into its candidates. 0 is today's layout.
    pub indices: Vec<usize>,
    pub outcome: Outcome,
}

/// A GPU and one of its candidates, both by index.
#[derive(Clone, Copy)]
struct Change {
    gpu: usize,
    candidate: usize,
}

pub(super) struct Search<'a> {
    /// The candidates of each GPU.
    candidates: &'a [Vec<Candidate>],
    jobs: &'a [Job],
    /// Every selection must have an instance with this much memory.
    required_mib: u64,
    pub current: Outcome,
    /// Many selections have the same instances, on different GPUs.
    outcomes: BTreeMap<Vec<u64>, Outcome>,
    work_done: usize,
    /// Whether the budget was spent before every change of one GPU had been tried.
    pub stopped_early: bool,
}

impl<'a> Search<'a> {
    /// Every job of `all_jobs` that was served, and that fits today, will fit the proposal too.
    pub fn new(candidates: &'a [Vec<Candidate>], jobs: &'a [Job], all_jobs: &[Job]) -> Self {
        let slots_mib = slots_mib(candidates, &vec![0; candidates.len()]);
        let largest_mib = slots_mib.last().copied().unwrap_or(0);
        let required_mib = all_jobs
            .iter()
            .filter(|job| job.was_served && job.needed_mib <= largest_mib)
            .map(|job| job.needed_mib)
            .max();
        Self {
            candidates,
            jobs,
            required_mib: required_mib.unwrap_or(0),
            current: replay(jobs, &slots_mib),
            outcomes: BTreeMap::new(),
            work_done: 0,
            stopped_early: false,
        }
    }

    /// The best selection that is clearly better than today's layouts, if one is found.
    pub fn run(&mut self) -> Option<Selection> {
        let mut selection = Selection {
            indices: vec![0; self.candidates.len()],
            outcome: self.current,
        };
        if self.current.total().cost() < MIN_GAIN {
            return None;
        }
        let mut proposal = None;
        while let Some(better) = self.step(&selection) {
            selection = better;
            if self.is_clear_gain(&selection.outcome) {
                proposal = Some(selection.clone());
            }
        }
        proposal
    }

    fn step(&mut self, from: &Selection) -> Option<Selection> {
        let changes = self.changes(from);
        let mut best = from.clone();
        for &change in &changes {
            self.consider(from, &[change], &mut best);
        }
        self.stopped_early = self.work_done >= MAX_WORK;
        if best.indices == from.indices {
            for &first in &changes {
                for &second in changes.iter().filter(|second| second.gpu > first.gpu) {
                    self.consider(from, &[first, second], &mut best);
                }
            }
        }
        (best.indices != from.indices).then_some(best)
    }

    /// Every way to give one GPU another candidate.
    fn changes(&self, from: &Selection) -> Vec<Change> {
        let mut changes = Vec::new();
        for (gpu, candidates) in self.candidates.iter().enumerate() {
            for candidate in (0..candidates.len()).filter(|&index| index != from.indices[gpu]) {
                changes.push(Change { gpu, candidate });
            }
        }
        changes
    }

    /// Replaces `best` if `from` with these changes is better.
    fn consider(&mut self, from: &Selection, changes: &[Change], best: &mut Selection) {
        let mut indices = from.indices.clone();
        for change in changes {
            indices[change.gpu] = change.candidate;
        }
        let Some(outcome) = self.outcome(&indices) else {
            return;
        };
        let selection = Selection { indices, outcome };
        if self.loses_nothing(&outcome) && self.rank(&selection) < self.rank(best) {
            *best = selection;
        }
    }

    /// `None` if a served job would no longer fit, or if the budget is spent.
    fn outcome(&mut self, indices: &[usize]) -> Option<Outcome> {
        let slots_mib = slots_mib(self.candidates, indices);
        if *slots_mib.last()? < self.required_mib {
            return None;
        }
        if let Some(known) = self.outcomes.get(&slots_mib) {
            return Some(*known);
        }
        if self.work_done >= MAX_WORK {
            return None;
        }
        self.work_done += work(self.jobs, &slots_mib);
        let outcome = replay(self.jobs, &slots_mib);
        self.outcomes.insert(slots_mib, outcome);
        Some(outcome)
    }

    /// The cost, and then the number of instances destroyed. The lower rank is the better one.
    fn rank(&self, selection: &Selection) -> (f64, usize) {
        let total = selection.outcome.total();
        let changed = selection.indices.iter().filter(|&&index| index > 0).count();
        let gpu_cost = percent_of(total, GPU_COST_PERCENT).max(MIN_GPU_COST);
        let destroyed = selected(self.candidates, &selection.indices)
            .map(|candidate| candidate.destroyed)
            .sum();
        (total.cost() + gpu_cost * changed as f64, destroyed)
    }

    fn loses_nothing(&self, outcome: &Outcome) -> bool {
        let min_mib_ms = self.current.served_mib_ms * MIN_SERVED_MEMORY_PERCENT / 100.0;
        outcome.total().unserved <= self.current.total().unserved
            && outcome.served_mib_ms >= min_mib_ms
    }

    fn is_clear_gain(&self, outcome: &Outcome) -> bool {
        let gains = |before: Counts, after: Counts, percent: f64, at_least: f64| {
            before.cost() - after.cost() >= percent_of(before, percent).max(at_least)
        };
        let mut halves = self.current.halves.into_iter().zip(outcome.halves);
        let gains_in_both_halves = halves
            .all(|(before, after)| gains(before, after, MIN_HALF_GAIN_PERCENT, MIN_HALF_GAIN));
        let before = self.current.total();
        gains_in_both_halves && gains(before, outcome.total(), MIN_GAIN_PERCENT, MIN_GAIN)
    }
}

fn percent_of(counts: Counts, percent: f64) -> f64 {
    counts.jobs() as f64 * percent / 100.0
}

fn selected<'a>(
    candidates: &'a [Vec<Candidate>],
    indices: &[usize],
) -> impl Iterator<Item = &'a Candidate> {
    candidates
        .iter()
        .zip(indices)
        .map(|(of_gpu, &index)| &of_gpu[index])
}

fn slots_mib(candidates: &[Vec<Candidate>], indices: &[usize]) -> Vec<u64> {
    let mut slots_mib: Vec<u64> = selected(candidates, indices)
        .flat_map(|candidate| candidate.slots_mib.iter().copied())
        .collect();
    slots_mib.sort_unstable();
    slots_mib
}
