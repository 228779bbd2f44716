//! The audit log: entries are appended, and never changed.

use std::sync::atomic::Ordering;

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, AuditQuery, Entry, Origin};
use rusqlite::{Connection, OptionalExtension, params};

use super::{Open, Store, StoreError, hash_chain, search};

const DEFAULT_PAGE: u32 = 50;
pub const MAX_PAGE_SIZE: u32 = 500;

impl Store {
    pub fn append(&self, entry: &Entry) -> Result<i64, Problem> {
        self.write(|db| append(db, entry))
    }

    pub fn append_all(&self, entries: impl IntoIterator<Item = Entry>) -> Result<(), Problem> {
        self.write(|db| {
            entries
                .into_iter()
                .try_for_each(|entry| append(db, &entry).map(drop))
        })
    }

    /// The last entry that a hub has copied from a node.
    pub fn last_copied(&self, node: &str) -> Result<Option<Origin>, Problem> {
        Ok(self
            .fact(&format!("copied from {node}"))?
            .and_then(|origin| serde_json::from_str(&origin).ok()))
    }

    /// With the mark of how far it has got, so that none is copied twice.
    pub fn copy_entries(&self, node: &str, entries: Vec<Entry>) -> Result<(), Problem> {
        self.write(|db| {
            entries.into_iter().try_for_each(|entry| {
                let origin = Origin {
                    node: node.into(),
                    id: entry.id,
                    hash: entry.hash.clone(),
                };
                super::set_fact(
                    db,
                    &format!("copied from {node}"),
                    &serde_json::to_string(&origin)?,
                )?;
                append(
                    db,
                    &Entry {
                        origin: Some(origin),
                        ..entry
                    },
                )
                .map(drop)
            })
        })
    }

    pub fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE_SIZE) as usize;
        let filter = search::Filter::of(query)?;
        self.read(|db| {
            let ids = filter.find(db, limit + 1)?;
            let entries = ids
                .iter()
                .take(limit)
                .filter_map(|&id| get(db, id).transpose())
                .collect::<Result<_, _>>()?;
            Ok(AuditPage {
                entries,
                next: (ids.len() > limit).then(|| ids[limit - 1]),
            })
        })
    }

    /// The newest entry that this process knows of. It never waits for the disk.
    pub fn newest_entry(&self) -> i64 {
        self.newest_entry.load(Ordering::Relaxed)
    }

    /// Learns of entries that other processes have written.
    pub fn refresh_newest_entry(&self) -> Result<(), Problem> {
        self.with_connection("read", |open| self.log_new_entries(open))
    }

    /// Writes the newest entry to the process log again, so that each run's log shows where the chain stood.
    pub fn log_head(&self) -> Result<(), Problem> {
        self.with_connection("read", |open| {
            open.logged = newest(&open.connection)? - 1;
            self.log_new_entries(open)
        })
    }

    pub(super) fn log_new_entries(&self, open: &mut Open) -> Result<(), StoreError> {
        let newest = newest(&open.connection)?;
        self.newest_entry.fetch_max(newest, Ordering::Relaxed);
        let first = std::mem::replace(&mut open.logged, newest) + 1;
        for id in (first..=newest).take_while(|_| tracing::enabled!(tracing::Level::INFO)) {
            get(&open.connection, id)?
                .inspect(|entry| tracing::info!("{}", hash_chain::log_line(entry)));
        }
        Ok(())
    }
}

pub(super) fn append(db: &Connection, entry: &Entry) -> Result<i64, StoreError> {
    // An id is never used twice, so entries that were cut off the end leave a gap.
    let mut entry = Entry {
        id: hash_chain::last_id_given(db)? + 1,
        hash: String::new(),
        ..entry.clone()
    };
    entry
        .change
        .iter_mut()
        .for_each(|change| change.entry = Some(entry.id));
    let json = serde_json::to_string(&entry)?;
    let previous: Option<String> = db
        .prepare_cached("SELECT hash FROM audit ORDER BY id DESC LIMIT 1")?
        .query_row([], |row| row.get(0))
        .optional()?;
    let hash = hash_chain::hash(&previous.unwrap_or_default(), json.as_bytes());
    db.prepare_cached("INSERT INTO audit VALUES (?, ?, ?, ?, ?)")?
        .execute(params![
            entry.id,
            entry.at_ms as i64,
            shape_of(&entry),
            hash,
            json
        ])?;
    search::add(db, &entry).map(|()| entry.id)
}

pub(super) fn shape_of(entry: &Entry) -> Option<&str> {
    entry
        .shape_after()
        .and(entry.gpu.as_ref())
        .map(|gpu| gpu.uuid.as_str())
}

pub(super) fn get(db: &Connection, id: i64) -> Result<Option<Entry>, StoreError> {
    let mut statement = db.prepare_cached("SELECT entry, hash FROM audit WHERE id = ?")?;
    let mut rows = statement.query([id])?;
    let Some(row) = rows.next()? else {
        return Ok(None);
    };
    let entry = serde_json::from_slice(row.get_ref(0)?.as_bytes()?);
    let entry = entry
        .map_err(|cause| super::Damage(format!("entry {id} is not an audit entry ({cause})")))?;
    Ok(Some(Entry {
        id,
        hash: row.get(1)?,
        ..entry
    }))
}

pub(super) fn newest(db: &Connection) -> Result<i64, StoreError> {
    Ok(db
        .prepare_cached("SELECT coalesce(max(id), 0) FROM audit")?
        .query_row([], |row| row.get(0))?)
}
