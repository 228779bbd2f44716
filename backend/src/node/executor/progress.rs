//! Working out how far a plan had got from the state of its GPU. The journal has no record of
//! single steps.

use migdeck_shared::{GpuPlan, Instance, Mig, Shape, Step};

#[derive(Clone, Copy)]
pub(super) struct Reached {
    /// How many steps are complete.
    pub done: usize,
    /// Whether the step after those is half done.
    pub is_next_begun: bool,
}

impl Reached {
    pub fn steps(done: usize) -> Self {
        Self {
            done,
            is_next_begun: false,
        }
    }

    /// `None` unless the GPU is as it would be at some point before the plan's end.
    pub fn in_plan(plan: &GpuPlan, now: &Shape) -> Option<Self> {
        let mut shape = plan.before.clone();
        for (done, step) in plan.steps.iter().enumerate() {
            if shape.matches(now) {
                return Some(Self::steps(done));
            }
            let next = shape_after(&shape, step);
            if is_half_done(&shape, step, now) && !next.matches(now) {
                return Some(Self {
                    done,
                    is_next_begun: true,
                });
            }
            shape = next;
        }
        None
    }

    /// A self-test passes through the same layout more than once, so the layout doesn't tell how
    /// far it had got. An undo goes by what is on the GPU, so undoing every step is right from any
    /// of those layouts.
    pub fn in_selftest(plan: &GpuPlan, now: &Shape) -> Option<Self> {
        if *now == plan.before {
            return Some(Self::steps(0));
        }
        let is_own_work = now.matches(&plan.after) || Self::in_plan(plan, now).is_some();
        is_own_work.then_some(Self::steps(plan.steps.len()))
    }
}

/// The mode and layout that a step leads to.
pub(super) fn shape_after(shape: &Shape, step: &Step) -> Shape {
    let mut mig = shape.mig;
    let mut instances = shape.layout.instances().to_vec();
    match step {
        Step::SetMode { mode } | Step::CancelPendingMode { mode } => {
            mig = Some(Mig::settled(*mode))
        }
        Step::Create { instance } => instances.push(instance.clone()),
        Step::Destroy { instance } => instances.retain(|other| other.place != instance.place),
        Step::CreateCompute { place, compute } => {
            if let Some(instance) = instances
                .iter_mut()
                .find(|instance| instance.place == *place)
            {
                instance.compute.push(*compute);
            }
        }
        Step::DestroyCompute { place, compute } => {
            if let Some(instance) = instances
                .iter_mut()
                .find(|instance| instance.place == *place)
            {
                instance.compute.retain(|other| other != compute);
            }
        }
    }
    Shape {
        mig,
        layout: instances.into(),
    }
}

/// A step is half done if its mode is only pending, or its instance has only some of its compute
/// instances.
fn is_half_done(before: &Shape, step: &Step, now: &Shape) -> bool {
    match step {
        Step::SetMode { mode } => {
            let mig = before.mig.map(|mig| Mig {
                pending: *mode,
                ..mig
            });
            Shape {
                mig,
                ..before.clone()
            }
            .matches(now)
        }
        Step::Create { instance } | Step::Destroy { instance } => {
            let destroy = Step::Destroy {
                instance: instance.clone(),
            };
            let is_rest_unchanged =
                shape_after(before, &destroy).matches(&shape_after(now, &destroy));
            let found = now.layout.get(&instance.place);
            is_rest_unchanged && found.is_some_and(|found| is_part_of(found, instance))
        }
        _ => false,
    }
}

/// Whether `part` has no more compute instances of any size than `whole`.
fn is_part_of(part: &Instance, whole: &Instance) -> bool {
    let count = |instance: &Instance, slices: u8| {
        instance
            .compute
            .iter()
            .filter(|compute| compute.slices == slices)
            .count()
    };
    part.compute
        .iter()
        .all(|compute| count(part, compute.slices) <= count(whole, compute.slices))
}
