//! Many nodes, as a hub sees them: their geometry, the search over them, and rollouts.

mod geometry;
mod rollout;
mod selector;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use geometry::{Fit, FitKind, Geometry, GpuGeometry, InstanceGeometry};
pub use rollout::{Rollout, RolloutNode, RolloutRequest, RolloutState};
pub use selector::Selector;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Ready,
    Changing,
    /// Its `nvidia.com/mig.config` is blocked by held instances.
    Waiting,
    Problem,
    /// Its daemon doesn't answer the hub.
    Stale,
}

impl NodeState {
    pub const ALL: [Self; 5] = [
        Self::Ready,
        Self::Changing,
        Self::Waiting,
        Self::Problem,
        Self::Stale,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Changing => "changing",
            Self::Waiting => "waiting",
            Self::Problem => "problem",
            Self::Stale => "stale",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct FleetQuery {
    /// Words that must all be in a node's name, a GPU's model or UUID, a profile, or a holder.
    pub text: Option<String>,
    pub model: Option<String>,
    /// A label selector.
    pub label: Option<String>,
    pub state: Option<NodeState>,
    /// At least so many free memory slices.
    pub free: Option<u32>,
    /// A profile. The nodes where it takes the least change come first.
    pub fits: Option<String>,
    pub offset: Option<u32>,
    /// 40 by default, and 1000 at most.
    pub limit: Option<u32>,
    /// Waits up to 10 s for another `version` than this.
    pub since: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FleetNode {
    pub name: String,
    pub labels: Labels,
    pub state: NodeState,
    /// What there is to say of the state.
    pub note: Option<String>,
    pub geometry: Geometry,
    /// Where the query's `fits` would go.
    pub fits: Vec<Fit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FleetPage {
    pub version: u64,
    /// Of the whole fleet, in the order of `NodeState`.
    pub states: Vec<(NodeState, u32)>,
    pub gpus: u32,
    pub models: Vec<String>,
    pub profiles: Vec<String>,
    pub matching: u32,
    pub nodes: Vec<FleetNode>,
}
