//! The audit log's hash chain, which shows an entry that was altered or removed.
//!
//! Whoever can write the store can also shorten the chain, or forge all of it. Only the copies of
//! the hashes in the process log show that.

use migdeck_shared::Problem;
use migdeck_shared::api::Entry;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Store, StoreError, audit};

/// An entry's id and hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ChainLink {
    pub entry: i64,
    pub hash: String,
}

/// What is wrong with the chain, and the id of the entry at which it is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "entry", rename_all = "snake_case")]
pub enum ChainBreak {
    Altered(i64),
    Missing(i64),
}

impl ChainBreak {
    pub fn entry(self) -> i64 {
        match self {
            Self::Altered(id) | Self::Missing(id) => id,
        }
    }
}

/// The last link of a sound chain (`None` if it is empty), or the chain's first break.
pub type Verdict = Result<Option<ChainLink>, ChainBreak>;

impl Store {
    /// Recomputes the whole chain.
    pub fn verify(&self) -> Result<Verdict, Problem> {
        self.read(verify)
    }

    /// Compares a link from the process log with the store. Returns `None` if they agree.
    pub fn compare(&self, logged: &ChainLink) -> Result<Option<ChainBreak>, Problem> {
        self.read(|db| {
            let stored_hash: Option<String> = db
                .prepare_cached("SELECT hash FROM audit WHERE id = ?")?
                .query_row([logged.entry], |row| row.get(0))
                .optional()?;
            Ok(match stored_hash {
                Some(hash) if hash == logged.hash => None,
                Some(_) => Some(ChainBreak::Altered(logged.entry)),
                None => {
                    let first_missing = logged.entry.min(audit::newest_id(db)? + 1);
                    Some(ChainBreak::Missing(first_missing))
                }
            })
        })
    }
}

pub(super) fn verify(db: &Connection) -> Result<Verdict, StoreError> {
    let mut statement =
        db.prepare("SELECT id, hash, entry, at_ms, shape_of FROM audit ORDER BY id")?;
    let mut rows = statement.query([])?;
    let mut last = ChainLink::default();
    while let Some(row) = rows.next()? {
        let id: i64 = row.get(0)?;
        if id > last.entry + 1 {
            return Ok(Err(ChainBreak::Missing(last.entry + 1)));
        }
        let stored_hash = row.get_ref(1)?.as_bytes()?;
        let json = row.get_ref(2)?.as_bytes()?;
        last = ChainLink {
            entry: id,
            hash: hash(&last.hash, json),
        };
        if stored_hash != last.hash.as_bytes() || !columns_agree(row, json)? {
            return Ok(Err(ChainBreak::Altered(id)));
        }
    }
    if audit::last_id_given(db)? > last.entry {
        return Ok(Err(ChainBreak::Missing(last.entry + 1)));
    }
    Ok(Ok((last.entry > 0).then_some(last)))
}

/// The hash covers only the JSON. This checks the columns that repeat parts of it.
fn columns_agree(row: &Row<'_>, json: &[u8]) -> Result<bool, StoreError> {
    let Ok(entry) = Entry::from_stored_json(json) else {
        return Ok(false);
    };
    let id: i64 = row.get(0)?;
    let at_ms: i64 = row.get(3)?;
    let gpu: Option<String> = row.get(4)?;
    // A hub leaves the column empty for a copy that it doesn't understand. It may have been
    // upgraded since, and understand the copy now.
    let may_be_empty = entry.origin.is_some();
    let gpu_agrees =
        gpu.as_deref() == audit::reshaped_gpu(&entry) || (may_be_empty && gpu.is_none());
    Ok(id == entry.id && at_ms == entry.at_ms as i64 && gpu_agrees)
}

/// The hash of an entry, given the hash of the one before it.
pub(super) fn hash(previous: &str, json: &[u8]) -> String {
    let digest = Sha256::new().chain_update(previous).chain_update(json);
    hex::encode(digest.finalize())
}
