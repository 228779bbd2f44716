//! A slow but simple search against which the planner is checked. It lists every layout and keeps
//! those that meet the goal. It uses neither the planner nor `rules`.

use migdeck_shared::*;

pub type Places = Vec<Place>;

/// Every legal set of places, found by walking the grid from left to right.
pub fn all_places(board: &Board) -> Vec<Places> {
    fn walk(board: &Board, unit: u8, taken: &mut Vec<(usize, u8)>, all: &mut Vec<Places>) {
        if unit >= board.width {
            let profiles: Vec<&Profile> = taken
                .iter()
                .map(|&(index, _)| &board.profiles[index])
                .collect();
            if has_legal_totals(board, &profiles) {
                all.push(
                    taken
                        .iter()
                        .map(|&(index, start)| Place::new(&board.profiles[index].name, start))
                        .collect(),
                );
            }
            return;
        }
        walk(board, unit + 1, taken, all);
        for (index, profile) in board
            .profiles
            .iter()
            .enumerate()
            .filter(|(_, profile)| profile.starts.contains(&unit))
        {
            taken.push((index, unit));
            walk(board, unit + profile.size, taken, all);
            taken.pop();
        }
    }
    let mut all = Vec::new();
    walk(board, 0, &mut Vec::new(), &mut all);
    all
}

/// Whether the board allows this many instances of each profile, and has enough engines for them.
fn has_legal_totals(board: &Board, profiles: &[&Profile]) -> bool {
    let has_legal_counts = profiles.iter().all(|profile| {
        let count = profiles
            .iter()
            .filter(|other| other.name == profile.name)
            .count();
        count <= profile.max_instances.into()
    });
    let whole_gpu = board
        .profiles
        .iter()
        .find(|profile| profile.id == 0)
        .unwrap();
    let engine_counts = |profile: &Profile| profile.engines.named().map(|(_, count)| count);
    let has_engines = engine_counts(whole_gpu)
        .into_iter()
        .enumerate()
        .all(|(kind, available)| {
            let needed: u32 = profiles
                .iter()
                .map(|profile| engine_counts(profile)[kind])
                .sum();
            needed <= available
        });
    has_legal_counts && has_engines
}

/// Every way to place compute instances in an instance of `slices`, the empty one included.
pub fn all_compute_layouts(slices: u8) -> Vec<Vec<ComputeInstance>> {
    fn from(start: u8, total_slices: u8) -> Vec<Vec<ComputeInstance>> {
        if start >= total_slices {
            return vec![vec![]];
        }
        let mut all = from(start + 1, total_slices);
        for slices in 1..=total_slices - start {
            let legal = matches!(
                (slices, start, total_slices),
                (1, ..) | (2, 0 | 2 | 4, _) | (3, 0, 3) | (3, 0 | 4, 7) | (4 | 7, 0, _)
            );
            if legal {
                all.extend(
                    from(start + slices, total_slices)
                        .into_iter()
                        .map(|rest| [vec![ComputeInstance { start, slices }], rest].concat()),
                );
            }
        }
        all
    }
    from(0, slices)
}

fn sizes(compute_layout: &[ComputeInstance]) -> Vec<u8> {
    let mut sizes: Vec<u8> = compute_layout
        .iter()
        .map(|compute| compute.slices)
        .collect();
    sizes.sort();
    sizes
}

/// Every split that the instance at `place` can get without touching a hold, each with the number
/// of steps that it takes.
fn possible_splits(gpu: &Gpu, place: &Place) -> Vec<(Vec<u8>, usize)> {
    let all = all_compute_layouts(
        gpu.board
            .as_ref()
            .unwrap()
            .profile(&place.profile)
            .unwrap()
            .compute_slices,
    );
    let Some(live) = gpu.instance(place) else {
        return all
            .iter()
            .map(|compute_layout| (sizes(compute_layout), 1))
            .collect();
    };
    let existing = live.geometry().compute;
    let keeps_holds = |compute_layout: &&Vec<ComputeInstance>| {
        (live.holds.is_empty() || **compute_layout == existing)
            && live.compute.iter().all(|compute| {
                compute.holds.is_empty() || compute_layout.contains(&compute.geometry)
            })
    };
    let steps = |compute_layout: &[ComputeInstance]| {
        compute_layout
            .iter()
            .filter(|compute| !existing.contains(compute))
            .count()
            + existing
                .iter()
                .filter(|compute| !compute_layout.contains(compute))
                .count()
    };
    all.iter()
        .filter(keeps_holds)
        .map(|compute_layout| (sizes(compute_layout), steps(compute_layout)))
        .collect()
}

/// The fewest steps inside `places` that use up exactly the wanted (profile, size) pairs.
fn cheapest_distribution(gpu: &Gpu, places: &[Place], wanted: &[(String, u8)]) -> Option<usize> {
    let Some((place, rest)) = places.split_first() else {
        return wanted.is_empty().then_some(0);
    };
    let ways =
        possible_splits(gpu, place)
            .into_iter()
            .filter(|(sizes, _)| !sizes.is_empty())
            .filter_map(|(sizes, steps)| {
                let mut remaining = wanted.to_vec();
                for size in sizes {
                    remaining.remove(remaining.iter().position(|(profile, other)| {
                        *profile == place.profile && *other == size
                    })?);
                }
                Some(steps + cheapest_distribution(gpu, rest, &remaining)?)
            });
    ways.min()
}

fn profile_names<'a>(places: impl Iterator<Item = &'a Place>) -> Vec<String> {
    let mut names: Vec<String> = places.map(|place| place.profile.clone()).collect();
    names.sort();
    names
}

/// The number of steps, not counting destroyed instances, with which `places` meet the goal. `None`
/// if they can't.
fn steps_to_meet(gpu: &Gpu, places: &Places, goal: &Goal) -> Option<usize> {
    let new = || places.iter().filter(|place| gpu.instance(place).is_none());
    match goal {
        Goal::Layout { instances } => {
            let compute_layout = |place: &Place| {
                let mut split = instances
                    .iter()
                    .find(|wanted| wanted.place() == *place)?
                    .split
                    .clone()?;
                split.sort();
                possible_splits(gpu, place)
                    .into_iter()
                    .filter(|(sizes, _)| *sizes == split)
                    .map(|(_, steps)| steps)
                    .min()
            };
            let same_places = instances.len() == places.len()
                && instances
                    .iter()
                    .all(|wanted| places.contains(&wanted.place()));
            same_places
                .then(|| places.iter().map(compute_layout).sum())
                .flatten()
        }
        Goal::Counts { counts } => {
            let pair = |name: &str| {
                name.split_once("c.")
                    .map(|(size, profile)| (profile.to_owned(), size.parse().unwrap()))
                    .unwrap()
            };
            let wanted: Vec<(String, u8)> = counts
                .iter()
                .flat_map(|(name, &count)| vec![pair(name); count as usize])
                .collect();
            let same_profiles = places
                .iter()
                .all(|place| wanted.iter().any(|(profile, _)| *profile == place.profile))
                && wanted
                    .iter()
                    .all(|(profile, _)| places.iter().any(|place| place.profile == *profile));
            same_profiles
                .then(|| cheapest_distribution(gpu, places, &wanted))
                .flatten()
        }
        Goal::Request { profile, .. } => {
            let extra = Place::new(profile, 0);
            let wanted =
                profile_names(gpu.instances.iter().map(|live| &live.place).chain([&extra]));
            (places.len() == wanted.len() && profile_names(places.iter()) == wanted)
                .then(|| new().count())
        }
    }
}

/// How many existing instances are not in `places`. `None` if one of those is held.
fn destroyed(gpu: &Gpu, places: &Places) -> Option<usize> {
    let removed: Vec<_> = gpu
        .instances
        .iter()
        .filter(|live| !places.contains(&live.place))
        .collect();
    removed
        .iter()
        .all(|live| live.all_holds().next().is_none())
        .then_some(removed.len())
}

/// The fewest instances destroyed, then the fewest steps, over all layouts that meet the goal and
/// keep the holds.
pub fn least_change(gpu: &Gpu, all: &[Places], goal: &Goal) -> Option<(usize, usize)> {
    let cost = |places: &Places| {
        let destroyed = destroyed(gpu, places)?;
        Some((destroyed, destroyed + steps_to_meet(gpu, places, goal)?))
    };
    all.iter().filter_map(cost).min()
}

/// For each profile, largest first, the number of legal layouts that add one instance of it to
/// `places`.
pub fn room(board: &Board, all: &[Places], places: &[Place]) -> Vec<usize> {
    let larger: Vec<&Places> = all
        .iter()
        .filter(|other| {
            other.len() == places.len() + 1 && places.iter().all(|place| other.contains(place))
        })
        .collect();
    let adds = |other: &Places, profile: &Profile| {
        other
            .iter()
            .any(|place| place.profile == profile.name && !places.contains(place))
    };
    board
        .profiles
        .iter()
        .rev()
        .map(|profile| larger.iter().filter(|other| adds(other, profile)).count())
        .collect()
}

/// The best result for an on-demand request: the most room beside the held instances and the new
/// one, and then the fewest instances destroyed.
pub fn best_on_demand(gpu: &Gpu, all: &[Places], profile: &str) -> Option<(Vec<usize>, usize)> {
    let board = gpu.board.as_ref().unwrap();
    let held: Places = gpu
        .instances
        .iter()
        .filter(|live| live.all_holds().next().is_some())
        .map(|live| live.place.clone())
        .collect();
    let candidates = board
        .profile(profile)
        .unwrap()
        .starts
        .iter()
        .map(|&start| Place::new(profile, start))
        .filter(|place| !held.contains(place));
    let rated = candidates.filter_map(|granted| {
        let is_reachable = |places: &&Places| {
            places.contains(&granted)
                && places
                    .iter()
                    .all(|place| *place == granted || gpu.instance(place).is_some())
        };
        let fewest = all
            .iter()
            .filter(is_reachable)
            .filter_map(|places| destroyed(gpu, places))
            .min()?;
        Some((room(board, all, &[&held[..], &[granted]].concat()), fewest))
    });
    rated.max_by_key(|(room, destroyed)| (room.clone(), std::cmp::Reverse(*destroyed)))
}
