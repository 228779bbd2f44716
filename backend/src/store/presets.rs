//! The `presets` table: the presets that users have saved.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::preset::Preset;
use rusqlite::Connection;

use super::columns::json_rows;
use super::{Store, StoreError, audit};

impl Store {
    /// The saved presets, ordered by name.
    pub fn presets(&self) -> Result<Vec<Preset>, Problem> {
        self.read(all)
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
            db.execute("DELETE FROM presets", [])?;
            for preset in &presets {
                db.prepare_cached("INSERT INTO presets VALUES (?, ?)")?
                    .execute([&preset.name, &serde_json::to_string(preset)?])?;
            }
            audit::append(db, &entry)?;
            Ok(entry)
        })
    }
}

fn all(db: &Connection) -> Result<Vec<Preset>, StoreError> {
    json_rows(db, "SELECT preset FROM presets ORDER BY name", [])
}
