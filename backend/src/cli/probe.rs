//! `migdeck probe`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, value_parser};
use migdeck_shared::api::{CapacityChange, GpuSelector};
use migdeck_shared::capacity::Lease;
use migdeck_shared::probe::{Arrangement, Kernel, Measurement, Probe, Work};
use migdeck_shared::{Gpu, Hold, Node, Problem, RequestId, text};

use super::context::{Access, Context};
use super::interrupt;
use super::lookup::this_node;
use crate::clock::{self, now_ms};
use crate::error_chain;
use crate::output::{json, print, remark, table, warn, warn_each};
use crate::probe::{Prober, Setup, setups};
use crate::service::{Service, probe_csv};

const NO_MPS_NOTE: &str =
    "MPS is left out: it needs nvidia-cuda-mps-control and an idle device that isn't split.";

#[derive(Args, Clone, Debug)]
pub struct ProbeArgs {
    /// The GPU's index, UUID or PCI bus id [default: the one with the most idle memory]
    #[arg(long)]
    gpu: Option<String>,
    /// The matrix sizes for the compute-bound test (matrix times matrix)
    #[arg(long, value_name = "SIZES", value_delimiter = ',', default_value = "512,1024,4096", value_parser = value_parser!(u32).range(16..=32768))]
    gemm: Vec<u32>,
    /// The matrix sizes for the memory-bound test (matrix times vector). A small matrix stays in the cache
    #[arg(long, value_name = "SIZES", value_delimiter = ',', default_value = "2048,8192", value_parser = value_parser!(u32).range(16..=32768))]
    gemv: Vec<u32>,
    /// The duration of one run
    #[arg(long, value_name = "MS", default_value_t = 500, value_parser = value_parser!(u32).range(10..=60_000))]
    run_ms: u32,
    /// How many times each case is run
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=20))]
    repeats: u8,
    /// The path of the cuBLAS library, if it isn't found automatically
    #[arg(long, env = "MIGDECK_CUBLAS", value_name = "FILE")]
    cublas: Option<PathBuf>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// List the stored probes instead of measuring
    #[arg(long, conflicts_with = "show")]
    list: bool,
    /// Print a stored probe instead of measuring
    #[arg(long, value_name = "ID")]
    show: Option<i64>,
}

impl ProbeArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        if self.list {
            return list(&*service, context.as_json);
        }
        let probe = match self.show {
            Some(id) => service.probe(id)?,
            None => self.measure_and_store(&*service)?,
        };
        warn_each(&probe.notes);
        if context.as_json {
            json(&probe);
        } else if self.csv {
            print(&probe_csv(&probe)?)?;
        } else {
            table(
                [
                    "WAY", "ON", "WORK", "JOBS", "EACH", "RANGE", "OF ALONE", "CLOCK",
                ],
                probe
                    .measurements
                    .iter()
                    .map(|measurement| row(&probe, measurement)),
                "Nothing was measured.",
            );
        }
        Ok(())
    }

    /// Borrows a GPU's idle capacity, measures on it, and gives it back.
    fn measure_and_store(&self, service: &dyn Service) -> Result<Probe, Problem> {
        let node = this_node(service)?;
        let _exit_deferred = interrupt::defer_exit();
        let gpu = self
            .gpu
            .clone()
            .or_else(|| gpu_with_most_idle_memory(&node));
        let tether = crate::node::leases::owning_process(true)
            .ok_or_else(|| Problem::internal("this process is not in /proc"))?;
        let borrow = CapacityChange::Borrow {
            gpu: GpuSelector::Uuid(gpu.unwrap_or_default()),
            tether,
        };
        let id = service.change_capacity(&borrow)?.id.unwrap_or_default();
        let measured = self.measure(service, &RequestId(id.clone()), &node);
        if let Err(problem) = service.change_capacity(&CapacityChange::Release { id }) {
            warn(problem);
        }
        Ok(store(service, measured?))
    }

    fn measure(
        &self,
        service: &dyn Service,
        request: &RequestId,
        node: &Node,
    ) -> Result<Probe, Problem> {
        let leases = service.request_status(request)?.leases;
        let gpu = read_leased_gpu(service, &leases).ok_or_else(crate::node::executor::stale)?;
        let setups = setups(&gpu, &leases);
        let progress = Progress::default();
        let prober = Prober {
            works: self.works(),
            repeats: self.repeats,
            cublas: self.cublas.clone(),
            read: &|| read_leased_gpu(service, &leases),
            announce: &|setup, case| progress.begin_case(setup, case),
        };
        let case_count = setups.iter().map(|setup| prober.cases(setup).len()).sum();
        progress.total.set(case_count);

        let mut probe = Probe {
            id: 0,
            at_ms: now_ms(),
            gpu: gpu.id,
            driver_version: node.driver_version.clone(),
            run_ms: self.run_ms,
            measurements: Vec::new(),
            notes: Vec::new(),
        };
        let has_mps = setups
            .iter()
            .any(|setup| setup.arrangement == Arrangement::Mps);
        if !has_mps {
            probe.notes.push(NO_MPS_NOTE.into());
        }
        for setup in &setups {
            prober.measure(setup, &mut probe)?;
        }
        Ok(probe)
    }

    /// Each kernel at each of its sizes, from the smallest and without repeats.
    fn works(&self) -> Vec<Work> {
        let mut works = Vec::new();
        for (kernel, sizes) in [(Kernel::Gemm, &self.gemm), (Kernel::Gemv, &self.gemv)] {
            let sizes: BTreeSet<u32> = sizes.iter().copied().collect();
            works.extend(sizes.into_iter().map(|size| Work { kernel, size }));
        }
        works
    }
}

/// Numbers the cases on standard error.
#[derive(Default)]
struct Progress {
    begun: Cell<usize>,
    total: Cell<usize>,
}

impl Progress {
    /// Fails after Ctrl-C, which ends the probe.
    fn begin_case(&self, setup: &Setup, case: &[Work]) -> Result<(), Problem> {
        let jobs = if case.iter().all(|work| *work == case[0]) {
            format!("{} × {}", case.len(), case[0])
        } else {
            text::list(case, "beside")
        };
        self.begun.set(self.begun.get() + 1);
        remark(format_args!(
            "[{}/{}] {} on {}: {jobs}",
            self.begun.get(),
            self.total.get(),
            setup.arrangement.label(),
            setup.device
        ));
        interrupt::check()
    }
}

fn read_leased_gpu(service: &dyn Service, leases: &[Lease]) -> Option<Gpu> {
    let state = match service.state() {
        Ok(state) => state,
        Err(problem) => {
            tracing::debug!(
                error = error_chain::describe(&problem),
                "The GPU was not read"
            );
            return None;
        }
    };
    let is_leased = |gpu: &&Gpu| {
        leases
            .iter()
            .any(|lease| lease.grant.gpu.uuid == gpu.id.uuid)
    };
    state.gpus().find(is_leased).cloned()
}

/// Returns the probe even if it can't be stored, so that the measurements are still printed.
fn store(service: &dyn Service, probe: Probe) -> Probe {
    match service.add_probe(&probe) {
        Ok(stored) => {
            remark(format_args!(
                "Stored as probe {}. The Leases page plots it.",
                stored.id
            ));
            stored
        }
        Err(problem) => {
            warn(problem);
            probe
        }
    }
}

/// Returns its UUID. Among equals, the first GPU wins.
fn gpu_with_most_idle_memory(node: &Node) -> Option<String> {
    let gpu = node.gpus.iter().rev().max_by_key(|gpu| idle_memory(gpu))?;
    Some(gpu.id.uuid.to_string())
}

fn idle_memory(gpu: &Gpu) -> u64 {
    // A place of `None` stands for the whole GPU, which is a device while MIG is off.
    let mut places: Vec<_> = gpu
        .instances
        .iter()
        .map(|instance| Some(&instance.place))
        .collect();
    if gpu.device(None).is_some() {
        places.push(None);
    }
    places
        .into_iter()
        .filter(|place| gpu.holds_on(*place).all(Hold::is_share))
        .filter_map(|place| gpu.memory_of(place))
        .sum()
}

fn list(service: &dyn Service, as_json: bool) -> Result<(), Problem> {
    let probes = service.probes()?;
    if as_json {
        json(&probes);
        return Ok(());
    }
    let rows = probes.iter().map(|probe| {
        [
            probe.id.to_string(),
            clock::local(probe.at_ms),
            format!("{} · {}", probe.gpu, probe.gpu.model()),
        ]
    });
    table(["ID", "TIME", "ON"], rows, "There are no probes yet.");
    Ok(())
}

fn row(probe: &Probe, measurement: &Measurement) -> [String; 8] {
    let [min, median, max] = measurement.spread();
    let jobs = match measurement.beside {
        Some(other) => format!("beside {other}"),
        None => measurement.jobs.to_string(),
    };
    let of_alone = probe
        .percent_of_alone(measurement)
        .map(|percent| format!("{percent:.0}%"));
    let mut sm_clock = measurement
        .sm_clock_mhz
        .map(|mhz| format!("{mhz} MHz"))
        .unwrap_or_default();
    if measurement.was_throttled == Some(true) {
        sm_clock += ", throttled";
    }
    [
        measurement.arrangement.label().into(),
        measurement.device.clone(),
        measurement.work.to_string(),
        jobs,
        format!("{median:.1} {}", measurement.work.unit()),
        format!("{min:.1}–{max:.1}"),
        of_alone.unwrap_or_default(),
        sm_clock,
    ]
}
