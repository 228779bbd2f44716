//! One GPU's past: its layouts from the audit log, and the events that are kept apart from it.

use serde::{Deserialize, Serialize};

use crate::{Board, GpuId, HoldAt, Shape, Xid};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Hold(HoldAt),
    Xid(Xid),
    /// No daemon ran. `crashed` if the last one did not stop in order.
    Downtime {
        crashed: bool,
    },
    /// The daemon ran, and could not read the GPU.
    Unread {
        cause: String,
    },
}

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

/// A mode and layout, and the audit entry that it dates from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Period {
    pub from_ms: u64,
    pub shape: Shape,
    /// Absent for what migdeck first found.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Cause {
    pub entry: i64,
    pub actor: String,
    pub summary: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct TimelineQuery {
    /// Its index or its UUID.
    #[cfg_attr(feature = "openapi", param(example = "0"))]
    pub gpu: String,
    /// A day before `to_ms` by default.
    pub from_ms: Option<u64>,
    /// Now by default.
    pub to_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Timeline {
    pub gpu: GpuId,
    pub board: Option<Board>,
    /// Later than was asked for, if more happened than one answer holds. From here on nothing is
    /// left out.
    pub from_ms: u64,
    pub to_ms: u64,
    /// There are no events before this: no daemon had run yet, or they are past the retention
    /// limit.
    pub events_since_ms: Option<u64>,
    /// Oldest first. The first may have begun before `from_ms`. There is none before migdeck first
    /// saw the GPU.
    pub periods: Vec<Period>,
    /// Those that overlap the range, by their start.
    pub events: Vec<Span>,
}

impl Timeline {
    pub fn period_at(&self, ms: u64) -> Option<&Period> {
        self.periods.iter().rfind(|period| period.from_ms <= ms)
    }

    /// The holds at a moment, or why they aren't known. Not knowing is never shown as idle.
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
