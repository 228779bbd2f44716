//! The `cordons` table. Each change is written together with its audit entry.

use migdeck_shared::api::Entry;
use migdeck_shared::{Cordon, GpuUuid, Problem};
use rusqlite::Connection;

use super::columns::json_row;
use super::{Store, StoreError, audit};

impl Store {
    pub fn cordon(&self, gpu: &GpuUuid) -> Result<Option<Cordon>, Problem> {
        self.read(|db| get(db, gpu))
    }

    /// Sets a cordon, and returns the one that is in force afterwards.
    ///
    /// A person's cordon keeps the recovery action that an earlier error asked for. An error's
    /// cordon is written only if it asks for a stronger action, so a flood of errors leaves one
    /// entry.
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
                // Whoever lifts the cordon must see the earlier reason too.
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

    /// Returns whether the GPU had a cordon. If it had none, the entry is not written.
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
    json_row(
        db,
        "SELECT cordon FROM cordons WHERE gpu = ?",
        [gpu.as_str()],
    )
}
