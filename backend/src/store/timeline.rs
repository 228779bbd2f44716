//! One GPU's past, put together from the audit log and the events.

use migdeck_shared::api::{Cause, Entry, Period, Timeline};
use migdeck_shared::{Gpu, Problem};
use rusqlite::{Connection, params};

use super::events::{self, SINCE_FACT, WHOLE_NODE};
use super::{Store, StoreError, audit, baselines, millis, time};

const MAX_PERIODS: usize = 200;
const MAX_EVENTS: usize = 1000;

impl Store {
    pub fn timeline(&self, gpu: &Gpu, mut from_ms: u64, to_ms: u64) -> Result<Timeline, Problem> {
        let uuid = &gpu.id.uuid;
        self.read(|db| {
            let mut periods: Vec<Period> = Vec::new();
            for id in newest_changes(db, uuid, to_ms)? {
                periods.extend(audit::get(db, id)?.and_then(period_after));
                if periods
                    .last()
                    .is_some_and(|period| period.from_ms <= from_ms)
                {
                    break;
                }
            }
            match periods.last().map(|oldest| oldest.from_ms) {
                Some(oldest) if oldest <= from_ms => {}
                Some(oldest) if periods.len() == MAX_PERIODS => from_ms = oldest,
                _ => periods.extend(
                    baselines::first_seen(db, uuid)?.filter(|first| first.from_ms <= to_ms),
                ),
            }
            periods.reverse();

            let mut spans = Vec::new();
            for owner in [uuid, WHOLE_NODE] {
                let found = events::overlapping(db, owner, [from_ms, to_ms], MAX_EVENTS)?;
                if let Some(last) = found.get(MAX_EVENTS - 1) {
                    from_ms = last.until_ms.unwrap_or(to_ms).clamp(from_ms, to_ms);
                }
                spans.extend(found);
            }
            spans.sort_by_key(|span| span.from_ms);
            Ok(Timeline {
                gpu: gpu.id.clone(),
                board: gpu.board.clone(),
                from_ms,
                to_ms,
                events_since_ms: time(db, SINCE_FACT)?,
                periods,
                events: spans,
            })
        })
    }
}

fn newest_changes(db: &Connection, gpu: &str, to_ms: u64) -> Result<Vec<i64>, StoreError> {
    let mut statement = db.prepare_cached(
        "SELECT id FROM audit WHERE shape_of = ? AND at_ms <= ? ORDER BY at_ms DESC, id DESC LIMIT ?",
    )?;
    Ok(statement
        .query_map(params![gpu, millis(to_ms), MAX_PERIODS as i64], |row| {
            row.get(0)
        })?
        .collect::<Result<_, _>>()?)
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
