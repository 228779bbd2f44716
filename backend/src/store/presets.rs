//! Saved presets.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::preset::Preset;
use rusqlite::Connection;

use super::{Store, StoreError, audit};

impl Store {
    /// By name.
    pub fn presets(&self) -> Result<Vec<Preset>, Problem> {
        self.read(all)
    }

    /// `change` works on the whole list. Its entry is written with the result, or neither is.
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
            audit::append(db, &entry).map(|_| entry)
        })
    }
}

fn all(db: &Connection) -> Result<Vec<Preset>, StoreError> {
    let mut statement = db.prepare_cached("SELECT preset FROM presets ORDER BY name")?;
    statement
        .query_map([], |row| row.get::<_, String>(0))?
        .map(|json| Ok(serde_json::from_str(&json?)?))
        .collect()
}
