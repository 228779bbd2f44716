//! Operators' pins on instances.

use migdeck_shared::api::Entry;
use migdeck_shared::{GpuUuid, Place, Problem};
use rusqlite::{Connection, params};

use super::{Store, StoreError, audit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub place: Place,
    pub by: String,
    pub note: String,
}

impl Store {
    pub fn pins(&self, gpu: &GpuUuid) -> Result<Vec<Pin>, Problem> {
        self.read(|db| of(db, gpu))
    }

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
            audit::append(db, entry).map(drop)
        })
    }

    pub fn unpin(&self, gpu: &GpuUuid, place: &Place, entry: &Entry) -> Result<(), Problem> {
        self.write(|db| remove(db, gpu, place).and_then(|()| audit::append(db, entry).map(drop)))
    }
}

pub(super) fn of(db: &Connection, gpu: &GpuUuid) -> Result<Vec<Pin>, StoreError> {
    let mut statement =
        db.prepare_cached("SELECT start, profile, actor, note FROM pins WHERE gpu = ?")?;
    let pins = statement.query_map([gpu.as_str()], |row| {
        Ok(Pin {
            place: Place {
                start: row.get(0)?,
                profile: row.get(1)?,
            },
            by: row.get(2)?,
            note: row.get(3)?,
        })
    })?;
    Ok(pins.collect::<Result<_, _>>()?)
}

pub(super) fn remove(db: &Connection, gpu: &GpuUuid, place: &Place) -> Result<(), StoreError> {
    Ok(db
        .execute(
            "DELETE FROM pins WHERE gpu = ? AND start = ? AND profile = ?",
            params![gpu.as_str(), place.start, place.profile],
        )
        .map(drop)?)
}
