//! A preset on its way over many nodes.

use crate::RolloutId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RolloutRequest {
    pub preset: String,
    /// A label selector. An empty one means every node.
    pub selector: String,
    /// How many nodes change at a time.
    pub at_once: u16,
    #[serde(default)]
    pub reason: Option<String>,
    /// Only says what each node would do.
    #[serde(default)]
    pub dry_run: bool,
}

/// Of a rollout, and of each node in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Failed,
    Running,
    /// Before it had been done.
    Stopped,
    Waiting,
    Done,
}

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
    /// What is to change, what has, or why not.
    pub note: String,
}
