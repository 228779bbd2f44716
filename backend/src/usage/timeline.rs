//! The bars and the gaps of the timeline. Its marks come from the audit log.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use migdeck_shared::api::{BarState, GpuTimeline, NodeTimeline, TimeRange, TimelineBar};
use migdeck_shared::{Gpu, GpuUuid, Problem};

use super::UsageHistory;
use super::coverage;
use super::database::{Reader, StoredRun};
use super::recorder::MAX_SAMPLE_GAP_MS;
use super::records::{Series, Totals};
use super::sample::GpuDetails;
use crate::store::StoreError;

const MAX_BARS: usize = 6000;
/// However many slices the node has, a range is cut into at least this many steps.
const MIN_STEPS: usize = 48;
/// Gaps are joined if they are closer together than the range divided by this.
const GAP_RESOLUTION: u64 = 2000;

type BarsByGpu = HashMap<GpuUuid, Vec<TimelineBar>>;

impl UsageHistory {
    /// The timeline of the GPUs that are `present`, and of any other that was used in the range. It
    /// has no marks.
    pub fn timeline(&self, present: &[Gpu], range: Range<u64>) -> Result<NodeTimeline, Problem> {
        self.flush_for_reading();
        let now_ms = self.clock.now_ms();
        self.database.read(|db| {
            let recorded_since_ms = db.recorded_since()?;
            let (mut bars, step_ms) = match db.runs(&range, MAX_BARS)? {
                Some(runs) => (bars_of_runs(db, runs)?, None),
                None => {
                    let start_ms = recorded_since_ms.unwrap_or(0).clamp(range.start, range.end);
                    let recorded = start_ms..range.end;
                    let step_ms = step_for(&recorded, &db.gpus(), now_ms);
                    (bars_of_totals(db, &recorded, step_ms)?, Some(step_ms))
                }
            };

            let mut gpus: Vec<GpuDetails> = present.iter().map(GpuDetails::of).collect();
            gpus.extend(db.gpus().into_iter().filter(|gpu| {
                let is_present = present.iter().any(|other| other.id.uuid == gpu.id.uuid);
                !is_present && bars.contains_key(&gpu.id.uuid)
            }));
            gpus.sort_by_key(|gpu| gpu.id.index);
            let mut timelines = Vec::new();
            for gpu in gpus {
                let gaps = gaps(&db.observed(&gpu.id.uuid)?, &range, now_ms);
                timelines.push(GpuTimeline {
                    slices: gpu.slices(),
                    bars: bars.remove(&gpu.id.uuid).unwrap_or_default(),
                    gaps: join_close_gaps(gaps, (range.end - range.start) / GAP_RESOLUTION),
                    marks: Vec::new(),
                    gpu: gpu.id,
                });
            }
            Ok(NodeTimeline {
                from_ms: range.start,
                to_ms: range.end,
                recorded_since_ms,
                step_ms,
                gpus: timelines,
            })
        })
    }
}

/// The parts of a range that were not observed. The time since the last sample is no gap yet.
pub fn gaps(observed: &[Range<u64>], range: &Range<u64>, now_ms: u64) -> Vec<TimeRange> {
    let mut gaps = Vec::new();
    let mut from_ms = range.start;
    let mut add_gap = |from_ms: u64, to_ms: u64| {
        if from_ms < to_ms {
            gaps.push(TimeRange { from_ms, to_ms });
        }
    };
    for time in observed {
        add_gap(from_ms, time.start.min(range.end));
        from_ms = from_ms.max(time.end);
    }
    let last_ms = observed.last().map_or(0, |time| time.end);
    if last_ms + MAX_SAMPLE_GAP_MS < now_ms {
        add_gap(from_ms, range.end);
    }
    gaps
}

/// This bounds the answer for a GPU that fails over and over.
fn join_close_gaps(mut gaps: Vec<TimeRange>, min_distance_ms: u64) -> Vec<TimeRange> {
    gaps.dedup_by(|next, previous| {
        let is_close = next.from_ms - previous.to_ms < min_distance_ms;
        if is_close {
            previous.to_ms = next.to_ms;
        }
        is_close
    });
    gaps
}

fn bar(series: &Series, time: &Range<u64>, is_running: bool) -> TimelineBar {
    let state = match series.user {
        None => BarState::Idle,
        Some(_) if is_running => BarState::Running,
        Some(_) => BarState::Reserved,
    };
    TimelineBar {
        from_ms: time.start,
        to_ms: time.end,
        first_slice: series.device.first_slice,
        slices: series.device.slices,
        profile: series.device.profile.clone(),
        state,
        user: series.user.clone(),
        job: None,
        peak_mib: None,
        active_percent: None,
    }
}

fn bars_of_runs(db: &mut Reader<'_>, mut runs: Vec<StoredRun>) -> Result<BarsByGpu, StoreError> {
    runs.sort_by_key(|run| run.time.start);
    let mut bars = BarsByGpu::new();
    for run in runs {
        let series = db.series(run.series)?;
        bars.entry(series.gpu.clone())
            .or_default()
            .push(TimelineBar {
                job: run.job,
                peak_mib: run.peak_mib,
                active_percent: run.active_percent,
                ..bar(&series, &run.time, run.is_running)
            });
    }
    Ok(bars)
}

/// A whole number of minutes, hours or days that keeps the bars within their limit.
fn step_for(range: &Range<u64>, gpus: &[GpuDetails], now_ms: u64) -> u64 {
    let slices: usize = gpus.iter().map(|gpu| usize::from(gpu.slices())).sum();
    let steps = (MAX_BARS / slices.max(1)).max(MIN_STEPS);
    let shortest_ms = ((range.end - range.start) / steps as u64).max(1);
    let resolutions = coverage::resolutions_at(range.start, now_ms);
    let finest_ms = resolutions[resolutions.len() - 1];
    // Rounding up to a longer resolution may double the step, and leaves far fewer rows to read.
    let unit_ms = resolutions.iter().find(|&&ms| ms <= 2 * shortest_ms);
    shortest_ms.next_multiple_of(unit_ms.copied().unwrap_or(finest_ms))
}

/// A bar starts with its step, and is as long as anyone held its first slice in that step.
fn bars_of_totals(
    db: &mut Reader<'_>,
    range: &Range<u64>,
    step_ms: u64,
) -> Result<BarsByGpu, StoreError> {
    let mut bars = BarsByGpu::new();
    let gpus = db.gpus();
    let resolutions = coverage::RESOLUTIONS_MS.into_iter();
    let resolution_ms = resolutions.filter(|ms| step_ms.is_multiple_of(*ms)).max();
    for from_ms in (coverage::floor(range.start, step_ms)..range.end).step_by(step_ms as usize) {
        let piece = coverage::Piece {
            resolution_ms: resolution_ms.unwrap_or(step_ms),
            starts: from_ms..from_ms + step_ms,
            part: None,
        };
        let mut candidates = Vec::new();
        for (id, totals) in db.totals(&[piece])? {
            candidates.push((db.series(id)?, totals));
        }
        let start_ms = from_ms.max(range.start);
        let held = held_by_slice(&candidates, &gpus);
        for (series, totals) in longest_holders(candidates) {
            let held_ms = held[&(series.gpu.clone(), series.device.first_slice)];
            let end_ms = (start_ms + held_ms.round() as u64)
                .min(from_ms + step_ms)
                .min(range.end);
            let new = TimelineBar {
                peak_mib: totals.peak_mib,
                active_percent: totals.active_percent(),
                ..bar(
                    &series,
                    &(start_ms..end_ms),
                    totals.occupied_ms >= totals.unused_ms,
                )
            };
            bars.entry(series.gpu.clone()).or_default().push(new);
        }
    }
    Ok(bars)
}

/// How long each slice of each GPU was held, by anyone.
fn held_by_slice(
    candidates: &[(Rc<Series>, Totals)],
    gpus: &[GpuDetails],
) -> HashMap<(GpuUuid, u8), f64> {
    let mut held = HashMap::new();
    for (series, totals) in candidates {
        let device = &series.device;
        let gpu = gpus.iter().find(|gpu| gpu.id.uuid == series.gpu);
        let share = f64::from(device.slices) / f64::from(gpu.map_or(1, GpuDetails::slices));
        for slice in device.first_slice..device.first_slice + device.slices {
            *held.entry((series.gpu.clone(), slice)).or_default() += totals.held_ms() / share;
        }
    }
    held
}

/// For each slice, the series that held it longest. No two of them overlap.
fn longest_holders(mut candidates: Vec<(Rc<Series>, Totals)>) -> Vec<(Rc<Series>, Totals)> {
    let held = |(series, totals): &(Rc<Series>, Totals)| {
        totals.held_ms() / f64::from(series.device.slices)
    };
    candidates.sort_by(|left, right| {
        let by_name = || left.0.user.cmp(&right.0.user);
        held(right).total_cmp(&held(left)).then_with(by_name)
    });
    let mut taken: HashMap<GpuUuid, u64> = HashMap::new();
    candidates.retain(|(series, _)| {
        let mask = ((1_u64 << series.device.slices) - 1) << series.device.first_slice;
        let taken = taken.entry(series.gpu.clone()).or_default();
        let is_free = *taken & mask == 0;
        if is_free {
            *taken |= mask;
        }
        is_free
    });
    candidates
}
