//! The audit log's index. Entries are grouped in blocks by id, and a full block has a bitmap for each term in it. A
//! query costs one look-up for each term and block, whatever it matches. SQLite's own indices and FTS5 both walk
//! every entry when two common terms never meet, which takes too long on a million.

use std::collections::BTreeMap;
use std::ops::Range;

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditQuery, Entry};
use roaring::RoaringBitmap;
use rusqlite::{Connection, params};

use super::search_terms::{self, Wanted};
use super::{StoreError, millis};

pub const BLOCK: i64 = 8192;

pub(super) fn add(db: &Connection, entry: &Entry) -> Result<(), StoreError> {
    let oldest: Option<i64> = db
        .prepare_cached("SELECT min(id) FROM audit_recent")?
        .query_row([], |row| row.get(0))?;
    if let Some(block) = oldest
        .map(|id| id / BLOCK)
        .filter(|&block| block < entry.id / BLOCK)
    {
        seal(db, block)?;
    }
    let terms: String = search_terms::of(entry)
        .iter()
        .flat_map(|term| [term, " "])
        .collect();
    db.prepare_cached("INSERT OR REPLACE INTO audit_recent VALUES (?, ?, ' ' || ?)")?
        .execute(params![entry.id, entry.at_ms as i64, terms])?;
    Ok(())
}

fn seal(db: &Connection, block: i64) -> Result<(), StoreError> {
    let (mut bitmaps, mut times) = (
        BTreeMap::<String, RoaringBitmap>::new(),
        [-1i64; BLOCK as usize],
    );
    let mut statement = db.prepare("DELETE FROM audit_recent RETURNING id, at_ms, terms")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let position = row.get::<_, i64>(0)?.rem_euclid(BLOCK);
        times[position as usize] = row.get(1)?;
        for term in row.get_ref(2)?.as_str()?.split_whitespace() {
            bitmaps
                .entry(term.to_owned())
                .or_default()
                .insert(position as u32);
        }
    }
    let (used, bytes) = (
        times.iter().filter(|&&ms| ms >= 0),
        times.map(i64::to_le_bytes).concat(),
    );
    db.execute(
        "INSERT OR REPLACE INTO audit_blocks VALUES (?, ?, ?, ?)",
        params![block, used.clone().min(), used.max(), bytes],
    )?;
    let mut insert = db.prepare("INSERT OR REPLACE INTO audit_terms VALUES (?, ?, ?)")?;
    for (term, mut bitmap) in bitmaps {
        let mut bytes = Vec::new();
        bitmap.optimize();
        bitmap.serialize_into(&mut bytes)?;
        insert.execute(params![block, term, bytes])?;
    }
    Ok(())
}

pub(super) struct Filter {
    terms: Vec<Wanted>,
    ids: Range<i64>,
    times: Range<i64>,
    is_oldest_first: bool,
}

impl Filter {
    pub fn of(query: &AuditQuery) -> Result<Self, Problem> {
        Ok(Self {
            terms: search_terms::wanted(query)?,
            ids: query.after.map_or(1, |id| id.saturating_add(1).max(1))
                ..query.before.map_or(i64::MAX, |id| id.max(0)),
            times: query.from_ms.map_or(0, millis)..query.to_ms.map_or(i64::MAX, millis),
            is_oldest_first: query.after.is_some(),
        })
    }

    /// The first `count` ids that match, in the query's order.
    pub fn find(&self, db: &Connection, count: usize) -> Result<Vec<i64>, StoreError> {
        // The whole log is read without the index, so nothing done to the index can hide an entry from it.
        if self.terms.is_empty() && self.times == (0..i64::MAX) {
            return self.select(db, "audit", "", count);
        }
        let order = self.order();
        let mut statement = db.prepare_cached(&format!(
            "SELECT block, earliest_ms >= ?3 AND latest_ms < ?4 FROM audit_blocks
             WHERE block BETWEEN ?1 AND ?2 AND latest_ms >= ?3 AND earliest_ms < ?4 ORDER BY block {order}"
        ))?;
        let mut blocks = statement.query([
            self.ids.start / BLOCK,
            self.ids.end / BLOCK,
            self.times.start,
            self.times.end,
        ])?;
        let mut found = if self.is_oldest_first {
            Vec::new()
        } else {
            self.recent(db, count)?
        };
        while found.len() < count
            && let Some(row) = blocks.next()?
        {
            let mut ids = self.in_block(db, row.get(0)?, row.get(1)?)?;
            if !self.is_oldest_first {
                ids.reverse();
            }
            found.extend(ids);
        }
        if self.is_oldest_first && found.len() < count {
            found.extend(self.recent(db, count)?);
        }
        found.truncate(count);
        Ok(found)
    }

    fn order(&self) -> &'static str {
        if self.is_oldest_first { "ASC" } else { "DESC" }
    }

    fn recent(&self, db: &Connection, count: usize) -> Result<Vec<i64>, StoreError> {
        let conditions: String = (0..self.terms.len())
            .map(|n| format!(" AND instr(terms, ?{})", n + 6))
            .collect();
        self.select(
            db,
            "audit_recent",
            &format!("AND at_ms >= ?4 AND at_ms < ?5{conditions}"),
            count,
        )
    }

    fn select(
        &self,
        db: &Connection,
        table: &str,
        conditions: &str,
        count: usize,
    ) -> Result<Vec<i64>, StoreError> {
        let order = self.order();
        let mut statement = db.prepare_cached(&format!(
            "SELECT id FROM {table} WHERE id >= ?1 AND id < ?2 {conditions} ORDER BY id {order} LIMIT ?3"
        ))?;
        let numbers = [
            self.ids.start,
            self.ids.end,
            count as i64,
            self.times.start,
            self.times.end,
        ]
        .map(rusqlite::types::Value::from);
        let needle = |wanted: &Wanted| {
            format!(
                " {}{}",
                wanted.term,
                if wanted.is_prefix { "" } else { " " }
            )
            .into()
        };
        let values = numbers
            .into_iter()
            .chain(self.terms.iter().map(needle))
            .take(statement.parameter_count());
        Ok(statement
            .query_map(rusqlite::params_from_iter(values), |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// In ascending order.
    fn in_block(
        &self,
        db: &Connection,
        block: i64,
        is_all_in_time: bool,
    ) -> Result<Vec<i64>, StoreError> {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..BLOCK as u32);
        let mut statement = db.prepare_cached(
            "SELECT positions FROM audit_terms WHERE block = ? AND term BETWEEN ? AND ?",
        )?;
        for Wanted { term, is_prefix } in &self.terms {
            let last = if *is_prefix {
                format!("{term}{}", char::MAX)
            } else {
                term.clone()
            };
            let (mut rows, mut with_term) = (
                statement.query(params![block, term, last])?,
                RoaringBitmap::new(),
            );
            while let Some(row) = rows.next()? {
                with_term |= RoaringBitmap::deserialize_from(row.get_ref(0)?.as_bytes()?)?;
            }
            positions &= with_term;
            if positions.is_empty() {
                return Ok(Vec::new());
            }
        }
        let times: Vec<u8> = match is_all_in_time {
            true => Vec::new(),
            false => db
                .prepare_cached("SELECT times FROM audit_blocks WHERE block = ?")?
                .query_row([block], |row| row.get(0))?,
        };
        let is_in_time = |position: &u32| {
            times
                .as_chunks()
                .0
                .get(*position as usize)
                .is_none_or(|bytes| self.times.contains(&i64::from_le_bytes(*bytes)))
        };
        let ids = positions
            .iter()
            .filter(is_in_time)
            .map(|position| block * BLOCK + i64::from(position));
        Ok(ids.filter(|id| self.ids.contains(id)).collect())
    }
}
