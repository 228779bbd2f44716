//! The history of one GPU: its layouts, which come from the audit log, and its events, which are
//! stored separately.

use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::{Board, GpuId, HoldAt, Shape, Xid};

/// Something that happened on a GPU, other than a change of its layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Hold(HoldAt),
    Xid(Xid),
    /// No daemon was running. `crashed` is true if the previous one did not shut down cleanly.
    Downtime {
        crashed: bool,
    },
    /// The daemon was running, but could not read the GPU.
    Unread {
        cause: String,
    },
}

/// An event and the time that it lasted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Span {
    pub from_ms: u64,
    /// Absent while it lasts.
    pub until_ms: Option<u64>,
    pub event: Event,
}

impl Span {
    pub fn covers(&self, ms: u64) -> bool {
        self.from_ms <= ms && self.until_ms.is_none_or(|until| ms < until)
    }
}

/// A time during which a GPU had one mode and layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Period {
    pub from_ms: u64,
    pub shape: Shape,
    /// Absent for the state in which migdeck first found the GPU.
    pub cause: Option<Cause>,
}

/// The audit entry of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Cause {
    pub entry: i64,
    pub actor: String,
    pub summary: String,
    pub reason: Option<String>,
    /// Absent for a change that migdeck did not make.
    #[serde(default)]
    pub outcome: Option<Outcome>,
    /// Whether a partial outcome only waits for a reset or a reboot.
    #[serde(default)]
    pub is_pending: bool,
}

/// A change that was rolled back, or left partly done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FailedChange {
    pub at_ms: u64,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct TimelineQuery {
    /// The GPU's index or UUID.
    #[cfg_attr(feature = "openapi", param(example = "0"))]
    pub gpu: String,
    /// A day before `to_ms` by default.
    pub from_ms: Option<u64>,
    /// Now by default.
    pub to_ms: Option<u64>,
}

/// The layouts and events of one GPU in a range of time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Timeline {
    pub gpu: GpuId,
    pub board: Option<Board>,
    /// Later than requested if more happened than fits in one answer. Nothing after this time is
    /// left out.
    pub from_ms: u64,
    pub to_ms: u64,
    /// No events are known before this time, because no daemon had run yet or because they are past
    /// the retention limit.
    pub events_since_ms: Option<u64>,
    /// Oldest first. The first may have begun before `from_ms`. There is no period before migdeck
    /// first saw the GPU.
    pub periods: Vec<Period>,
    /// The events that overlap the range, ordered by their start.
    pub events: Vec<Span>,
    /// Oldest first.
    #[serde(default)]
    pub failed_changes: Vec<FailedChange>,
}

impl Timeline {
    pub fn period_at(&self, ms: u64) -> Option<&Period> {
        self.periods.iter().rfind(|period| period.from_ms <= ms)
    }

    /// The holds at a moment, or the reason why they are not known. Unknown holds must never be
    /// shown as idle.
    pub fn holds_at(&self, ms: u64) -> Result<Vec<HoldAt>, String> {
        if self.events_since_ms.is_none_or(|since| ms < since) {
            return Err("Holds are not on record that far back.".into());
        }
        let mut holds = Vec::new();
        for span in self.events.iter().filter(|span| span.covers(ms)) {
            match &span.event {
                Event::Hold(at) => holds.push(at.clone()),
                Event::Downtime { .. } => return Err("The daemon was not running.".into()),
                Event::Unread { cause } => {
                    return Err(format!("The GPU could not be read. {cause}"));
                }
                Event::Xid(_) => {}
            }
        }
        holds.sort_by(|a, b| a.place.cmp(&b.place));
        Ok(holds)
    }
}
