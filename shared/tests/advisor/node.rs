//! A node that runs a workload and records its history. It shares no code with the advisor's
//! replay: it keeps a queue, steps through time, and lets each user wait as long as they like.

use migdeck_shared::advisor::{self, Advice, Demand};
use migdeck_shared::api::TimeRange;
use migdeck_shared::{Goal, Gpu, GpuUuid, planner, rules};

use crate::support::{gpu, live};
use crate::workload::{HOUR, Job, MINUTE};

pub const H100: &str = "h100-80gb-sxm";
pub const A30: &str = "a30";

pub const WHOLE: &str = "7g.80gb@0";
pub const HALVES: &str = "4g.40gb@0 3g.40gb@4";
pub const SEVENTHS: &str = "1g.10gb@0 1g.10gb@1 1g.10gb@2 1g.10gb@3 1g.10gb@4 1g.10gb@5 1g.10gb@6";

/// GPUs from the key of each one's board and its instances.
pub fn node(layouts: &[(&str, &str)]) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for (index, (key, notation)) in (0..).zip(layouts) {
        let mut gpu = gpu(key, notation);
        gpu.id.index = index;
        gpu.id.uuid = format!("GPU-{index}").as_str().into();
        gpus.push(gpu);
    }
    gpus
}

/// Asks the advisor, and checks that each proposed layout is legal and can be planned.
pub fn advise(gpus: &[Gpu], demand: &[Demand], observed_ms: u64) -> Advice {
    let period = TimeRange {
        from_ms: 0,
        to_ms: observed_ms,
    };
    let advice = advisor::advise(gpus, demand, period, observed_ms);
    for change in &advice.changes {
        let gpu = &gpus[change.gpu.index as usize];
        assert_eq!(change.current, gpu.layout());
        assert_ne!(change.proposed, change.current);
        let board = gpu.board.as_ref().unwrap();
        assert_eq!(rules::check(board, &change.proposed, &gpu.instances), []);
        let target = Goal::exactly(&change.proposed).into();
        let plan = planner::plan(&gpu.without_holds(), &target).unwrap();
        assert_eq!(plan.after.layout, change.proposed);
    }
    advice
}

/// The GPUs with the proposed layouts.
pub fn following(advice: &Advice, gpus: &[Gpu]) -> Vec<Gpu> {
    let mut gpus = gpus.to_vec();
    for change in &advice.changes {
        let instances = change.proposed.instances().iter();
        gpus[change.gpu.index as usize].instances = instances
            .map(|instance| live(&change.board, instance))
            .collect();
    }
    gpus
}

#[derive(Default)]
pub struct Run {
    pub history: Vec<Demand>,
    pub served: usize,
    /// The peak memory of each served job times its duration, added up.
    pub served_gib_hours: f64,
}

struct Device {
    gpu: GpuUuid,
    memory_mib: u64,
    busy_until_ms: u64,
}

pub fn run(gpus: &[Gpu], jobs: &[Job]) -> Run {
    let mut devices = Vec::new();
    for gpu in gpus {
        for instance in &gpu.instances {
            devices.push(Device {
                gpu: gpu.id.uuid.clone(),
                memory_mib: gpu.memory_of(Some(&instance.place)).unwrap(),
                busy_until_ms: 0,
            });
        }
    }
    devices.sort_by_key(|device| device.memory_mib);

    let mut run = Run::default();
    let mut arrivals = jobs.iter().peekable();
    let mut queue: Vec<&Job> = Vec::new();
    let mut now_ms = jobs[0].arrival_ms;
    while arrivals.peek().is_some() || !queue.is_empty() {
        while let Some(job) = arrivals.next_if(|job| job.arrival_ms <= now_ms) {
            queue.push(job);
        }
        queue.retain(|job| {
            let idle = devices.iter_mut().find(|device| {
                device.busy_until_ms <= now_ms && device.memory_mib >= job.wanted_mib
            });
            match idle {
                Some(device) => run.start(job, device, now_ms),
                None if now_ms > job.arrival_ms + job.max_wait_ms => run.give_up(job),
                None => return true,
            }
            false
        });
        now_ms += MINUTE;
    }
    run.history.sort_by_key(|demand| demand.arrival_ms);
    run
}

impl Run {
    /// Of a job without a request, the history has only the start and the peak.
    fn start(&mut self, job: &Job, device: &mut Device, now_ms: u64) {
        device.busy_until_ms = now_ms + job.duration_ms;
        self.served += 1;
        self.served_gib_hours += (job.peak_mib * job.duration_ms / HOUR) as f64 / 1024.0;
        let (arrival_ms, memory_mib) = if job.is_request {
            (job.arrival_ms, job.wanted_mib)
        } else {
            (now_ms, job.peak_mib)
        };
        self.history.push(Demand {
            arrival_ms,
            duration_ms: job.duration_ms,
            memory_mib,
            is_peak: !job.is_request,
            gpu: Some(device.gpu.clone()),
            instance_mib: Some(device.memory_mib),
        });
    }

    /// A request leaves its term, which is in whole hours. A job without one leaves no trace.
    fn give_up(&mut self, job: &Job) {
        if job.is_request {
            self.history.push(Demand {
                arrival_ms: job.arrival_ms,
                duration_ms: job.duration_ms.next_multiple_of(HOUR),
                memory_mib: job.wanted_mib,
                is_peak: false,
                gpu: None,
                instance_mib: None,
            });
        }
    }
}
