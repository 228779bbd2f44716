//! The layouts that the advisor considers for one GPU.

use std::cmp::Reverse;

use crate::{Board, Gpu, Hold, Layout, LiveInstance, Owner, gallery, planner};

/// A layout that a GPU could have.
pub(super) struct Candidate {
    pub layout: Layout,
    /// The memory of each job that it can run at the same time, smallest first.
    pub slots_mib: Vec<u64>,
    /// How many of today's instances it replaces.
    pub destroyed: usize,
}

/// Today's layout, and then one layout for each other way of dividing the GPU's memory.
///
/// Of layouts that divide it alike, the one that keeps the most instances is taken, and then the
/// one with the most SMs.
pub(super) fn candidates(gpu: &Gpu, board: &Board) -> Vec<Candidate> {
    let idle = with_only_kept_instances_held(gpu, board);
    let mut others: Vec<Candidate> = gallery::full_layouts(&idle, false)
        .iter()
        .filter_map(|target| planner::plan(&idle, target).ok())
        .map(|plan| candidate(gpu, board, plan.after.layout))
        .collect();
    others.sort_by_key(|other| (other.destroyed, Reverse(sms(board, &other.layout))));

    let mut candidates = vec![candidate(gpu, board, gpu.layout())];
    for other in others {
        let is_new = |known: &Candidate| known.slots_mib != other.slots_mib;
        if candidates.iter().all(is_new) {
            candidates.push(other);
        }
    }
    candidates
}

/// Whether an instance is pinned, shared, split, or of a variant such as `+me`. Memory does not
/// tell why an admin wanted that, so every candidate keeps it.
pub(super) fn is_kept(board: &Board, live: &LiveInstance) -> bool {
    let is_pinned_or_shared = live
        .all_holds()
        .any(|hold| matches!(hold.owner(), Some(Owner::Pin { .. } | Owner::Shared { .. })));
    let is_plain = board
        .profile(&live.place.profile)
        .is_some_and(|profile| profile.is_plain());
    is_pinned_or_shared || !is_plain || live.compute.len() > 1
}

/// The GPU once its jobs and leases have ended. An instance without a compute instance serves
/// nothing, so it is left out.
fn with_only_kept_instances_held(gpu: &Gpu, board: &Board) -> Gpu {
    let mut idle = gpu.without_holds();
    for (copy, live) in idle.instances.iter_mut().zip(&gpu.instances) {
        if is_kept(board, live) {
            copy.holds.push(Hold::Unknown {
                cause: "kept by the advisor".into(),
            });
        }
    }
    idle.instances
        .retain(|live| !live.compute.is_empty() || !live.holds.is_empty());
    idle
}

fn candidate(gpu: &Gpu, board: &Board, layout: Layout) -> Candidate {
    let mut slots_mib = Vec::new();
    for instance in layout.instances() {
        if let Some(profile) = board.profile(&instance.place.profile) {
            let seats = gpu.instance(&instance.place).and_then(seats);
            let count = seats.unwrap_or(instance.compute.len());
            slots_mib.extend(std::iter::repeat_n(profile.memory_mib, count));
        }
    }
    slots_mib.sort_unstable();
    let destroyed = gpu
        .instances
        .iter()
        .filter(|live| layout.get(&live.place).is_none())
        .count();
    Candidate {
        layout,
        slots_mib,
        destroyed,
    }
}

fn seats(live: &LiveInstance) -> Option<usize> {
    live.holds.iter().find_map(|hold| match hold.owner() {
        Some(Owner::Shared { seats, .. }) => Some(usize::from(*seats)),
        _ => None,
    })
}

fn sms(board: &Board, layout: &Layout) -> u32 {
    layout
        .places()
        .filter_map(|place| board.profile(&place.profile))
        .map(|profile| profile.sms)
        .sum()
}
