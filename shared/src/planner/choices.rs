//! Lists every way in which the demand on one profile can be met.

use std::ops::RangeInclusive;

use super::demand::{Demand, PlacedSplit};
use super::placement::{Candidate, Placement, SearchSpace, subtract};
use crate::{Instance, Place, Profile};

/// One way to meet the demand on a profile: all its instances, and the cost of getting there.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub instances: Vec<Instance>,
    /// The number of existing instances that it destroys.
    pub destroyed: usize,
    pub steps: usize,
    /// The instance that serves a request.
    pub granted: Option<Place>,
}

impl Choice {
    /// `placements` are all those of the profile, and `candidates` the instances to end up with.
    fn new(
        placements: &[Placement<'_>],
        candidates: Vec<Candidate>,
        granted: Option<Place>,
    ) -> Self {
        let is_used = |start: u8| {
            candidates
                .iter()
                .any(|candidate| candidate.instance.place.start == start)
        };
        let destroyed = placements
            .iter()
            .filter(|placement| placement.live.is_some() && !is_used(placement.start))
            .count();
        Self {
            destroyed,
            steps: destroyed + total_steps(&candidates),
            instances: candidates
                .into_iter()
                .map(|candidate| candidate.instance)
                .collect(),
            granted,
        }
    }
}

impl Demand {
    /// Every way to meet the demand that keeps what is held. Whether a choice fits beside the
    /// instances of other profiles is left to the search.
    pub fn choices(&self, space: SearchSpace<'_>, profile: &Profile) -> Vec<Choice> {
        let placements = space.placements(profile);
        let slices = profile.compute_slices;
        match *self {
            Self::Placed(ref wanted) => placed_choice(&placements, wanted).into_iter().collect(),
            Self::ComputeSizes(ref sizes) => compute_size_choices(&placements, sizes, slices),
            Self::KeepExisting { one_more } => {
                keeping_choices(&placements, one_more.then_some(slices))
            }
            Self::MayDestroy { one_more } => {
                destroying_choices(&placements, one_more.then_some(slices))
            }
        }
    }
}

fn placed_choice(placements: &[Placement<'_>], wanted: &[PlacedSplit]) -> Option<Choice> {
    let is_wanted = |start: u8| wanted.iter().any(|placed| placed.start == start);
    if placements
        .iter()
        .any(|placement| placement.is_held() && !is_wanted(placement.start))
    {
        return None;
    }
    let mut candidates = Vec::new();
    for placed in wanted {
        let placement = placements
            .iter()
            .find(|placement| placement.start == placed.start)?;
        candidates.push(placement.with_split(&placed.split)?);
    }
    Some(Choice::new(placements, candidates, None))
}

fn compute_size_choices(
    placements: &[Placement<'_>],
    sizes: &[u8],
    slices_per_instance: u8,
) -> Vec<Choice> {
    let options: Vec<Vec<Candidate>> = placements
        .iter()
        .map(|placement| placement.candidates(sizes))
        .collect();
    let total_slices: usize = sizes.iter().map(|&size| usize::from(size)).sum();
    let fewest_instances = total_slices.div_ceil(slices_per_instance.max(1).into());
    let mut choices = Vec::new();
    for chosen in subsets(placements, fewest_instances..=sizes.len()) {
        let chosen_options: Vec<&[Candidate]> = chosen
            .iter()
            .map(|&index| options[index].as_slice())
            .collect();
        if let Some(candidates) = distribute(&chosen_options, sizes) {
            choices.push(Choice::new(placements, candidates, None));
        }
    }
    choices
}

/// The cheapest way to use up `sizes` with one candidate from each list of `options`, leaving no
/// instance empty.
fn distribute(options: &[&[Candidate]], sizes: &[u8]) -> Option<Vec<Candidate>> {
    let Some((first_options, other_options)) = options.split_first() else {
        return sizes.is_empty().then(Vec::new);
    };
    let ways = first_options
        .iter()
        .filter(|candidate| !candidate.split.is_empty())
        .filter_map(|candidate| {
            let mut candidates = distribute(other_options, &subtract(sizes, &candidate.split)?)?;
            candidates.insert(0, candidate.clone());
            Some(candidates)
        });
    ways.min_by(|a, b| {
        let a_instances = a.iter().map(|candidate| &candidate.instance);
        let b_instances = b.iter().map(|candidate| &candidate.instance);
        total_steps(a)
            .cmp(&total_steps(b))
            .then_with(|| a_instances.cmp(b_instances))
    })
}

/// `requested_slices` is the size of the compute instance that fills the new instance, if there is
/// to be one.
fn keeping_choices(placements: &[Placement<'_>], requested_slices: Option<u8>) -> Vec<Choice> {
    let count = count_existing(placements) + usize::from(requested_slices.is_some());
    subsets(placements, count..=count)
        .filter_map(|chosen| keep_or_move(placements, &chosen, requested_slices))
        .collect()
}

/// Keeps the instances that are on chosen placements. The other instances move, with their splits,
/// to the chosen placements that are empty. The requested instance takes the last of those.
fn keep_or_move(
    placements: &[Placement<'_>],
    chosen: &[usize],
    requested_slices: Option<u8>,
) -> Option<Choice> {
    let mut splits_to_create = not_chosen(placements, chosen)
        .filter_map(Placement::existing)
        .map(|moved| moved.split)
        .chain(requested_slices.map(|slices| vec![slices]));
    let mut candidates = Vec::new();
    let mut last_created = None;
    for &index in chosen {
        if let Some(existing) = placements[index].existing() {
            candidates.push(existing);
        } else {
            let created = placements[index].with_split(&splits_to_create.next()?)?;
            last_created = Some(created.instance.place.clone());
            candidates.push(created);
        }
    }
    let granted = if requested_slices.is_some() {
        last_created
    } else {
        None
    };
    Some(Choice::new(placements, candidates, granted))
}

/// Keeps each possible subset of the existing instances, and tries the requested instance on each
/// other placement.
fn destroying_choices(placements: &[Placement<'_>], requested_slices: Option<u8>) -> Vec<Choice> {
    let mut choices = Vec::new();
    for chosen in subsets(placements, 0..=count_existing(placements)) {
        let kept: Option<Vec<Candidate>> = chosen
            .iter()
            .map(|&index| placements[index].existing())
            .collect();
        let Some(kept) = kept else {
            continue;
        };
        let Some(slices) = requested_slices else {
            choices.push(Choice::new(placements, kept, None));
            continue;
        };
        for placement in not_chosen(placements, &chosen) {
            if let Some(requested) = placement.with_split(&[slices]) {
                let granted = requested.instance.place.clone();
                let mut candidates = kept.clone();
                candidates.push(requested);
                choices.push(Choice::new(placements, candidates, Some(granted)));
            }
        }
    }
    choices
}

/// Every set of indices into `placements` that has one of these lengths and includes all held
/// placements.
fn subsets(
    placements: &[Placement<'_>],
    lengths: RangeInclusive<usize>,
) -> impl Iterator<Item = Vec<usize>> {
    // Bit n of a set stands for placement n.
    let held = placements.iter().rev().fold(0u32, |bits, placement| {
        bits << 1 | u32::from(placement.is_held())
    });
    let count = placements.len();
    (0..1u32 << count)
        .filter(move |bits| bits & held == held && lengths.contains(&(bits.count_ones() as usize)))
        .map(move |bits| (0..count).filter(|index| bits >> index & 1 == 1).collect())
}

fn not_chosen<'p, 'a>(
    placements: &'p [Placement<'a>],
    chosen: &[usize],
) -> impl Iterator<Item = &'p Placement<'a>> {
    placements
        .iter()
        .enumerate()
        .filter(|(index, _)| !chosen.contains(index))
        .map(|(_, placement)| placement)
}

fn count_existing(placements: &[Placement<'_>]) -> usize {
    placements
        .iter()
        .filter(|placement| placement.live.is_some())
        .count()
}

fn total_steps(candidates: &[Candidate]) -> usize {
    candidates.iter().map(|candidate| candidate.steps).sum()
}
