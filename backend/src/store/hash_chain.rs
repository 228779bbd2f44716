//! The hash chain. It shows an entry that was altered or removed. Whoever can write the store can also cut the chain
//! short or forge all of it anew, and only the copies of the hashes in the process log show that.

use migdeck_shared::api::Entry;
use migdeck_shared::{Problem, text};
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Store, StoreError, audit};

const LOG_MARK: &str = "audit entry=";
const HASH_CHARS: usize = 64;

/// An entry's id and hash, as the process log has them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChainLink {
    pub entry: i64,
    pub hash: String,
}

impl ChainLink {
    /// Whatever an entry says comes after its link, so only the first mark of a line counts.
    pub fn in_log_line(line: &str) -> Option<Self> {
        let (entry, rest) = line.split_once(LOG_MARK)?.1.split_once(" hash=")?;
        let hash = rest
            .get(..HASH_CHARS)
            .filter(|hash| hash.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        Some(Self {
            entry: entry.parse().ok()?,
            hash: hash.to_owned(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "entry", rename_all = "snake_case")]
pub enum ChainBreak {
    Altered(i64),
    Missing(i64),
}

impl ChainBreak {
    pub fn entry(self) -> i64 {
        let (Self::Altered(id) | Self::Missing(id)) = self;
        id
    }
}

impl Store {
    /// The last link of a sound chain, if it has any, or its first break.
    pub fn verify(&self) -> Result<Result<Option<ChainLink>, ChainBreak>, Problem> {
        self.read(|db| {
            let mut statement =
                db.prepare("SELECT id, hash, entry, at_ms, shape_of FROM audit ORDER BY id")?;
            let (mut rows, mut last) = (
                statement.query([])?,
                ChainLink {
                    entry: 0,
                    hash: String::new(),
                },
            );
            while let Some(row) = rows.next()? {
                let (id, stored, json): (i64, _, _) =
                    (row.get(0)?, row.get_ref(1)?, row.get_ref(2)?.as_bytes()?);
                if id > last.entry + 1 {
                    return Ok(Err(ChainBreak::Missing(last.entry + 1)));
                }
                last = ChainLink {
                    entry: id,
                    hash: hash(&last.hash, json),
                };
                let columns: (i64, i64, Option<String>) = (id, row.get(3)?, row.get(4)?);
                let agrees = |entry: Entry| {
                    (
                        entry.id,
                        entry.at_ms as i64,
                        audit::shape_of(&entry).map(Into::into),
                    ) == columns
                };
                if stored.as_bytes()? != last.hash.as_bytes()
                    || !serde_json::from_slice(json).is_ok_and(agrees)
                {
                    return Ok(Err(ChainBreak::Altered(id)));
                }
            }
            let is_cut_short = last_id_given(db)? > last.entry;
            Ok(if is_cut_short {
                Err(ChainBreak::Missing(last.entry + 1))
            } else {
                Ok((last.entry > 0).then_some(last))
            })
        })
    }

    /// How the store departs from a link that was logged, if it does.
    pub fn compare(&self, logged: &ChainLink) -> Result<Option<ChainBreak>, Problem> {
        self.read(|db| {
            let mut statement = db.prepare_cached("SELECT hash FROM audit WHERE id = ?")?;
            Ok(
                match statement
                    .query_row([logged.entry], |row| row.get::<_, String>(0))
                    .optional()?
                {
                    Some(hash) => {
                        (hash != logged.hash).then_some(ChainBreak::Altered(logged.entry))
                    }
                    None => Some(ChainBreak::Missing(
                        logged.entry.min(audit::newest(db)? + 1),
                    )),
                },
            )
        })
    }
}

pub(super) fn hash(previous: &str, json: &[u8]) -> String {
    hex::encode(
        Sha256::new()
            .chain_update(previous)
            .chain_update(json)
            .finalize(),
    )
}

pub(super) fn last_id_given(db: &Connection) -> Result<i64, StoreError> {
    let mut statement = db
        .prepare_cached("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'audit'")?;
    Ok(audit::newest(db)?.max(statement.query_row([], |row| row.get(0))?))
}

pub(super) fn log_line(entry: &Entry) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text::plain(&text.replace('\\', "\\\\").replace('"', "\\\""))
        )
    };
    let fields = [
        ("kind", Some(entry.kind.label())),
        ("actor", Some(&entry.actor.name)),
        ("role", Some(entry.actor.role.label())),
        ("method", entry.actor.method.map(|method| method.label())),
        ("channel", Some(entry.actor.channel.label())),
        ("address", entry.actor.address.as_deref()),
        ("outcome", entry.outcome.map(|outcome| outcome.label())),
        ("summary", Some(&entry.summary)),
        ("reason", entry.reason.as_deref()),
    ];
    let fields: String = fields
        .iter()
        .filter_map(|(name, value)| Some(format!(" {name}={}", quoted((*value)?))))
        .collect();
    format!("{LOG_MARK}{} hash={}{fields}", entry.id, entry.hash)
}
