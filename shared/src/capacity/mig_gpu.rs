//! The places for an instance on one GPU, and how they rank.

use super::{Request, Size};
use crate::planner::Usage;
use crate::{Board, Goal, Gpu, Place, Profile, Wanted, names};

/// One place that could answer a request for an instance.
pub struct Candidate {
    pub memory_mib: u64,
    pub compute_slices: u8,
    /// Whether it stands there, idle and whole.
    pub exists: bool,
    pub is_on_demand: bool,
    /// The placements that each profile loses, largest profile first, with idle instances counted as free.
    pub room_lost: Vec<u8>,
    /// By how long it puts off the time when the GPU has no lease left.
    pub prolongs_ms: u64,
    /// The placements that the GPU has left then, in the same order.
    pub room_left: Vec<u8>,
    pub destroyed: usize,
    pub index: u32,
    pub start: u8,
}

/// The least wins. Only the benchmark has another than [`best_place`].
pub type Ranking = fn(&Candidate, &Candidate) -> std::cmp::Ordering;

/// The least memory, then an idle instance, then the least room lost. Among equals, GPUs are left to empty.
pub fn best_place(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    fn key(it: &Candidate) -> impl Ord {
        let first = (
            it.memory_mib,
            !it.exists,
            it.is_on_demand,
            it.compute_slices,
            &it.room_lost,
        );
        (
            first,
            it.prolongs_ms,
            &it.room_left,
            it.destroyed,
            it.index,
            it.start,
        )
    }
    key(a).cmp(&key(b))
}

/// A GPU with MIG on.
#[derive(Clone)]
pub(super) struct Ground<'a> {
    pub gpu: &'a Gpu,
    pub board: &'a Board,
    pub reshapes: bool,
    /// Of what is held, and of what this round has given away.
    pub usage: Usage,
    /// The units that are kept for an earlier request or a queued goal.
    pub barred: u64,
    /// From now until its last lease ends.
    pub leased_for_ms: u64,
}

impl Ground<'_> {
    pub fn mask(&self, place: &Place) -> u64 {
        self.board
            .profile(&place.profile)
            .map_or(0, |profile| profile.mask(place.start))
    }

    pub fn has(&self, profile: &Profile, start: u8) -> bool {
        let is_it = |place: &Place| place.start == start && place.profile == profile.name;
        self.gpu
            .instances
            .iter()
            .any(|live| is_it(&live.place) && self.gpu.device(Some(&live.place)).is_some())
    }

    /// The profiles, by position, and the starts that would answer a request if nothing held them. Where the GPU can't
    /// be reshaped, an instance may be larger than it need be.
    pub fn sites(&self, request: &Request) -> impl Iterator<Item = (usize, u8)> {
        let reshapes = self.reshapes && !request.existing_only;
        let (least, named) = match &request.size {
            Size::MemoryMib(mib) => (self.board.smallest_with_memory(*mib), false),
            Size::Profile(name) => (
                names::resolve(self.board, name)
                    .ok()
                    .filter(|found| found.compute == found.profile.compute_slices)
                    .map(|found| found.profile),
                true,
            ),
        };
        let suits = move |profile: &Profile| {
            least.is_some_and(|least| {
                if named {
                    least == profile
                } else {
                    profile.memory_mib == least.memory_mib
                        || (!reshapes && profile.memory_mib > least.memory_mib)
                }
            })
        };
        let profiles = self
            .board
            .profiles
            .iter()
            .enumerate()
            .filter(move |(_, profile)| suits(profile));
        profiles.flat_map(move |(position, profile)| {
            let may_create = reshapes && (named || profile.is_plain());
            let is_open = move |start: &&u8| {
                profile.mask(**start) & self.barred == 0
                    && (may_create || self.has(profile, **start))
            };
            profile
                .starts
                .iter()
                .filter(is_open)
                .map(move |&start| (position, start))
        })
    }

    pub fn candidate(&self, position: usize, start: u8, lasts_ms: u64) -> Candidate {
        let (profile, mut after) = (&self.board.profiles[position], self.usage.clone());
        after.add(self.board, position, start);
        let exists = self.has(profile, start);
        Candidate {
            memory_mib: profile.memory_mib,
            compute_slices: profile.compute_slices,
            exists,
            is_on_demand: self.reshapes,
            room_lost: self
                .usage
                .room(self.board)
                .iter()
                .zip(after.room(self.board))
                .map(|(before, after)| before - after)
                .collect(),
            prolongs_ms: lasts_ms.saturating_sub(self.leased_for_ms),
            room_left: after.room(self.board),
            destroyed: self
                .gpu
                .instances
                .iter()
                .filter(|live| !exists && self.mask(&live.place) & profile.mask(start) != 0)
                .count(),
            index: self.gpu.id.index,
            start,
        }
    }
}

/// The layout with what is held, these instances whole, and every idle one that still has room.
pub fn goal_with(gpu: &Gpu, new: &[&Place]) -> Goal {
    let (held, idle): (Vec<_>, Vec<_>) = gpu
        .instances
        .iter()
        .filter(|live| !new.contains(&&live.place))
        .partition(|live| live.state().is_held());
    let mut instances: Vec<Wanted> = new
        .iter()
        .map(|&place| Wanted::new(place.clone(), None))
        .chain(held.iter().map(|live| Wanted::from(&live.geometry())))
        .collect();
    for (board, live) in gpu
        .board
        .iter()
        .flat_map(|board| idle.iter().map(move |live| (board, live)))
    {
        let (places, position) = (
            Vec::from_iter(instances.iter().map(Wanted::place)),
            board
                .profiles
                .iter()
                .position(|profile| profile.name == live.place.profile),
        );
        if position.is_some_and(|position| {
            Usage::of(board, &places).admits(board, position, live.place.start)
        }) {
            instances.push(Wanted::from(&live.geometry()));
        }
    }
    Goal::Layout { instances }
}
