//! Rollouts, which apply a preset to many nodes, a few at a time.

use serde::{Deserialize, Serialize};

use crate::RolloutId;

/// Starts or previews a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RolloutRequest {
    pub preset: String,
    /// A label selector with at most 64 terms (`MAX_SELECTOR_TERMS`), each with at most 5000 values
    /// (`MAX_SELECTOR_VALUES`). An empty one selects every node.
    pub selector: String,
    /// How many nodes change at a time.
    pub at_once: u16,
    #[serde(default)]
    pub reason: Option<String>,
    /// Only reports what each node would do.
    #[serde(default)]
    pub dry_run: bool,
}

/// The state of a rollout, or of one node in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Failed,
    Running,
    /// Stopped before it was done.
    Stopped,
    Waiting,
    Done,
}

/// A rollout and the progress of each of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rollout {
    pub id: RolloutId,
    pub request: RolloutRequest,
    pub by: String,
    pub started_at_ms: u64,
    pub state: RolloutState,
    pub nodes: Vec<RolloutNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RolloutNode {
    pub name: String,
    pub state: RolloutState,
    /// What will change on the node, what has changed, or why it could not be changed.
    pub note: String,
}
