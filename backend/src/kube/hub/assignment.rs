//! Which waiting pod gets its instances where: by priority, then the smallest first, each where it takes the least change.

use std::collections::{BTreeMap, HashMap};

use migdeck_shared::consumers::kubernetes_resource;
use migdeck_shared::fleet::{FitKind, Geometry};
use migdeck_shared::names::{self, Name};
use migdeck_shared::{Goal, Gpu, GpuPlan, planner, text};

use super::eligibility::{aversions, obstacle};
use crate::kube::pods::{Amounts, Node, ONE, Pod};

/// Of the nodes that could serve a pod, this many are planned exactly, the easiest first.
const MAX_COMPARED: usize = 8;

/// A node that opts in.
pub struct Site<'a> {
    pub node: &'a Node,
    pub geometry: &'a Geometry,
    /// Why it takes no pod, in words that complete "the node …".
    pub closed: Option<String>,
    /// Whether a change is running on it, whose result is worth waiting for.
    pub is_busy: bool,
}

pub enum Verdict {
    /// On this node, and whether that has to change for it.
    Served(String, bool),
    Waits,
    Refused(String),
}

#[derive(Default)]
pub struct Assignment<'a> {
    pub verdicts: Vec<(&'a Pod, Verdict)>,
    /// By node.
    pub plans: BTreeMap<&'a str, Vec<GpuPlan>>,
}

/// What one site has been asked for in this round.
#[derive(Clone, Default)]
struct Promises {
    /// By the GPU's position: the profiles of the instances that must stand idle there, and the plan for that.
    gpus: BTreeMap<usize, (Vec<String>, GpuPlan)>,
    has_counted_bound_pods: bool,
}

/// Instances destroyed, then steps.
type Cost = (usize, usize);

pub fn assign<'a>(
    mut waiting: Vec<&'a Pod>,
    sites: &[Site<'a>],
    mut placed: Vec<(&'a Pod, &'a Node)>,
    quotas: &[(&str, &Amounts)],
) -> Assignment<'a> {
    let size = |pod: &Pod| {
        pod.instances()
            .filter_map(|resource| {
                Name::parse(&resource["nvidia.com/mig-".len()..resource.find("gb")? + 2]).ok()
            })
            .map(|name| name.gigabytes)
            .sum::<u32>()
    };
    waiting.sort_by_cached_key(|pod| {
        (
            -i64::from(pod.priority),
            size(pod),
            pod.created_at_s,
            pod.key(),
        )
    });
    let (mut used, mut repellers) = (HashMap::<&str, Amounts>::new(), Vec::new());
    placed
        .iter()
        .for_each(|&(pod, node)| settle(pod, node, &mut used, &mut repellers));
    let (mut promises, mut assignment, mut by_ease) = (
        vec![Promises::default(); sites.len()],
        Assignment::default(),
        HashMap::new(),
    );
    // What a site had no room for, it has none for later in the round either.
    let mut full = std::collections::HashSet::new();
    for pod in waiting {
        if let Some(excess) = excess(pod, &placed, quotas) {
            assignment.verdicts.push((pod, Verdict::Refused(excess)));
            continue;
        }
        let wanted = Vec::from_iter(pod.instances());
        let order: &Vec<(Option<FitKind>, usize)> = by_ease.entry(wanted[0]).or_insert_with(|| {
            let ease = |site: &Site<'_>| {
                profile_for(site.geometry, wanted[0]).and_then(|profile| {
                    site.geometry.fits(profile).iter().map(|fit| fit.ease).min()
                })
            };
            let mut order = Vec::from_iter(sites.iter().map(ease).zip(0..));
            order.sort_by_key(|&(ease, _)| (ease.is_none(), ease));
            order
        });
        let (mut options, mut reasons, mut is_worth_waiting) =
            (Vec::new(), BTreeMap::<String, usize>::new(), false);
        for &(ease, n) in order {
            let (site, used) = (&sites[n], used.entry(&sites[n].node.name).or_default());
            let why = match site
                .closed
                .clone()
                .or_else(|| obstacle(pod, site.node, used, &placed, &repellers))
            {
                Some(why) => why,
                None if profile_for(site.geometry, wanted[0]).is_none() => {
                    "has no such profile".into()
                }
                None if site.is_busy => {
                    is_worth_waiting = true;
                    continue;
                }
                None => match (ease.is_some() && !full.contains(&(n, wanted.clone())))
                    .then(|| promises[n].with(site.geometry, used, &wanted))
                    .flatten()
                {
                    Some((cost, more)) => {
                        options.push((cost, n, more));
                        if cost == (0, 0) || options.len() == MAX_COMPARED {
                            break;
                        }
                        continue;
                    }
                    None => {
                        full.insert((n, wanted.clone()));
                        "has no room beside what is held".into()
                    }
                },
            };
            *reasons.entry(why).or_default() += 1;
        }
        let verdict = match options.into_iter().min_by_key(|(cost, ..)| *cost) {
            Some((cost, n, more)) => {
                promises[n] = more;
                settle(pod, sites[n].node, &mut used, &mut repellers);
                placed.push((pod, sites[n].node));
                let plans = promises[n]
                    .gpus
                    .values()
                    .map(|(_, plan)| plan.clone())
                    .filter(|plan| !plan.steps.is_empty());
                assignment
                    .plans
                    .insert(&sites[n].node.name, plans.collect());
                Verdict::Served(sites[n].node.name.clone(), cost != (0, 0))
            }
            None if is_worth_waiting => Verdict::Waits,
            None if sites.is_empty() => Verdict::Refused(format!(
                "No node has the label {}=true.",
                crate::kube::ON_DEMAND_LABEL
            )),
            None => Verdict::Refused(format!(
                "No node that opts in can serve it. {}",
                reasons
                    .iter()
                    .map(|(why, count)| format!("{}: {why}.", text::count(*count, "node")))
                    .collect::<Vec<_>>()
                    .join(" ")
            )),
        };
        assignment.verdicts.push((pod, verdict));
    }
    assignment.plans.retain(|_, plans| !plans.is_empty());
    assignment
}

fn settle<'a>(
    pod: &'a Pod,
    node: &'a Node,
    used: &mut HashMap<&'a str, Amounts>,
    repellers: &mut Vec<(&'a Pod, &'a Node)>,
) {
    let used = used.entry(&node.name).or_default();
    for (resource, amount) in &pod.requests {
        used.entry(resource.clone())
            .and_modify(|total| *total = total.saturating_add(*amount))
            .or_insert(*amount);
    }
    repellers.extend(aversions(pod).next().map(|_| (pod, node)));
}

/// The API server checks a quota when a pod is made. This counts one that was set or lowered since.
fn excess(pod: &Pod, placed: &[(&Pod, &Node)], quotas: &[(&str, &Amounts)]) -> Option<String> {
    let mut limits = quotas
        .iter()
        .filter(|(namespace, _)| *namespace == pod.namespace)
        .flat_map(|(_, limits)| limits.iter());
    limits.find_map(|(resource, limit)| {
        let others = placed
            .iter()
            .filter(|(other, _)| other.namespace == pod.namespace)
            .filter_map(|(other, _)| other.requests.get(resource));
        (others.sum::<i64>() + pod.requests.get(resource)? > *limit).then(|| {
            format!(
                "The quota of {} allows {} of {resource}.",
                pod.namespace,
                limit / ONE
            )
        })
    })
}

fn profile_for<'a>(geometry: &'a Geometry, resource: &str) -> Option<&'a str> {
    geometry
        .boards
        .iter()
        .flat_map(|board| &board.profiles)
        .map(|profile| profile.name.as_str())
        .find(|name| kubernetes_resource(name) == resource)
}

impl Promises {
    /// With these resources too, and what they add to the change.
    fn with(
        &mut self,
        geometry: &Geometry,
        used: &Amounts,
        wanted: &[&str],
    ) -> Option<(Cost, Self)> {
        // A pod that is bound, and that the node doesn't show yet, is about to take an idle instance.
        if !std::mem::replace(&mut self.has_counted_bound_pods, true) {
            for (profile, bound) in used.iter().filter_map(|(resource, amount)| {
                Some((profile_for(geometry, resource)?, (amount / ONE) as usize))
            }) {
                let alike = Vec::from_iter(
                    geometry
                        .gpus
                        .iter()
                        .flat_map(|gpu| &gpu.instances)
                        .filter(|it| it.place.profile == profile),
                );
                (alike.iter().filter(|it| it.state.is_held()).count()..bound.min(alike.len()))
                    .for_each(|_| _ = self.add(geometry, profile));
            }
        }
        let (mut more, mut total) = (self.clone(), (0, 0));
        for resource in wanted.iter().rev() {
            let cost = more.add(geometry, profile_for(geometry, resource)?)?;
            total = (total.0 + cost.0, total.1 + cost.1);
        }
        Some((total, more))
    }

    fn add(&mut self, geometry: &Geometry, profile: &str) -> Option<Cost> {
        let cost = |plan: &GpuPlan| {
            (
                plan.steps.iter().filter(|step| step.destroys()).count(),
                plan.steps.len(),
            )
        };
        let options = geometry.fits(profile).into_iter().filter_map(|fit| {
            let position = geometry.gpus.iter().position(|gpu| gpu.index == fit.gpu)?;
            let (mut profiles, before) = self
                .gpus
                .get(&position)
                .map(|(profiles, plan)| (profiles.clone(), cost(plan)))
                .unwrap_or_default();
            profiles.push(profile.to_owned());
            let plan = least_change(&geometry.gpu(&geometry.gpus[position]), &profiles)?;
            if geometry.gpus[position].read_only && !plan.steps.is_empty() {
                return None;
            }
            // Among equals the fullest GPU is taken, which keeps others whole.
            let fullness = plan.holds.len() + profiles.len();
            Some((
                (
                    cost(&plan).0.saturating_sub(before.0),
                    cost(&plan).1.saturating_sub(before.1),
                ),
                std::cmp::Reverse(fullness),
                position,
                (profiles, plan),
            ))
        });
        let (cost, _, position, promise) =
            options.min_by_key(|(cost, fullness, ..)| (*cost, *fullness))?;
        self.gpus.insert(position, promise);
        Some(cost)
    }
}

/// What is held and what is wanted, with each idle instance that can stay where it is.
fn least_change(gpu: &Gpu, wanted: &[String]) -> Option<GpuPlan> {
    let devices = |live: &migdeck_shared::LiveInstance| {
        Vec::from_iter(
            live.compute
                .iter()
                .map(|part| names::of_compute(&live.place.profile, part.geometry.slices)),
        )
    };
    let plan = |all: &[String]| {
        let mut counts = BTreeMap::new();
        all.iter()
            .for_each(|name| *counts.entry(name.clone()).or_default() += 1);
        planner::plan(gpu, &Goal::Counts { counts }.into()).ok()
    };
    let (held, idle): (Vec<_>, Vec<_>) = gpu
        .instances
        .iter()
        .partition(|live| live.state().is_held());
    let mut all = Vec::from_iter(
        held.into_iter()
            .flat_map(devices)
            .chain(wanted.iter().cloned()),
    );
    let mut best = plan(&all)?;
    for live in idle {
        let more = [all.clone(), devices(live)].concat();
        if let Some(better) = plan(&more).filter(|plan| plan.steps.len() < best.steps.len()) {
            (all, best) = (more, better);
        }
    }
    Some(best)
}

#[cfg(test)]
mod tests;
