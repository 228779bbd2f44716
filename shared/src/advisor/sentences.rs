//! The advisor's summaries and caveats.

use super::replay::MAX_WAIT_MS;
use super::search::MIN_GAIN_PERCENT;
use super::{AdvisedChange, Exclusion, MIN_JOBS, MIN_OBSERVED_MS, ReplayResult};
use crate::hints::MAX_USE_PERCENT;
use crate::{Gpu, text};

pub(super) const NO_GPUS: &str = "No GPU has a MIG layout that the advisor can judge. It needs one \
    that has MIG on, can be read, and is neither on demand nor cordoned.";

pub(super) const STOPPED_EARLY: &str = "The search reached its limit, so a better layout may exist. \
    In a period with fewer jobs it tries more layouts.";

pub(super) fn too_little_data(observed_ms: u64, jobs: usize) -> String {
    format!(
        "There is too little data for advice. It needs {} of history and {MIN_JOBS} jobs or \
         requests, and this period has {} of history and {jobs} jobs or requests.",
        text::duration(MIN_OBSERVED_MS),
        text::duration(observed_ms),
    )
}

pub(super) fn keep_layout(current: &ReplayResult, jobs: usize) -> String {
    if current.waited == 0 && current.unserved == 0 {
        return format!(
            "Keep today's layout. In the replay it served all {jobs} jobs and requests at once."
        );
    }
    format!(
        "Keep today's layout: the advisor found none that is clearly better. Of the {jobs} jobs \
         and requests in the replay, it served {} at once, {} after a wait and {} not at all.",
        current.served_at_once, current.waited, current.unserved,
    )
}

pub(super) fn better_layout(
    changes: &[AdvisedChange],
    current: &ReplayResult,
    proposed: &ReplayResult,
    jobs: usize,
) -> String {
    let gpus = text::gpus(changes.iter().map(|change| change.gpu.index));
    let mut summary = format!(
        "In the replay, another layout on {gpus} served {} of {jobs} jobs and requests at once, \
         instead of {}.",
        proposed.served_at_once, current.served_at_once,
    );
    let mut effects = Vec::new();
    if proposed.unserved < current.unserved {
        effects.push(format!(
            "the number that were never served fell from {} to {}",
            current.unserved, proposed.unserved
        ));
    }
    if current.waited + proposed.waited > 0 {
        effects.push(format!(
            "the total wait was {:.1} hours instead of {:.1}",
            proposed.waited_hours, current.waited_hours
        ));
    }
    if !effects.is_empty() {
        summary += &format!(" {}.", text::capitalised(&effects.join(", and ")));
    }
    summary
}

/// The caveats of every replay.
pub(super) fn method() -> Vec<String> {
    vec![
        "The advisor judges by memory alone. It can't know how much slower a job would run on \
         fewer SMs."
            .into(),
        "It sees only the jobs that ran and the requests that were made, not those that users \
         never tried."
            .into(),
        format!(
            "In the replay, a job's peak may take {MAX_USE_PERCENT} % of an instance's memory, \
             and a job gives up after waiting {}.",
            text::duration(MAX_WAIT_MS)
        ),
        format!(
            "A change is proposed only if it helps in both halves of the replay, and at least as \
             much as serving {MIN_GAIN_PERCENT} % more of the jobs would."
        ),
    ]
}

pub(super) fn kept_instances(gpu_indices: Vec<u32>) -> String {
    format!(
        "On {}, instances that are pinned, shared, split or of a variant such as +me stay as they \
         are. The replay lets each seat or compute instance use its instance's whole memory.",
        text::gpus(gpu_indices)
    )
}

pub(super) fn only_newest(replayed: usize, all: usize) -> String {
    format!("Only the newest {replayed} of {all} jobs and requests were replayed.")
}

pub(super) fn jobs_left_out(count: usize) -> String {
    format!(
        "The replay leaves out {} that ran on a GPU that is left out or no longer present.",
        text::count(count, "job")
    )
}

/// One sentence for each reason for which GPUs are left out.
pub(super) fn gpus_left_out(gpus: &[Gpu]) -> Vec<String> {
    let mut excluded: Vec<(Exclusion, u32)> = gpus
        .iter()
        .filter_map(|gpu| Some((Exclusion::of(gpu)?, gpu.id.index)))
        .collect();
    excluded.sort();
    let sentence = |group: &[(Exclusion, u32)]| {
        let reason = match group[0].0 {
            Exclusion::Unreadable => "can't be read",
            Exclusion::NoMig => "no support for MIG",
            Exclusion::MigOff => "MIG is off",
            Exclusion::Cordoned => "cordoned",
            Exclusion::OnDemand => "reshaped on demand",
            Exclusion::NoSizes => "the driver gives no memory sizes",
        };
        let verb = if group.len() == 1 { "is" } else { "are" };
        let gpus = text::gpus(group.iter().map(|&(_, index)| index));
        format!("{gpus} {verb} left out ({reason}).")
    };
    excluded.chunk_by(|a, b| a.0 == b.0).map(sentence).collect()
}
