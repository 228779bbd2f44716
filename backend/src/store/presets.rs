//! The `presets` table: the presets that users have saved.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::capacity::Ledger;
use migdeck_shared::preset::Preset;
use rusqlite::Connection;

use super::columns::json_rows;
use super::{Store, StoreError, audit};

impl Store {
    /// The saved presets, ordered by name.
    pub fn presets(&self) -> Result<Vec<Preset>, Problem> {
        self.read(all)
    }

    /// The same, but no store is created where there has never been one.
    pub fn presets_if_any(&self) -> Result<Vec<Preset>, Problem> {
        if self.exists() {
            self.presets()
        } else {
            Ok(Vec::new())
        }
    }

    /// Like `change_ledger`, with the presets in the same transaction.
    pub fn change_ledger_and_presets<T>(
        &self,
        change: impl FnOnce(&mut Ledger, &mut Vec<Preset>, &mut Vec<Entry>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.write(|db| {
            let tables = self.access_tables(db);
            let mut presets = all(db)?;
            let answer =
                tables.change_ledger(|ledger, entries| change(ledger, &mut presets, entries))?;
            replace_all(db, &presets)?;
            Ok(answer)
        })
    }

    /// Lets `change` edit the whole list. The result and the audit entry that `change` returns are
    /// written in one transaction.
    pub fn change_presets(
        &self,
        change: impl FnOnce(&mut Vec<Preset>) -> Result<Entry, Problem>,
    ) -> Result<Entry, Problem> {
        self.write(|db| {
            let mut presets = all(db)?;
            let entry = change(&mut presets)?;
            replace_all(db, &presets)?;
            audit::append(db, &entry)?;
            Ok(entry)
        })
    }
}

fn all(db: &Connection) -> Result<Vec<Preset>, StoreError> {
    json_rows(db, "SELECT preset FROM presets ORDER BY name", [])
}

fn replace_all(db: &Connection, presets: &[Preset]) -> Result<(), StoreError> {
    db.execute("DELETE FROM presets", [])?;
    for preset in presets {
        db.prepare_cached("INSERT INTO presets VALUES (?, ?)")?
            .execute([&preset.name, &serde_json::to_string(preset)?])?;
    }
    Ok(())
}
