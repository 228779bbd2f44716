//! What must hold of a fresh reading before anything is done to the GPU.

use migdeck_shared::{
    Blocker, Code, ComputeInstance, Gpu, GpuPlan, Hold, Place, Problem, Step, planner,
};

pub fn stale() -> Problem {
    Problem::new(
        Code::Stale,
        "The GPU has changed since the plan was made.",
        "Look at its layout now, and plan again.",
    )
}

/// The plan still fits the GPU, and nothing that it touches is held.
pub fn plan_is_valid(gpu: &Gpu, plan: &GpuPlan) -> Result<(), Problem> {
    if gpu.revision != plan.revision {
        return Err(stale());
    }
    plan.steps.iter().try_for_each(|step| match step {
        Step::CancelPendingMode { .. } => Ok(()),
        Step::SetMode { .. } => nothing_held(gpu),
        Step::Destroy { instance } => instance_idle(gpu, &instance.place),
        Step::DestroyCompute { place, compute } => compute_idle(gpu, place, *compute),
        Step::CreateCompute { place, .. } => unheld(
            gpu,
            place,
            None,
            gpu.instance(place)
                .is_some_and(|live| !live.holds.is_empty()),
        ),
        Step::Create { .. } => gpu_idle(gpu),
    })
}

pub fn nothing_held(gpu: &Gpu) -> Result<(), Problem> {
    gpu_idle(gpu)?;
    gpu.instances
        .iter()
        .try_for_each(|instance| instance_idle(gpu, &instance.place))
}

pub fn instance_idle(gpu: &Gpu, place: &Place) -> Result<(), Problem> {
    unheld(
        gpu,
        place,
        None,
        gpu.instance(place)
            .is_some_and(|live| live.state().is_held()),
    )
}

pub fn compute_idle(gpu: &Gpu, place: &Place, compute: ComputeInstance) -> Result<(), Problem> {
    let is_held = gpu.instance(place).is_some_and(|live| {
        !live.holds.is_empty()
            || live
                .compute_at(compute)
                .is_some_and(|part| !part.holds.is_empty())
    });
    unheld(gpu, place, Some(compute), is_held)
}

fn gpu_idle(gpu: &Gpu) -> Result<(), Problem> {
    Hold::foremost(&gpu.holds).map_or(Ok(()), |hold| Err(planner::held_whole(hold)))
}

fn unheld(
    gpu: &Gpu,
    place: &Place,
    compute: Option<ComputeInstance>,
    is_held: bool,
) -> Result<(), Problem> {
    gpu_idle(gpu)?;
    if is_held {
        Err(planner::held(
            gpu,
            vec![Blocker {
                place: place.clone(),
                compute,
            }],
        ))
    } else {
        Ok(())
    }
}
