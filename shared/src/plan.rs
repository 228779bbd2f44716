//! The planner's result for one GPU: the steps from its observed state to the wanted one.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Board, ComputeInstance, Goal, Gpu, GpuId, GpuUuid, HoldAt, Instance, Layout, Mig, Mode, Place,
    Revision, State, Target, Wanted, text,
};

/// Everything about a GPU that a change can alter: its MIG mode and its layout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Shape {
    pub mig: Option<Mig>,
    pub layout: Layout,
}

impl Shape {
    /// The target that brings a GPU to this shape. If a mode is pending, that is the wanted mode.
    pub fn target(&self) -> Target {
        let mode = self.mig.map(|mig| mig.pending);
        Target {
            mode,
            goal: (mode == Some(Mode::On)).then(|| Goal::exactly(&self.layout)),
        }
    }

    /// Whether the shapes are equal apart from the positions of compute instances. In a new
    /// instance the driver decides those.
    pub fn matches(&self, other: &Self) -> bool {
        let ours = self.layout.instances().iter().map(Wanted::from);
        let theirs = other.layout.instances().iter().map(Wanted::from);
        self.mig == other.mig && ours.eq(theirs)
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

/// One change to a GPU.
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

    /// The instance that the step changes. `None` for a change of mode.
    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::SetMode { .. } | Self::CancelPendingMode { .. } => None,
            Self::Destroy { instance } | Self::Create { instance } => Some(&instance.place),
            Self::DestroyCompute { place, .. } | Self::CreateCompute { place, .. } => Some(place),
        }
    }
}

/// The steps for one GPU, and the state that they were planned from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GpuPlan {
    pub gpu: GpuId,
    pub revision: Revision,
    /// The sum of the generations of the GPU's instances. Unlike the revision, it changes when an
    /// instance is replaced by an equal one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generations: u32,
    pub board: Option<Board>,
    pub before: Shape,
    pub after: Shape,
    pub steps: Vec<Step>,
    /// The holds at the time when the GPU was read. No step touches anything that they hold.
    pub holds: Vec<HoldAt>,
    /// For a request, the instance that serves it.
    pub granted: Option<Place>,
    pub warnings: Vec<String>,
    /// The GPUs that instances move to from this one. They are changed first, and this GPU only if
    /// that has worked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<GpuUuid>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

fn sum_of_generations(gpu: &Gpu) -> u32 {
    let generations = gpu.instances.iter().map(|live| live.generation);
    generations.fold(0, u32::wrapping_add)
}

impl GpuPlan {
    /// A plan without steps. Records use it to store a GPU's board, shape and holds.
    pub fn unchanged(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.id.clone(),
            revision: gpu.revision.clone(),
            generations: sum_of_generations(gpu),
            board: gpu.board.clone(),
            before: gpu.shape(),
            after: gpu.shape(),
            steps: Vec::new(),
            holds: gpu.all_holds(),
            granted: None,
            warnings: Vec::new(),
            waits_for: Vec::new(),
        }
    }

    /// Whether the GPU still has the mode and the very instances that this was planned from.
    pub fn is_for_state_of(&self, gpu: &Gpu) -> bool {
        self.revision == gpu.revision && self.generations == sum_of_generations(gpu)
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

    /// Whether it changes the instance at `place`, or with `None` the GPU's mode.
    pub fn destroys(&self, place: Option<&Place>) -> bool {
        match place {
            Some(place) => self.untouched().all(|kept| kept != place),
            None => self.changes_mode(),
        }
    }

    /// The existing instances that no step changes.
    pub fn untouched(&self) -> impl Iterator<Item = &Place> {
        self.before
            .layout
            .places()
            .filter(|place| self.steps.iter().all(|step| step.place() != Some(place)))
    }

    /// A step in words, such as "Destroy 3g.40gb at slices 4–7".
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

    /// The profiles that the steps destroy, and those that they create, as [`text::tally`] writes
    /// them.
    pub(crate) fn tally_destroyed_and_created(&self) -> (Option<String>, Option<String>) {
        let mut destroyed = Vec::new();
        let mut created = Vec::new();
        for step in &self.steps {
            match step {
                Step::Destroy { instance } => destroyed.push(instance.place.profile.as_str()),
                Step::Create { instance } => created.push(instance.place.profile.as_str()),
                _ => {}
            }
        }
        (text::tally(&destroyed), text::tally(&created))
    }

    /// The instances that go and come, such as "2g.20gb → 2 × 1g.10gb". `None` if there are none.
    fn describe_layout_change(&self) -> Option<String> {
        match self.tally_destroyed_and_created() {
            (Some(destroyed), Some(created)) => Some(format!("{destroyed} → {created}")),
            (Some(destroyed), None) => Some(format!("destroy {destroyed}")),
            (None, Some(created)) => Some(format!("create {created}")),
            (None, None) => None,
        }
    }

    /// The whole plan in a few words, such as "enable MIG, create 2 × 1g.10gb".
    pub fn describe_briefly(&self) -> String {
        let mode = self.steps.iter().find_map(|step| match step {
            Step::SetMode { mode: Mode::On } => Some("enable MIG"),
            Step::SetMode { mode: Mode::Off } => Some("disable MIG"),
            Step::CancelPendingMode { .. } => Some("cancel the pending mode"),
            _ => None,
        });
        let mut parts: Vec<String> = mode.map(String::from).into_iter().collect();
        parts.extend(self.describe_layout_change());
        for instance in self.after.layout.instances() {
            let before = self.before.layout.get(&instance.place);
            if before.is_some_and(|before| before != instance) {
                let split = text::split(&instance.split());
                parts.push(format!("split {} into {split}", instance.place.profile));
            }
        }
        parts.join(", ")
    }

    /// A one-line summary of several plans, such as "Destroy 1, create 2 on GPU 0".
    pub fn summarise<'a>(plans: impl IntoIterator<Item = &'a Self>) -> String {
        let plans: Vec<&Self> = plans
            .into_iter()
            .filter(|plan| !plan.steps.is_empty())
            .collect();
        let steps: Vec<&Step> = plans.iter().flat_map(|plan| &plan.steps).collect();
        let destroyed = steps.iter().filter(|step| step.destroys()).count();
        let created = steps.iter().filter(|step| step.creates()).count();

        let mut actions: Vec<String> = Vec::new();
        if steps
            .iter()
            .any(|step| matches!(step, Step::CancelPendingMode { .. }))
        {
            actions.push("cancel the pending mode".into());
        }
        if steps.contains(&&Step::SetMode { mode: Mode::On }) {
            actions.push("enable MIG".into());
        }
        if destroyed > 0 {
            actions.push(format!("destroy {destroyed}"));
        }
        if created > 0 {
            actions.push(format!("create {created}"));
        }
        if steps.contains(&&Step::SetMode { mode: Mode::Off }) {
            actions.push("disable MIG".into());
        }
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
