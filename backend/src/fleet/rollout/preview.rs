//! What a rollout would do to a node, planned from the node's last report.

use migdeck_shared::api::Actor;
use migdeck_shared::fleet::{Geometry, NodeState, RolloutNode, RolloutState};
use migdeck_shared::preset::{self, Preset};
use migdeck_shared::{Gpu, GpuPlan, Problem, Target, planner};

use crate::fleet::NodeSummary;

pub const UNCHANGED: &str = "It has this layout.";
pub const NOT_APPLICABLE: &str = "The preset is for none of its GPUs.";

pub fn of_node(node: &NodeSummary, preset: &Preset, actor: &Actor) -> RolloutNode {
    let preview = |state, note| RolloutNode {
        name: node.name.clone(),
        state,
        note,
    };
    let report = &node.report;
    if report.state == NodeState::Stale {
        let note = report.note.clone().unwrap_or_default();
        return preview(RolloutState::Failed, note);
    }
    match plan_gpus(&report.geometry, preset, actor) {
        Err(problem) => preview(RolloutState::Failed, problem.message),
        Ok(plans) if plans.is_empty() => preview(RolloutState::Done, NOT_APPLICABLE.into()),
        Ok(plans) if plans.iter().all(|plan| plan.steps.is_empty()) => {
            preview(RolloutState::Done, UNCHANGED.into())
        }
        Ok(plans) => {
            let summary = GpuPlan::summarise(&plans);
            preview(RolloutState::Waiting, format!("{summary}."))
        }
    }
}

fn plan_gpus(geometry: &Geometry, preset: &Preset, actor: &Actor) -> Result<Vec<GpuPlan>, Problem> {
    let mut plans = Vec::new();
    for gpu in &geometry.gpus {
        let gpu = geometry.gpu(gpu);
        if let Some(target) = target(preset, &gpu) {
            let plan = planner::plan(&gpu, &target).map_err(|problem| problem.about(&gpu.id))?;
            plans.push(plan);
        }
    }
    if plans.iter().any(GpuPlan::changes_mode) {
        actor.role.may_change_mode()?;
    }
    Ok(plans)
}

/// What the preset asks of a GPU, or `None` if it doesn't apply to it. If the preset's placements
/// can't be reached, it asks for the same instances at any placement.
pub fn target(preset: &Preset, gpu: &Gpu) -> Option<Target> {
    // A GPU that could not be read may support MIG, so it is not skipped.
    let lacks_mig = gpu.mig.is_none() && gpu.problem.is_none();
    if lacks_mig {
        return None;
    }
    let entry = preset::entry_for(&preset.entries, gpu)?;
    let exact = entry.target();
    if planner::plan(gpu, &exact).is_ok() {
        Some(exact)
    } else {
        Some(entry.counted().target())
    }
}
