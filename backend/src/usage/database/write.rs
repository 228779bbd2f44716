//! Adding a batch to the history, and deleting what is too old.

use std::collections::HashMap;

use migdeck_shared::api::BarState;
use rusqlite::{Connection, OptionalExtension, params};

use super::Result;
use crate::usage::coverage::{self, FINE_RETENTION_MS, RESOLUTIONS_MS};
use crate::usage::recorder::{Batch, GpuBatch, SeriesBatch};
use crate::usage::records::Series;
use crate::usage::{DAY_MS, MINUTE_MS, RequestRecord};

/// This bounds the file on a node with very short jobs. It is about 150 MB. The totals stay whole,
/// and the timeline shows those for the time before the oldest run.
const MAX_RUNS: i64 = 3_000_000;
/// No day is deleted unless this many recorded days are left. So a clock that is years ahead for a
/// while can't wipe the history.
const MIN_DAYS_LEFT: u64 = 7;

pub fn batch(db: &Connection, batch: &Batch) -> Result<()> {
    let mut gpu_ids = HashMap::new();
    for (uuid, gpu) in &batch.gpus {
        gpu_ids.insert(uuid, add_gpu(db, gpu)?);
    }
    for (series, content) in &batch.series {
        let id = series_id(db, gpu_ids[&series.gpu], series)?;
        add_totals(db, id, content)?;
        add_runs(db, id, content)?;
    }
    for request in &batch.requests {
        add_request(db, request)?;
    }
    for (lease, seen_at_ms) in &batch.leases {
        db.prepare_cached(
            "UPDATE requests SET duration_ms = max(0, ? - granted_at_ms) WHERE id = ?",
        )?
        .execute(params![*seen_at_ms as i64, lease.to_string()])?;
    }
    Ok(())
}

/// Returns the GPU's id in the table.
fn add_gpu(db: &Connection, gpu: &GpuBatch) -> Result<i64> {
    let values = [
        gpu.details.id.uuid.to_string(),
        serde_json::to_string(&gpu.details.id)?,
        serde_json::to_string(&gpu.details.board)?,
    ];
    let id: i64 = db
        .prepare_cached(
            "INSERT INTO gpus (uuid, gpu_id, board) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET gpu_id = ?2, board = ?3 RETURNING id",
        )?
        .query_row(values, |row| row.get(0))?;
    for time in &gpu.observed {
        db.prepare_cached("INSERT OR REPLACE INTO observed VALUES (?, ?, ?)")?
            .execute([id, time.start as i64, time.end as i64])?;
    }
    let mut add = db.prepare_cached(
        "INSERT INTO gpu_totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
             stranded_ms = stranded_ms + ?4, power_ms = power_ms + ?5, power_w_ms = power_w_ms + ?6,
             energy_j = coalesce(energy_j + ?7, energy_j, ?7)",
    )?;
    for (bucket, totals) in &gpu.totals {
        add.execute(params![
            bucket.resolution_ms as i64,
            bucket.start_ms as i64,
            id,
            whole(totals.stranded_ms),
            whole(totals.power_ms),
            whole(totals.power_w_ms),
            totals.energy_j,
        ])?;
    }
    Ok(id)
}

fn series_id(db: &Connection, gpu: i64, series: &Series) -> Result<i64> {
    let device = &series.device;
    let values = params![
        gpu,
        device.first_slice,
        device.slices,
        device.profile,
        series.user.as_deref().unwrap_or_default(),
        series.group.as_deref().unwrap_or_default(),
        device.memory_mib.map(|mib| mib as i64),
    ];
    let mut statement = db.prepare_cached(
        "INSERT INTO series VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT DO UPDATE SET memory_mib = coalesce(?7, memory_mib) RETURNING id",
    )?;
    Ok(statement.query_row(values, |row| row.get(0))?)
}

fn add_totals(db: &Connection, series: i64, content: &SeriesBatch) -> Result<()> {
    let mut add = db.prepare_cached(
        "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
         ON CONFLICT DO UPDATE SET
             allocated_ms = allocated_ms + ?4, occupied_ms = occupied_ms + ?5,
             active_ms = active_ms + ?6, measured_ms = measured_ms + ?7,
             unused_ms = unused_ms + ?8, inactive_ms = inactive_ms + ?9,
             peak_mib = coalesce(max(peak_mib, ?10), peak_mib, ?10)",
    )?;
    for (bucket, totals) in &content.totals {
        add.execute(params![
            bucket.resolution_ms as i64,
            bucket.start_ms as i64,
            series,
            whole(totals.allocated_ms),
            whole(totals.occupied_ms),
            whole(totals.active_ms),
            whole(totals.measured_ms),
            whole(totals.unused_ms),
            whole(totals.inactive_ms),
            totals.peak_mib.map(|mib| mib as i64),
        ])?;
    }
    Ok(())
}

fn add_runs(db: &Connection, series: i64, content: &SeriesBatch) -> Result<()> {
    let mut add =
        db.prepare_cached("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
    for run in &content.runs {
        add.execute(params![
            run.time.start as i64,
            series,
            run.time.end as i64,
            run.state == BarState::Running,
            run.is_leased,
            run.job,
            run.totals.peak_mib.map(|mib| mib as i64),
            run.totals.active_percent(),
        ])?;
    }
    Ok(())
}

fn add_request(db: &Connection, request: &RequestRecord) -> Result<()> {
    let granted = request.granted.as_ref();
    db.prepare_cached("INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            request.id,
            request.user,
            request.asked_at_ms as i64,
            granted.map(|granted| granted.at_ms as i64),
            granted.map(|granted| granted.gpu.as_str()),
            request.duration_ms as i64,
            request.memory_mib.and_then(|mib| i64::try_from(mib).ok()),
        ])?;
    Ok(())
}

/// Whole numbers take less than half the room on the disk.
fn whole(number: f64) -> i64 {
    number.round() as i64
}

/// Only whole days are deleted, so that a day's total always equals the sum of its hours.
pub fn prune(db: &Connection, now_ms: u64, retention_ms: u64) -> Result<()> {
    let mut oldest_ms = coverage::floor(now_ms.saturating_sub(retention_ms), DAY_MS);
    if days_recorded_since(db, oldest_ms)? < MIN_DAYS_LEFT.min(retention_ms / DAY_MS) {
        oldest_ms = 0;
    }
    let oldest_minute_ms = coverage::floor(now_ms.saturating_sub(FINE_RETENTION_MS), MINUTE_MS);
    for resolution_ms in RESOLUTIONS_MS {
        let keep_from_ms = match resolution_ms {
            MINUTE_MS => oldest_ms.max(oldest_minute_ms),
            _ => oldest_ms,
        };
        for table in ["totals", "gpu_totals"] {
            db.execute(
                &format!("DELETE FROM {table} WHERE resolution_ms = ? AND start_ms < ?"),
                [resolution_ms as i64, keep_from_ms as i64],
            )?;
        }
    }

    let oldest_ms = oldest_ms as i64;
    db.execute("DELETE FROM observed WHERE to_ms <= ?", [oldest_ms])?;
    db.execute("DELETE FROM requests WHERE asked_at_ms < ?", [oldest_ms])?;
    db.execute(
        "DELETE FROM runs WHERE from_ms < ?1 AND to_ms <= ?1",
        [oldest_ms.max(limit_runs(db)?)],
    )?;
    // A user's name must not outlast their usage.
    db.execute(
        "DELETE FROM series
         WHERE id NOT IN (SELECT series FROM totals WHERE resolution_ms = ?)
           AND id NOT IN (SELECT series FROM runs)",
        [DAY_MS as i64],
    )?;
    db.execute(
        "DELETE FROM gpus WHERE id NOT IN (SELECT gpu FROM gpu_totals WHERE resolution_ms = ?)",
        [DAY_MS as i64],
    )?;
    Ok(())
}

fn days_recorded_since(db: &Connection, ms: u64) -> Result<u64> {
    let sql =
        "SELECT count(DISTINCT start_ms) FROM gpu_totals WHERE resolution_ms = ? AND start_ms >= ?";
    let days: u32 = db.query_row(sql, [DAY_MS as i64, ms as i64], |row| row.get(0))?;
    Ok(days.into())
}

/// The time before which runs must go, so that at most `MAX_RUNS` are left.
fn limit_runs(db: &Connection) -> Result<i64> {
    let sql = "SELECT from_ms FROM runs ORDER BY from_ms DESC LIMIT 1 OFFSET ?";
    let since_ms: Option<i64> = db.query_row(sql, [MAX_RUNS], |row| row.get(0)).optional()?;
    let since_ms = since_ms.unwrap_or(0);
    db.execute("UPDATE runs_since SET ms = max(ms, ?)", [since_ms])?;
    Ok(since_ms)
}
