//! The edits that a draft is made of.

use serde::{Deserialize, Serialize};

use super::{GpuEdit, Move, Replay, drag};
use crate::{Gpu, GpuPlan, GpuUuid, Layout, Mode, Place, Shape, Wanted, text};

/// One action of the user, which is undone and redone as a whole. A move between GPUs has two
/// parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub label: String,
    pub parts: Vec<GpuEdit>,
    /// Present if it moves an instance to another GPU.
    pub(super) between_gpus: Option<Move>,
    /// Whether it is part of the plan that was last requested.
    pub(super) is_planned: bool,
}

impl GpuEdit {
    /// Replaces the whole drafted layout and the mode with those of `shape`.
    fn to_shape(uuid: &GpuUuid, drafted: &Layout, shape: &Shape) -> Self {
        let mode = shape.target().mode;
        let add = if mode == Some(Mode::On) {
            shape.layout.instances().iter().map(Wanted::from).collect()
        } else {
            Vec::new()
        };
        Self {
            gpu: uuid.clone(),
            mode,
            remove: drafted.places().cloned().collect(),
            add,
            made_on: Vec::new(),
        }
    }
}

impl Edit {
    /// An edit with a single part, which is for `gpu`.
    pub(crate) fn on(gpu: &Gpu, action: String, part: GpuEdit) -> Self {
        Self {
            label: format!("{action} on {}", gpu.id),
            parts: vec![GpuEdit {
                gpu: gpu.id.uuid.clone(),
                ..part
            }],
            between_gpus: None,
            is_planned: false,
        }
    }

    pub fn remove(gpu: &Gpu, place: &Place) -> Self {
        let action = format!("Destroy {}", text::place(gpu.board.as_ref(), place));
        Self::on(
            gpu,
            action,
            GpuEdit {
                remove: vec![place.clone()],
                ..GpuEdit::default()
            },
        )
    }

    pub fn split(gpu: &Gpu, place: &Place, split: Vec<u8>) -> Self {
        let action = format!(
            "Split {} into {}",
            text::place(gpu.board.as_ref(), place),
            text::split(&split)
        );
        Self::on(
            gpu,
            action,
            GpuEdit {
                add: vec![Wanted::new(place.clone(), Some(split))],
                ..GpuEdit::default()
            },
        )
    }

    /// Cancels the removal of a live instance, and removes whatever was drafted in its place.
    pub fn keep(gpu: &Gpu, drafted: &Layout, place: &Place) -> Self {
        let add = gpu
            .instance(place)
            .map(|live| Wanted::from(&live.geometry()))
            .into_iter()
            .collect();
        let action = format!("Keep {}", text::place(gpu.board.as_ref(), place));
        Self::on(
            gpu,
            action,
            GpuEdit {
                mode: gpu.mode(),
                remove: drag::overlapped(gpu, drafted, place),
                add,
                ..GpuEdit::default()
            },
        )
    }

    /// Returns to a mode and a layout that the GPU had earlier.
    pub fn back_to(gpu: &Gpu, drafted: &Layout, shape: &Shape) -> Self {
        Self::on(
            gpu,
            "Revert to an earlier layout".into(),
            GpuEdit::to_shape(&gpu.id.uuid, drafted, shape),
        )
    }

    /// Gives each plan's GPU the result of that plan, replacing whatever was drafted for it.
    pub fn following(what: &str, plans: &[GpuPlan], replay: &Replay) -> Self {
        let part = |plan: &GpuPlan| {
            let drafted = replay
                .plan_of(&plan.gpu.uuid)
                .map_or(&plan.before.layout, |drafted| &drafted.after.layout);
            GpuEdit::to_shape(&plan.gpu.uuid, drafted, &plan.after)
        };
        let label = format!(
            "{what} on {}",
            text::gpus(plans.iter().map(|plan| plan.gpu.index))
        );
        Self {
            label,
            parts: plans.iter().map(part).collect(),
            between_gpus: None,
            is_planned: false,
        }
    }

    pub fn set_mode(gpu: &Gpu, drafted: &Layout, mode: Mode) -> Self {
        let remove = if mode == Mode::Off {
            drafted.places().cloned().collect()
        } else {
            Vec::new()
        };
        Self::on(
            gpu,
            format!("Turn MIG {mode}"),
            GpuEdit {
                mode: Some(mode),
                remove,
                ..GpuEdit::default()
            },
        )
    }
}
