//! A goal, matched to a board: what each profile must provide, and every way in which it could.

use super::placement::{Filling, Ground, Site, without};
use crate::layout::sorted_split;
use crate::{Board, Code, Goal, Instance, Place, Problem, Profile, names};

/// What a goal asks of one profile.
#[derive(Clone, Debug)]
pub(super) enum Demand {
    /// These starts, each with its split.
    At(Vec<(u8, Vec<u8>)>),
    /// Compute instances of these sizes, in as many instances as suits.
    Pool(Vec<u8>),
    /// The instances that exist, here or moved, and perhaps a new one.
    Keep { one_more: bool },
    /// Any of the instances that exist, and perhaps one that answers a request.
    Discardable { requested: bool },
}

/// One way to meet a profile's demand.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub instances: Vec<Instance>,
    pub destroyed: usize,
    pub steps: usize,
    pub granted: Option<Place>,
}

/// More of one profile than any board holds. It bounds the work that a wild count can cause.
const MAX_OF_ONE_PROFILE: u32 = 64;

/// The demand on each profile, in the board's order.
pub(super) fn demands(
    board: &Board,
    goal: &Goal,
    warnings: &mut Vec<String>,
) -> Result<Vec<Demand>, Problem> {
    let mut resolve = |written: &str| {
        let resolved = names::resolve(board, written)?;
        warnings.extend(
            resolved
                .warning
                .filter(|warning| !warnings.contains(warning)),
        );
        Ok::<_, Problem>((resolved.profile, resolved.compute))
    };
    let each = |demand: &dyn Fn(&Profile) -> Demand| board.profiles.iter().map(demand).collect();
    match goal {
        Goal::Layout { instances } => {
            let mut wanted = Vec::new();
            for instance in instances {
                let (profile, compute) = resolve(&instance.profile)?;
                wanted.push((
                    profile.id,
                    instance.start,
                    sorted_split(instance.split.clone().unwrap_or(vec![compute])),
                ));
            }
            wanted.sort();
            Ok(each(&|profile| {
                Demand::At(
                    wanted
                        .iter()
                        .filter(|(id, ..)| *id == profile.id)
                        .map(|(_, start, split)| (*start, split.clone()))
                        .collect(),
                )
            }))
        }
        Goal::Counts { counts } => {
            let mut wanted = Vec::new();
            for (name, &count) in counts.iter().filter(|(_, count)| **count > 0) {
                let (profile, compute) = resolve(name)?;
                let most =
                    u32::from(profile.max_instances) * u32::from(profile.compute_slices / compute);
                if most > 0 && count > most {
                    let message = format!("This GPU takes at most {most} of {name}, not {count}.");
                    return Err(Problem::new(
                        Code::IllegalLayout,
                        message,
                        format!("Ask for {most} or fewer."),
                    ));
                }
                wanted.extend((0..count.min(MAX_OF_ONE_PROFILE)).map(|_| (profile.id, compute)));
            }
            Ok(each(&|profile| {
                Demand::Pool(sorted_split(
                    wanted
                        .iter()
                        .filter(|(id, _)| *id == profile.id)
                        .map(|(_, size)| *size),
                ))
            }))
        }
        Goal::Request {
            profile: written,
            on_demand,
        } => {
            let (asked, compute) = resolve(written)?;
            if compute != asked.compute_slices {
                let message = format!(
                    "{written} is a compute instance, and a request is for a whole instance."
                );
                return Err(Problem::bad_request(
                    message,
                    format!("Ask for {}.", asked.name),
                ));
            }
            Ok(each(&|profile| match on_demand {
                true => Demand::Discardable {
                    requested: profile.id == asked.id,
                },
                false => Demand::Keep {
                    one_more: profile.id == asked.id,
                },
            }))
        }
    }
}

impl Demand {
    /// Every way to meet the demand that keeps what is pinned. Whether they fit beside other
    /// profiles is not asked.
    pub fn choices(&self, ground: Ground<'_>, profile: &Profile) -> Vec<Choice> {
        let sites = ground.sites(profile);
        let standing = sites.iter().filter(|site| site.live.is_some()).count();
        let choice = |fillings: Vec<Filling>, granted: Option<Place>| {
            let stays = |site: &Site<'_>| {
                fillings
                    .iter()
                    .any(|filling| filling.instance.place.start == site.start)
            };
            let destroyed = sites
                .iter()
                .filter(|site| site.live.is_some() && !stays(site))
                .count();
            Choice {
                destroyed,
                steps: destroyed + fillings.iter().map(|filling| filling.steps).sum::<usize>(),
                instances: fillings
                    .into_iter()
                    .map(|filling| filling.instance)
                    .collect(),
                granted,
            }
        };
        let whole = [profile.compute_slices];
        match self {
            Self::At(wanted) => {
                let fill = |(start, split): &(u8, Vec<u8>)| {
                    sites
                        .iter()
                        .find(|site| site.start == *start)?
                        .filled_with(split)
                };
                let keeps_pins = sites.iter().all(|site| {
                    !site.is_pinned() || wanted.iter().any(|(start, _)| *start == site.start)
                });
                let fillings: Option<Vec<Filling>> = wanted.iter().map(fill).collect();
                fillings
                    .filter(|_| keeps_pins)
                    .map(|fillings| choice(fillings, None))
                    .into_iter()
                    .collect()
            }
            Self::Pool(pool) => {
                let options: Vec<Vec<Filling>> =
                    sites.iter().map(|site| site.fillings(pool)).collect();
                let fewest = pool
                    .iter()
                    .map(|&size| usize::from(size))
                    .sum::<usize>()
                    .div_ceil(whole[0].max(1).into());
                subsets(&sites, fewest..=pool.len())
                    .filter_map(|chosen| {
                        share_out(
                            &chosen.iter().map(|&n| &options[n][..]).collect::<Vec<_>>(),
                            pool,
                        )
                    })
                    .map(|fillings| choice(fillings, None))
                    .collect()
            }
            Self::Keep { one_more } => {
                let count = standing + usize::from(*one_more);
                subsets(&sites, count..=count)
                    .filter_map(|chosen| keep_or_move(&sites, &chosen, one_more.then_some(&whole)))
                    .map(|(fillings, granted)| choice(fillings, granted))
                    .collect()
            }
            Self::Discardable { requested } => {
                let mut all = Vec::new();
                for chosen in subsets(&sites, 0..=standing) {
                    let Some(kept) = chosen
                        .iter()
                        .map(|&n| sites[n].kept())
                        .collect::<Option<Vec<_>>>()
                    else {
                        continue;
                    };
                    if !requested {
                        all.push(choice(kept, None));
                        continue;
                    }
                    let others = sites
                        .iter()
                        .enumerate()
                        .filter(|(n, _)| !chosen.contains(n));
                    for answer in others.filter_map(|(_, site)| site.filled_with(&whole)) {
                        let granted = Some(answer.instance.place.clone());
                        all.push(choice(
                            kept.iter().cloned().chain([answer]).collect(),
                            granted,
                        ));
                    }
                }
                all
            }
        }
    }
}

/// The sets of sites, by position, that have one of these sizes and include every pinned site.
fn subsets(
    sites: &[Site<'_>],
    sizes: std::ops::RangeInclusive<usize>,
) -> impl Iterator<Item = Vec<usize>> {
    let pinned = sites
        .iter()
        .rev()
        .fold(0u32, |bits, site| bits << 1 | u32::from(site.is_pinned()));
    let count = sites.len();
    (0..1u32 << count)
        .filter(move |bits| {
            bits & pinned == pinned && sizes.contains(&(bits.count_ones() as usize))
        })
        .map(move |bits| (0..count).filter(|n| bits >> n & 1 == 1).collect())
}

/// The cheapest way to use up `pool` over some sites, leaving none of them empty.
fn share_out(sites: &[&[Filling]], pool: &[u8]) -> Option<Vec<Filling>> {
    let Some((options, later)) = sites.split_first() else {
        return pool.is_empty().then(Vec::new);
    };
    let ways = options
        .iter()
        .filter(|filling| !filling.split.is_empty())
        .filter_map(|filling| {
            let mut fillings = share_out(later, &without(pool, &filling.split)?)?;
            fillings.insert(0, filling.clone());
            Some(fillings)
        });
    let steps = |way: &[Filling]| way.iter().map(|filling| filling.steps).sum::<usize>();
    ways.min_by(|a, b| {
        steps(a).cmp(&steps(b)).then_with(|| {
            a.iter()
                .map(|f| &f.instance)
                .cmp(b.iter().map(|f| &f.instance))
        })
    })
}

/// Keeps what stands on the chosen sites. The others move to the new sites with their splits, and
/// `extra` comes last.
fn keep_or_move(
    sites: &[Site<'_>],
    chosen: &[usize],
    extra: Option<&[u8; 1]>,
) -> Option<(Vec<Filling>, Option<Place>)> {
    let displaced = sites
        .iter()
        .enumerate()
        .filter(|(n, _)| !chosen.contains(n))
        .filter_map(|(_, site)| site.kept());
    let mut splits = displaced
        .map(|filling| filling.split)
        .chain(extra.map(|whole| whole.to_vec()));
    let mut fillings = Vec::new();
    let mut newest = None;
    for site in chosen.iter().map(|&n| &sites[n]) {
        let filling = match site.kept() {
            Some(kept) => kept,
            None => {
                let created = site.filled_with(&splits.next()?)?;
                newest = Some(created.instance.place.clone());
                created
            }
        };
        fillings.push(filling);
    }
    Some((fillings, newest.filter(|_| extra.is_some())))
}
