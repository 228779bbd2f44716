//! Holds, Xid errors and downtime. They are many and they expire, so they are kept apart from the chain.

use migdeck_shared::Problem;
use migdeck_shared::api::{Event, Span};
use rusqlite::{Connection, params};

use super::{Store, StoreError, millis, set_time, time};

/// The `gpu` of an event that concerns them all.
pub const WHOLE_NODE: &str = "";
/// After a crash, the downtime on record begins at most this long before it.
pub const SIGN_OF_LIFE_MS: u64 = 30_000;
const MAX_EVENTS: i64 = 200_000;
const LASTS: i64 = i64::MAX;

pub(super) const SINCE_FACT: &str = "events since";
const ALIVE_FACT: &str = "daemon alive at";
const STOPPED_FACT: &str = "daemon stopped at";

impl Store {
    /// Ends what the last daemon left open at its last sign of life, and records the time since as downtime.
    pub fn begin_watch(&self, now_ms: u64) -> Result<(), Problem> {
        self.write(|db| {
            match time(db, ALIVE_FACT)? {
                None => set_time(db, SINCE_FACT, now_ms)?,
                Some(alive) => {
                    db.execute(
                        "UPDATE events SET until_ms = ? WHERE until_ms = ?",
                        [millis(alive), LASTS],
                    )?;
                    let event = Event::Downtime {
                        crashed: time(db, STOPPED_FACT)? != Some(alive),
                    };
                    insert(
                        db,
                        WHOLE_NODE,
                        &Span {
                            from_ms: alive,
                            until_ms: Some(now_ms),
                            event,
                        },
                    )?;
                }
            }
            set_time(db, ALIVE_FACT, now_ms)
        })
    }

    /// The last daemon's last sign of life, if it has gone since.
    pub fn unwatched_since(&self, now_ms: u64) -> Result<Option<u64>, Problem> {
        self.read(|db| {
            let (alive, stopped) = (time(db, ALIVE_FACT)?, time(db, STOPPED_FACT)?);
            Ok(alive
                .filter(|&at| stopped == alive || now_ms.saturating_sub(at) > 2 * SIGN_OF_LIFE_MS))
        })
    }

    pub fn end_watch(&self, now_ms: u64) -> Result<(), Problem> {
        self.write(|db| {
            set_time(db, ALIVE_FACT, now_ms).and_then(|()| set_time(db, STOPPED_FACT, now_ms))
        })
    }

    /// Also a sign of life. Gives the ids of the events that have begun.
    pub fn record_events(
        &self,
        begun: &[(String, Span)],
        ended: &[i64],
        now_ms: u64,
    ) -> Result<Vec<i64>, Problem> {
        self.write(|db| {
            for id in ended {
                db.prepare_cached("UPDATE events SET until_ms = ? WHERE id = ?")?
                    .execute([millis(now_ms), *id])?;
            }
            set_time(db, ALIVE_FACT, now_ms)?;
            begun
                .iter()
                .map(|(gpu, span)| insert(db, gpu, span))
                .collect()
        })
    }

    /// Drops the events that ended before a time, and the oldest beyond the most that are kept.
    pub fn prune_events(&self, before_ms: u64) -> Result<(), Problem> {
        self.write(|db| {
            let sql = "SELECT max(until_ms) + 1 FROM (SELECT until_ms FROM events WHERE until_ms < ? ORDER BY until_ms DESC LIMIT 1 OFFSET ?)";
            let overflow: Option<i64> = db.query_row(sql, [LASTS, MAX_EVENTS], |row| row.get(0))?;
            let cut = overflow.unwrap_or(0).max(millis(before_ms));
            if db.execute("DELETE FROM events WHERE until_ms < ?", [cut])? > 0 {
                set_time(db, SINCE_FACT, time(db, SINCE_FACT)?.unwrap_or(0).max(cut as u64))?;
            }
            Ok(())
        })
    }
}

fn insert(db: &Connection, gpu: &str, span: &Span) -> Result<i64, StoreError> {
    let values = params![
        gpu,
        millis(span.from_ms),
        span.until_ms.map_or(LASTS, millis),
        serde_json::to_string(&span.event)?
    ];
    Ok(db
        .prepare_cached("INSERT INTO events (gpu, from_ms, until_ms, event) VALUES (?, ?, ?, ?)")?
        .insert(values)?)
}

/// Up to `count` events that overlap a range, those that ended last first.
pub(super) fn overlapping(
    db: &Connection,
    gpu: &str,
    range: [u64; 2],
    count: usize,
) -> Result<Vec<Span>, StoreError> {
    let mut statement = db.prepare_cached(
        "SELECT from_ms, until_ms, event FROM events INDEXED BY events_of_gpu
         WHERE gpu = ? AND until_ms >= ? AND from_ms <= ? ORDER BY until_ms DESC LIMIT ?",
    )?;
    let (mut rows, mut spans) = (
        statement.query(params![
            gpu,
            millis(range[0]),
            millis(range[1]),
            count as i64
        ])?,
        Vec::new(),
    );
    while let Some(row) = rows.next()? {
        let (from_ms, until_ms): (i64, i64) = (row.get(0)?, row.get(1)?);
        let event = serde_json::from_slice(row.get_ref(2)?.as_bytes()?)?;
        spans.push(Span {
            from_ms: from_ms as u64,
            until_ms: (until_ms != LASTS).then_some(until_ms as u64),
            event,
        });
    }
    Ok(spans)
}
