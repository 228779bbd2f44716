//! Turns a goal into a demand on each profile of a board.

use std::collections::BTreeMap;

use crate::layout::sorted_split;
use crate::names::{self, Resolved};
use crate::{Board, Code, Goal, Problem, Wanted};

/// More of one profile than any board holds. It limits the work that an absurd count can cause.
const MAX_OF_ONE_PROFILE: u32 = 64;

/// What a goal requires of one profile.
#[derive(Clone, Debug)]
pub(super) enum Demand {
    /// Exactly these instances.
    Placed(Vec<PlacedSplit>),
    /// Compute instances of these sizes, distributed over any number of instances.
    ComputeSizes(Vec<u8>),
    /// All existing instances, which may be moved, and with `one_more` a new one.
    KeepExisting { one_more: bool },
    /// Any subset of the existing instances, and with `one_more` one that serves the request.
    MayDestroy { one_more: bool },
}

/// An instance's start, and the sizes of its compute instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PlacedSplit {
    pub start: u8,
    pub split: Vec<u8>,
}

/// The demand on each profile, in the board's order.
pub(super) fn demands(
    board: &Board,
    goal: &Goal,
    warnings: &mut Vec<String>,
) -> Result<Vec<Demand>, Problem> {
    match goal {
        Goal::Layout { instances } => layout_demands(board, instances, warnings),
        Goal::Counts { counts } => count_demands(board, counts, warnings),
        Goal::Request { profile, on_demand } => {
            request_demands(board, profile, *on_demand, warnings)
        }
    }
}

fn layout_demands(
    board: &Board,
    instances: &[Wanted],
    warnings: &mut Vec<String>,
) -> Result<Vec<Demand>, Problem> {
    let mut by_profile: BTreeMap<u32, Vec<PlacedSplit>> = BTreeMap::new();
    for instance in instances {
        let name = resolve(board, &instance.profile, warnings)?;
        let split = sorted_split(instance.split.clone().unwrap_or(vec![name.compute]));
        by_profile
            .entry(name.profile.id)
            .or_default()
            .push(PlacedSplit {
                start: instance.start,
                split,
            });
    }
    let demands = board.profiles.iter().map(|profile| {
        let mut placed = by_profile.get(&profile.id).cloned().unwrap_or_default();
        placed.sort();
        Demand::Placed(placed)
    });
    Ok(demands.collect())
}

fn count_demands(
    board: &Board,
    counts: &BTreeMap<String, u32>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Demand>, Problem> {
    let mut sizes_by_profile: BTreeMap<u32, Vec<u8>> = BTreeMap::new();
    for (name, &count) in counts.iter().filter(|(_, count)| **count > 0) {
        let Resolved {
            profile, compute, ..
        } = resolve(board, name, warnings)?;
        let max = u32::from(profile.max_instances) * u32::from(profile.compute_slices / compute);
        if max > 0 && count > max {
            return Err(Problem::new(
                Code::IllegalLayout,
                format!("This GPU can have at most {max} of {name}, not {count}."),
                format!("Ask for {max} or fewer."),
            ));
        }
        let sizes = std::iter::repeat_n(compute, count.min(MAX_OF_ONE_PROFILE) as usize);
        sizes_by_profile
            .entry(profile.id)
            .or_default()
            .extend(sizes);
    }
    let demands = board.profiles.iter().map(|profile| {
        let sizes = sizes_by_profile
            .get(&profile.id)
            .cloned()
            .unwrap_or_default();
        Demand::ComputeSizes(sorted_split(sizes))
    });
    Ok(demands.collect())
}

fn request_demands(
    board: &Board,
    written: &str,
    on_demand: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Demand>, Problem> {
    let name = resolve(board, written, warnings)?;
    if name.compute != name.profile.compute_slices {
        return Err(Problem::bad_request(
            format!("{written} is a compute instance, and a request is for a whole instance."),
            format!("Ask for {}.", name.profile.name),
        ));
    }
    let demands = board.profiles.iter().map(|profile| {
        let one_more = profile.id == name.profile.id;
        if on_demand {
            Demand::MayDestroy { one_more }
        } else {
            Demand::KeepExisting { one_more }
        }
    });
    Ok(demands.collect())
}

/// Resolves a profile name, and adds its warning to `warnings` unless that is there already.
fn resolve<'a>(
    board: &'a Board,
    written: &str,
    warnings: &mut Vec<String>,
) -> Result<Resolved<'a>, Problem> {
    let resolved = names::resolve(board, written)?;
    if let Some(warning) = &resolved.warning
        && !warnings.contains(warning)
    {
        warnings.push(warning.clone());
    }
    Ok(resolved)
}
