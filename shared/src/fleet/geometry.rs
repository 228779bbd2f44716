//! A node's boards, layouts and holds, without telemetry or times, so that it changes only when
//! they do.

use serde::{Deserialize, Serialize};

use crate::limits::{
    MAX_COMPUTE_INSTANCES, MAX_GPUS, MAX_INSTANCES, MAX_PLACEMENTS, MAX_PROFILES, check_length,
};
use crate::planner::Usage;
use crate::{
    Board, ComputeInstance, Gpu, GpuId, GpuUuid, Hold, Instance, LiveInstance, Mig, Mode, Node,
    Owner, Place, Problem, Revision, Shape, State, names,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Geometry {
    pub driver: Option<String>,
    pub simulated: bool,
    pub read_only: bool,
    pub problem: Option<String>,
    pub boards: Vec<Board>,
    pub gpus: Vec<GpuGeometry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GpuGeometry {
    pub index: u32,
    pub uuid: GpuUuid,
    pub model: String,
    pub pci_id: u32,
    pub pci_subsystem_id: u32,
    pub mig: Option<Mig>,
    /// Its position in `boards`.
    pub board: Option<usize>,
    pub revision: Revision,
    /// Of the GPU as a whole.
    pub holder: Option<String>,
    pub problem: Option<Problem>,
    #[serde(default)]
    pub cordoned: bool,
    #[serde(default)]
    pub read_only: bool,
    pub instances: Vec<InstanceGeometry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct InstanceGeometry {
    #[serde(flatten)]
    pub place: Place,
    pub compute: Vec<ComputeInstance>,
    pub state: State,
    pub holder: Option<String>,
}

/// What it takes to have an instance somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Ease))]
#[serde(rename_all = "snake_case")]
pub enum FitKind {
    /// It is there, and idle.
    Idle,
    Free,
    /// Idle instances would have to go.
    Replacing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Fit {
    pub gpu: u32,
    #[serde(flatten)]
    pub place: Place,
    pub ease: FitKind,
}

/// Never a command line. A pod is named before its processes, which come and go.
fn holder<'a>(holds: impl Iterator<Item = &'a Hold>) -> Option<String> {
    let name = |hold: &Hold| match hold {
        Hold::Reservation {
            owner: Owner::Pod { .. },
        } => (0, hold.title()),
        Hold::Process(process) => (
            1,
            crate::text::plain(process.program.as_deref().unwrap_or("a process")),
        ),
        _ => (2, hold.title()),
    };
    holds.map(name).min().map(|(_, name)| name)
}

impl Geometry {
    pub fn of(node: &Node) -> Self {
        let mut boards: Vec<Board> = Vec::new();
        let instance = |live: &LiveInstance| InstanceGeometry {
            place: live.place.clone(),
            compute: live.geometry().compute,
            state: live.state(),
            holder: holder(live.all_holds()),
        };
        let gpu = |gpu: &Gpu| {
            boards.extend(gpu.board.clone().filter(|board| !boards.contains(board)));
            GpuGeometry {
                index: gpu.id.index,
                uuid: gpu.id.uuid.clone(),
                model: gpu.id.model().into(),
                pci_id: gpu.pci_id,
                pci_subsystem_id: gpu.pci_subsystem_id,
                mig: gpu.mig,
                board: boards
                    .iter()
                    .position(|board| Some(board) == gpu.board.as_ref()),
                revision: gpu.revision.clone(),
                holder: holder(gpu.holds.iter()),
                problem: gpu.problem.clone(),
                cordoned: gpu.cordon.is_some(),
                read_only: gpu.read_only,
                instances: gpu.instances.iter().map(instance).collect(),
            }
        };
        let gpus: Vec<_> = node.gpus.iter().map(gpu).collect();
        let of_gpu = || {
            node.gpus
                .iter()
                .find_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.id)))
        };
        let of_cordon = || {
            node.gpus
                .iter()
                .find_map(|gpu| Some(gpu.cordon_notice()?.about(&gpu.id)))
        };
        let problem = node
            .problems
            .first()
            .cloned()
            .or_else(of_gpu)
            .or_else(of_cordon)
            .map(|problem| problem.to_string());
        Self {
            driver: node.driver_version.clone(),
            simulated: node.simulated,
            read_only: node.read_only,
            problem,
            boards,
            gpus,
        }
    }

    /// Refuses a node's report that has an over-long list.
    pub fn check_limits(&self) -> Result<(), Problem> {
        check_length("boards on a node", self.boards.len(), MAX_GPUS)?;
        for board in &self.boards {
            check_length("profiles on a board", board.profiles.len(), MAX_PROFILES)?;
            for profile in &board.profiles {
                check_length(
                    "placements of a profile",
                    profile.starts.len(),
                    MAX_PLACEMENTS,
                )?;
            }
        }
        check_length("GPUs on a node", self.gpus.len(), MAX_GPUS)?;
        for gpu in &self.gpus {
            check_length("instances on a GPU", gpu.instances.len(), MAX_INSTANCES)?;
            for instance in &gpu.instances {
                let count = instance.compute.len();
                check_length(
                    "compute instances in an instance",
                    count,
                    MAX_COMPUTE_INSTANCES,
                )?;
            }
        }
        Ok(())
    }

    pub fn board_of(&self, gpu: &GpuGeometry) -> Option<&Board> {
        self.boards.get(gpu.board?)
    }

    /// The GPUs on which an instance could be made.
    fn open(&self) -> impl Iterator<Item = (&GpuGeometry, &Board)> {
        let is_open = |gpu: &&GpuGeometry| {
            gpu.mig == Some(Mig::settled(Mode::On))
                && gpu.holder.is_none()
                && gpu.problem.is_none()
                && !gpu.cordoned
        };
        self.gpus
            .iter()
            .filter(is_open)
            .filter_map(|gpu| Some((gpu, self.board_of(gpu)?)))
    }

    /// Memory slices on which some profile could still be placed.
    pub fn free_slices(&self) -> u32 {
        let free = |(gpu, board): (&GpuGeometry, &Board)| {
            let units = crate::slices::free_places(board, &gpu.shape().layout)
                .fold(0, |units, (profile, start)| units | profile.mask(start));
            units.count_ones() / u32::from(board.units_per_slice.max(1))
        };
        self.open().map(free).sum()
    }

    /// On each GPU that has one, the easiest place for a profile that leaves what is held alone.
    pub fn fits(&self, profile: &str) -> Vec<Fit> {
        let fit = |(gpu, board): (&GpuGeometry, &Board)| {
            let position = board
                .profiles
                .iter()
                .position(|offered| offered.name == profile)?;
            let usage = |held_only: bool| {
                Usage::of(
                    board,
                    gpu.instances
                        .iter()
                        .filter(|it| !held_only || it.state.is_held())
                        .map(|it| &it.place),
                )
            };
            let (all, held) = (usage(false), usage(true));
            let ease = |start: u8| match gpu.instances.iter().find(|it| it.place.start == start) {
                Some(it)
                    if it.place.profile == profile
                        && it.compute.len() == 1
                        && names::of_compute(profile, it.compute[0].slices) == profile =>
                {
                    FitKind::Idle
                }
                _ if all.admits(board, position, start) => FitKind::Free,
                _ => FitKind::Replacing,
            };
            let starts = board.profiles[position]
                .starts
                .iter()
                .filter(|&&start| held.admits(board, position, start));
            let (ease, start) = starts.map(|&start| (ease(start), start)).min()?;
            Some(Fit {
                gpu: gpu.index,
                place: Place::new(profile, start),
                ease,
            })
        };
        self.open().filter_map(fit).collect()
    }

    /// Enough of a GPU to plan with. The node's own executor stays the judge.
    pub fn gpu(&self, gpu: &GpuGeometry) -> Gpu {
        let holds = |holder: &Option<String>| {
            Vec::from_iter(holder.clone().map(|note| Hold::Reservation {
                owner: Owner::Remote { name: note },
            }))
        };
        let board = self.board_of(gpu);
        let live = |it: &InstanceGeometry| LiveInstance {
            holds: holds(&it.holder),
            ..LiveInstance::assumed(
                board,
                &Instance {
                    place: it.place.clone(),
                    compute: it.compute.clone(),
                },
            )
        };
        Gpu {
            id: GpuId {
                node: String::new(),
                uuid: gpu.uuid.clone(),
                index: gpu.index,
                name: gpu.model.clone(),
            },
            pci_id: gpu.pci_id,
            pci_subsystem_id: gpu.pci_subsystem_id,
            mig: gpu.mig,
            board: board.cloned(),
            revision: gpu.revision.clone(),
            instances: gpu.instances.iter().map(live).collect(),
            holds: holds(&gpu.holder),
            problem: gpu.problem.clone(),
            read_only: gpu.read_only,
            ..Gpu::default()
        }
    }

    /// `word` is in lower case.
    pub fn mentions(&self, word: &str) -> bool {
        self.gpus.iter().any(|gpu| {
            let inside = gpu
                .instances
                .iter()
                .flat_map(|it| it.holder.iter().chain([&it.place.profile]));
            inside
                .chain(&gpu.holder)
                .chain([&gpu.model, &gpu.uuid.0])
                .any(|text| text.to_lowercase().contains(word))
        })
    }
}

impl GpuGeometry {
    pub fn shape(&self) -> Shape {
        Shape {
            mig: self.mig,
            layout: self
                .instances
                .iter()
                .map(|it| Instance {
                    place: it.place.clone(),
                    compute: it.compute.clone(),
                })
                .collect(),
        }
    }
}
