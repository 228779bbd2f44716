//! Who ran where on all of a node's GPUs, over a range of time.

use serde::{Deserialize, Serialize};

use crate::GpuId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct PeriodQuery {
    pub from_ms: Option<u64>,
    /// Now by default.
    pub to_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct NodeTimeline {
    pub from_ms: u64,
    /// Never later than now.
    pub to_ms: u64,
    /// The start of the oldest history that is kept. Absent if there is none.
    pub recorded_since_ms: Option<u64>,
    /// Present if there were too many jobs to list. Time is then cut into steps of this length, and
    /// each slice shows whoever held it longest in each step.
    pub step_ms: Option<u64>,
    /// By index.
    pub gpus: Vec<GpuTimeline>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct GpuTimeline {
    pub gpu: GpuId,
    /// The number of memory slices. It is 1 for a GPU without MIG.
    pub slices: u8,
    /// Ordered by start. Bars overlap where several users share an instance.
    pub bars: Vec<TimelineBar>,
    /// The times in which migdeck was not running or could not read the GPU.
    pub gaps: Vec<TimeRange>,
    /// Oldest first.
    pub marks: Vec<TimelineMark>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TimeRange {
    pub from_ms: u64,
    pub to_ms: u64,
}

/// A time in which one user had an instance or a whole GPU, or in which it was idle. It may reach
/// beyond the range that was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TimelineBar {
    pub from_ms: u64,
    pub to_ms: u64,
    pub first_slice: u8,
    pub slices: u8,
    /// A profile's name, or "whole GPU".
    pub profile: String,
    pub state: BarState,
    /// Absent while idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The Slurm job, pod, container or VM, or else the program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_mib: Option<u64>,
    /// The mean SM utilisation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum BarState {
    /// It has a process.
    Running,
    /// It is leased or assigned, and has no process of this user.
    Reserved,
    Idle,
}

/// An entry of the audit log about one GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TimelineMark {
    pub at_ms: u64,
    pub entry: i64,
    pub kind: MarkKind,
    pub actor: String,
    pub summary: String,
    /// Whether more entries of this kind follow too closely to be listed. A shorter range has them.
    pub has_more: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    Change,
    /// A change that was rolled back or left partly done.
    FailedChange,
    /// A change that another tool made.
    OutsideChange,
    Xid,
    /// A cordon that was set or lifted.
    Cordon,
}
