//! The audit log: entries are appended, and never changed.

use std::sync::atomic::Ordering;

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, AuditQuery, Entry};
use rusqlite::{Connection, params};

use super::{Failure, Store};

const DEFAULT_PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 500;

impl Store {
    pub fn append(&self, entry: &Entry) -> Result<i64, Problem> {
        self.write(|db| append(db, entry))
    }

    pub fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, LARGEST_PAGE);
        self.read(|db| {
            let of_gpu = if query.gpu.is_some() { "gpu = ?2" } else { "?2 IS NULL" };
            let mut statement = db.prepare_cached(&format!(
                "SELECT id, entry FROM audit WHERE id < ?1 AND {of_gpu} ORDER BY id DESC LIMIT ?3"
            ))?;
            let rows = statement.query_map(params![query.before.unwrap_or(i64::MAX), query.gpu, limit + 1], |row| {
                Ok((row.get(0)?, row.get::<_, String>(1)?))
            })?;
            let mut entries = Vec::new();
            for row in rows {
                let (id, json) = row?;
                let mut entry = Entry { id, ..serde_json::from_str(&json)? };
                entry.change.iter_mut().for_each(|change| change.entry = Some(id));
                entries.push(entry);
            }
            let has_more = entries.len() > limit as usize;
            entries.truncate(limit as usize);
            Ok(AuditPage { next: entries.last().filter(|_| has_more).map(|entry| entry.id), entries })
        })
    }

    /// The newest entry that this process knows of. It never waits for the disk.
    pub fn newest_entry(&self) -> i64 {
        self.newest_entry.load(Ordering::Relaxed)
    }

    /// Learns of entries that other processes have written.
    pub fn refresh_newest_entry(&self) -> Result<(), Problem> {
        self.read(newest).map(|id| self.note_newest_entry(id))
    }

    pub(super) fn note_newest_entry(&self, id: i64) {
        self.newest_entry.fetch_max(id, Ordering::Relaxed);
    }
}

pub(super) fn append(db: &Connection, entry: &Entry) -> Result<i64, Failure> {
    let gpu = entry.gpu.as_ref().map(|gpu| &gpu.uuid);
    db.execute(
        "INSERT INTO audit (at_ms, gpu, entry) VALUES (?, ?, ?)",
        params![entry.at_ms as i64, gpu, serde_json::to_string(entry)?],
    )?;
    Ok(db.last_insert_rowid())
}

pub(super) fn newest(db: &Connection) -> Result<i64, Failure> {
    Ok(db.query_row("SELECT coalesce(max(id), 0) FROM audit", [], |row| row.get(0))?)
}
