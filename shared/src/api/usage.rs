//! Reports on who used the GPUs. The unit is the GPU-hour: an instance counts by its share of its
//! GPU's memory slices, and users who share an instance get equal parts of it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What each row of a report stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum UsageGrouping {
    #[default]
    User,
    Group,
    Gpu,
    Profile,
}

impl UsageGrouping {
    pub const ALL: [Self; 4] = [Self::User, Self::Group, Self::Gpu, Self::Profile];

    /// The word in a query and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Gpu => "gpu",
            Self::Profile => "profile",
        }
    }
}

/// The word in a sentence.
impl fmt::Display for UsageGrouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gpu => "GPU",
            other => other.name(),
        })
    }
}

impl FromStr for UsageGrouping {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|grouping| grouping.name().eq_ignore_ascii_case(word.trim()))
            .ok_or_else(|| "usage can be shown by user, group, gpu or profile".to_owned())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    /// 30 days before `to_ms` by default.
    pub from_ms: Option<u64>,
    /// Now by default.
    pub to_ms: Option<u64>,
    /// By user by default.
    #[cfg_attr(feature = "openapi", param(inline))]
    pub by: Option<UsageGrouping>,
    /// Counts only this user. Callers below the operator role always get their own usage.
    pub user: Option<String>,
    /// An IANA name such as `Europe/Berlin`. Days and weeks start at midnight there. UTC by default.
    pub time_zone: Option<String>,
}

/// The usage of one node or of a fleet in a period.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct UsageReport {
    pub from_ms: u64,
    /// Never later than now.
    pub to_ms: u64,
    pub by: UsageGrouping,
    /// Present if only this user is counted.
    pub user: Option<String>,
    /// The start of the oldest history that is kept. Absent if there is none.
    pub recorded_since_ms: Option<u64>,
    /// Most held first.
    pub rows: Vec<UsageRow>,
    /// The sum of the rows.
    pub total: GpuHours,
    /// Absent if only one user is counted.
    pub capacity: Option<UsageCapacity>,
    pub interval: UsageInterval,
    /// The period cut into hours, days, weeks or months, oldest first.
    pub intervals: Vec<IntervalUsage>,
    /// The largest cases of waste first, and at most 20.
    pub oversized: Vec<OversizedUse>,
    pub requests: RequestCounts,
    /// The nodes of a fleet whose usage is missing from the figures.
    pub missing_nodes: Vec<MissingNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct UsageRow {
    /// A user, a group, "GPU 0" or a profile. On a hub a GPU is "NODE GPU 0".
    pub name: String,
    /// The user's group, in a report by user.
    pub group: Option<String>,
    #[serde(flatten)]
    pub hours: GpuHours,
    /// The most of an instance's memory that was in use.
    pub peak_memory_percent: Option<u8>,
    /// In a report by GPU, if the driver measures it.
    pub energy_kwh: Option<f64>,
    /// In a report by GPU, if the driver measures it.
    pub mean_power_w: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct GpuHours {
    /// Leased, or assigned to a Slurm job, a pod, a container or a VM.
    pub allocated_gpu_hours: f64,
    /// With a process.
    pub occupied_gpu_hours: f64,
    /// Occupied time, weighted by SM utilisation. Null if the driver gave no utilisation for any of
    /// the occupied time.
    pub active_gpu_hours: Option<f64>,
    /// The part of the occupied time for which the driver gave the utilisation.
    pub measured_gpu_hours: f64,
    /// Allocated, but without a process.
    pub unused_gpu_hours: f64,
    /// With a process, but with an SM utilisation of zero.
    pub inactive_gpu_hours: f64,
}

impl GpuHours {
    /// The time in which nobody else could have had the capacity.
    pub fn held(&self) -> f64 {
        self.occupied_gpu_hours + self.unused_gpu_hours
    }

    /// The mean SM utilisation while occupied, from 0 to 1.
    pub fn active_share(&self) -> Option<f64> {
        let active = self.active_gpu_hours?;
        (self.measured_gpu_hours > 0.0).then(|| active / self.measured_gpu_hours)
    }
}

/// What the GPUs offered in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct UsageCapacity {
    /// The time in which migdeck could see the GPUs and who held them.
    pub observed_gpu_hours: f64,
    /// The gaps since each GPU was first seen. Nothing is known about them.
    pub unobserved_gpu_hours: f64,
    /// Memory slices that no instance had, and that no new instance could have had.
    pub stranded_gpu_hours: f64,
    pub energy_kwh: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum UsageInterval {
    Hour,
    #[default]
    Day,
    Week,
    Month,
}

/// One hour, day, week or month of a report. The first and the last may be shorter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct IntervalUsage {
    pub from_ms: u64,
    pub to_ms: u64,
    /// Zero means that nothing is known about this time, not that nothing was used.
    pub observed_gpu_hours: f64,
    /// The GPU-hours that were held (occupied, or allocated and unused), by the name of the row.
    pub held_gpu_hours: BTreeMap<String, f64>,
}

/// A user's jobs on one profile, for which a profile of half the size or less had enough memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct OversizedUse {
    pub user: String,
    /// A profile's name, or "whole GPU".
    pub profile: String,
    pub peak_mib: u64,
    pub enough_profile: String,
    pub occupied_gpu_hours: f64,
    /// What the smaller profile would have left free.
    pub excess_gpu_hours: f64,
}

/// The requests for leases that were made in a period, and how long they waited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct RequestCounts {
    /// Refused for lack of capacity, or cancelled or expired while waiting.
    pub unserved: u64,
    /// The granted requests: how many waited for each number of seconds. The seconds are rounded to
    /// two significant digits.
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, u64>))]
    pub granted_by_wait_s: BTreeMap<u64, u64>,
}

impl RequestCounts {
    pub fn granted(&self) -> u64 {
        self.granted_by_wait_s.values().sum()
    }

    /// The longest wait among the quickest `percent` of the granted requests.
    pub fn wait_percentile_ms(&self, percent: u64) -> Option<u64> {
        let rank = (self.granted() * percent).div_ceil(100);
        let mut seen = 0;
        for (seconds, count) in &self.granted_by_wait_s {
            seen += count;
            if seen >= rank {
                return Some(seconds * 1000);
            }
        }
        None
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct MissingNode {
    pub name: String,
    pub cause: String,
}
