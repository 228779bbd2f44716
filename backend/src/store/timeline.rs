//! One GPU's history, put together from the audit log and the events.

use migdeck_shared::api::{Cause, Entry, Period, Timeline};
use migdeck_shared::{Gpu, GpuUuid, Problem};
use rusqlite::{Connection, params};

use super::columns::signed_ms;
use super::events::{self, WHOLE_NODE};
use super::{Store, StoreError, audit, baselines};

const MAX_PERIODS: usize = 200;
const MAX_EVENTS: usize = 1000;

impl Store {
    /// The GPU's layouts and events in a time range. If there are too many, the result starts later
    /// than `from_ms`.
    pub fn timeline(&self, gpu: &Gpu, from_ms: u64, to_ms: u64) -> Result<Timeline, Problem> {
        self.read(|db| {
            let mut timeline = Timeline {
                gpu: gpu.id.clone(),
                board: gpu.board.clone(),
                from_ms,
                to_ms,
                events_since_ms: events::complete_since(db)?,
                periods: Vec::new(),
                events: Vec::new(),
            };
            add_periods(db, &mut timeline)?;
            add_events(db, &mut timeline, &gpu.id.uuid)?;
            add_events(db, &mut timeline, WHOLE_NODE)?;
            timeline.events.sort_by_key(|span| span.from_ms);
            Ok(timeline)
        })
    }
}

/// Goes back from the end of the range until it has found the layout at its start.
fn add_periods(db: &Connection, timeline: &mut Timeline) -> Result<(), StoreError> {
    let gpu = &timeline.gpu.uuid;
    let mut periods: Vec<Period> = Vec::new();
    let mut covers_start = false;
    for id in newest_changes(db, gpu, timeline.to_ms)? {
        if let Some(period) = audit::get(db, id)?.and_then(period_after) {
            covers_start = period.from_ms <= timeline.from_ms;
            periods.push(period);
        }
        if covers_start {
            break;
        }
    }
    if !covers_start {
        if let Some(oldest) = periods.get(MAX_PERIODS - 1) {
            timeline.from_ms = oldest.from_ms;
        } else if let Some(first) = baselines::first_seen(db, gpu)?
            && first.from_ms <= timeline.to_ms
        {
            periods.push(first);
        }
    }
    periods.reverse();
    timeline.periods = periods;
    Ok(())
}

fn add_events(db: &Connection, timeline: &mut Timeline, gpu: &str) -> Result<(), StoreError> {
    let spans = events::overlapping(db, gpu, timeline.from_ms, timeline.to_ms, MAX_EVENTS)?;
    if let Some(oldest) = spans.get(MAX_EVENTS - 1) {
        let complete_from_ms = oldest.until_ms.unwrap_or(timeline.to_ms);
        timeline.from_ms = complete_from_ms.clamp(timeline.from_ms, timeline.to_ms);
    }
    timeline.events.extend(spans);
    Ok(())
}

/// The ids of the last entries up to a time that may have altered the GPU, newest first.
fn newest_changes(db: &Connection, gpu: &GpuUuid, to_ms: u64) -> Result<Vec<i64>, StoreError> {
    let values = params![gpu.as_str(), signed_ms(to_ms), MAX_PERIODS as i64];
    db.prepare_cached(
        "SELECT id FROM audit WHERE shape_of = ? AND at_ms <= ?
         ORDER BY at_ms DESC, id DESC LIMIT ?",
    )?
    .query_and_then(values, |row| Ok(row.get(0)?))?
    .collect()
}

fn period_after(entry: Entry) -> Option<Period> {
    let shape = entry.shape_after()?.clone();
    let cause = Cause {
        entry: entry.id,
        actor: entry.actor.label(),
        summary: entry.summary,
        reason: entry.reason,
    };
    Some(Period {
        from_ms: entry.at_ms,
        shape,
        cause: Some(cause),
    })
}
