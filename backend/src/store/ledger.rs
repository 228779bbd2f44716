//! The ledger of capacity. Each change to it is one transaction with its audit entries.

use std::sync::Arc;

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::capacity::Ledger;
use rusqlite::Connection;

use super::{Store, StoreError, audit};

impl Store {
    pub fn ledger(&self) -> Result<Arc<Ledger>, Problem> {
        if self.exists() {
            self.read(|db| self.current_ledger(db))
        } else {
            Ok(Arc::default())
        }
    }

    /// `change` pushes the entries that explain it. If it fails, nothing has changed.
    pub fn change_ledger<T>(
        &self,
        change: impl FnOnce(&mut Ledger, &mut Vec<Entry>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.write(|db| {
            let before = self.current_ledger(db)?;
            let (mut ledger, mut entries) = (Ledger::clone(&before), Vec::new());
            let answer = change(&mut ledger, &mut entries)?;
            if ledger != *before {
                db.execute(
                    "UPDATE ledger SET version = version + 1, ledger = ?",
                    [serde_json::to_string(&ledger)?],
                )?;
            }
            entries
                .iter()
                .try_for_each(|entry| audit::append(db, entry).map(drop))
                .map(|()| answer)
        })
    }

    pub(super) fn current_ledger(&self, db: &Connection) -> Result<Arc<Ledger>, StoreError> {
        let (mut known, mut statement) = (
            self.ledger.lock(),
            db.prepare_cached("SELECT version, ledger FROM ledger WHERE version != ?")?,
        );
        if let Some(row) = statement.query([known.0])?.next()? {
            *known = (
                row.get(0)?,
                Arc::new(serde_json::from_slice(row.get_ref(1)?.as_bytes()?)?),
            );
        }
        Ok(known.1.clone())
    }
}
