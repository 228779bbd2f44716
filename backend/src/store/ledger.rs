//! The `ledger` table: one row with the leases, waiting requests, queued changes and quotas.

use std::sync::Arc;

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::capacity::Ledger;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::{AccessTables, Store, StoreError, audit};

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
    /// Changes the ledger in the same transaction as the users and tokens. Call it at most once.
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
        db.execute(
            "UPDATE ledger SET version = version + 1, ledger = ?",
            [serde_json::to_string(&ledger)?],
        )?;
    }
    for entry in &entries {
        audit::append(db, entry)?;
    }
    Ok(answer)
}

/// The ledger as it was last parsed. Every sample of every GPU reads it, and it seldom changes.
///
/// The lock is only held to copy or replace the pointer, never during a query.
#[derive(Default)]
pub(super) struct LedgerCache(Mutex<VersionedLedger>);

/// Stored versions start at 1, so the default matches none.
#[derive(Clone, Default)]
struct VersionedLedger {
    version: i64,
    ledger: Arc<Ledger>,
}

impl LedgerCache {
    /// The ledger as the transaction sees it. Don't call this after changing the ledger in the same
    /// transaction, which may still be rolled back.
    pub(super) fn get(&self, db: &Connection) -> Result<Arc<Ledger>, StoreError> {
        let cached = self.0.lock().clone();
        let mut statement =
            db.prepare_cached("SELECT version, ledger FROM ledger WHERE version != ?")?;
        let mut rows = statement.query([cached.version])?;
        let Some(row) = rows.next()? else {
            return Ok(cached.ledger);
        };
        let ledger: Arc<Ledger> = serde_json::from_slice(row.get_ref(1)?.as_bytes()?)?;
        *self.0.lock() = VersionedLedger {
            version: row.get(0)?,
            ledger: ledger.clone(),
        };
        Ok(ledger)
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = VersionedLedger::default();
    }
}
