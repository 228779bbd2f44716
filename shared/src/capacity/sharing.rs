//! Several leases on one device, by time-slicing or by MPS. Neither changes a setting of the GPU.

use serde::{Deserialize, Serialize};

use crate::{Gpu, GpuUuid, Hold, Place, consumers};

/// How a lease is kept apart from other leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Way))]
#[serde(rename_all = "snake_case")]
pub enum SharingMode {
    Instance,
    Mps,
    TimeSlicing,
}

impl SharingMode {
    /// From the most isolation to the least.
    pub const ALL: [Self; 3] = [Self::Instance, Self::Mps, Self::TimeSlicing];

    pub fn label(self) -> &'static str {
        match self {
            Self::Instance => "instance",
            Self::Mps => "MPS",
            Self::TimeSlicing => "time-slicing",
        }
    }

    /// How it isolates memory, speed and faults, in that order.
    pub fn isolation(self) -> [&'static str; 3] {
        match self {
            Self::Instance => [
                "Dedicated memory, separated in hardware.",
                "Dedicated SMs and bandwidth. Other jobs don't slow it down.",
                "A fault stays inside the instance.",
            ],
            Self::Mps => [
                "Each process is limited to the lease's memory, unless it unsets the limit's variable.",
                "Jobs run at the same time, each on at most its share of the SMs. \
                 Bandwidth is not divided.",
                "A fatal fault ends all the jobs of the group. One user at a time.",
            ],
            Self::TimeSlicing => [
                "Not enforced: one job can use all of the memory.",
                "Jobs take turns on all the SMs, so each job slows the others down.",
                "Jobs can't read each other's memory, but a hang or a reset affects them all.",
            ],
        }
    }
}

/// A device that an admin has opened to several leases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Share {
    /// The GPU's UUID.
    pub gpu: GpuUuid,
    /// Absent for a whole GPU with MIG off.
    pub place: Option<Place>,
    pub way: SharingMode,
    pub seats: u8,
}

impl Share {
    /// The equivalent configuration for NVIDIA's Kubernetes device plugin, or why there is none.
    pub fn device_plugin_config(&self) -> Result<String, &'static str> {
        if self.place.is_some() && self.way == SharingMode::Mps {
            return Err("The device plugin offers MPS on whole GPUs only.");
        }
        let strategy = match self.place {
            Some(_) => "flags:\n  migStrategy: mixed\n",
            None => "",
        };
        let resource = match &self.place {
            Some(place) => consumers::kubernetes_resource(&place.profile),
            None => "nvidia.com/gpu".into(),
        };
        let way = if self.way == SharingMode::Mps {
            "mps"
        } else {
            "timeSlicing"
        };
        Ok(format!(
            "version: v1\n{strategy}sharing:\n  {way}:\n    resources:\n    \
             - name: {resource}\n      replicas: {}\n",
            self.seats
        ))
    }
}

/// One user's MPS control daemon on one device. It runs until its last lease and its last client
/// have gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct MpsGroup {
    pub gpu: GpuUuid,
    pub place: Option<Place>,
    /// The device's UUID.
    pub uuid: String,
    pub owner: String,
    pub uid: u32,
    /// Where its pipes and logs are.
    pub directory: String,
}

impl Gpu {
    /// The UUID of an instance that is not split, or with `None` of the GPU while MIG is off.
    pub fn device(&self, place: Option<&Place>) -> Option<&str> {
        let Some(place) = place else {
            return (self.mode() != Some(crate::Mode::On)).then_some(&self.id.uuid);
        };
        let live = self.instance(place)?;
        let profile = self.board.as_ref()?.profile(&place.profile)?;
        live.compute
            .first()
            .filter(|only| only.geometry.slices == profile.compute_slices)?
            .uuid
            .as_deref()
    }

    /// The holds on the whole GPU, and those on the instance at `place` if one is given.
    pub fn holds_on(&self, place: Option<&Place>) -> impl Iterator<Item = &Hold> {
        let inside = place
            .and_then(|place| self.instance(place))
            .into_iter()
            .flat_map(|live| live.all_holds());
        self.holds.iter().chain(inside)
    }

    /// The memory of an instance, or with `None` of the whole GPU, in MiB.
    pub fn memory_of(&self, place: Option<&Place>) -> Option<u64> {
        match place {
            Some(place) => Some(self.board.as_ref()?.profile(&place.profile)?.memory_mib),
            None => Some(self.telemetry.memory?.total_mib),
        }
    }
}
