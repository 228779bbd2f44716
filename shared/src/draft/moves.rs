//! Moves between GPUs. The new instance is created first, and the old one is destroyed only if that
//! has worked.

use serde::{Deserialize, Serialize};

use crate::{GpuPlan, GpuUuid, Problem};

/// Says that an instance moves from one GPU to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The UUID of the GPU that is changed second.
    pub from: GpuUuid,
    /// The UUID of the GPU that is changed first.
    pub to: GpuUuid,
}

impl Move {
    pub(super) fn involves(&self, gpu: &GpuUuid) -> bool {
        self.from == *gpu || self.to == *gpu
    }
}

/// Makes each plan wait for the GPUs that its instances move to. Fails if two GPUs would wait for
/// each other.
pub fn order_moves(plans: &mut [GpuPlan], moves: &[Move]) -> Result<(), Problem> {
    let changed: Vec<GpuUuid> = plans
        .iter()
        .filter(|plan| !plan.steps.is_empty())
        .map(|plan| plan.gpu.uuid.clone())
        .collect();
    for plan in plans.iter_mut().filter(|plan| !plan.steps.is_empty()) {
        plan.waits_for = destinations(&plan.gpu.uuid, moves);
        plan.waits_for.retain(|uuid| changed.contains(uuid));
    }
    for plan in plans.iter() {
        let waits_back = |other: &&GpuPlan| {
            plan.waits_for.contains(&other.gpu.uuid) && other.waits_for.contains(&plan.gpu.uuid)
        };
        if let Some(other) = plans.iter().find(waits_back) {
            return Err(Problem::bad_request(
                format!(
                    "Instances can't move from {} to {} and the other way in one change.",
                    plan.gpu, other.gpu
                ),
                "Apply the moves in one direction first.",
            ));
        }
    }
    Ok(())
}

/// The other GPUs that instances of `source` move to, directly or in several steps.
fn destinations(source: &GpuUuid, moves: &[Move]) -> Vec<GpuUuid> {
    let mut reached = vec![source.clone()];
    while let Some(next) = moves
        .iter()
        .find(|step| reached.contains(&step.from) && !reached.contains(&step.to))
    {
        reached.push(next.to.clone());
    }
    reached.split_off(1)
}
