//! The audit log's index: the tables `audit_recent`, `audit_blocks` and `audit_terms`.
//!
//! Entries are grouped in blocks by id. A full block has a bitmap for each term in it, so a query
//! costs one look-up for each term and block, whatever it matches. The entries of the last block
//! wait in `audit_recent`, which is scanned. SQLite's own indexes and FTS5 both visit every entry
//! when two common terms never occur together, which takes too long with a million entries.

use std::collections::BTreeMap;
use std::ops::Range;

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditQuery, Entry, Role};
use roaring::RoaringBitmap;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params, params_from_iter};

use super::StoreError;
use super::columns::signed_ms;
use super::search_terms::{self, QueryTerm, Requirement};

/// The number of ids in a block.
pub const INDEX_BLOCK_SIZE: i64 = 8192;
/// The time of a position in a block that has no entry.
const NO_TIME: i64 = -1;
const ALL_TIMES: Range<i64> = 0..i64::MAX;
/// In a query of `audit_recent`, five parameters come before the words and the terms.
const FIRST_TERM_PARAMETER: usize = 6;

/// Adds an entry to the index.
pub(super) fn add(db: &Connection, entry: &Entry) -> Result<(), StoreError> {
    let oldest_recent_id: Option<i64> = db
        .prepare_cached("SELECT min(id) FROM audit_recent")?
        .query_row([], |row| row.get(0))?;
    if let Some(id) = oldest_recent_id
        && id / INDEX_BLOCK_SIZE < entry.id / INDEX_BLOCK_SIZE
    {
        finish_block(db, id / INDEX_BLOCK_SIZE)?;
    }
    put_recent(db, entry)
}

/// Adds any missing terms of entries that are in the index already.
pub(super) fn add_again(db: &Connection, entries: &[Entry]) -> Result<(), StoreError> {
    let mut is_recent = db.prepare_cached("SELECT 1 FROM audit_recent WHERE id = ?")?;
    let mut bitmaps = BTreeMap::<(i64, String), RoaringBitmap>::new();
    for entry in entries {
        if is_recent.exists([entry.id])? {
            put_recent(db, entry)?;
            continue;
        }
        let block = entry.id / INDEX_BLOCK_SIZE;
        let position = entry.id.rem_euclid(INDEX_BLOCK_SIZE) as u32;
        for term in search_terms::of_entry(entry) {
            bitmaps.entry((block, term)).or_default().insert(position);
        }
    }

    let mut select =
        db.prepare_cached("SELECT positions FROM audit_terms WHERE block = ? AND term = ?")?;
    for ((block, term), added) in bitmaps {
        let bytes: Option<Vec<u8>> = select
            .query_row(params![block, term], |row| row.get(0))
            .optional()?;
        let stored = match bytes {
            Some(bytes) => RoaringBitmap::deserialize_from(&bytes[..])?,
            None => RoaringBitmap::new(),
        };
        if !added.is_subset(&stored) {
            put_bitmap(db, block, &term, stored | added)?;
        }
    }
    Ok(())
}

fn put_recent(db: &Connection, entry: &Entry) -> Result<(), StoreError> {
    // Every term has a space on both sides, so that it can be found as a substring.
    let mut terms = String::from(" ");
    for term in search_terms::of_entry(entry) {
        terms.push_str(&term);
        terms.push(' ');
    }
    db.prepare_cached("INSERT OR REPLACE INTO audit_recent VALUES (?, ?, ?)")?
        .execute(params![entry.id, entry.at_ms as i64, terms])?;
    Ok(())
}

/// Turns the rows of `audit_recent` into a block with its bitmaps.
fn finish_block(db: &Connection, block: i64) -> Result<(), StoreError> {
    let mut bitmaps = BTreeMap::<String, RoaringBitmap>::new();
    let mut times = [NO_TIME; INDEX_BLOCK_SIZE as usize];
    let mut statement = db.prepare("DELETE FROM audit_recent RETURNING id, at_ms, terms")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let position = row.get::<_, i64>(0)?.rem_euclid(INDEX_BLOCK_SIZE);
        times[position as usize] = row.get(1)?;
        for term in row.get_ref(2)?.as_str()?.split_whitespace() {
            bitmaps
                .entry(term.to_owned())
                .or_default()
                .insert(position as u32);
        }
    }

    let earliest_ms = times.iter().filter(|&&ms| ms >= 0).min();
    let latest_ms = times.iter().filter(|&&ms| ms >= 0).max();
    let time_bytes = times.map(i64::to_le_bytes).concat();
    db.execute(
        "INSERT OR REPLACE INTO audit_blocks VALUES (?, ?, ?, ?)",
        params![block, earliest_ms, latest_ms, time_bytes],
    )?;
    for (term, bitmap) in bitmaps {
        put_bitmap(db, block, &term, bitmap)?;
    }
    Ok(())
}

fn put_bitmap(
    db: &Connection,
    block: i64,
    term: &str,
    mut bitmap: RoaringBitmap,
) -> Result<(), StoreError> {
    let mut bytes = Vec::new();
    bitmap.optimize();
    bitmap.serialize_into(&mut bytes)?;
    db.prepare_cached("INSERT OR REPLACE INTO audit_terms VALUES (?, ?, ?)")?
        .execute(params![block, term, bytes])?;
    Ok(())
}

/// A query, in the form in which the index answers it.
pub(super) struct Filter {
    requirements: Vec<Requirement>,
    ids: Range<i64>,
    times: Range<i64>,
    is_oldest_first: bool,
}

impl Filter {
    pub fn new(query: &AuditQuery, role: Role) -> Result<Self, Problem> {
        let first_id = query.after.map_or(1, |id| id.saturating_add(1).max(1));
        let end_id = query.before.map_or(i64::MAX, |id| id.max(0));
        let from_ms = query.from_ms.map_or(ALL_TIMES.start, signed_ms);
        let to_ms = query.to_ms.map_or(ALL_TIMES.end, signed_ms);
        Ok(Self {
            requirements: search_terms::of_query(query, role)?,
            ids: first_id..end_id,
            times: from_ms..to_ms,
            is_oldest_first: query.after.is_some(),
        })
    }

    /// The first `limit` ids that match, in the query's order.
    pub fn find(&self, db: &Connection, limit: usize) -> Result<Vec<i64>, StoreError> {
        // The whole log is listed without the index, so tampering with the index can't hide an
        // entry.
        if self.requirements.is_empty() && self.times == ALL_TIMES {
            return self.select_ids(db, "audit", "", limit);
        }
        let mut ids = Vec::new();
        if !self.is_oldest_first {
            ids.extend(self.find_recent(db, limit)?);
        }
        self.add_from_blocks(db, &mut ids, limit)?;
        if self.is_oldest_first && ids.len() < limit {
            ids.extend(self.find_recent(db, limit)?);
        }
        ids.truncate(limit);
        Ok(ids)
    }

    fn order(&self) -> &'static str {
        if self.is_oldest_first { "ASC" } else { "DESC" }
    }

    fn words(&self) -> impl Iterator<Item = &String> {
        self.requirements.iter().flat_map(|required| &required.word)
    }

    fn find_recent(&self, db: &Connection, limit: usize) -> Result<Vec<i64>, StoreError> {
        let mut conditions = String::from("AND at_ms >= ?4 AND at_ms < ?5");
        let mut parameters = FIRST_TERM_PARAMETER..;
        // GLOB is several times quicker than `instr`, so it rules out most rows first.
        for number in parameters.by_ref().take(self.words().count()) {
            conditions += &format!(" AND terms GLOB ?{number}");
        }
        for requirement in &self.requirements {
            let tests: Vec<String> = parameters
                .by_ref()
                .take(requirement.any_of.len())
                .map(|number| format!("instr(terms, ?{number})"))
                .collect();
            conditions += &format!(" AND ({})", tests.join(" OR "));
        }
        self.select_ids(db, "audit_recent", &conditions, limit)
    }

    /// `conditions` may use the time range as ?4 and ?5, and after them the words and then the
    /// terms.
    fn select_ids(
        &self,
        db: &Connection,
        table: &str,
        conditions: &str,
        limit: usize,
    ) -> Result<Vec<i64>, StoreError> {
        let order = self.order();
        let mut statement = db.prepare_cached(&format!(
            "SELECT id FROM {table} WHERE id >= ?1 AND id < ?2 {conditions}
             ORDER BY id {order} LIMIT ?3"
        ))?;
        let numbers = [
            self.ids.start,
            self.ids.end,
            limit as i64,
            self.times.start,
            self.times.end,
        ];
        let mut values: Vec<Value> = numbers.into_iter().map(Value::from).collect();
        values.extend(self.words().map(|word| Value::from(format!("*{word}*"))));
        let terms = self
            .requirements
            .iter()
            .flat_map(|required| &required.any_of);
        for QueryTerm { term, is_prefix } in terms {
            let end = if *is_prefix { "" } else { " " };
            values.push(format!(" {term}{end}").into());
        }
        values.truncate(statement.parameter_count());
        statement
            .query_and_then(params_from_iter(values), |row| Ok(row.get(0)?))?
            .collect()
    }

    /// Adds the matches of one block after another, until there are at least `limit` ids.
    fn add_from_blocks(
        &self,
        db: &Connection,
        ids: &mut Vec<i64>,
        limit: usize,
    ) -> Result<(), StoreError> {
        let order = self.order();
        let mut statement = db.prepare_cached(&format!(
            "SELECT block, earliest_ms >= ?3 AND latest_ms < ?4 FROM audit_blocks
             WHERE block BETWEEN ?1 AND ?2 AND latest_ms >= ?3 AND earliest_ms < ?4
             ORDER BY block {order}"
        ))?;
        let mut blocks = statement.query([
            self.ids.start / INDEX_BLOCK_SIZE,
            self.ids.end / INDEX_BLOCK_SIZE,
            self.times.start,
            self.times.end,
        ])?;
        while ids.len() < limit
            && let Some(row) = blocks.next()?
        {
            let block: i64 = row.get(0)?;
            let is_wholly_in_time_range: bool = row.get(1)?;
            let mut positions = self.positions_with_terms(db, block)?;
            if !is_wholly_in_time_range && !positions.is_empty() {
                positions = self.positions_in_time_range(db, block, &positions)?;
            }
            let matches = positions
                .iter()
                .map(|position| block * INDEX_BLOCK_SIZE + i64::from(position))
                .filter(|id| self.ids.contains(id));
            if self.is_oldest_first {
                ids.extend(matches);
            } else {
                ids.extend(matches.rev());
            }
        }
        Ok(())
    }

    /// The positions in a block whose entries meet every requirement.
    fn positions_with_terms(
        &self,
        db: &Connection,
        block: i64,
    ) -> Result<RoaringBitmap, StoreError> {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..INDEX_BLOCK_SIZE as u32);
        for requirement in &self.requirements {
            let mut matching = RoaringBitmap::new();
            for term in &requirement.any_of {
                matching |= positions_with_term(db, block, term)?;
            }
            positions &= matching;
            if positions.is_empty() {
                break;
            }
        }
        Ok(positions)
    }

    fn positions_in_time_range(
        &self,
        db: &Connection,
        block: i64,
        positions: &RoaringBitmap,
    ) -> Result<RoaringBitmap, StoreError> {
        let bytes: Vec<u8> = db
            .prepare_cached("SELECT times FROM audit_blocks WHERE block = ?")?
            .query_row([block], |row| row.get(0))?;
        let (times, _) = bytes.as_chunks();
        let is_in_range = |position: &u32| {
            let time = times.get(*position as usize);
            time.is_none_or(|time| self.times.contains(&i64::from_le_bytes(*time)))
        };
        Ok(positions.iter().filter(is_in_range).collect())
    }
}

fn positions_with_term(
    db: &Connection,
    block: i64,
    QueryTerm { term, is_prefix }: &QueryTerm,
) -> Result<RoaringBitmap, StoreError> {
    let last_term = if *is_prefix {
        format!("{term}{}", char::MAX)
    } else {
        term.clone()
    };
    let mut statement = db.prepare_cached(
        "SELECT positions FROM audit_terms WHERE block = ? AND term BETWEEN ? AND ?",
    )?;
    let mut rows = statement.query(params![block, term, last_term])?;
    let mut positions = RoaringBitmap::new();
    while let Some(row) = rows.next()? {
        positions |= RoaringBitmap::deserialize_from(row.get_ref(0)?.as_bytes()?)?;
    }
    Ok(positions)
}
