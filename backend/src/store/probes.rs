//! The `probes` table: what `migdeck probe` has measured.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use migdeck_shared::probe::Probe;
use rusqlite::{Row, params};

use super::{Store, StoreError, audit};

/// Older probes stay in the store, and can be read by their id.
const MAX_LISTED: i64 = 50;

impl Store {
    /// The probe with an id. Without an id, the latest probes, newest first.
    pub fn probes(&self, id: Option<i64>) -> Result<Vec<Probe>, Problem> {
        let sql = "SELECT id, probe FROM probes WHERE ?1 IS NULL OR id = ?1
                   ORDER BY id DESC LIMIT ?2";
        self.read(|db| {
            db.prepare_cached(sql)?
                .query_and_then(params![id, MAX_LISTED], probe_from_row)?
                .collect()
        })
    }

    /// Stores a probe together with its audit entry, and returns the probe's id.
    pub fn add_probe(&self, probe: &Probe, entry: &Entry) -> Result<i64, Problem> {
        self.write(|db| {
            audit::append(db, entry)?;
            let mut statement = db.prepare("INSERT INTO probes (probe) VALUES (?)")?;
            Ok(statement.insert([serde_json::to_string(probe)?])?)
        })
    }
}

fn probe_from_row(row: &Row<'_>) -> Result<Probe, StoreError> {
    let probe = serde_json::from_slice(row.get_ref(1)?.as_bytes()?)?;
    Ok(Probe {
        id: row.get(0)?,
        ..probe
    })
}
