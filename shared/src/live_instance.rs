//! Instances and compute instances as the driver reported them, with their ids, holds and
//! telemetry.

use serde::{Deserialize, Serialize};

use crate::{Board, ComputeInstance, ComputeProfile, Hold, Instance, Memory, Place, State};

/// A GPU instance that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LiveInstance {
    #[serde(flatten)]
    pub place: Place,
    /// The driver's id. The driver reuses ids at once, so the same id in two readings may be two
    /// different instances.
    pub id: u32,
    /// How many earlier instances of this profile migdeck has seen destroyed in this place. It tells
    /// an instance from its replacement, which may have the same ids and the same UUID.
    #[serde(default)]
    pub generation: u32,
    /// Ordered by start.
    pub compute: Vec<LiveCompute>,
    /// The driver's list of the compute instances that this instance can hold.
    pub compute_profiles: Vec<ComputeProfile>,
    /// Holds on the instance as a whole. They also protect each of its compute instances.
    pub holds: Vec<Hold>,
    pub memory: Option<Memory>,
    pub utilisation_percent: Option<u8>,
    /// When the daemon saw the instance appear or its last hold end. Absent while it is held, and
    /// if it was already idle when the daemon first looked.
    pub idle_since_ms: Option<u64>,
}

impl LiveInstance {
    /// An idle instance of which only the geometry is known.
    pub fn assumed(board: Option<&Board>, instance: &Instance) -> Self {
        let compute_profiles = if let Some(board) = board
            && let Some(profile) = board.profile(&instance.place.profile)
        {
            board.assumed_compute_profiles(profile)
        } else {
            Vec::new()
        };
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
            generation: 0,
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

/// A compute instance that exists.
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
    /// The UUID of its MIG device, for `CUDA_VISIBLE_DEVICES`.
    pub uuid: Option<String>,
    /// The index of its MIG device, as in `nvidia-smi -L`.
    pub device_index: Option<u32>,
    pub holds: Vec<Hold>,
}
