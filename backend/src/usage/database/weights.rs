//! How much of a total counts for a period that covers only a part of its minute or hour.

use std::collections::HashMap;
use std::ops::Range;

use rusqlite::Connection;

use super::Result;
use crate::usage::coverage::Piece;

/// A total holds only the time in which its GPU was observed, so it is divided by that time.
pub struct Weights {
    /// By the GPU's id in the table.
    by_gpu: HashMap<i64, f64>,
    /// For a GPU whose holds were never fully known in that minute or hour.
    by_clock: f64,
}

impl Weights {
    pub fn of_part(db: &Connection, piece: &Piece, part: &Range<u64>) -> Result<Self> {
        let start_ms = piece.starts.start;
        let values = [
            start_ms,
            start_ms + piece.resolution_ms,
            part.start,
            part.end,
        ];
        let mut statement = db.prepare_cached(
            "SELECT gpu, total(max(0, min(to_ms, ?4) - max(from_ms, ?3)))
                       / total(min(to_ms, ?2) - max(from_ms, ?1))
             FROM observed WHERE to_ms > ?1 AND from_ms < ?2 GROUP BY gpu",
        )?;
        let by_gpu = statement.query_map(values.map(|ms| ms as i64), |row| row.try_into())?;
        Ok(Self {
            by_gpu: by_gpu.collect::<Result<_, _>>()?,
            by_clock: (part.end - part.start) as f64 / piece.resolution_ms as f64,
        })
    }

    pub fn of(&self, gpu: i64) -> f64 {
        self.by_gpu.get(&gpu).copied().unwrap_or(self.by_clock)
    }
}
