//! The jobs and the requests of a period, for the layout advisor.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use migdeck_shared::Problem;
use migdeck_shared::advisor::Demand;
use migdeck_shared::api::TimeRange;

use super::database::Reader;
use super::{UsageHistory, coverage};
use crate::store::StoreError;

const MAX_DEMAND: usize = 20_000;
/// A job that goes on within this time is taken to be the same one, as after a restart of the daemon.
const MAX_INTERRUPTION_MS: u64 = 30 * 1000;

pub struct RecordedDemand {
    /// Ordered by arrival.
    pub demand: Vec<Demand>,
    /// It starts later than was asked for if there was too much to replay.
    pub period: TimeRange,
    /// Of the GPU that was observed longest.
    pub observed_ms: u64,
}

impl UsageHistory {
    /// A job on a leased instance is left out, because its request stands for it.
    pub fn demand(&self, mut range: Range<u64>) -> Result<RecordedDemand, Problem> {
        self.flush_for_reading();
        self.database.read(|db| {
            range.start = range
                .start
                .max(db.recorded_since()?.unwrap_or(0))
                .min(range.end);
            let mut demand = jobs(db, &range)?;
            let limit = demand.len() + MAX_DEMAND;
            db.visit_requests(&range, |request| {
                demand.extend(request.memory_mib.map(|memory_mib| Demand {
                    arrival_ms: request.asked_at_ms,
                    duration_ms: request.duration_ms,
                    memory_mib,
                    is_peak: false,
                    instance_mib: None,
                    gpu: request.granted.map(|granted| granted.gpu),
                }));
                demand.len() < limit
            })?;
            demand.sort_by_key(|demand| demand.arrival_ms);
            if demand.len() >= MAX_DEMAND {
                demand.drain(..demand.len() - MAX_DEMAND);
                range.start = demand[0].arrival_ms;
            }

            let mut observed_ms = 0;
            for gpu in db.gpus() {
                let observed = db.observed(&gpu.id.uuid)?;
                let overlaps = observed
                    .iter()
                    .map(|time| coverage::overlap_ms(time, &range));
                observed_ms = observed_ms.max(overlaps.sum());
            }
            Ok(RecordedDemand {
                demand,
                period: TimeRange {
                    from_ms: range.start,
                    to_ms: range.end,
                },
                observed_ms,
            })
        })
    }
}

/// Runs that overlap on one instance count as one job, because they shared its memory.
fn jobs(db: &mut Reader<'_>, range: &Range<u64>) -> Result<Vec<Demand>, StoreError> {
    let mut jobs: Vec<Demand> = Vec::new();
    // For each instance: the position of its last job in `jobs`, and the series and names of its runs.
    let mut last_jobs: HashMap<_, (usize, HashSet<_>)> = HashMap::new();
    for run in db.newest_jobs(range, MAX_DEMAND)?.into_iter().rev() {
        let series = db.series(run.series)?;
        let instance = (series.gpu.clone(), series.device.clone());
        let identity = (run.series, run.job);
        let peak_mib = run.peak_mib.unwrap_or(0);
        if let Some((position, identities)) = last_jobs.get_mut(&instance) {
            let last: &mut Demand = &mut jobs[*position];
            let slack_ms = if identities.contains(&identity) {
                MAX_INTERRUPTION_MS
            } else {
                0
            };
            if run.time.start < last.arrival_ms + last.duration_ms + slack_ms {
                last.duration_ms = last.duration_ms.max(run.time.end - last.arrival_ms);
                last.memory_mib = last.memory_mib.max(peak_mib);
                identities.insert(identity);
                continue;
            }
        }
        last_jobs.insert(instance, (jobs.len(), HashSet::from([identity])));
        jobs.push(Demand {
            arrival_ms: run.time.start,
            duration_ms: run.time.end - run.time.start,
            memory_mib: peak_mib,
            is_peak: true,
            gpu: Some(series.gpu.clone()),
            instance_mib: series.device.memory_mib,
        });
    }
    Ok(jobs)
}
