//! A slow and plain search that uses neither the planner nor `rules`: list every layout, keep those
//! that will do.

use migdeck_shared::*;

pub type Places = Vec<Place>;

/// Every legal set of places, found by walking the grid from left to right.
pub fn all_places(board: &Board) -> Vec<Places> {
    fn walk(board: &Board, unit: u8, taken: &mut Vec<(usize, u8)>, all: &mut Vec<Places>) {
        if unit >= board.width {
            let profiles = || taken.iter().map(|&(n, _)| &board.profiles[n]);
            let within_max = profiles()
                .all(|p| profiles().filter(|q| q.name == p.name).count() <= p.max_instances.into());
            let whole = board
                .profiles
                .iter()
                .find(|p| p.id == 0)
                .unwrap()
                .engines
                .named();
            let within_engines = (0..5)
                .all(|e| profiles().map(|p| p.engines.named()[e].1).sum::<u32>() <= whole[e].1);
            if within_max && within_engines {
                all.push(
                    taken
                        .iter()
                        .map(|&(n, start)| Place::new(&board.profiles[n].name, start))
                        .collect(),
                );
            }
            return;
        }
        walk(board, unit + 1, taken, all);
        for (n, profile) in board
            .profiles
            .iter()
            .enumerate()
            .filter(|(_, p)| p.starts.contains(&unit))
        {
            taken.push((n, unit));
            walk(board, unit + profile.size, taken, all);
            taken.pop();
        }
    }
    let mut all = Vec::new();
    walk(board, 0, &mut Vec::new(), &mut all);
    all
}

/// Every way to place compute instances in an instance of `slices`, the empty one included.
pub fn all_insides(slices: u8) -> Vec<Vec<ComputeInstance>> {
    fn from(start: u8, whole: u8) -> Vec<Vec<ComputeInstance>> {
        if start >= whole {
            return vec![vec![]];
        }
        let mut all = from(start + 1, whole);
        for slices in 1..=whole - start {
            let legal = matches!(
                (slices, start, whole),
                (1, ..) | (2, 0 | 2 | 4, _) | (3, 0, 3) | (3, 0 | 4, 7) | (4 | 7, 0, _)
            );
            if legal {
                all.extend(
                    from(start + slices, whole)
                        .into_iter()
                        .map(|rest| [vec![ComputeInstance { start, slices }], rest].concat()),
                );
            }
        }
        all
    }
    from(0, slices)
}

fn sizes(inside: &[ComputeInstance]) -> Vec<u8> {
    let mut sizes: Vec<u8> = inside.iter().map(|compute| compute.slices).collect();
    sizes.sort();
    sizes
}

/// What may stand inside the instance at `place` without touching a hold, each with the steps that
/// it takes.
fn insides_at(gpu: &Gpu, place: &Place) -> Vec<(Vec<u8>, usize)> {
    let all = all_insides(
        gpu.board
            .as_ref()
            .unwrap()
            .profile(&place.profile)
            .unwrap()
            .compute_slices,
    );
    let Some(live) = gpu.instance(place) else {
        return all.iter().map(|inside| (sizes(inside), 1)).collect();
    };
    let now = live.geometry().compute;
    let keeps_holds = |inside: &&Vec<ComputeInstance>| {
        (live.holds.is_empty() || **inside == now)
            && live
                .compute
                .iter()
                .all(|c| c.holds.is_empty() || inside.contains(&c.geometry))
    };
    let steps = |inside: &[ComputeInstance]| {
        inside.iter().filter(|c| !now.contains(c)).count()
            + now.iter().filter(|c| !inside.contains(c)).count()
    };
    all.iter()
        .filter(keeps_holds)
        .map(|inside| (sizes(inside), steps(inside)))
        .collect()
}

/// The fewest steps inside `places` that use up exactly the wanted (profile, size) pairs.
fn cheapest_share(gpu: &Gpu, places: &[Place], wanted: &[(String, u8)]) -> Option<usize> {
    let Some((place, rest)) = places.split_first() else {
        return wanted.is_empty().then_some(0);
    };
    let ways = insides_at(gpu, place)
        .into_iter()
        .filter(|(sizes, _)| !sizes.is_empty())
        .filter_map(|(sizes, steps)| {
            let mut left = wanted.to_vec();
            for size in sizes {
                left.remove(
                    left.iter()
                        .position(|(profile, other)| *profile == place.profile && *other == size)?,
                );
            }
            Some(steps + cheapest_share(gpu, rest, &left)?)
        });
    ways.min()
}

fn profile_names<'a>(places: impl Iterator<Item = &'a Place>) -> Vec<String> {
    let mut names: Vec<String> = places.map(|place| place.profile.clone()).collect();
    names.sort();
    names
}

/// The steps, destroys aside, that make `places` meet the goal, if they can.
fn steps_to_meet(gpu: &Gpu, places: &Places, goal: &Goal) -> Option<usize> {
    let new = || places.iter().filter(|place| gpu.instance(place).is_none());
    match goal {
        Goal::Layout { instances } => {
            let inside = |place: &Place| {
                let mut split = instances
                    .iter()
                    .find(|wanted| wanted.place() == *place)?
                    .split
                    .clone()?;
                split.sort();
                insides_at(gpu, place)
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
                .then(|| places.iter().map(inside).sum())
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
                .then(|| cheapest_share(gpu, places, &wanted))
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

fn destroyed(gpu: &Gpu, places: &Places) -> Option<usize> {
    let gone: Vec<_> = gpu
        .instances
        .iter()
        .filter(|live| !places.contains(&live.place))
        .collect();
    gone.iter()
        .all(|live| live.all_holds().next().is_none())
        .then_some(gone.len())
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

/// For each profile, largest first, how many of the legal layouts are `places` with one more of it.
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

/// On demand: the most room beside the held instances and the new one, then the fewest destroyed.
pub fn best_on_demand(gpu: &Gpu, all: &[Places], profile: &str) -> Option<(Vec<usize>, usize)> {
    let board = gpu.board.as_ref().unwrap();
    let held: Places = gpu
        .instances
        .iter()
        .filter(|live| live.all_holds().next().is_some())
        .map(|live| live.place.clone())
        .collect();
    let answers = board
        .profile(profile)
        .unwrap()
        .starts
        .iter()
        .map(|&start| Place::new(profile, start))
        .filter(|place| !held.contains(place));
    let rated = answers.filter_map(|answer| {
        let suits = |places: &&Places| {
            places.contains(&answer)
                && places
                    .iter()
                    .all(|place| *place == answer || gpu.instance(place).is_some())
        };
        let fewest = all
            .iter()
            .filter(suits)
            .filter_map(|places| destroyed(gpu, places))
            .min()?;
        Some((room(board, all, &[&held[..], &[answer]].concat()), fewest))
    });
    rated.max_by_key(|(room, destroyed)| (room.clone(), std::cmp::Reverse(*destroyed)))
}
