//! From an observed GPU and a target to the smallest change that meets it.
//!
//! Among the layouts that meet the goal and keep everything held, the planner prefers, in order:
//! the fewest instances destroyed, the fewest steps, the most room for large profiles, and the
//! lowest positions.

mod demand;
mod placement;
mod refusal;
mod search;
mod usage;

pub use refusal::{held, held_whole};
pub(crate) use usage::Usage;

use crate::{
    Blocker, Code, ContainerReference, Goal, Gpu, GpuPlan, Hold, Instance, Layout, Mig, Mode,
    Place, Problem, Shape, Step, Target, text,
};
use placement::Ground;

pub fn plan(gpu: &Gpu, target: &Target) -> Result<GpuPlan, Problem> {
    if let Some(goal) = &target.goal {
        goal.check_limits()?;
    }
    if let Some(problem) = &gpu.problem {
        return Err(problem.clone());
    }
    let before = gpu.shape();
    let mut plan = GpuPlan {
        gpu: gpu.id.clone(),
        revision: gpu.revision.clone(),
        board: gpu.board.clone(),
        after: before.clone(),
        before,
        steps: Vec::new(),
        holds: gpu.all_holds(),
        granted: None,
        warnings: Vec::new(),
    };
    let wants_instances = target.goal.as_ref().is_some_and(wants_instances);
    let Some(mig) = gpu.mig else {
        return if wants_instances || target.mode == Some(Mode::On) {
            Err(no_mig(gpu))
        } else {
            Ok(plan)
        };
    };
    let mode = target.mode.unwrap_or(mig.current);
    let layout = match (mode, &target.goal) {
        (Mode::Off, _) if wants_instances => return Err(needs_mig(target)),
        (Mode::On, Some(goal)) if wants_instances => solve(gpu, goal, &mut plan)?,
        (Mode::On, None) => gpu.layout(),
        _ => emptied(gpu)?,
    };

    let changes = layout_steps(&plan.before.layout, &layout);
    let switch = (mode != mig.current).then_some(Step::SetMode { mode });
    if let Some(hold) =
        Hold::foremost(&gpu.holds).filter(|_| switch.is_some() || !changes.is_empty())
    {
        return Err(held_whole(hold));
    }
    let cancel = (target.mode == Some(mig.current) && mig.pending != mig.current)
        .then_some(Step::CancelPendingMode { mode });
    plan.steps = match mode {
        Mode::On => cancel.into_iter().chain(switch).chain(changes).collect(),
        Mode::Off => cancel.into_iter().chain(changes).chain(switch).collect(),
    };
    plan.after = Shape {
        mig: Some(target.mode.map_or(mig, Mig::settled)),
        layout,
    };
    plan.warnings.extend(
        gpu.mentions
            .iter()
            .filter_map(|mention| warning(gpu, mention, &plan.steps)),
    );
    Ok(plan)
}

/// What the steps do to a container that names the GPU's devices without holding them.
fn warning(gpu: &Gpu, mention: &ContainerReference, steps: &[Step]) -> Option<String> {
    match mention {
        ContainerReference::Everything { owner } => (!steps.is_empty()).then(|| {
            format!("The running {owner} was given all of {} (as by --gpus all). That reserves nothing, and it keeps the device list that it started with.", gpu.id)
        }),
        ContainerReference::Stopped { owner, place, compute } => {
            let removes = |step: &Step| match step {
                Step::Destroy { instance } => instance.place == *place,
                step => *step == Step::DestroyCompute { place: place.clone(), compute: *compute },
            };
            let at = text::place(gpu.board.as_ref(), place);
            steps.iter().any(removes).then(|| format!("The stopped {owner} names {at} on {}, and may not start again without it.", gpu.id))
        }
    }
}

/// The splits of an instance that leave no room for another compute instance, the coarsest first.
pub fn full_splits(gpu: &Gpu, place: &Place) -> Vec<Vec<u8>> {
    let Some(profile) = gpu
        .board
        .as_ref()
        .and_then(|board| board.profile(&place.profile))
    else {
        return Vec::new();
    };
    let site = Ground { gpu, pins: &[] }.site(profile, place.start);
    let pool: Vec<u8> = site
        .compute_profiles()
        .iter()
        .flat_map(|kind| vec![kind.slices; kind.max_instances.into()])
        .collect();
    let all: Vec<Vec<u8>> = site
        .fillings(&pool)
        .into_iter()
        .map(|filling| filling.split)
        .collect();
    let grows = |split: &[u8]| {
        all.iter()
            .any(|other| other.len() > split.len() && placement::without(other, split).is_some())
    };
    all.iter()
        .rev()
        .filter(|split| !grows(split))
        .cloned()
        .collect()
}

/// Positions for compute instances of these sizes, by the driver's own list if the instance exists.
pub fn arrange(gpu: &Gpu, place: &Place, split: &[u8]) -> Option<Instance> {
    let profile = gpu.board.as_ref()?.profile(&place.profile)?;
    Ground { gpu, pins: &[] }
        .site(profile, place.start)
        .filled_with(split)
        .map(|filling| filling.instance)
}

fn solve(gpu: &Gpu, goal: &Goal, plan: &mut GpuPlan) -> Result<Layout, Problem> {
    let board = gpu.board.as_ref().ok_or_else(|| {
        Problem::new(
            Code::MigOff,
            "This driver lists no profiles while MIG is off.",
            "Enable MIG first, then plan the instances.",
        )
    })?;
    let demands = demand::demands(board, goal, &mut plan.warnings)?;
    let ground = Ground {
        gpu,
        pins: &placement::pins(gpu),
    };
    let found = search::best(board, ground, &demands)
        .ok_or_else(|| refusal::explain(board, ground, &demands))?;
    plan.granted = found.granted;
    Ok(found.layout)
}

fn emptied(gpu: &Gpu) -> Result<Layout, Problem> {
    let blockers: Vec<Blocker> = placement::pins(gpu);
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

/// Everything that goes is destroyed before anything is created, so each create finds its room.
fn layout_steps(before: &Layout, after: &Layout) -> Vec<Step> {
    let mut steps = Vec::new();
    for (from, to, destroying) in [(before, after, true), (after, before, false)] {
        for instance in from.instances() {
            let Some(other) = to.get(&instance.place) else {
                let instance = instance.clone();
                steps.push(if destroying {
                    Step::Destroy { instance }
                } else {
                    Step::Create { instance }
                });
                continue;
            };
            for &compute in instance
                .compute
                .iter()
                .filter(|compute| !other.compute.contains(compute))
            {
                let place = instance.place.clone();
                steps.push(if destroying {
                    Step::DestroyCompute { place, compute }
                } else {
                    Step::CreateCompute { place, compute }
                });
            }
        }
    }
    steps
}

/// What to say of a GPU that has no MIG.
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
            "Ask for it by name, with \"mode\": \"on\".",
        ),
    }
}
