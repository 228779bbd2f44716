//! `/metrics`, made afresh for each scrape, so that what has gone leaves no series behind.

use std::collections::HashMap;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use migdeck_shared::fleet::NodeState;
use migdeck_shared::slices::{Slice, Slices};
use migdeck_shared::{Gpu, Hold, LiveInstance, Mode, Owner, Problem, text};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::Api;
use super::reply::{Reply, blocking};

use crate::json;

const MIB: f64 = 1024.0 * 1024.0;

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
struct Scrape {
    registry: Registry,
    gauges: HashMap<&'static str, GaugeVec>,
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", security(("token" = ["viewer"])), responses((status = OK, description = "The text format", content_type = "text/plain")))]
pub async fn metrics(State(api): State<Api>) -> Reply<impl IntoResponse> {
    let text = blocking(move || Scrape::default().of(&api).map_err(Problem::internal)).await?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

impl Scrape {
    /// A reading that the driver lacks has no series.
    fn set(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &Labels<'_>,
        value: impl Into<Option<f64>>,
    ) -> prometheus::Result<()> {
        let (Some(value), (names, values)): (_, (Vec<_>, Vec<_>)) =
            (value.into(), labels.iter().copied().unzip())
        else {
            return Ok(());
        };
        if !self.gauges.contains_key(name) {
            let gauge = GaugeVec::new(Opts::new(name, help).namespace("migdeck"), &names)?;
            self.registry.register(Box::new(gauge.clone()))?;
            self.gauges.insert(name, gauge);
        }
        self.gauges[name]
            .get_metric_with_label_values(&values)
            .map(|gauge| gauge.set(value))
    }

    fn of(mut self, api: &Api) -> prometheus::Result<String> {
        self.set(
            "build_info",
            "The version of migdeck.",
            &[("version", env!("CARGO_PKG_VERSION"))],
            1.0,
        )?;
        let ledger = api.store.ledger().ok();
        self.set(
            "store_up",
            "Whether the store can be read and written.",
            &[],
            flag(ledger.is_some() && api.store.health().is_ok()),
        )?;
        for (task, is_up) in api.tasks.statuses() {
            self.set(
                "task_up",
                "Whether a background task's last run succeeded.",
                &[("task", task)],
                flag(is_up),
            )?;
        }
        if let Some(reports) = api.fleet.as_ref().map(|fleet| fleet.reports()) {
            for state in NodeState::ALL {
                self.set(
                    "fleet_nodes",
                    "A hub's nodes.",
                    &[("state", state.label())],
                    reports
                        .iter()
                        .filter(|(_, _, report)| report.state == state)
                        .count() as f64,
                )?;
            }
            return TextEncoder::new().encode_to_string(&self.registry.gather());
        }
        if let Some(ledger) = ledger {
            let oldest = ledger
                .waiting
                .iter()
                .map(|request| request.asked_at_ms)
                .min();
            self.set(
                "leases",
                "Leases that have not ended.",
                &[],
                ledger.live_leases(api.clock.now_ms()).count() as f64,
            )?;
            self.set(
                "queue_requests",
                "Requests that wait.",
                &[],
                ledger.waiting.len() as f64,
            )?;
            self.set(
                "queue_oldest_wait_seconds",
                "How long the oldest of them has waited.",
                &[],
                oldest.map_or(0.0, |at| {
                    api.clock.now_ms().saturating_sub(at) as f64 / 1000.0
                }),
            )?;
            self.set(
                "queue_goals",
                "Changes to apply when idle.",
                &[],
                ledger.queued.len() as f64,
            )?;
        }
        let operations = CounterVec::new(
            Opts::new(
                "migdeck_operations_total",
                "Operations that have ended since the daemon started.",
            ),
            &["outcome"],
        )?;
        api.operations
            .iter()
            .flat_map(|operations| operations.ended_counts())
            .for_each(|(outcome, count)| {
                operations
                    .with_label_values(&[json::variant_name(outcome).unwrap_or_default()])
                    .inc_by(count as f64)
            });
        self.registry.register(Box::new(operations))?;

        let frame = api.services.live.latest();
        self.set(
            "sampler_age_seconds",
            "Time since the sampler's last round.",
            &[],
            api.clock.now_ms().saturating_sub(frame.snapshot.now_ms) as f64 / 1000.0,
        )?;
        self.set(
            "gpus",
            "GPUs that the driver has shown.",
            &[],
            frame.snapshot.gpus().count() as f64,
        )?;
        for problem in frame.snapshot.nodes.iter().flat_map(|node| &node.problems) {
            self.set(
                "node_problem",
                "What keeps migdeck from seeing or changing everything.",
                &[(
                    "code",
                    &json::variant_name(problem.code).unwrap_or_default(),
                )],
                1.0,
            )?;
        }
        frame.snapshot.gpus().try_for_each(|gpu| self.gpu(gpu))?;
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    fn gpu(&mut self, gpu: &Gpu) -> prometheus::Result<()> {
        let index = gpu.id.index.to_string();
        let own = [("gpu", index.as_str()), ("gpu_uuid", &gpu.id.uuid)];
        self.set(
            "gpu_up",
            "Whether the GPU can be read.",
            &[&own[..], &[("model", gpu.id.model())]].concat(),
            flag(gpu.problem.is_none()),
        )?;
        self.set(
            "gpu_reading_age_seconds",
            "Time since its last good read.",
            &own,
            gpu.age_ms as f64 / 1000.0,
        )?;
        self.set(
            "gpu_last_xid_timestamp_seconds",
            "When its last Xid error of the past day came.",
            &own,
            gpu.xids.last().map(|xid| xid.at_ms as f64 / 1000.0),
        )?;
        self.set(
            "gpu_cordoned",
            "Whether it is cordoned.",
            &own,
            flag(gpu.cordon.is_some()),
        )?;
        if gpu.problem.is_some() {
            return Ok(());
        }
        self.set(
            "gpu_mig_enabled",
            "Whether MIG is on.",
            &own,
            gpu.mode().map(|mode| flag(mode == Mode::On)),
        )?;
        self.set(
            "gpu_mode_pending",
            "Whether another mode waits for a reset.",
            &own,
            gpu.mig.map(|mig| flag(mig.pending != mig.current)),
        )?;
        self.set(
            "gpu_changed_outside",
            "Whether an outside change is still to be adopted.",
            &own,
            flag(gpu.unadopted),
        )?;
        self.set(
            "gpu_memory_used_bytes",
            "Memory in use.",
            &own,
            gpu.telemetry
                .memory
                .map(|memory| memory.used_mib as f64 * MIB),
        )?;
        self.set(
            "gpu_utilisation_ratio",
            "Utilisation, which drivers give only with MIG off.",
            &own,
            gpu.telemetry.utilisation_percent.map(ratio),
        )?;
        let Some(board) = gpu.board.as_ref().filter(|_| gpu.mode() == Some(Mode::On)) else {
            return Ok(());
        };
        let Slices { memory, compute } = Slices::of(board, &gpu.layout());
        for (kind, slices) in [("memory", memory), ("compute", compute)] {
            let count = |wanted: Slice| slices.iter().filter(|slice| **slice == wanted).count();
            let (free, stranded) = (count(Slice::Free), count(Slice::Stranded));
            for (state, count) in [
                ("free", free),
                ("stranded", stranded),
                ("taken", slices.len() - free - stranded),
            ] {
                self.set(
                    "gpu_slices",
                    "Slices. No profile can reach a stranded one.",
                    &[&own[..], &[("kind", kind), ("state", state)]].concat(),
                    count as f64,
                )?;
            }
        }
        for live in &gpu.instances {
            let (uuids, start, owner) = (
                Vec::from_iter(live.compute.iter().filter_map(|part| part.uuid.as_deref()))
                    .join(","),
                live.place.start.to_string(),
                owner(live),
            );
            let own = [
                &own[..],
                &[
                    ("mig_uuid", &uuids),
                    ("profile", &live.place.profile),
                    ("start", &start),
                    ("owner", &owner),
                ],
            ]
            .concat();
            self.set(
                "instance_info",
                "An instance, and its state.",
                &[&own[..], &[("state", live.state().label())]].concat(),
                1.0,
            )?;
            self.set(
                "instance_memory_used_bytes",
                "Memory in use.",
                &own,
                live.memory.map(|memory| memory.used_mib as f64 * MIB),
            )?;
            self.set(
                "instance_memory_bytes",
                "Its memory.",
                &own,
                board
                    .profile(&live.place.profile)
                    .map(|profile| profile.memory_mib as f64 * MIB),
            )?;
            self.set(
                "instance_utilisation_ratio",
                "SM activity, on Hopper and later.",
                &own,
                live.utilisation_percent.map(ratio),
            )?;
        }
        Ok(())
    }
}

/// Who has been given it, or else whose process runs there. Never an id, which would make a series of each job.
fn owner(live: &LiveInstance) -> String {
    let name = |hold: &Hold| match hold {
        Hold::Reservation {
            owner:
                Owner::Lease { of: name, .. }
                | Owner::Pod {
                    name: Some(name), ..
                }
                | Owner::Container {
                    name: Some(name), ..
                },
        } => Some((0, name.clone())),
        Hold::Process(process) => Some((1, process.user.clone()?)),
        Hold::Reservation {
            owner: Owner::Pin { by, .. },
        } => Some((2, by.clone())),
        _ => None,
    };
    live.all_holds()
        .filter_map(name)
        .min()
        .map(|(_, name)| text::plain(&name))
        .unwrap_or_default()
}

fn flag(is_so: bool) -> f64 {
    u8::from(is_so).into()
}

fn ratio(percent: u8) -> f64 {
    f64::from(percent) / 100.0
}
