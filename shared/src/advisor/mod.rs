//! The layout advisor. It replays recorded demand against other layouts, and proposes the best.

use serde::{Deserialize, Serialize};

use crate::{Board, GpuId, GpuUuid, Layout};

/// A job or a request for one instance, as the history has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// When the request was made, or else when the job started.
    pub arrival_ms: u64,
    pub duration_ms: u64,
    /// What was requested, or else the job's peak.
    pub memory_mib: u64,
    /// Whether `memory_mib` is a measured peak, which needs some memory to spare.
    pub is_peak: bool,
    /// Where it ran. `None` for a request that was never served.
    pub gpu: Option<GpuUuid>,
}

/// The answer of `GET /api/v1/usage/advice`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Advice {
    pub from_ms: u64,
    pub to_ms: u64,
    pub verdict: Verdict,
    /// The result, in one or two sentences.
    pub summary: String,
    /// What the replay can't know, and which GPUs it left out. Each is a sentence.
    pub caveats: Vec<String>,
    /// How many jobs and requests were replayed.
    pub replayed: u64,
    /// The GPUs whose layout should change. Empty unless the verdict is `better_layout`.
    pub changes: Vec<AdvisedChange>,
    /// The replay on today's layouts. Absent if there was none.
    pub current: Option<ReplayResult>,
    /// The replay on the proposed layouts.
    pub proposed: Option<ReplayResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    BetterLayout,
    KeepLayout,
    TooLittleData,
    /// No GPU has MIG on and a layout that an admin chooses.
    NoGpus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AdvisedChange {
    pub gpu: GpuId,
    pub board: Board,
    pub current: Layout,
    pub proposed: Layout,
}

/// How one set of layouts served the demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReplayResult {
    pub served_at_once: u64,
    pub waited: u64,
    /// Those that fit no instance, or gave up waiting.
    pub unserved: u64,
    pub waited_hours: f64,
}
