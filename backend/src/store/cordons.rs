//! Cordons. Each change is written together with its audit entry.

use migdeck_shared::api::Entry;
use migdeck_shared::{Cordon, GpuUuid, Problem};
use rusqlite::{Connection, OptionalExtension};

use super::{Store, StoreError, audit};

impl Store {
    pub fn cordon(&self, gpu: &GpuUuid) -> Result<Option<Cordon>, Problem> {
        self.read(|db| get(db, gpu))
    }

    /// Sets a cordon, and gives the one that stands afterwards.
    ///
    /// A person's cordon keeps the recovery that an error has asked for. A cordon for an error is written only if it
    /// asks for more than is known, so that a flood of errors leaves one entry.
    pub fn put_cordon(
        &self,
        gpu: &GpuUuid,
        cordon: Cordon,
        entry: &Entry,
    ) -> Result<Cordon, Problem> {
        self.write(|db| {
            let cordon = match get(db, gpu)? {
                Some(old) if cordon.recovery.is_none() => Cordon {
                    recovery: old.recovery,
                    ..cordon
                },
                Some(old) if old.recovery >= cordon.recovery => return Ok(old),
                // Whoever lifts it must see that it stood for another reason too.
                Some(old) => Cordon {
                    reason: format!(
                        "{}; before that, by {}: {}",
                        cordon.reason, old.by, old.reason
                    ),
                    ..cordon
                },
                None => cordon,
            };
            db.execute(
                "INSERT OR REPLACE INTO cordons VALUES (?, ?)",
                [gpu.as_str(), &serde_json::to_string(&cordon)?],
            )?;
            audit::append(db, entry)?;
            Ok(cordon)
        })
    }

    /// Says whether there was one. If not, nothing is written.
    pub fn remove_cordon(&self, gpu: &GpuUuid, entry: &Entry) -> Result<bool, Problem> {
        self.write(|db| {
            let existed = db.execute("DELETE FROM cordons WHERE gpu = ?", [gpu.as_str()])? > 0;
            if existed {
                audit::append(db, entry)?;
            }
            Ok(existed)
        })
    }
}

pub(super) fn get(db: &Connection, gpu: &GpuUuid) -> Result<Option<Cordon>, StoreError> {
    let mut statement = db.prepare_cached("SELECT cordon FROM cordons WHERE gpu = ?")?;
    let json: Option<String> = statement
        .query_row([gpu.as_str()], |row| row.get(0))
        .optional()?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}
