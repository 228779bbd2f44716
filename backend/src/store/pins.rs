//! The `pins` table: instances that an operator has protected from being destroyed.

use migdeck_shared::api::Entry;
use migdeck_shared::{GpuUuid, Place, Problem};
use rusqlite::{Connection, params};

use super::{Store, StoreError, audit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub place: Place,
    /// The name of whoever made the pin.
    pub by: String,
    pub note: String,
}

impl Store {
    pub fn pins(&self, gpu: &GpuUuid) -> Result<Vec<Pin>, Problem> {
        self.read(|db| of_gpu(db, gpu))
    }

    /// Adds or replaces a pin, together with its audit entry.
    pub fn pin(&self, gpu: &GpuUuid, pin: &Pin, entry: &Entry) -> Result<(), Problem> {
        self.write(|db| {
            db.execute(
                "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?)",
                params![
                    gpu.as_str(),
                    pin.place.start,
                    pin.place.profile,
                    pin.by,
                    pin.note
                ],
            )?;
            audit::append(db, entry)?;
            Ok(())
        })
    }

    /// Removes a pin, together with its audit entry.
    pub fn unpin(&self, gpu: &GpuUuid, place: &Place, entry: &Entry) -> Result<(), Problem> {
        self.write(|db| {
            remove(db, gpu, place)?;
            audit::append(db, entry)?;
            Ok(())
        })
    }
}

pub(super) fn of_gpu(db: &Connection, gpu: &GpuUuid) -> Result<Vec<Pin>, StoreError> {
    db.prepare_cached("SELECT start, profile, actor, note FROM pins WHERE gpu = ?")?
        .query_and_then([gpu.as_str()], |row| {
            Ok(Pin {
                place: Place {
                    start: row.get(0)?,
                    profile: row.get(1)?,
                },
                by: row.get(2)?,
                note: row.get(3)?,
            })
        })?
        .collect()
}

pub(super) fn remove(db: &Connection, gpu: &GpuUuid, place: &Place) -> Result<(), StoreError> {
    db.execute(
        "DELETE FROM pins WHERE gpu = ? AND start = ? AND profile = ?",
        params![gpu.as_str(), place.start, place.profile],
    )?;
    Ok(())
}
