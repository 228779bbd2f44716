//! An invented past, for the demo and the benchmark. It goes through the same recorder as real
//! samples do.

mod jobs;

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use migdeck_shared::{Gpu, Hold, LeaseId, Owner, Problem, Process};

pub use jobs::User;

use super::recorder::Recorder;
use super::requests::{Granted, RequestRecord};
use super::sample::GpuSample;
use super::{MAX_PENDING_ROWS, UsageHistory};
use jobs::{Job, Placement};

const IDLE_POWER_W: f64 = 70.0;
const MAX_POWER_W: f64 = 600.0;

impl UsageHistory {
    /// Records a period in which the GPUs had their present layouts, and these users ran random
    /// jobs. The same seed gives the same history.
    pub fn simulate(
        &self,
        gpus: &[Gpu],
        users: &[User],
        period: Range<u64>,
        seed: u64,
    ) -> Result<(), Problem> {
        let jobs = jobs::invent(gpus, users, &period, &mut Rng::with_seed(seed));
        let mut recorder = Recorder::default();
        let requests = jobs.iter().filter_map(|job| request_of(job, gpus));
        recorder.batch.requests.extend(requests);
        for (position, gpu) in gpus.iter().enumerate() {
            let placed = jobs
                .iter()
                .filter_map(|job| Some((job, job.placement.as_ref()?)));
            let own: Vec<_> = placed.filter(|(_, at)| at.gpu == position).collect();
            self.record_jobs(&mut recorder, gpu, own, &period)?;
        }
        self.write(&mut recorder)
    }

    /// Takes one sample after each start and each end.
    fn record_jobs(
        &self,
        recorder: &mut Recorder,
        gpu: &Gpu,
        mut coming: Vec<(&Job<'_>, &Placement)>,
        period: &Range<u64>,
    ) -> Result<(), Problem> {
        let mut moments = BTreeSet::from([period.start, period.end]);
        for (_, at) in &coming {
            moments.extend([at.held.start, at.exit_ms, at.held.end].map(|ms| ms.min(period.end)));
        }
        coming.sort_by_key(|(_, at)| std::cmp::Reverse(at.held.start));
        let idle = Gpu {
            problem: None,
            ..gpu.without_holds()
        };
        let mut current = Vec::new();
        for (&from_ms, &to_ms) in moments.iter().zip(moments.iter().skip(1)) {
            while let Some(started) = coming.pop_if(|(_, at)| at.held.start <= from_ms) {
                current.push(started);
            }
            current.retain(|(_, at)| at.held.end > from_ms);
            if let Some(sample) = sample_of(&idle, &current, from_ms) {
                let watts = u64::from(sample.power_w.unwrap_or(0));
                let energy_j = watts * (to_ms - from_ms) / 1000;
                recorder.add(&sample, from_ms..to_ms, Some(energy_j), self.clock.now_ms());
            }
            if recorder.batch.row_count() > MAX_PENDING_ROWS / 2 {
                self.write(recorder)?;
            }
        }
        Ok(())
    }
}

fn request_of(job: &Job<'_>, gpus: &[Gpu]) -> Option<RequestRecord> {
    Some(RequestRecord {
        memory_mib: Some(job.user.lease_mib?),
        id: format!("{} {}", job.arrival_ms, job.user.name),
        user: job.user.name.clone(),
        asked_at_ms: job.arrival_ms,
        granted: job.placement.as_ref().map(|at| Granted {
            at_ms: at.held.start,
            gpu: gpus[at.gpu].id.uuid.clone(),
        }),
        duration_ms: job.duration_ms,
    })
}

fn sample_of(idle: &Gpu, jobs: &[(&Job<'_>, &Placement)], at_ms: u64) -> Option<GpuSample> {
    let mut gpu = idle.clone();
    for (job, placement) in jobs {
        let place = placement.place.as_ref();
        let instance = gpu
            .instances
            .iter_mut()
            .find(|live| Some(&live.place) == place);
        let (holds, memory, utilisation_percent) = match instance {
            Some(live) => (
                &mut live.holds,
                &mut live.memory,
                &mut live.utilisation_percent,
            ),
            None => (
                &mut gpu.holds,
                &mut gpu.telemetry.memory,
                &mut gpu.telemetry.utilisation_percent,
            ),
        };
        holds.extend(holds_of(job, at_ms < placement.exit_ms));
        *utilisation_percent = Some(job.utilisation_percent);
        memory.as_mut()?.used_mib = job.peak_mib;
    }

    let mut sample = GpuSample::of(&gpu)?;
    let mut load = 0.0;
    for usage in &mut sample.uses {
        let is_users = |(job, _): &&(&Job<'_>, _)| Some(&job.user.name) == usage.user.as_ref();
        usage.group = jobs
            .iter()
            .find(is_users)
            .and_then(|(job, _)| job.user.group.clone());
        load += usage.occupied_share * f64::from(usage.utilisation_percent.unwrap_or(0)) / 100.0;
    }
    sample.power_w = Some((IDLE_POWER_W + load * (MAX_POWER_W - IDLE_POWER_W)) as u32);
    sample.leases.clear();
    Some(sample)
}

fn holds_of(job: &Job<'_>, is_running: bool) -> impl Iterator<Item = Hold> + use<> {
    let user = job.user;
    let process = Hold::Process(Process {
        program: Some(user.program.into()),
        user: Some(user.name.clone()),
        ..Process::default()
    });
    let lease = user.lease_mib.map(|_| Hold::Reservation {
        owner: Owner::Lease {
            id: LeaseId::default(),
            of: user.name.clone(),
        },
    });
    lease.into_iter().chain(is_running.then_some(process))
}
