//! `migdeck probe`.

use std::cell::Cell;
use std::path::PathBuf;

use clap::{Args, value_parser};
use migdeck_shared::api::{CapacityChange, GpuSelector};
use migdeck_shared::probe::{Arrangement, Kernel, Measurement, Probe, Work};
use migdeck_shared::{Gpu, Hold, Node, Problem, RequestId, text};

use super::interrupt;
use super::output::{json, print, remark, table, warn};
use crate::clock::{self, now_ms};
use crate::probe::{Prober, Setup, setups};
use crate::service::{Service, probe_csv};

#[derive(Args, Clone, Debug)]
pub struct Probing {
    /// Its index or its UUID [default: the one with the most idle memory]
    #[arg(long)]
    gpu: Option<String>,
    /// The sides of the matrices for the compute-bound product
    #[arg(long, value_name = "SIZES", value_delimiter = ',', default_value = "512,1024,4096", value_parser = value_parser!(u32).range(16..=32768))]
    gemm: Vec<u32>,
    /// The same for the memory-bound product. A small matrix stays in the cache
    #[arg(long, value_name = "SIZES", value_delimiter = ',', default_value = "2048,8192", value_parser = value_parser!(u32).range(16..=32768))]
    gemv: Vec<u32>,
    /// The length of one run
    #[arg(long, value_name = "MS", default_value_t = 500, value_parser = value_parser!(u32).range(10..=60_000))]
    run_ms: u32,
    /// How often each case is run
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=20))]
    repeats: u8,
    /// cuBLAS, if the loader doesn't find it
    #[arg(long, env = "MIGDECK_CUBLAS", value_name = "FILE")]
    cublas: Option<PathBuf>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// Measure nothing, and list the stored probes
    #[arg(long, conflicts_with = "show")]
    list: bool,
    /// Measure nothing, and print a stored probe
    #[arg(long, value_name = "ID")]
    show: Option<i64>,
}

impl Probing {
    pub fn run(&self, service: &dyn Service, as_json: bool) -> Result<(), Problem> {
        if self.list {
            let probes = service.probes()?;
            let rows = probes.iter().map(|probe| {
                [
                    probe.id.to_string(),
                    clock::local(probe.at_ms),
                    format!("{} · {}", probe.gpu, probe.gpu.model()),
                ]
            });
            if as_json {
                json(&probes)
            } else {
                table(["ID", "TIME", "ON"], rows, "There are no probes yet.")
            }
            return Ok(());
        }
        let probe = self
            .show
            .map_or_else(|| self.measure(service), |id| service.probe(id))?;
        probe.notes.iter().for_each(warn);
        match (as_json, self.csv) {
            (true, _) => json(&probe),
            (_, true) => print(&probe_csv(&probe)?)?,
            _ => table(
                [
                    "WAY", "ON", "WORK", "JOBS", "EACH", "RANGE", "OF ALONE", "CLOCK",
                ],
                probe.measurements.iter().map(|it| row(&probe, it)),
                "Nothing was measured.",
            ),
        }
        Ok(())
    }

    fn measure(&self, service: &dyn Service) -> Result<Probe, Problem> {
        let (node, _put_off) = (super::this_node(service)?, interrupt::put_off());
        let roomiest = || {
            node.gpus
                .iter()
                .rev()
                .max_by_key(|gpu| idle_memory(gpu))
                .map(|gpu| gpu.id.uuid.to_string())
        };
        let gpu = GpuSelector::Uuid(self.gpu.clone().or_else(roomiest).unwrap_or_default());
        let tether = crate::node::leases::tether(true)
            .ok_or_else(|| Problem::internal("this process is not in /proc"))?;
        let id = service
            .change_capacity(&CapacityChange::Borrow { gpu, tether })?
            .id
            .unwrap_or_default();
        let probe = self.measure_on(service, &RequestId(id.clone()), &node);
        service
            .change_capacity(&CapacityChange::Release { id })
            .map(drop)
            .unwrap_or_else(warn);
        // What has been measured is printed even if it can't be stored.
        probe.map(|probe| {
            service
                .add_probe(&probe)
                .inspect(|stored| {
                    remark(format_args!(
                        "Stored as probe {}. The Requests page plots it.",
                        stored.id
                    ))
                })
                .inspect_err(|problem| warn(problem))
                .unwrap_or(probe)
        })
    }

    fn measure_on(
        &self,
        service: &dyn Service,
        request: &RequestId,
        node: &Node,
    ) -> Result<Probe, Problem> {
        let leases = service.request_status(request)?.leases;
        let read = || {
            service
                .state()
                .ok()?
                .gpus()
                .find(|gpu| {
                    leases
                        .iter()
                        .any(|lease| lease.grant.gpu.uuid == gpu.id.uuid)
                })
                .cloned()
        };
        let gpu = read().ok_or_else(crate::node::executor::stale)?;
        let (setups, done, total) = (setups(&gpu, &leases), Cell::new(0), Cell::new(0));
        let announce = |setup: &Setup, case: &[Work]| {
            let what = if case.iter().all(|work| *work == case[0]) {
                format!("{} × {}", case.len(), case[0])
            } else {
                text::list(case, "beside")
            };
            done.set(done.get() + 1);
            remark(format_args!(
                "[{}/{}] {} on {}: {what}",
                done.get(),
                total.get(),
                setup.arrangement.label(),
                setup.device
            ));
            interrupt::check()
        };
        let sized = |kernel, sizes: &[u32]| {
            sizes
                .iter()
                .map(|&size| Work { kernel, size })
                .collect::<std::collections::BTreeSet<_>>()
        };
        let works = sized(Kernel::Gemm, &self.gemm)
            .into_iter()
            .chain(sized(Kernel::Gemv, &self.gemv))
            .collect();
        let prober = Prober {
            works,
            repeats: self.repeats,
            cublas: self.cublas.clone(),
            read: &read,
            announce: &announce,
        };
        total.set(
            setups
                .iter()
                .map(|setup| prober.cases(setup).len())
                .sum::<usize>(),
        );
        let mut probe = Probe {
            id: 0,
            at_ms: now_ms(),
            gpu: gpu.id,
            driver_version: node.driver_version.clone(),
            run_ms: self.run_ms,
            measurements: Vec::new(),
            notes: Vec::new(),
        };
        if setups
            .iter()
            .all(|setup| setup.arrangement != Arrangement::Mps)
        {
            probe
                .notes
                .push("MPS is left out: it takes nvidia-cuda-mps-control, and an idle device that isn't split.".into());
        }
        setups
            .iter()
            .try_for_each(|setup| prober.measure(setup, &mut probe))
            .map(|()| probe)
    }
}

fn idle_memory(gpu: &Gpu) -> u64 {
    let devices = gpu
        .device(None)
        .map(|_| None)
        .into_iter()
        .chain(gpu.instances.iter().map(|live| Some(&live.place)));
    devices
        .filter(|place| gpu.holds_on(*place).all(Hold::is_share))
        .filter_map(|place| gpu.memory_of(place))
        .sum()
}

fn row(probe: &Probe, it: &Measurement) -> [String; 8] {
    let [least, median, most] = it.spread();
    [
        it.arrangement.label().into(),
        it.device.clone(),
        it.work.to_string(),
        it.beside
            .map_or(it.jobs.to_string(), |other| format!("beside {other}")),
        format!("{median:.1} {}", it.work.unit()),
        format!("{least:.1}–{most:.1}"),
        probe
            .percent_of_alone(it)
            .map(|percent| format!("{percent:.0}%"))
            .unwrap_or_default(),
        it.sm_clock_mhz
            .map(|mhz| format!("{mhz} MHz"))
            .unwrap_or_default()
            + if it.was_throttled == Some(true) {
                ", throttled"
            } else {
                ""
            },
    ]
}
