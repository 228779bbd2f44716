//! The results of probes.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::probe::Probe;

use super::{Store, audit};

/// Older ones stay in the store, and are reached by their id.
const MAX_LISTED: i64 = 50;

impl Store {
    /// The newest first, or the one with an id.
    pub fn probes(&self, id: Option<i64>) -> Result<Vec<Probe>, Problem> {
        self.read(|db| {
            let mut statement = db
                .prepare_cached("SELECT id, probe FROM probes WHERE ?1 IS NULL OR id = ?1 ORDER BY id DESC LIMIT ?2")?;
            let rows = statement.query_map((id, MAX_LISTED), |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
            rows.map(|row| {
                row.map_err(Into::into).and_then(|(id, json)| Ok(Probe { id, ..serde_json::from_str(&json)? }))
            })
            .collect()
        })
    }

    /// Gives its id.
    pub fn add_probe(&self, probe: &Probe, entry: &Entry) -> Result<i64, Problem> {
        self.write(|db| {
            audit::append(db, entry)?;
            Ok(db
                .prepare("INSERT INTO probes (probe) VALUES (?)")?
                .insert([serde_json::to_string(probe)?])?)
        })
    }
}
