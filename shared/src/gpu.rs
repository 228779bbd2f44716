//! Nodes and GPUs as they were observed: geometry with its ids, holds and telemetry.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Board, Code, ComputeInstance, ComputeProfile, ContainerReference, Cordon, GpuUuid, Hold,
    HoldAt, Instance, Layout, Place, Problem, Recovery, Shape, State, Xid,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Node {
    pub name: String,
    pub driver_version: Option<String>,
    pub simulated: bool,
    pub read_only: bool,
    /// What keeps migdeck from seeing or changing everything on this node.
    pub problems: Vec<Problem>,
    pub gpus: Vec<Gpu>,
}

/// Names a GPU in plans and records, which outlive the reading that they came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GpuId {
    pub node: String,
    pub uuid: GpuUuid,
    pub index: u32,
    pub name: String,
}

impl GpuId {
    /// The product name without the vendor.
    pub fn model(&self) -> &str {
        self.name.strip_prefix("NVIDIA ").unwrap_or(&self.name)
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Off,
    On,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::On => "on",
        })
    }
}

/// The MIG mode now, and the one that the next reset will bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Mig {
    pub current: Mode,
    pub pending: Mode,
}

impl Mig {
    pub fn settled(mode: Mode) -> Self {
        Self {
            current: mode,
            pending: mode,
        }
    }
}

impl fmt::Display for Mig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MIG {}", self.current)?;
        if self.pending != self.current {
            write!(f, " ({} is pending)", self.pending)?;
        }
        Ok(())
    }
}

/// Changes with the boot, the mode and the layout of one GPU, and with nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(transparent)]
pub struct Revision(pub String);

impl Revision {
    pub fn of(boot_id: &str, shape: &Shape) -> Self {
        let mut text = format!("{boot_id}\n{shape}");
        // A shape's text leaves out the positions of compute instances.
        for instance in shape.layout.instances() {
            for compute in &instance.compute {
                text.push_str(&format!(" {}", compute.start));
            }
        }
        Self(hex::encode(&Sha256::digest(text)[..8]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Memory {
    pub used_mib: u64,
    pub total_mib: u64,
}

impl Memory {
    pub fn percent(self) -> u8 {
        (100 * self.used_mib / self.total_mib.max(1)).min(100) as u8
    }
}

/// A reading that the driver lacks is absent, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Telemetry {
    pub memory: Option<Memory>,
    pub utilisation_percent: Option<u8>,
    pub temperature_c: Option<u32>,
    pub power_w: Option<u32>,
    pub sm_clock_mhz: Option<u32>,
    /// Whether power or heat holds the clocks down.
    pub is_throttled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Gpu {
    #[serde(flatten)]
    pub id: GpuId,
    /// Device id in the upper half and vendor id in the lower, as mig-parted's filters write it.
    pub pci_id: u32,
    pub pci_subsystem_id: u32,
    /// Its PCI address as `nvidia-smi` prints it, such as `00000000:3B:00.0`.
    #[serde(default)]
    pub pci_bus_id: Option<String>,
    /// Absent on a GPU without MIG.
    pub mig: Option<Mig>,
    pub board: Option<Board>,
    pub revision: Revision,
    /// Ordered by start.
    pub instances: Vec<LiveInstance>,
    /// Holds on the GPU as a whole, such as a process while MIG is off.
    pub holds: Vec<Hold>,
    pub telemetry: Telemetry,
    pub mentions: Vec<ContainerReference>,
    /// The last few, oldest first.
    pub xids: Vec<Xid>,
    /// The reset or the reboot that the driver asks for now. Older drivers never say.
    #[serde(default)]
    pub recovery: Option<Recovery>,
    #[serde(default)]
    pub cordon: Option<Cordon>,
    /// Whether `--read-only` or `--manage` keeps migdeck from changing it.
    #[serde(default)]
    pub read_only: bool,
    /// False where a pending mode takes a reboot, as for a GPU that is passed through to a VM.
    pub can_reset: bool,
    /// The mode and layout last applied or adopted, if the GPU differs from them.
    pub wanted: Option<Shape>,
    /// Whether an outside change has been neither adopted nor replaced. Nothing is restored while
    /// that is so.
    pub unadopted: bool,
    /// Whether its mode and layout are put back after a reboot.
    pub restores: bool,
    /// Whether requests may reshape it.
    #[serde(default)]
    pub on_demand: bool,
    /// Time since the last good read.
    pub age_ms: u64,
    /// Why the reading is stale or incomplete. No change is planned for such a GPU.
    pub problem: Option<Problem>,
}

impl Gpu {
    pub fn layout(&self) -> Layout {
        self.instances.iter().map(LiveInstance::geometry).collect()
    }

    pub fn shape(&self) -> Shape {
        Shape {
            mig: self.mig,
            layout: self.layout(),
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.mig.map(|mig| mig.current)
    }

    /// The same GPU once every hold has ended.
    pub fn unheld(&self) -> Self {
        let mut gpu = Self {
            holds: Vec::new(),
            ..self.clone()
        };
        for live in &mut gpu.instances {
            live.holds.clear();
            live.compute
                .iter_mut()
                .for_each(|compute| compute.holds.clear());
        }
        gpu
    }

    /// The same GPU with nothing on it, to see what a goal gives when nothing is in its way.
    pub fn blank(&self) -> Self {
        let Self { id, board, .. } = self.clone();
        Self {
            id,
            board,
            mig: self.mig.map(|_| Mig::settled(Mode::On)),
            pci_id: self.pci_id,
            pci_subsystem_id: self.pci_subsystem_id,
            ..Self::default()
        }
    }

    /// What a pending mode is waiting for.
    pub fn pending_notice(&self) -> Option<Problem> {
        let Mig { current, pending } = self.mig.filter(|mig| mig.pending != mig.current)?;
        let index = self.id.index;
        let cancel = format!("To keep MIG {current} instead: `migdeck gpu {index} mode cancel`.");
        Some(match self.can_reset {
            true => Problem::new(
                Code::NeedsReset,
                format!("MIG {pending} is pending, and needs a reset."),
                format!(
                    "Once the GPU is idle, run `migdeck pause`, `nvidia-smi -i {index} -r` and `migdeck resume`, or reboot. {cancel}"
                ),
            ),
            false => Problem::new(
                Code::NeedsReboot,
                format!("MIG {pending} is pending, and needs a reboot."),
                format!(
                    "This GPU can't be reset alone, as is usual for one that is passed through to a VM. {cancel}"
                ),
            ),
        })
    }

    /// The id of an instance's profile, as `nvidia-smi mig -lgi` prints it.
    pub fn profile_id(&self, place: &Place) -> Option<u32> {
        Some(self.board.as_ref()?.profile(&place.profile)?.id)
    }

    pub fn instance(&self, place: &Place) -> Option<&LiveInstance> {
        self.instances
            .iter()
            .find(|instance| instance.place == *place)
    }

    /// Every hold on or in this GPU.
    pub fn all_holds(&self) -> Vec<HoldAt> {
        let at = |place: Option<&Place>, compute, hold: &Hold| HoldAt {
            place: place.cloned(),
            compute,
            hold: hold.clone(),
        };
        let mut all: Vec<HoldAt> = self.holds.iter().map(|hold| at(None, None, hold)).collect();
        for instance in &self.instances {
            let place = Some(&instance.place);
            all.extend(instance.holds.iter().map(|hold| at(place, None, hold)));
            for compute in &instance.compute {
                all.extend(
                    compute
                        .holds
                        .iter()
                        .map(|hold| at(place, Some(compute.geometry), hold)),
                );
            }
        }
        all
    }

    pub fn holds_mut(&mut self) -> impl Iterator<Item = &mut Hold> {
        let inside = self.instances.iter_mut().flat_map(|instance| {
            instance.holds.iter_mut().chain(
                instance
                    .compute
                    .iter_mut()
                    .flat_map(|compute| &mut compute.holds),
            )
        });
        self.holds.iter_mut().chain(inside)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LiveInstance {
    #[serde(flatten)]
    pub place: Place,
    /// The driver's id. It is reused at once, so it proves nothing across readings.
    pub id: u32,
    /// Ordered by start.
    pub compute: Vec<LiveCompute>,
    /// The driver's list of the compute instances that this instance can hold.
    pub compute_profiles: Vec<ComputeProfile>,
    /// Holds on the instance as a whole. They pin each of its compute instances too.
    pub holds: Vec<Hold>,
    pub memory: Option<Memory>,
    pub utilisation_percent: Option<u8>,
    /// When the daemon saw the instance appear or its last hold end. Absent while held, or if idle
    /// since before then.
    pub idle_since_ms: Option<u64>,
}

impl LiveInstance {
    /// An idle instance of which only the geometry is known.
    pub fn assumed(board: Option<&Board>, instance: &Instance) -> Self {
        let offered = |board: &Board| {
            Some(board.assumed_compute_profiles(board.profile(&instance.place.profile)?))
        };
        let compute_profiles = board.and_then(offered).unwrap_or_default();
        let size_of = |slices: u8| {
            compute_profiles
                .iter()
                .find(|kind| kind.slices == slices)
                .map(|kind| kind.size)
        };
        let compute = |&geometry: &ComputeInstance| LiveCompute {
            geometry,
            id: 0,
            profile_id: 0,
            size: size_of(geometry.slices).unwrap_or(geometry.slices),
            sms: 0,
            uuid: None,
            device_index: None,
            holds: Vec::new(),
        };
        Self {
            place: instance.place.clone(),
            id: 0,
            compute: instance.compute.iter().map(compute).collect(),
            compute_profiles,
            holds: Vec::new(),
            memory: None,
            utilisation_percent: None,
            idle_since_ms: None,
        }
    }

    pub fn geometry(&self) -> Instance {
        Instance {
            place: self.place.clone(),
            compute: self
                .compute
                .iter()
                .map(|compute| compute.geometry)
                .collect(),
        }
    }

    /// The holds on this instance and on its compute instances.
    pub fn all_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds
            .iter()
            .chain(self.compute.iter().flat_map(|compute| &compute.holds))
    }

    pub fn state(&self) -> State {
        State::of(self.all_holds())
    }

    pub fn compute_at(&self, geometry: ComputeInstance) -> Option<&LiveCompute> {
        self.compute
            .iter()
            .find(|compute| compute.geometry == geometry)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LiveCompute {
    #[serde(flatten)]
    pub geometry: ComputeInstance,
    pub id: u32,
    /// The driver's compute profile. Two profiles can have the same number of slices.
    pub profile_id: u32,
    /// The positions that it covers, which may be more than its slices.
    pub size: u8,
    pub sms: u32,
    /// What `CUDA_VISIBLE_DEVICES` takes.
    pub uuid: Option<String>,
    /// The index of its MIG device, as in `nvidia-smi -L`.
    pub device_index: Option<u32>,
    pub holds: Vec<Hold>,
}
