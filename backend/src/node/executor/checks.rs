//! What must be true of a fresh reading before anything is done to the GPU.

use migdeck_shared::{
    Blocker, Code, ComputeInstance, Gpu, GpuPlan, Hold, LiveInstance, Place, Problem, Step, planner,
};

pub fn stale() -> Problem {
    Problem::new(
        Code::Stale,
        "The GPU has changed since the plan was made.",
        "Look at its layout now, and plan again.",
    )
}

/// The GPU is as it was when the plan was made, and nothing that the plan touches is held.
pub fn plan_is_valid(gpu: &Gpu, plan: &GpuPlan) -> Result<(), Problem> {
    if !plan.is_for_state_of(gpu) {
        return Err(stale());
    }
    plan.steps.iter().try_for_each(|step| match step {
        Step::CancelPendingMode { .. } => Ok(()),
        Step::SetMode { .. } => nothing_is_held(gpu),
        Step::Destroy { instance } => instance_is_idle(gpu, &instance.place),
        Step::DestroyCompute { place, compute } => compute_is_idle(gpu, place, *compute),
        Step::CreateCompute { place, .. } => {
            refuse_if_held(gpu, place, None, |live| !live.holds.is_empty())
        }
        Step::Create { .. } => whole_gpu_is_not_held(gpu),
    })
}

pub fn nothing_is_held(gpu: &Gpu) -> Result<(), Problem> {
    whole_gpu_is_not_held(gpu)?;
    gpu.instances
        .iter()
        .try_for_each(|live| instance_is_idle(gpu, &live.place))
}

pub fn instance_is_idle(gpu: &Gpu, place: &Place) -> Result<(), Problem> {
    refuse_if_held(gpu, place, None, |live| live.state().is_held())
}

/// A hold on another compute instance of the same instance doesn't count.
pub fn compute_is_idle(gpu: &Gpu, place: &Place, compute: ComputeInstance) -> Result<(), Problem> {
    refuse_if_held(gpu, place, Some(compute), |live| {
        !live.holds.is_empty()
            || live
                .compute_at(compute)
                .is_some_and(|part| !part.holds.is_empty())
    })
}

fn whole_gpu_is_not_held(gpu: &Gpu) -> Result<(), Problem> {
    match Hold::most_important(&gpu.holds) {
        Some(hold) => Err(planner::held_whole(hold)),
        None => Ok(()),
    }
}

/// Fails if the whole GPU is held, or if `is_held` says so of the instance at `place`.
fn refuse_if_held(
    gpu: &Gpu,
    place: &Place,
    compute: Option<ComputeInstance>,
    is_held: impl FnOnce(&LiveInstance) -> bool,
) -> Result<(), Problem> {
    whole_gpu_is_not_held(gpu)?;
    if gpu.instance(place).is_some_and(is_held) {
        return Err(planner::held(
            gpu,
            vec![Blocker {
                place: place.clone(),
                compute,
            }],
        ));
    }
    Ok(())
}
