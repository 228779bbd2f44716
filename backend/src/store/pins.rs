//! Operators' pins on instances.

use migdeck_shared::api::Entry;
use migdeck_shared::{Place, Problem};
use rusqlite::{Connection, params};

use super::{Store, StoreError, audit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub place: Place,
    pub by: String,
    pub note: String,
}

impl Store {
    pub fn pins(&self, gpu: &str) -> Result<Vec<Pin>, Problem> {
        self.read(|db| of(db, gpu))
    }

    pub fn pin(&self, gpu: &str, pin: &Pin, entry: &Entry) -> Result<(), Problem> {
        self.write(|db| {
            db.execute(
                "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?)",
                params![gpu, pin.place.start, pin.place.profile, pin.by, pin.note],
            )?;
            audit::append(db, entry).map(drop)
        })
    }

    pub fn unpin(&self, gpu: &str, place: &Place, entry: &Entry) -> Result<(), Problem> {
        self.write(|db| remove(db, gpu, place).and_then(|()| audit::append(db, entry).map(drop)))
    }
}

pub(super) fn of(db: &Connection, gpu: &str) -> Result<Vec<Pin>, StoreError> {
    let mut statement =
        db.prepare_cached("SELECT start, profile, actor, note FROM pins WHERE gpu = ?")?;
    let pins = statement.query_map([gpu], |row| {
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

pub(super) fn remove(db: &Connection, gpu: &str, place: &Place) -> Result<(), StoreError> {
    Ok(db
        .execute(
            "DELETE FROM pins WHERE gpu = ? AND start = ? AND profile = ?",
            params![gpu, place.start, place.profile],
        )
        .map(drop)?)
}
