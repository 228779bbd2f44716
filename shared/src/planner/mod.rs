//! Plans the smallest change that takes a GPU from its observed state to a target.
//!
//! The goal is first turned into a demand on each profile (`demand`). Each demand can be met by
//! several choices of instances (`choices`, `placement`). The search tries every combination of one
//! choice for each profile (`search`). If none fits, `refusal` works out why.
//!
//! Among the layouts that meet the goal and keep everything that is held, the planner prefers, in
//! this order: the fewest instances destroyed, the fewest steps, the most room for large profiles,
//! and the lowest positions.

mod choices;
mod demand;
mod placement;
mod refusal;
mod search;
mod usage;

pub use refusal::{held, held_whole};
pub(crate) use usage::Usage;

use crate::{
    Blocker, Code, ComputeInstance, ContainerReference, Goal, Gpu, GpuPlan, Hold, Instance, Layout,
    Mig, Mode, Place, Problem, Shape, Step, Target, text,
};
use placement::{Placement, SearchSpace, subtract};

/// Plans the smallest change that brings a GPU to a target, or explains why there is none.
pub fn plan(gpu: &Gpu, target: &Target) -> Result<GpuPlan, Problem> {
    if let Some(goal) = &target.goal {
        goal.check_limits()?;
    }
    if let Some(problem) = &gpu.problem {
        return Err(problem.clone());
    }
    let mut plan = GpuPlan::unchanged(gpu);
    let wants_instances = target.goal.as_ref().is_some_and(wants_instances);
    let Some(mig) = gpu.mig else {
        if wants_instances || target.mode == Some(Mode::On) {
            return Err(no_mig(gpu));
        }
        return Ok(plan);
    };
    let mode = target.mode.unwrap_or(mig.current);
    let layout = match (mode, &target.goal) {
        (Mode::Off, _) if wants_instances => return Err(needs_mig(target)),
        (Mode::On, Some(goal)) if wants_instances => solve(gpu, goal, &mut plan)?,
        (Mode::On, None) => gpu.layout(),
        _ => empty_layout(gpu)?,
    };

    let changes = layout_steps(&plan.before.layout, &layout);
    let set_mode = (mode != mig.current).then_some(Step::SetMode { mode });
    let changes_gpu = set_mode.is_some() || !changes.is_empty();
    if changes_gpu && let Some(hold) = Hold::most_important(&gpu.holds) {
        return Err(held_whole(hold));
    }
    if target.mode == Some(mig.current) && mig.pending != mig.current {
        plan.steps.push(Step::CancelPendingMode { mode });
    }
    // Instances exist only while MIG is on, so it is turned on first and turned off last.
    match mode {
        Mode::On => plan.steps.extend(set_mode.into_iter().chain(changes)),
        Mode::Off => plan.steps.extend(changes.into_iter().chain(set_mode)),
    }
    plan.after = Shape {
        mig: Some(target.mode.map_or(mig, Mig::settled)),
        layout,
    };
    for reference in &gpu.mentions {
        plan.warnings
            .extend(container_warning(gpu, reference, &plan.steps));
    }
    Ok(plan)
}

/// Warns if the steps affect a container that refers to the GPU's devices without holding them.
fn container_warning(gpu: &Gpu, reference: &ContainerReference, steps: &[Step]) -> Option<String> {
    match reference {
        ContainerReference::Everything { .. } if steps.is_empty() => None,
        ContainerReference::Everything { owner } => Some(format!(
            "The running {owner} was given all of {} (as by --gpus all). That reserves nothing, \
             and it keeps the device list that it started with.",
            gpu.id
        )),
        ContainerReference::Stopped {
            owner,
            place,
            compute,
        } => {
            let removes_its_device = |step: &Step| match step {
                Step::Destroy { instance } => instance.place == *place,
                step => {
                    *step
                        == Step::DestroyCompute {
                            place: place.clone(),
                            compute: *compute,
                        }
                }
            };
            if !steps.iter().any(removes_its_device) {
                return None;
            }
            Some(format!(
                "The stopped {owner} is configured to use {} on {}, and may not start again without it.",
                text::place(gpu.board.as_ref(), place),
                gpu.id
            ))
        }
    }
}

/// The splits of an instance that leave no room for another compute instance. Those with the
/// largest compute instances come first.
pub fn full_splits(gpu: &Gpu, place: &Place) -> Vec<Vec<u8>> {
    let Some(placement) = placement_ignoring_holds(gpu, place) else {
        return Vec::new();
    };
    let all_sizes: Vec<u8> = placement
        .compute_profiles()
        .iter()
        .flat_map(|kind| vec![kind.slices; kind.max_instances.into()])
        .collect();
    let splits: Vec<Vec<u8>> = placement
        .candidates(&all_sizes)
        .into_iter()
        .map(|candidate| candidate.split)
        .collect();
    let can_grow = |split: &[u8]| {
        splits
            .iter()
            .any(|other| other.len() > split.len() && subtract(other, split).is_some())
    };
    splits
        .iter()
        .rev()
        .filter(|split| !can_grow(split))
        .cloned()
        .collect()
}

/// Finds positions for compute instances of these sizes. If the instance exists, the driver's own
/// list of placements is used.
pub fn arrange(gpu: &Gpu, place: &Place, split: &[u8]) -> Option<Instance> {
    let candidate = placement_ignoring_holds(gpu, place)?.with_split(split)?;
    Some(candidate.instance)
}

fn placement_ignoring_holds<'a>(gpu: &'a Gpu, place: &Place) -> Option<Placement<'a>> {
    let profile = gpu.board.as_ref()?.profile(&place.profile)?;
    let space = SearchSpace { gpu, blockers: &[] };
    Some(space.placement(profile, place.start))
}

/// Finds the best layout for a goal, and records warnings and the granted instance in `plan`.
fn solve(gpu: &Gpu, goal: &Goal, plan: &mut GpuPlan) -> Result<Layout, Problem> {
    let board = gpu.board.as_ref().ok_or_else(|| {
        Problem::new(
            Code::MigOff,
            "This driver lists no profiles while MIG is off.",
            "Enable MIG first, then plan the instances.",
        )
    })?;
    let demands = demand::demands(board, goal, &mut plan.warnings)?;
    let space = SearchSpace {
        gpu,
        blockers: &placement::blockers(gpu),
    };
    let solution = search::best(board, space, &demands)
        .ok_or_else(|| refusal::explain(board, space, &demands))?;
    plan.granted = solution.granted;
    Ok(solution.layout)
}

/// The layout without instances, which is refused if any instance is held.
fn empty_layout(gpu: &Gpu) -> Result<Layout, Problem> {
    let blockers: Vec<Blocker> = placement::blockers(gpu);
    if blockers.is_empty() {
        Ok(Layout::default())
    } else {
        Err(held(gpu, blockers))
    }
}

fn wants_instances(goal: &Goal) -> bool {
    match goal {
        Goal::Layout { instances } => !instances.is_empty(),
        Goal::Counts { counts } => counts.values().any(|&count| count > 0),
        Goal::Request { .. } => true,
    }
}

/// All destroy steps come before all create steps, so that each new instance has room.
fn layout_steps(before: &Layout, after: &Layout) -> Vec<Step> {
    let mut steps = Vec::new();
    for instance in before.instances() {
        match after.get(&instance.place) {
            None => steps.push(Step::Destroy {
                instance: instance.clone(),
            }),
            Some(changed) => {
                for compute in compute_difference(instance, changed) {
                    let place = instance.place.clone();
                    steps.push(Step::DestroyCompute { place, compute });
                }
            }
        }
    }
    for instance in after.instances() {
        match before.get(&instance.place) {
            None => steps.push(Step::Create {
                instance: instance.clone(),
            }),
            Some(existing) => {
                for compute in compute_difference(instance, existing) {
                    let place = instance.place.clone();
                    steps.push(Step::CreateCompute { place, compute });
                }
            }
        }
    }
    steps
}

/// The compute instances that `instance` has and `other` does not.
fn compute_difference(
    instance: &Instance,
    other: &Instance,
) -> impl Iterator<Item = ComputeInstance> {
    instance
        .compute
        .iter()
        .copied()
        .filter(|compute| !other.compute.contains(compute))
}

/// The refusal for a GPU that does not support MIG.
pub fn no_mig(gpu: &Gpu) -> Problem {
    Problem::new(
        Code::NoMig,
        format!("The {} does not support MIG.", gpu.id.model()),
        "Use a GPU that does, such as an A100, A30, H100, H200, B200 or RTX PRO 6000.",
    )
}

fn needs_mig(target: &Target) -> Problem {
    match target.mode {
        Some(_) => Problem::bad_request(
            "A GPU with MIG off has no instances.",
            "Ask for MIG on, or leave the instances out.",
        ),
        None => Problem::new(
            Code::MigOff,
            "MIG is off on this GPU.",
            "Enable it in the same request, with \"mode\": \"on\".",
        ),
    }
}
