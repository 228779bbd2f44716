//! One placement of a profile as the search sees it: the instance that is there, what is held in
//! it, and how it can be split.

use std::cmp::Reverse;

use crate::board::span_mask;
use crate::layout::sorted_split;
use crate::{
    Blocker, Board, ComputeInstance, ComputeProfile, Gpu, Instance, LiveInstance, Place, Profile,
};

/// A GPU, and the held instances that the search must keep. Searching again without some of them
/// shows which ones are in the way.
#[derive(Clone, Copy)]
pub(super) struct SearchSpace<'a> {
    pub gpu: &'a Gpu,
    pub blockers: &'a [Blocker],
}

impl<'a> SearchSpace<'a> {
    pub fn placement(&self, profile: &'a Profile, start: u8) -> Placement<'a> {
        let is_here = |place: &Place| place.start == start && place.profile == profile.name;
        Placement {
            board: self.gpu.board.as_ref(),
            profile,
            start,
            live: self
                .gpu
                .instances
                .iter()
                .find(|instance| is_here(&instance.place)),
            blockers: self
                .blockers
                .iter()
                .filter(|blocker| is_here(&blocker.place))
                .map(|blocker| blocker.compute)
                .collect(),
        }
    }

    /// The profile's placements, and any other start at which the driver reports an instance of it.
    pub fn placements(&self, profile: &'a Profile) -> Vec<Placement<'a>> {
        let existing = self
            .gpu
            .instances
            .iter()
            .filter(|live| live.place.profile == profile.name);
        let mut starts: Vec<u8> = profile
            .starts
            .iter()
            .copied()
            .chain(existing.map(|live| live.place.start))
            .collect();
        starts.sort();
        starts.dedup();
        starts
            .into_iter()
            .map(|start| self.placement(profile, start))
            .collect()
    }
}

/// Everything that is held on a GPU: whole instances, and single compute instances. A held compute
/// instance also keeps its instance in place.
pub(super) fn blockers(gpu: &Gpu) -> Vec<Blocker> {
    let mut blockers = Vec::new();
    for instance in &gpu.instances {
        let blocker = |compute| Blocker {
            place: instance.place.clone(),
            compute,
        };
        if instance.holds.is_empty() {
            let held = instance
                .compute
                .iter()
                .filter(|compute| !compute.holds.is_empty());
            blockers.extend(held.map(|compute| blocker(Some(compute.geometry))));
        } else {
            blockers.push(blocker(None));
        }
    }
    blockers
}

/// A profile at one start, where an instance may or may not exist.
pub(super) struct Placement<'a> {
    board: Option<&'a Board>,
    pub profile: &'a Profile,
    pub start: u8,
    pub live: Option<&'a LiveInstance>,
    /// The held compute instances. `None` means that the instance is held as a whole.
    blockers: Vec<Option<ComputeInstance>>,
}

/// An instance that a placement could have, and the number of steps needed to get it.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub instance: Instance,
    pub split: Vec<u8>,
    pub steps: usize,
}

/// A compute instance that a candidate may contain.
struct ComputeOption {
    geometry: ComputeInstance,
    mask: u64,
    max_instances: u8,
    exists: bool,
}

impl Placement<'_> {
    pub fn is_held(&self) -> bool {
        !self.blockers.is_empty()
    }

    /// The existing instance, unchanged.
    pub fn existing(&self) -> Option<Candidate> {
        self.live
            .map(|live| self.candidate(live.geometry().compute))
    }

    /// The cheapest candidate that has compute instances of exactly these sizes.
    pub fn with_split(&self, sizes: &[u8]) -> Option<Candidate> {
        let split = sorted_split(sizes.iter().copied());
        if let Some(existing) = self.existing().filter(|existing| existing.split == split) {
            return Some(existing);
        }
        self.candidates(&split)
            .into_iter()
            .find(|candidate| candidate.split == split)
    }

    /// The cheapest candidate for each split that can be made from the `available` sizes.
    pub fn candidates(&self, available: &[u8]) -> Vec<Candidate> {
        let mut all = Vec::new();
        let is_held_as_a_whole = self.blockers.contains(&None);
        if is_held_as_a_whole {
            all.extend(
                self.existing()
                    .filter(|existing| subtract(available, &existing.split).is_some()),
            );
            return all;
        }
        self.enumerate(
            &self.compute_options(),
            available,
            &mut Vec::new(),
            &mut all,
        );
        // Of the candidates with the same split, keep the one with the fewest steps. In a tie, keep
        // the one that has its large compute instances first, as a split is written.
        let order = |compute: &ComputeInstance| (compute.start, Reverse(compute.slices));
        all.sort_by(|a, b| {
            let first = a.instance.compute.iter().map(order);
            let second = b.instance.compute.iter().map(order);
            (&a.split, a.steps)
                .cmp(&(&b.split, b.steps))
                .then_with(|| first.cmp(second))
        });
        all.dedup_by(|later, first| later.split == first.split);
        all
    }

    pub fn compute_profiles(&self) -> Vec<ComputeProfile> {
        match (self.live, self.board) {
            (Some(live), _) => live.compute_profiles.clone(),
            (None, Some(board)) => board.assumed_compute_profiles(self.profile),
            (None, None) => self.profile.assumed_compute_profiles(),
        }
    }

    /// The existing compute instances, followed by every other one that the instance offers.
    fn compute_options(&self) -> Vec<ComputeOption> {
        let existing = self.live.map_or(&[][..], |live| &live.compute);
        let mut compute_options: Vec<ComputeOption> = existing
            .iter()
            .map(|live| ComputeOption {
                geometry: live.geometry,
                mask: span_mask(live.geometry.start, live.size),
                max_instances: u8::MAX,
                exists: true,
            })
            .collect();
        for kind in self.compute_profiles() {
            for &start in &kind.starts {
                let geometry = ComputeInstance {
                    start,
                    slices: kind.slices,
                };
                if existing.iter().all(|live| live.geometry != geometry) {
                    compute_options.push(ComputeOption {
                        geometry,
                        mask: span_mask(start, kind.size),
                        max_instances: kind.max_instances,
                        exists: false,
                    });
                }
            }
        }
        compute_options
    }

    /// Adds to `all` a candidate for each legal way of extending `taken` with some of
    /// `compute_options`.
    fn enumerate<'p>(
        &self,
        compute_options: &'p [ComputeOption],
        available: &[u8],
        taken: &mut Vec<&'p ComputeOption>,
        all: &mut Vec<Candidate>,
    ) {
        let Some((option, rest)) = compute_options.split_first() else {
            all.push(self.candidate(taken.iter().map(|option| option.geometry).collect()));
            return;
        };
        let slices = option.geometry.slices;
        let same_size = taken
            .iter()
            .filter(|other| other.geometry.slices == slices)
            .count();
        let used_slices: u32 = taken
            .iter()
            .map(|other| u32::from(other.geometry.slices))
            .sum();
        let fits = option.exists
            || (same_size < option.max_instances.into()
                && used_slices + u32::from(slices) <= self.profile.compute_slices.into()
                && taken.iter().all(|other| other.mask & option.mask == 0));
        if fits && same_size < available.iter().filter(|&&size| size == slices).count() {
            taken.push(option);
            self.enumerate(rest, available, taken, all);
            taken.pop();
        }
        // A held compute instance cannot be left out.
        if !self.blockers.contains(&Some(option.geometry)) {
            self.enumerate(rest, available, taken, all);
        }
    }

    fn candidate(&self, mut compute: Vec<ComputeInstance>) -> Candidate {
        compute.sort();
        // A new instance is created together with its compute instances, in one step.
        let steps = self.live.map_or(1, |live| {
            let kept = compute
                .iter()
                .filter(|&&geometry| live.compute_at(geometry).is_some())
                .count();
            let destroyed = live.compute.len() - kept;
            let created = compute.len() - kept;
            destroyed + created
        });
        let instance = Instance {
            place: Place::new(&self.profile.name, self.start),
            compute,
        };
        Candidate {
            split: instance.split(),
            instance,
            steps,
        }
    }
}

/// What remains of `available` after removing `sizes`, or `None` if it does not contain them all.
pub(super) fn subtract(available: &[u8], sizes: &[u8]) -> Option<Vec<u8>> {
    let mut rest = available.to_vec();
    for size in sizes {
        rest.remove(rest.iter().position(|other| other == size)?);
    }
    Some(rest)
}
