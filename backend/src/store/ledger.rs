//! The `ledger` table: one row with the leases, bookings, queued changes and quotas. The waiting
//! requests have tables of their own.

use std::collections::VecDeque;
use std::sync::Arc;

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::capacity::Ledger;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::{AccessTables, Store, StoreError, audit, waiting};

/// The newest version, and those that slower reads may still see.
const CACHED_VERSIONS: usize = 3;

impl Store {
    /// The ledger. It is empty where there has never been a store, and no store is created for it.
    pub fn ledger(&self) -> Result<Arc<Ledger>, Problem> {
        if self.exists() {
            self.read(|db| self.ledger_cache.get(db))
        } else {
            Ok(Arc::default())
        }
    }

    /// Changes the ledger, and appends the audit entries that `change` pushes, in one transaction.
    /// If `change` fails, nothing is written.
    pub fn change_ledger<T>(
        &self,
        change: impl FnOnce(&mut Ledger, &mut Vec<Entry>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.write(|db| change_in_transaction(db, &self.ledger_cache, change))
    }
}

impl AccessTables<'_> {
    /// Changes the ledger in the same transaction as the users and tokens.
    pub fn change_ledger<T>(
        &self,
        change: impl FnOnce(&mut Ledger, &mut Vec<Entry>) -> Result<T, Problem>,
    ) -> Result<T, StoreError> {
        change_in_transaction(self.db, self.ledger_cache, change)
    }
}

fn change_in_transaction<T>(
    db: &Connection,
    cache: &LedgerCache,
    change: impl FnOnce(&mut Ledger, &mut Vec<Entry>) -> Result<T, Problem>,
) -> Result<T, StoreError> {
    let before = cache.get(db)?;
    let mut ledger = Ledger::clone(&before);
    let mut entries = Vec::new();
    let answer = change(&mut ledger, &mut entries)?;
    if ledger != *before {
        let version = save(db, &before, &ledger)?;
        cache.insert(version, Arc::new(ledger));
    }
    for entry in &entries {
        audit::append(db, entry)?;
    }
    Ok(answer)
}

/// Returns the new version.
fn save(db: &Connection, before: &Ledger, after: &Ledger) -> Result<i64, StoreError> {
    if after.waiting != before.waiting {
        waiting::save(db, &before.waiting, &after.waiting)?;
    }
    let without_waiting = Ledger {
        waiting: Default::default(),
        ..after.clone()
    };
    let version = db
        .prepare_cached("UPDATE ledger SET version = random(), ledger = ? RETURNING version")?
        .query_row([serde_json::to_string(&without_waiting)?], |row| row.get(0))?;
    Ok(version)
}

fn load(db: &Connection) -> Result<Ledger, StoreError> {
    let json: String = db.query_row("SELECT ledger FROM ledger", [], |row| row.get(0))?;
    Ok(Ledger {
        waiting: waiting::load(db)?,
        ..serde_json::from_str(&json)?
    })
}

/// The ledgers that were last read or written, by version, newest first. Every sample of every GPU
/// reads the ledger, and it is parsed only after another process has changed it.
///
/// A change is cached before it is committed. That is safe because versions are random: if it is
/// rolled back, no transaction ever sees its version.
///
/// The lock is never held during a query.
#[derive(Default)]
pub(super) struct LedgerCache(Mutex<VecDeque<(i64, Arc<Ledger>)>>);

impl LedgerCache {
    /// The ledger as the transaction sees it.
    pub(super) fn get(&self, db: &Connection) -> Result<Arc<Ledger>, StoreError> {
        let version: i64 = db
            .prepare_cached("SELECT version FROM ledger")?
            .query_row([], |row| row.get(0))?;
        if let Some((_, ledger)) = self.0.lock().iter().find(|(other, _)| *other == version) {
            return Ok(ledger.clone());
        }
        let ledger = Arc::new(load(db)?);
        self.insert(version, ledger.clone());
        Ok(ledger)
    }

    fn insert(&self, version: i64, ledger: Arc<Ledger>) {
        let mut versions = self.0.lock();
        versions.truncate(CACHED_VERSIONS - 1);
        versions.push_front((version, ledger));
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
