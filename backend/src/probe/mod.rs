//! Measuring how jobs fare beside each other, under each way of sharing that a GPU's idle capacity allows as it stands.

mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use migdeck_shared::capacity::{Lease, SharingMode};
use migdeck_shared::probe::{Arrangement, Kernel, Measurement, Probe, Work};
use migdeck_shared::{Code, Gpu, Hold, Problem, names};

pub use worker::{COMMAND as WORKER_COMMAND, work};
use worker::{Order, Worker};

const AT_ONCE: [u8; 4] = [1, 3, 5, 7];
const MAX_JOBS: usize = 7;

/// One way of sharing, with the variables of each job that it has room for.
pub struct Setup {
    pub arrangement: Arrangement,
    pub device: String,
    jobs: Vec<BTreeMap<String, String>>,
}

/// MPS comes last, since its server stays on the device once it has started.
pub fn setups(gpu: &Gpu, leases: &[Lease]) -> Vec<Setup> {
    let on = |uuid: &str| BTreeMap::from([("CUDA_VISIBLE_DEVICES".to_owned(), uuid.to_owned())]);
    let name = |lease: &Lease| {
        lease
            .grant
            .place
            .as_ref()
            .map_or("the whole GPU".into(), |place| place.profile.clone())
    };
    let (whole, split): (Vec<&Lease>, Vec<&Lease>) = leases
        .iter()
        .partition(|lease| gpu.device(lease.grant.place.as_ref()).is_some());
    let largest = whole
        .iter()
        .max_by_key(|lease| (lease.grant.way == SharingMode::Mps, lease.grant.memory_mib));
    let mut setups = Vec::from_iter(largest.map(|lease| Setup {
        arrangement: Arrangement::TimeSlicing,
        device: name(lease),
        jobs: vec![on(&lease.uuid); MAX_JOBS],
    }));

    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for lease in whole.iter().filter(|lease| lease.grant.place.is_some()) {
        alike
            .entry((Arrangement::Instances, name(lease), 0))
            .or_default()
            .push(on(&lease.uuid));
    }
    for live in split
        .iter()
        .filter_map(|lease| gpu.instance(lease.grant.place.as_ref()?))
    {
        for (part, uuid) in live
            .compute
            .iter()
            .filter_map(|part| Some((part, part.uuid.as_ref()?)))
        {
            alike
                .entry((
                    Arrangement::ComputeInstances,
                    names::of_compute(&live.place.profile, part.geometry.slices),
                    live.place.start,
                ))
                .or_default()
                .push(on(uuid));
        }
    }
    setups.extend(
        alike
            .into_iter()
            .map(|((arrangement, device, _), jobs)| Setup {
                arrangement,
                device,
                jobs,
            }),
    );
    setups.dedup_by(|later, first| {
        (later.arrangement, &later.device) == (first.arrangement, &first.device)
    });
    let by_mps = largest.filter(|lease| lease.grant.way == SharingMode::Mps);
    setups.extend(by_mps.map(|lease| Setup {
        arrangement: Arrangement::Mps,
        device: name(lease),
        jobs: vec![lease.variables.clone(); MAX_JOBS],
    }));
    setups
}

type Announce<'a> = &'a dyn Fn(&Setup, &[Work]) -> Result<(), Problem>;

pub struct Prober<'a> {
    pub works: Vec<Work>,
    pub repeats: u8,
    pub cublas: Option<PathBuf>,
    /// The GPU as it is now.
    pub read: &'a dyn Fn() -> Option<Gpu>,
    /// Called before each case. An error ends the probe.
    pub announce: Announce<'a>,
}

impl Prober<'_> {
    /// Each case is what the jobs do at once: every work alone and in numbers, then the largest of each kernel together.
    pub fn cases(&self, setup: &Setup) -> Vec<Vec<Work>> {
        let alike = self
            .works
            .iter()
            .flat_map(|&work| AT_ONCE.map(|jobs| vec![work; jobs.into()]));
        let mixed: Option<Vec<Work>> = [Kernel::Gemm, Kernel::Gemv]
            .iter()
            .map(|kernel| {
                self.works
                    .iter()
                    .filter(|work| work.kernel == *kernel)
                    .max()
                    .copied()
            })
            .collect();
        alike
            .chain(mixed)
            .filter(|case| case.len() <= setup.jobs.len())
            .collect()
    }

    pub fn measure(&self, setup: &Setup, probe: &mut Probe) -> Result<(), Problem> {
        let mut workers = Vec::new();
        for case in self.cases(setup) {
            (self.announce)(setup, &case)?;
            match self.run_case(setup, &case, &mut workers, probe) {
                Ok(()) => {}
                Err(cause) if probe.measurements.is_empty() && !cause.contains("out of memory") => {
                    let remedy = "A probe takes the driver's libcuda and cuBLAS 11 or later. If cuBLAS is elsewhere, as in a Python environment, name it with --cublas.";
                    return Err(Problem::new(
                        Code::NoCuda,
                        format!("No job could be run: {cause}."),
                        remedy,
                    ));
                }
                Err(cause) => {
                    probe.notes.push(format!(
                        "{} × {} by {} on {} is left out: {cause}.",
                        case.len(),
                        case[0],
                        setup.arrangement.label(),
                        setup.device
                    ));
                    workers.clear();
                }
            }
        }
        Ok(())
    }

    fn run_case(
        &self,
        setup: &Setup,
        case: &[Work],
        workers: &mut Vec<Worker>,
        probe: &mut Probe,
    ) -> Result<(), String> {
        for variables in setup.jobs.iter().take(case.len()).skip(workers.len()) {
            workers.push(Worker::start(variables, self.cublas.as_deref())?);
        }
        let pids: Vec<u32> = workers.iter().map(Worker::pid).collect();
        let workers = &mut workers[..case.len()];
        let replies = |workers: &[Worker]| {
            Vec::from_iter(workers.iter().map(Worker::reply))
                .into_iter()
                .collect::<Result<Vec<f64>, _>>()
        };
        workers
            .iter_mut()
            .zip(case)
            .for_each(|(worker, work)| worker.send(&Order::Load(*work)));
        replies(workers)?;

        let (mut runs, mut readings) = (Vec::new(), Vec::new());
        for _ in 0..self.repeats {
            workers
                .iter_mut()
                .for_each(|worker| worker.send(&Order::Run { ms: probe.run_ms }));
            std::thread::sleep(Duration::from_millis(u64::from(probe.run_ms) * 3 / 4));
            readings.extend((self.read)());
            runs.push(replies(workers)?);
        }
        let is_other = |hold: &Hold| matches!(hold, Hold::Process(process) if !pids.contains(&process.pid) && !process.program.as_ref().is_some_and(|name| name.starts_with("nvidia-cuda-mps")));
        let disturbed =
            "Other processes ran on the GPU meanwhile. In other instances they share its power and cooling only."
                .to_owned();
        if readings
            .iter()
            .any(|gpu| gpu.all_holds().iter().any(|at| is_other(&at.hold)))
            && !probe.notes.contains(&disturbed)
        {
            probe.notes.push(disturbed);
        }

        let mut kinds = case.to_vec();
        kinds.dedup();
        probe.measurements.extend(kinds.iter().map(|&work| {
            let jobs = case.iter().filter(|other| **other == work).count();
            let mean = |run: &Vec<f64>| {
                run.iter()
                    .zip(case)
                    .filter(|(_, other)| **other == work)
                    .map(|(calls, _)| calls * work.amount())
                    .sum::<f64>()
                    / jobs as f64
            };
            Measurement {
                arrangement: setup.arrangement,
                device: setup.device.clone(),
                work,
                jobs: jobs as u8,
                beside: kinds.iter().copied().find(|other| *other != work),
                rates: runs.iter().map(mean).collect(),
                sm_clock_mhz: readings
                    .iter()
                    .filter_map(|gpu| gpu.telemetry.sm_clock_mhz)
                    .min(),
                was_throttled: readings
                    .iter()
                    .filter_map(|gpu| gpu.telemetry.is_throttled)
                    .max(),
            }
        }));
        Ok(())
    }
}
