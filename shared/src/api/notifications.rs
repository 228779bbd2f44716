//! Where the daemon sends notifications, and what became of the latest ones.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Notifications {
    /// The configured webhooks and command. Of a webhook's URL only the host is shown.
    pub targets: Vec<String>,
    /// The 50 newest, newest first.
    pub deliveries: Vec<Delivery>,
}

/// One event on its way to one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Delivery {
    pub id: i64,
    /// The event's name, such as `lease_granted`.
    pub event: String,
    pub message: String,
    pub target: String,
    pub created_at_ms: u64,
    pub state: DeliveryState,
    pub attempts: u32,
    /// Present while it is pending.
    pub next_attempt_at_ms: Option<u64>,
    /// Why the last attempt failed, or why it was given up.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    /// It waits for its first attempt, or for another one.
    Pending,
    Delivered,
    /// It was given up.
    Failed,
}
