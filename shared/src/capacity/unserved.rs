//! Requests that left the queue without a lease. They stay listed for a while, with their outcome.

use serde::{Deserialize, Serialize};

use super::{Ledger, Request};
use crate::RequestId;

const MAX_UNSERVED_REQUESTS: usize = 64;
const LISTED_FOR_MS: u64 = 24 * 60 * 60 * 1000;

/// A request that left the queue without a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct UnservedRequest {
    pub id: RequestId,
    pub asked_by: String,
    /// What was asked for, such as "2 × 1g.10gb for ana and bo".
    pub description: String,
    pub ended_at_ms: u64,
    pub outcome: UnservedOutcome,
    /// One or more sentences that say why it ended.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum UnservedOutcome {
    Cancelled,
    Expired,
    Failed,
}

impl UnservedRequest {
    pub fn new(request: &Request, outcome: UnservedOutcome, cause: String, now_ms: u64) -> Self {
        Self {
            id: request.id.clone(),
            asked_by: request.actor.name.clone(),
            description: request.describe_with_owners(),
            ended_at_ms: now_ms,
            outcome,
            cause,
        }
    }
}

impl Ledger {
    /// Adds a request to the list, and removes the oldest one if the list is full.
    pub fn remember_unserved(&mut self, request: UnservedRequest) {
        self.forget_old_unserved(request.ended_at_ms);
        self.unserved.retain(|other| other.id != request.id);
        self.unserved.insert(0, request);
        self.unserved.truncate(MAX_UNSERVED_REQUESTS);
    }

    pub fn forget_old_unserved(&mut self, now_ms: u64) {
        self.unserved
            .retain(|request| now_ms.saturating_sub(request.ended_at_ms) < LISTED_FOR_MS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cancelled_at(ended_at_ms: u64) -> UnservedRequest {
        UnservedRequest {
            id: RequestId(format!("r{ended_at_ms}")),
            asked_by: "ana".into(),
            description: "1g.10gb".into(),
            ended_at_ms,
            outcome: UnservedOutcome::Cancelled,
            cause: "Cancelled by ana.".into(),
        }
    }

    #[test]
    fn the_newest_unserved_requests_are_listed_for_a_day() {
        let mut ledger = Ledger::default();
        for time_ms in 1..=100 {
            ledger.remember_unserved(cancelled_at(time_ms));
        }
        assert_eq!(ledger.unserved.len(), MAX_UNSERVED_REQUESTS);
        ledger.forget_old_unserved(LISTED_FOR_MS + 98);
        assert_eq!(ledger.unserved, [cancelled_at(100), cancelled_at(99)]);
    }
}
