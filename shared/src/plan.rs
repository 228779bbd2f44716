//! The planner's answer for one GPU: the steps from what was observed to what is wanted.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Board, ComputeInstance, Goal, Gpu, GpuId, HoldAt, Instance, Layout, Mig, Mode, Place, Revision,
    State, Target, text,
};

/// All of a GPU that a change can alter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Shape {
    pub mig: Option<Mig>,
    pub layout: Layout,
}

impl Shape {
    /// The target that brings a GPU to this shape. A pending mode counts as the one that was meant.
    pub fn target(&self) -> Target {
        let mode = self.mig.map(|mig| mig.pending);
        Target {
            mode,
            goal: (mode == Some(Mode::On)).then(|| Goal::exactly(&self.layout)),
        }
    }

    /// Equal but for the positions of compute instances, which the driver decides inside a new
    /// instance.
    pub fn matches(&self, other: &Self) -> bool {
        let outline = |instance: &Instance| (instance.place.clone(), instance.split());
        self.mig == other.mig
            && self.layout.instances().iter().map(outline).eq(other
                .layout
                .instances()
                .iter()
                .map(outline))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mig {
            None => f.write_str("no MIG"),
            Some(mig) if mig.current == Mode::Off => mig.fmt(f),
            Some(mig) => write!(f, "{mig}, {}", self.layout),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Step {
    SetMode {
        mode: Mode,
    },
    /// Sets the pending mode back to `mode`, the current one.
    CancelPendingMode {
        mode: Mode,
    },
    /// Destroys an instance with its compute instances.
    Destroy {
        instance: Instance,
    },
    /// Creates an instance with its compute instances.
    Create {
        instance: Instance,
    },
    DestroyCompute {
        place: Place,
        compute: ComputeInstance,
    },
    CreateCompute {
        place: Place,
        compute: ComputeInstance,
    },
}

impl Step {
    pub fn destroys(&self) -> bool {
        matches!(self, Self::Destroy { .. } | Self::DestroyCompute { .. })
    }

    pub fn creates(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::CreateCompute { .. })
    }

    pub fn concerns_mode(&self) -> bool {
        self.place().is_none()
    }

    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::SetMode { .. } | Self::CancelPendingMode { .. } => None,
            Self::Destroy { instance } | Self::Create { instance } => Some(&instance.place),
            Self::DestroyCompute { place, .. } | Self::CreateCompute { place, .. } => Some(place),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GpuPlan {
    pub gpu: GpuId,
    pub revision: Revision,
    pub board: Option<Board>,
    pub before: Shape,
    pub after: Shape,
    pub steps: Vec<Step>,
    /// The holds when the GPU was read. No step touches what they hold.
    pub holds: Vec<HoldAt>,
    /// For a request, the instance that answers it.
    pub granted: Option<Place>,
    pub warnings: Vec<String>,
}

impl GpuPlan {
    /// The plan with no step. It carries the GPU's board, shape and holds into a record.
    pub fn unchanged(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.id.clone(),
            revision: gpu.revision.clone(),
            board: gpu.board.clone(),
            before: gpu.shape(),
            after: gpu.shape(),
            steps: Vec::new(),
            holds: gpu.all_holds(),
            granted: None,
            warnings: Vec::new(),
        }
    }

    pub fn changes_mode(&self) -> bool {
        self.steps.iter().any(Step::concerns_mode)
    }

    pub fn state_of(&self, place: &Place) -> State {
        State::of(
            self.holds
                .iter()
                .filter(|at| at.place.as_ref() == Some(place))
                .map(|at| &at.hold),
        )
    }

    /// The instances that no step names.
    pub fn untouched(&self) -> impl Iterator<Item = &Place> {
        self.before
            .layout
            .places()
            .filter(|place| self.steps.iter().all(|step| step.place() != Some(place)))
    }

    pub fn describe(&self, step: &Step) -> String {
        let board = self.board.as_ref();
        let at = |place: &Place| text::place(board, place);
        match step {
            Step::SetMode { mode: Mode::On } => "Enable MIG".into(),
            Step::SetMode { mode: Mode::Off } => "Disable MIG".into(),
            Step::CancelPendingMode { mode } => {
                format!("Cancel the pending mode change, so that MIG stays {mode}")
            }
            Step::Destroy { instance } => format!("Destroy {}", at(&instance.place)),
            Step::Create { instance } => match text::split_of(board, instance) {
                None => format!("Create {}", at(&instance.place)),
                Some(_) if instance.compute.is_empty() => {
                    format!("Create {} with no compute instance", at(&instance.place))
                }
                Some(split) => format!("Create {}, split {split}", at(&instance.place)),
            },
            Step::DestroyCompute { place, compute } => {
                format!(
                    "Destroy a {}c compute instance in {}",
                    compute.slices,
                    at(place)
                )
            }
            Step::CreateCompute { place, compute } => {
                format!(
                    "Create a {}c compute instance in {}",
                    compute.slices,
                    at(place)
                )
            }
        }
    }

    /// What some plans do, in a line: "Destroy 1, create 2 on GPU 0".
    pub fn summarise<'a>(plans: impl IntoIterator<Item = &'a Self>) -> String {
        let plans: Vec<&Self> = plans
            .into_iter()
            .filter(|plan| !plan.steps.is_empty())
            .collect();
        let count = |wanted: &dyn Fn(&Step) -> bool| {
            plans
                .iter()
                .flat_map(|plan| &plan.steps)
                .filter(|step| wanted(step))
                .count()
        };
        let named = |word: &str, found: usize| (found > 0).then(|| word.to_owned());
        let counted = |word: &str, found: usize| (found > 0).then(|| format!("{word} {found}"));
        let parts = [
            named(
                "cancel the pending mode",
                count(&|step| matches!(step, Step::CancelPendingMode { .. })),
            ),
            named(
                "enable MIG",
                count(&|step| *step == Step::SetMode { mode: Mode::On }),
            ),
            counted("destroy", count(&Step::destroys)),
            counted("create", count(&Step::creates)),
            named(
                "disable MIG",
                count(&|step| *step == Step::SetMode { mode: Mode::Off }),
            ),
        ];
        let actions: Vec<String> = parts.into_iter().flatten().collect();
        if actions.is_empty() {
            return "Nothing to change".into();
        }
        text::capitalised(&format!(
            "{} on {}",
            actions.join(", "),
            text::gpus(plans.iter().map(|plan| plan.gpu.index))
        ))
    }
}
