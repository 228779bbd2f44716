//! The queries of the history.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use migdeck_shared::GpuUuid;
use rusqlite::{Connection, Row};

use super::Result;
use super::weights::Weights;
use crate::usage::DAY_MS;
use crate::usage::coverage::Piece;
use crate::usage::records::{GpuTotals, Series, Totals};
use crate::usage::requests::{Granted, RequestRecord};
use crate::usage::sample::{Device, GpuDetails};

const RUN_COLUMNS: &str = "from_ms, to_ms, series, is_running, job, peak_mib, active_percent";

/// One consistent view of the history. Times that are passed to it must fit an `i64`.
pub struct Reader<'a> {
    db: &'a Connection,
    /// By the id in the table.
    gpus: HashMap<i64, GpuDetails>,
    series: HashMap<i64, Rc<Series>>,
}

pub struct StoredRun {
    pub time: Range<u64>,
    pub series: i64,
    pub is_running: bool,
    pub job: Option<String>,
    pub peak_mib: Option<u64>,
    pub active_percent: Option<u8>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(db: &'a Connection) -> Result<Self> {
        let mut gpus = HashMap::new();
        let mut statement = db.prepare("SELECT id, gpu_id, board FROM gpus")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let details = GpuDetails {
                id: serde_json::from_slice(row.get_ref(1)?.as_bytes()?)?,
                board: serde_json::from_slice(row.get_ref(2)?.as_bytes()?)?,
            };
            gpus.insert(row.get(0)?, details);
        }
        Ok(Self {
            db,
            gpus,
            series: HashMap::new(),
        })
    }

    /// Every GPU that has ever been recorded, by index.
    pub fn gpus(&self) -> Vec<GpuDetails> {
        let mut gpus: Vec<GpuDetails> = self.gpus.values().cloned().collect();
        gpus.sort_by_cached_key(|gpu| (gpu.id.index, gpu.id.uuid.to_string()));
        gpus
    }

    /// The start of the oldest total that is kept. Within its first day it is exact.
    pub fn recorded_since(&self) -> Result<Option<u64>> {
        let sql = "SELECT min(start_ms), (SELECT min(from_ms) FROM observed)
                   FROM gpu_totals WHERE resolution_ms = ?";
        let (first_day, first_observed) = self.db.query_row(sql, [DAY_MS as i64], |row| {
            Ok((optional_number(row, 0)?, optional_number(row, 1)?))
        })?;
        Ok(first_day.map(|day| match first_observed {
            Some(observed) if observed < day + DAY_MS => observed.max(day),
            _ => day,
        }))
    }

    pub fn series(&mut self, id: i64) -> Result<Rc<Series>> {
        if let Some(series) = self.series.get(&id) {
            return Ok(series.clone());
        }
        let non_empty = |text: String| (!text.is_empty()).then_some(text);
        let mut statement = self.db.prepare_cached(
            "SELECT uuid, first_slice, slices, profile, memory_mib, user, user_group
             FROM series JOIN gpus ON gpus.id = gpu WHERE series.id = ?",
        )?;
        let series = statement.query_row([id], |row| {
            Ok(Rc::new(Series {
                gpu: row.get::<_, String>(0)?.into(),
                device: Device {
                    first_slice: row.get(1)?,
                    slices: row.get(2)?,
                    profile: row.get(3)?,
                    memory_mib: optional_number(row, 4)?,
                },
                user: non_empty(row.get(5)?),
                group: non_empty(row.get(6)?),
            }))
        })?;
        self.series.insert(id, series.clone());
        Ok(series)
    }

    /// The sum over the pieces, by the id of each series.
    pub fn totals(&self, pieces: &[Piece]) -> Result<HashMap<i64, Totals>> {
        let mut sums: HashMap<i64, Totals> = HashMap::new();
        let sql = "SELECT series, allocated_ms, occupied_ms, active_ms, measured_ms, unused_ms,
                          inactive_ms, peak_mib
                   FROM totals WHERE resolution_ms = ? AND start_ms >= ? AND start_ms < ?";
        self.for_each_total(sql, pieces, |row, weights| {
            let series: i64 = row.get(0)?;
            let weight = match weights {
                Some(weights) => weights.of(self.gpu_of(series)?),
                None => 1.0,
            };
            let totals = Totals {
                allocated_ms: row.get(1)?,
                occupied_ms: row.get(2)?,
                active_ms: row.get(3)?,
                measured_ms: row.get(4)?,
                unused_ms: row.get(5)?,
                inactive_ms: row.get(6)?,
                peak_mib: optional_number(row, 7)?,
            };
            if weight > 0.0 {
                sums.entry(series).or_default().add(&totals, weight);
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The sum over the pieces, for each GPU.
    pub fn gpu_totals(&self, pieces: &[Piece]) -> Result<HashMap<GpuUuid, GpuTotals>> {
        let mut sums: HashMap<GpuUuid, GpuTotals> = HashMap::new();
        let sql = "SELECT gpu, stranded_ms, power_ms, power_w_ms, energy_j
                   FROM gpu_totals WHERE resolution_ms = ? AND start_ms >= ? AND start_ms < ?";
        self.for_each_total(sql, pieces, |row, weights| {
            let gpu: i64 = row.get(0)?;
            let weight = weights.map_or(1.0, |weights| weights.of(gpu));
            let totals = GpuTotals {
                stranded_ms: row.get(1)?,
                power_ms: row.get(2)?,
                power_w_ms: row.get(3)?,
                energy_j: row.get(4)?,
            };
            if let Some(gpu) = self.gpus.get(&gpu) {
                let sum = sums.entry(gpu.id.uuid.clone()).or_default();
                sum.add(&totals, weight);
            }
            Ok(())
        })?;
        Ok(sums)
    }

    fn gpu_of(&self, series: i64) -> Result<i64> {
        let mut statement = self
            .db
            .prepare_cached("SELECT gpu FROM series WHERE id = ?")?;
        Ok(statement.query_row([series], |row| row.get(0))?)
    }

    fn for_each_total(
        &self,
        sql: &str,
        pieces: &[Piece],
        mut visit: impl FnMut(&Row<'_>, Option<&Weights>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.db.prepare_cached(sql)?;
        for piece in pieces {
            let weights = piece
                .part
                .as_ref()
                .map(|part| Weights::of_part(self.db, piece, part))
                .transpose()?;
            let values = [piece.resolution_ms, piece.starts.start, piece.starts.end];
            let mut rows = statement.query(values.map(|ms| ms as i64))?;
            while let Some(row) = rows.next()? {
                visit(row, weights.as_ref())?;
            }
        }
        Ok(())
    }

    /// All the times in which a GPU was observed, oldest first and without overlaps.
    pub fn observed(&self, gpu: &GpuUuid) -> Result<Vec<Range<u64>>> {
        let mut statement = self.db.prepare_cached(
            "SELECT from_ms, to_ms FROM observed
             WHERE gpu = (SELECT id FROM gpus WHERE uuid = ?) ORDER BY from_ms",
        )?;
        let mut rows = statement.query([gpu.as_str()])?;
        let mut times: Vec<Range<u64>> = Vec::new();
        while let Some(row) = rows.next()? {
            let time = number(row, 0)?..number(row, 1)?;
            match times.last_mut() {
                // Times overlap after the clock was set back.
                Some(last) if time.start <= last.end => last.end = last.end.max(time.end),
                _ => times.push(time),
            }
        }
        Ok(times)
    }

    /// The runs that overlap a range, or `None` if there are more than `limit` or some of them
    /// have been deleted.
    pub fn runs(&self, range: &Range<u64>, limit: usize) -> Result<Option<Vec<StoredRun>>> {
        let sql = "SELECT ms FROM runs_since";
        if range.start < self.db.query_row(sql, [], |row| number(row, 0))? {
            return Ok(None);
        }
        let sql = format!(
            "SELECT {RUN_COLUMNS} FROM runs INDEXED BY long_runs
             WHERE to_ms - from_ms > {DAY_MS} AND to_ms > ?1 AND from_ms < ?1 - {DAY_MS}
             UNION ALL
             SELECT {RUN_COLUMNS} FROM runs
             WHERE from_ms >= ?1 - {DAY_MS} AND from_ms < ?2 AND to_ms > ?1
             LIMIT ?3"
        );
        let runs = self.select_runs(&sql, range, limit + 1)?;
        Ok((runs.len() <= limit).then_some(runs))
    }

    /// The jobs without a lease that started in a range and whose peak is known, newest first.
    pub fn newest_jobs(&self, range: &Range<u64>, limit: usize) -> Result<Vec<StoredRun>> {
        let sql = format!(
            "SELECT {RUN_COLUMNS} FROM runs
             WHERE from_ms >= ?1 AND from_ms < ?2
               AND is_running AND NOT is_leased AND peak_mib IS NOT NULL
             ORDER BY from_ms DESC LIMIT ?3"
        );
        self.select_runs(&sql, range, limit)
    }

    fn select_runs(&self, sql: &str, range: &Range<u64>, limit: usize) -> Result<Vec<StoredRun>> {
        let values = [range.start as i64, range.end as i64, limit as i64];
        let mut statement = self.db.prepare(sql)?;
        let runs = statement.query_and_then(values, |row| {
            Ok(StoredRun {
                time: number(row, 0)?..number(row, 1)?,
                series: row.get(2)?,
                is_running: row.get(3)?,
                job: row.get(4)?,
                peak_mib: optional_number(row, 5)?,
                active_percent: row.get(6)?,
            })
        })?;
        runs.collect()
    }

    /// Visits the requests that were made in a range, newest first, until `visit` returns false.
    /// Their ids are left empty.
    pub fn visit_requests(
        &self,
        range: &Range<u64>,
        mut visit: impl FnMut(RequestRecord) -> bool,
    ) -> Result<()> {
        let mut statement = self.db.prepare(
            "SELECT user, asked_at_ms, granted_at_ms, gpu, duration_ms, memory_mib FROM requests
             WHERE asked_at_ms >= ? AND asked_at_ms < ? ORDER BY asked_at_ms DESC",
        )?;
        let mut rows = statement.query([range.start as i64, range.end as i64])?;
        while let Some(row) = rows.next()? {
            let granted = optional_number(row, 2)?.zip(row.get::<_, Option<String>>(3)?);
            let request = RequestRecord {
                id: String::new(),
                user: row.get(0)?,
                asked_at_ms: number(row, 1)?,
                granted: granted.map(|(at_ms, gpu)| Granted {
                    at_ms,
                    gpu: gpu.into(),
                }),
                duration_ms: number(row, 4)?,
                memory_mib: optional_number(row, 5)?,
            };
            if !visit(request) {
                break;
            }
        }
        Ok(())
    }
}

fn number(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(column)? as u64)
}

fn optional_number(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(|value| value as u64))
}
