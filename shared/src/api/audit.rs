//! The audit log's entries.

use serde::{Deserialize, Serialize};

use super::{Actor, GpuProgress, OperationId, Outcome};
use crate::{GpuId, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// One GPU's part of an operation, whatever its outcome.
    Operation,
    /// A goal or a plan that was turned down before it became an operation.
    Refusal,
    /// One GPU's part of an operation that a crash cut short, as it was closed afterwards.
    Recovery,
    /// A change of mode or layout that migdeck did not make.
    OutsideChange,
    /// A pin, an adoption, a pause: whatever alters how migdeck treats a GPU, and not the GPU itself.
    Setting,
    /// A sign-in, or a token made or revoked.
    Access,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: i64,
    pub at_ms: u64,
    pub kind: EntryKind,
    pub actor: Actor,
    pub summary: String,
    pub reason: Option<String>,
    pub gpu: Option<GpuId>,
    pub outcome: Option<Outcome>,
    pub problem: Option<Problem>,
    pub operation: Option<OperationId>,
    /// The layouts before and after, the steps, and the holds at that moment.
    pub change: Option<GpuProgress>,
}

impl Entry {
    /// The store gives it its id.
    pub fn new(at_ms: u64, kind: EntryKind, actor: Actor, summary: String) -> Self {
        Self {
            id: 0,
            at_ms,
            kind,
            actor,
            summary,
            reason: None,
            gpu: None,
            outcome: None,
            problem: None,
            operation: None,
            change: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Only entries with a lower id.
    pub before: Option<i64>,
    /// Only entries on the GPU with this UUID.
    pub gpu: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// The `before` of the next page, if there is one.
    pub next: Option<i64>,
}
