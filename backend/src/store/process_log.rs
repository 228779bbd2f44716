//! Copying audit entries to the process log. The hashes there show if the chain is forged later.

use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering};

use migdeck_shared::api::Entry;
use migdeck_shared::{Problem, text};
use parking_lot::Mutex;
use rusqlite::Connection;

use super::{ChainLink, Store, StoreError, audit};

const ENTRY_PREFIX: &str = "audit entry=";
const HASH_CHARS: usize = 64;

impl Store {
    /// The id of the newest entry that this process knows of. It never waits for the disk.
    pub fn newest_entry(&self) -> i64 {
        self.process_log.newest_id.load(Ordering::Relaxed)
    }

    /// Finds and logs the entries that other processes have written.
    pub fn refresh_newest_entry(&self) -> Result<(), Problem> {
        self.read(|db| self.process_log.catch_up(db))
    }

    /// Logs the newest entry again, so that the log of each run shows where the chain stood.
    pub fn log_newest_entry(&self) -> Result<(), Problem> {
        self.read(|db| {
            self.process_log.start_after(audit::newest_id(db)? - 1);
            self.process_log.catch_up(db)
        })
    }
}

/// How far this process has logged the audit log.
#[derive(Default)]
pub(super) struct ProcessLog {
    newest_id: AtomicI64,
    /// Locked while entries are logged, which keeps them in order. That happens only in read
    /// transactions, so nobody waits here for a write.
    last_logged_id: Mutex<i64>,
}

impl ProcessLog {
    pub(super) fn start_after(&self, id: i64) {
        *self.last_logged_id.lock() = id;
    }

    pub(super) fn catch_up(&self, db: &Connection) -> Result<(), StoreError> {
        let newest_id = audit::newest_id(db)?;
        self.newest_id.fetch_max(newest_id, Ordering::Relaxed);
        let mut last_logged_id = self.last_logged_id.lock();
        let first_id = *last_logged_id + 1;
        // Another thread may have seen a later state than this transaction does.
        *last_logged_id = newest_id.max(*last_logged_id);
        if !tracing::enabled!(tracing::Level::INFO) {
            return Ok(());
        }
        for id in first_id..=newest_id {
            if let Some(entry) = audit::get(db, id)? {
                tracing::info!("{}", log_line(&entry));
            }
        }
        Ok(())
    }
}

impl ChainLink {
    /// Finds the link in a line of the process log. Only the first one counts, because the rest of
    /// the line quotes what users typed.
    pub fn in_log_line(line: &str) -> Option<Self> {
        let (_, rest) = line.split_once(ENTRY_PREFIX)?;
        let (id, rest) = rest.split_once(" hash=")?;
        let hash = rest.get(..HASH_CHARS)?;
        if !hash.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        Some(Self {
            entry: id.parse().ok()?,
            hash: hash.to_owned(),
        })
    }
}

fn log_line(entry: &Entry) -> String {
    let fields = [
        ("kind", Some(entry.kind.label())),
        ("actor", Some(&entry.actor.name)),
        ("role", Some(entry.actor.role.label())),
        ("method", entry.actor.method.map(|method| method.label())),
        ("channel", Some(entry.actor.channel.label())),
        ("address", entry.actor.address.as_deref()),
        ("outcome", entry.outcome.map(|outcome| outcome.label())),
        ("summary", Some(&entry.summary)),
        ("reason", entry.reason.as_deref()),
    ];
    let mut line = format!("{ENTRY_PREFIX}{} hash={}", entry.id, entry.hash);
    for (name, value) in fields {
        if let Some(value) = value {
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
            // Writing to a string can't fail.
            let _ = write!(line, " {name}=\"{}\"", text::escape_unsafe(&escaped));
        }
    }
    line
}
