//! The `events` table: holds, Xid errors and downtime, for the timeline. There are many of them and
//! they expire, so they are not part of the audit log's chain.

use migdeck_shared::api::{Event, Span};
use migdeck_shared::{GpuUuid, Hold, HoldAt, Problem};
use rusqlite::{Connection, Row, params};

use super::columns::signed_ms;
use super::facts::{get_time, set_time};
use super::{Store, StoreError};

/// Stands for the GPU's UUID in an event that concerns every GPU.
pub const WHOLE_NODE: &str = "";
/// How often the daemon writes a heartbeat. After a crash, the recorded downtime begins at most
/// this long before the crash.
pub const HEARTBEAT_INTERVAL_MS: u64 = 30_000;
const MAX_STORED_EVENTS: i64 = 200_000;
/// The `until_ms` of an event that has not ended.
const NOT_ENDED: i64 = i64::MAX;

/// A gap in the record that ended this shortly before a moment still counts as lasting until then.
const GAP_TOLERANCE_MS: u64 = 5000;
const MAX_LAST_KNOWN_EVENTS: usize = 1000;

const COMPLETE_SINCE_FACT: &str = "events since";
const HEARTBEAT_FACT: &str = "daemon alive at";
const STOPPED_FACT: &str = "daemon stopped at";

/// The holds of a GPU when a daemon last saw it.
pub struct LastKnownHolds {
    pub seen_at_ms: u64,
    pub holds: Vec<HoldAt>,
}

impl Store {
    /// The holds just before the daemon stopped or the GPU stopped answering. Returns `None` if no
    /// daemon has run yet.
    pub fn last_known_holds(&self, gpu: &GpuUuid) -> Result<Option<LastKnownHolds>, Problem> {
        self.read(|db| {
            let Some(mut seen_at_ms) = get_time(db, HEARTBEAT_FACT)? else {
                return Ok(None);
            };
            let mut holds = holds_at(db, gpu, seen_at_ms)?;
            // A new daemon may have written heartbeats already, or failed to read the GPU at first.
            while holds.is_empty()
                && let Some(gap_start_ms) = start_of_gap_before(db, gpu, seen_at_ms)?
            {
                seen_at_ms = gap_start_ms;
                holds = holds_at(db, gpu, seen_at_ms)?;
            }
            holds.sort_by(|a, b| a.place.cmp(&b.place));
            Ok(Some(LastKnownHolds { seen_at_ms, holds }))
        })
    }

    /// Records that a daemon has started. The events that the previous daemon left open end at its
    /// last heartbeat, and the time since then is recorded as downtime.
    pub fn record_daemon_start(&self, now_ms: u64) -> Result<(), Problem> {
        self.write(|db| {
            match get_time(db, HEARTBEAT_FACT)? {
                None => set_time(db, COMPLETE_SINCE_FACT, now_ms)?,
                Some(heartbeat_ms) => record_downtime(db, heartbeat_ms, now_ms)?,
            }
            set_time(db, HEARTBEAT_FACT, now_ms)
        })
    }

    /// The time of the last heartbeat, if its daemon has stopped or crashed since.
    pub fn daemon_down_since(&self, now_ms: u64) -> Result<Option<u64>, Problem> {
        self.read(|db| {
            let Some(heartbeat_ms) = get_time(db, HEARTBEAT_FACT)? else {
                return Ok(None);
            };
            let has_stopped = get_time(db, STOPPED_FACT)? == Some(heartbeat_ms);
            let is_overdue = now_ms.saturating_sub(heartbeat_ms) > 2 * HEARTBEAT_INTERVAL_MS;
            Ok((has_stopped || is_overdue).then_some(heartbeat_ms))
        })
    }

    /// Records that the daemon stopped in an orderly way.
    pub fn record_daemon_stop(&self, now_ms: u64) -> Result<(), Problem> {
        self.write(|db| {
            set_time(db, HEARTBEAT_FACT, now_ms)?;
            set_time(db, STOPPED_FACT, now_ms)
        })
    }

    /// Adds the events that have `begun`, each with its GPU's UUID, ends those with the ids in
    /// `ended`, and writes a heartbeat. Returns the ids of the added events.
    pub fn record_events(
        &self,
        begun: &[(String, Span)],
        ended: &[i64],
        now_ms: u64,
    ) -> Result<Vec<i64>, Problem> {
        self.write(|db| {
            for id in ended {
                db.prepare_cached("UPDATE events SET until_ms = ? WHERE id = ?")?
                    .execute([signed_ms(now_ms), *id])?;
            }
            set_time(db, HEARTBEAT_FACT, now_ms)?;
            begun
                .iter()
                .map(|(gpu, span)| insert(db, gpu, span))
                .collect()
        })
    }

    /// Deletes the events that ended before a time, and the oldest ones if there are too many.
    pub fn prune_events(&self, before_ms: u64) -> Result<(), Problem> {
        let sql = "SELECT max(until_ms) + 1 FROM (
                       SELECT until_ms FROM events WHERE until_ms < ?
                       ORDER BY until_ms DESC LIMIT 1 OFFSET ?
                   )";
        self.write(|db| {
            let excess_before_ms: Option<i64> =
                db.query_row(sql, [NOT_ENDED, MAX_STORED_EVENTS], |row| row.get(0))?;
            let cutoff_ms = excess_before_ms.unwrap_or(0).max(signed_ms(before_ms));
            if db.execute("DELETE FROM events WHERE until_ms < ?", [cutoff_ms])? > 0 {
                let since_ms = complete_since(db)?.unwrap_or(0).max(cutoff_ms as u64);
                set_time(db, COMPLETE_SINCE_FACT, since_ms)?;
            }
            Ok(())
        })
    }
}

/// This includes the holds that ended at that moment.
fn holds_at(db: &Connection, gpu: &GpuUuid, at_ms: u64) -> Result<Vec<HoldAt>, StoreError> {
    let mut holds = Vec::new();
    for span in overlapping(db, gpu, at_ms, at_ms, MAX_LAST_KNOWN_EVENTS)? {
        if let Event::Hold(held) = span.event
            && !matches!(held.hold, Hold::Unknown { .. })
        {
            holds.push(held);
        }
    }
    Ok(holds)
}

/// If the GPU was not observed just before a moment, returns the time at which that gap began.
fn start_of_gap_before(
    db: &Connection,
    gpu: &GpuUuid,
    at_ms: u64,
) -> Result<Option<u64>, StoreError> {
    let from_ms = at_ms.saturating_sub(GAP_TOLERANCE_MS);
    let mut spans = overlapping(db, gpu, from_ms, at_ms, MAX_LAST_KNOWN_EVENTS)?;
    spans.extend(overlapping(
        db,
        WHOLE_NODE,
        from_ms,
        at_ms,
        MAX_LAST_KNOWN_EVENTS,
    )?);
    let gap_start_ms = spans
        .iter()
        .filter(|span| matches!(span.event, Event::Downtime { .. } | Event::Unread { .. }))
        .map(|span| span.from_ms)
        .filter(|&start_ms| start_ms < at_ms)
        .max();
    Ok(gap_start_ms)
}

fn record_downtime(db: &Connection, heartbeat_ms: u64, now_ms: u64) -> Result<(), StoreError> {
    db.execute(
        "UPDATE events SET until_ms = ? WHERE until_ms = ?",
        [signed_ms(heartbeat_ms), NOT_ENDED],
    )?;
    let crashed = get_time(db, STOPPED_FACT)? != Some(heartbeat_ms);
    let downtime = Span {
        from_ms: heartbeat_ms,
        until_ms: Some(now_ms),
        event: Event::Downtime { crashed },
    };
    insert(db, WHOLE_NODE, &downtime)?;
    Ok(())
}

fn insert(db: &Connection, gpu: &str, span: &Span) -> Result<i64, StoreError> {
    let mut statement = db
        .prepare_cached("INSERT INTO events (gpu, from_ms, until_ms, event) VALUES (?, ?, ?, ?)")?;
    Ok(statement.insert(params![
        gpu,
        signed_ms(span.from_ms),
        span.until_ms.map_or(NOT_ENDED, signed_ms),
        serde_json::to_string(&span.event)?
    ])?)
}

/// The time from which on no event has been pruned, or `None` if no daemon has run yet.
pub(super) fn complete_since(db: &Connection) -> Result<Option<u64>, StoreError> {
    get_time(db, COMPLETE_SINCE_FACT)
}

/// Up to `limit` events that overlap a time range, starting with the one that ended last.
pub(super) fn overlapping(
    db: &Connection,
    gpu: &str,
    from_ms: u64,
    to_ms: u64,
    limit: usize,
) -> Result<Vec<Span>, StoreError> {
    let values = params![gpu, signed_ms(from_ms), signed_ms(to_ms), limit as i64];
    db.prepare_cached(
        "SELECT from_ms, until_ms, event FROM events INDEXED BY events_of_gpu
         WHERE gpu = ? AND until_ms >= ? AND from_ms <= ? ORDER BY until_ms DESC LIMIT ?",
    )?
    .query_and_then(values, span_from_row)?
    .collect()
}

fn span_from_row(row: &Row<'_>) -> Result<Span, StoreError> {
    let from_ms: i64 = row.get(0)?;
    let until_ms: i64 = row.get(1)?;
    Ok(Span {
        from_ms: from_ms as u64,
        until_ms: (until_ms != NOT_ENDED).then_some(until_ms as u64),
        event: serde_json::from_slice(row.get_ref(2)?.as_bytes()?)?,
    })
}
