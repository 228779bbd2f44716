//! Every full layout that a GPU can still reach.

use crate::planner::Usage;
use crate::{Board, Goal, Gpu, Mode, Place, Profile, Target, Wanted};

/// The layouts that keep every held instance and have no room for another, as targets. Those that
/// keep the most of what stands come first, then those with the largest instances. `variants` lets
/// profiles such as `+me` take part.
pub fn full_layouts(gpu: &Gpu, variants: bool) -> Vec<Target> {
    let Some(board) = gpu.board.as_ref().filter(|_| gpu.holds.is_empty()) else {
        return Vec::new();
    };
    let mut held: Vec<Place> = gpu
        .instances
        .iter()
        .filter(|live| live.state().is_held())
        .map(|live| live.place.clone())
        .collect();
    let profiles = board
        .profiles
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, profile)| variants || profile.is_plain());
    let sites: Vec<Site<'_>> = profiles
        .flat_map(|(position, profile)| {
            profile
                .starts
                .iter()
                .map(move |&start| (position, profile, start))
        })
        .collect();
    let mut found = Vec::new();
    fill(
        board,
        &sites,
        0,
        &Usage::of(board, &held),
        &mut held,
        &mut found,
    );
    found.sort_by_key(|places| {
        gpu.instances
            .iter()
            .filter(|live| !places.contains(&live.place))
            .count()
    });
    let wanted = |place: Place| {
        gpu.instance(&place).map_or_else(
            || Wanted::new(place, None),
            |live| Wanted::from(&live.geometry()),
        )
    };
    let target = |places: Vec<Place>| Target {
        mode: Some(Mode::On),
        goal: Some(Goal::Layout {
            instances: places.into_iter().map(wanted).collect(),
        }),
    };
    found.into_iter().map(target).collect()
}

type Site<'a> = (usize, &'a Profile, u8);

fn fill(
    board: &Board,
    sites: &[Site<'_>],
    from: usize,
    usage: &Usage,
    places: &mut Vec<Place>,
    found: &mut Vec<Vec<Place>>,
) {
    let mut open = sites
        .iter()
        .enumerate()
        .filter(|(_, (position, _, start))| usage.admits(board, *position, *start))
        .peekable();
    if open.peek().is_none() {
        found.push(places.clone());
    }
    for (number, &(position, profile, start)) in open.filter(|(number, _)| *number >= from) {
        let mut more = usage.clone();
        more.add(board, position, start);
        places.push(Place::new(&profile.name, start));
        fill(board, sites, number + 1, &more, places, found);
        places.pop();
    }
}
