//! One possible instance as the search sees it: what stands there, what is pinned, and how it can
//! be split.

use std::cmp::Reverse;

use crate::board::span_mask;
use crate::layout::sorted_split;
use crate::{
    Blocker, Board, ComputeInstance, ComputeProfile, Gpu, Instance, LiveInstance, Place, Profile,
};

/// A GPU, and the holds that the search must respect. Leaving some out finds the ones that are in
/// the way.
#[derive(Clone, Copy)]
pub(super) struct Ground<'a> {
    pub gpu: &'a Gpu,
    pub pins: &'a [Blocker],
}

impl<'a> Ground<'a> {
    pub fn site(&self, profile: &'a Profile, start: u8) -> Site<'a> {
        let here = |place: &Place| place.start == start && place.profile == profile.name;
        Site {
            board: self.gpu.board.as_ref(),
            profile,
            start,
            live: self
                .gpu
                .instances
                .iter()
                .find(|instance| here(&instance.place)),
            pins: self
                .pins
                .iter()
                .filter(|pin| here(&pin.place))
                .map(|pin| pin.compute)
                .collect(),
        }
    }

    /// The profile's placements, and any other start at which the driver reports one of its
    /// instances.
    pub fn sites(&self, profile: &'a Profile) -> Vec<Site<'a>> {
        let standing = self
            .gpu
            .instances
            .iter()
            .filter(|live| live.place.profile == profile.name);
        let mut starts: Vec<u8> = profile
            .starts
            .iter()
            .copied()
            .chain(standing.map(|live| live.place.start))
            .collect();
        starts.sort();
        starts.dedup();
        starts
            .into_iter()
            .map(|start| self.site(profile, start))
            .collect()
    }
}

/// What the holds of a GPU pin: whole instances, or single compute instances with their parents.
pub(super) fn pins(gpu: &Gpu) -> Vec<Blocker> {
    let mut pins = Vec::new();
    for instance in &gpu.instances {
        let pin = |compute| Blocker {
            place: instance.place.clone(),
            compute,
        };
        if instance.holds.is_empty() {
            let held = instance
                .compute
                .iter()
                .filter(|compute| !compute.holds.is_empty());
            pins.extend(held.map(|compute| pin(Some(compute.geometry))));
        } else {
            pins.push(pin(None));
        }
    }
    pins
}

pub(super) struct Site<'a> {
    board: Option<&'a Board>,
    pub profile: &'a Profile,
    pub start: u8,
    pub live: Option<&'a LiveInstance>,
    /// `None` pins the instance with all that is in it.
    pins: Vec<Option<ComputeInstance>>,
}

/// One way to fill a site, and the steps that it takes.
#[derive(Clone, Debug)]
pub(super) struct Filling {
    pub instance: Instance,
    pub split: Vec<u8>,
    pub steps: usize,
}

/// A compute instance that a filling may contain.
struct Piece {
    geometry: ComputeInstance,
    mask: u64,
    max: u8,
    exists: bool,
}

impl Site<'_> {
    pub fn is_pinned(&self) -> bool {
        !self.pins.is_empty()
    }

    /// The instance as it stands.
    pub fn kept(&self) -> Option<Filling> {
        self.live.map(|live| self.filling(live.geometry().compute))
    }

    /// The cheapest way to give the site compute instances of these sizes.
    pub fn filled_with(&self, sizes: &[u8]) -> Option<Filling> {
        let split = sorted_split(sizes.iter().copied());
        if let Some(kept) = self.kept().filter(|kept| kept.split == split) {
            return Some(kept);
        }
        self.fillings(&split)
            .into_iter()
            .find(|filling| filling.split == split)
    }

    /// The cheapest filling for each split that can be made of sizes out of `pool`.
    pub fn fillings(&self, pool: &[u8]) -> Vec<Filling> {
        let mut all = Vec::new();
        if self.pins.contains(&None) {
            all.extend(
                self.kept()
                    .filter(|kept| without(pool, &kept.split).is_some()),
            );
            return all;
        }
        self.arrange(&self.pieces(), pool, &mut Vec::new(), &mut all);
        // Among equals the large compute instances go first, as a split is written.
        let position = |compute: &ComputeInstance| (compute.start, Reverse(compute.slices));
        all.sort_by(|a, b| {
            let [first, second] =
                [a, b].map(|filling| filling.instance.compute.iter().map(position));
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

    /// Those that exist come first.
    fn pieces(&self) -> Vec<Piece> {
        let standing = self.live.map_or(&[][..], |live| &live.compute);
        let mut pieces: Vec<Piece> = standing
            .iter()
            .map(|live| Piece {
                geometry: live.geometry,
                mask: span_mask(live.geometry.start, live.size),
                max: u8::MAX,
                exists: true,
            })
            .collect();
        for kind in self.compute_profiles() {
            for &start in &kind.starts {
                let geometry = ComputeInstance {
                    start,
                    slices: kind.slices,
                };
                if standing.iter().all(|live| live.geometry != geometry) {
                    pieces.push(Piece {
                        geometry,
                        mask: span_mask(start, kind.size),
                        max: kind.max_instances,
                        exists: false,
                    });
                }
            }
        }
        pieces
    }

    fn arrange<'p>(
        &self,
        pieces: &'p [Piece],
        pool: &[u8],
        taken: &mut Vec<&'p Piece>,
        all: &mut Vec<Filling>,
    ) {
        let Some((piece, rest)) = pieces.split_first() else {
            all.push(self.filling(taken.iter().map(|piece| piece.geometry).collect()));
            return;
        };
        let slices = piece.geometry.slices;
        let alike = taken
            .iter()
            .filter(|other| other.geometry.slices == slices)
            .count();
        let used: u32 = taken
            .iter()
            .map(|other| u32::from(other.geometry.slices))
            .sum();
        let fits = piece.exists
            || (alike < piece.max.into()
                && used + u32::from(slices) <= self.profile.compute_slices.into()
                && taken.iter().all(|other| other.mask & piece.mask == 0));
        if fits && alike < pool.iter().filter(|&&size| size == slices).count() {
            taken.push(piece);
            self.arrange(rest, pool, taken, all);
            taken.pop();
        }
        if !self.pins.contains(&Some(piece.geometry)) {
            self.arrange(rest, pool, taken, all);
        }
    }

    fn filling(&self, mut compute: Vec<ComputeInstance>) -> Filling {
        compute.sort();
        let steps = self.live.map_or(1, |live| {
            let kept = compute
                .iter()
                .filter(|&&geometry| live.compute_at(geometry).is_some())
                .count();
            (live.compute.len() - kept) + (compute.len() - kept)
        });
        let instance = Instance {
            place: Place::new(&self.profile.name, self.start),
            compute,
        };
        Filling {
            split: instance.split(),
            instance,
            steps,
        }
    }
}

/// What is left of `pool` after `sizes` are taken out, if it has them all.
pub(super) fn without(pool: &[u8], sizes: &[u8]) -> Option<Vec<u8>> {
    let mut rest = pool.to_vec();
    for size in sizes {
        rest.remove(rest.iter().position(|other| other == size)?);
    }
    Some(rest)
}
