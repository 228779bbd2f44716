//! An event, and the JSON that a receiver gets for it.

use migdeck_shared::api::{LeaseSummary, OperationId, Outcome};
use migdeck_shared::{Code, GpuId, QueuedChangeId, RequestId, text};
use serde::Serialize;

use super::chat_text;
use crate::clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    OperationFailed,
    OperationPartial,
    OutsideChange,
    Xid,
    Cordon,
    QueuedChangeApplied,
    QueuedChangeGivenUp,
    LeaseGranted,
    LeaseEnding,
    LeaseUnused,
    LeaseReleasePending,
    LeaseUsedByOther,
    BookingAtRisk,
    Test,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::OperationFailed => "operation_failed",
            Self::OperationPartial => "operation_partial",
            Self::OutsideChange => "outside_change",
            Self::Xid => "xid",
            Self::Cordon => "cordon",
            Self::QueuedChangeApplied => "queued_change_applied",
            Self::QueuedChangeGivenUp => "queued_change_given_up",
            Self::LeaseGranted => "lease_granted",
            Self::LeaseEnding => "lease_ending",
            Self::LeaseUnused => "lease_unused",
            Self::LeaseReleasePending => "lease_release_pending",
            Self::LeaseUsedByOther => "lease_used_by_other",
            Self::BookingAtRisk => "booking_at_risk",
            Self::Test => "test",
        }
    }
}

/// docs/notifications.md describes the fields. None may be named like one that Slack or Mattermost
/// acts on, such as `type`, `channel` or `username`.
#[derive(Serialize)]
pub struct Event {
    pub id: String,
    #[serde(skip)]
    pub kind: EventKind,
    pub at_ms: u64,
    pub node: String,
    pub message: String,
    pub gpus: Vec<GpuId>,
    pub actor: Option<String>,
    pub user: Option<String>,
    pub reason: Option<String>,
    pub audit_entry: Option<i64>,
    pub operation: Option<OperationId>,
    pub outcome: Option<Outcome>,
    pub code: Option<Code>,
    pub queued_change: Option<QueuedChangeId>,
    pub lease: Option<LeaseSummary>,
    pub booking: Option<RequestId>,
}

#[derive(Serialize)]
struct Body<'a> {
    text: String,
    /// Turns off Slack's formatting of `text`.
    mrkdwn: bool,
    event: &'static str,
    time: String,
    #[serde(flatten)]
    fields: &'a Event,
}

impl Event {
    pub fn new(id: String, kind: EventKind, at_ms: u64, node: &str, message: String) -> Self {
        Self {
            id,
            kind,
            at_ms,
            node: node.to_owned(),
            message: text::escape_unsafe(&message),
            gpus: Vec::new(),
            actor: None,
            user: None,
            reason: None,
            audit_entry: None,
            operation: None,
            outcome: None,
            code: None,
            queued_change: None,
            lease: None,
            booking: None,
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let mut text = chat_text::escape(&format!("{}: {}", self.node, self.message));
        for gpu in &self.gpus {
            text.push('\n');
            text += &chat_text::escape(&format!("{gpu} is {}", gpu.uuid));
        }
        serde_json::to_string(&Body {
            text,
            mrkdwn: false,
            event: self.kind.name(),
            time: clock::utc(self.at_ms),
            fields: self,
        })
    }
}
