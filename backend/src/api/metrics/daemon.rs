//! Metrics of the daemon as a whole.

use migdeck_shared::api::Snapshot;
use migdeck_shared::capacity::Ledger;

use prometheus::Result;

use super::scrape::{Scrape, flag, seconds};
use crate::fleet::Fleet;
use crate::json;
use crate::node::operations::Operations;
use crate::tasks::Tasks;

pub fn add_health(scrape: &mut Scrape, is_store_up: bool, tasks: &Tasks) -> Result<()> {
    scrape.gauge(
        "build_info",
        "The version of migdeck.",
        &[("version", env!("CARGO_PKG_VERSION"))],
        1.0,
    )?;
    scrape.gauge(
        "store_up",
        "Whether the store can be read and written.",
        &[],
        flag(is_store_up),
    )?;
    for (task, is_up) in tasks.statuses() {
        scrape.gauge(
            "task_up",
            "Whether a background task's last run succeeded.",
            &[("task", task)],
            flag(is_up),
        )?;
    }
    Ok(())
}

pub fn add_notifications(scrape: &mut Scrape, pending: Option<u32>) -> Result<()> {
    scrape.gauge(
        "notifications_pending",
        "Deliveries of notifications that wait for an attempt.",
        &[],
        pending.map(f64::from),
    )
}

pub fn add_fleet(scrape: &mut Scrape, fleet: &Fleet) -> Result<()> {
    for (state, count) in fleet.count_by_state() {
        scrape.gauge(
            "fleet_nodes",
            "The number of nodes of a hub.",
            &[("state", state.label())],
            count as f64,
        )?;
    }
    Ok(())
}

pub fn add_leases(scrape: &mut Scrape, ledger: &Ledger, now_ms: u64) -> Result<()> {
    let longest_wait_ms = ledger
        .waiting
        .iter()
        .map(|request| now_ms.saturating_sub(request.asked_at_ms))
        .max();
    scrape.gauge(
        "leases",
        "Leases that have not ended.",
        &[],
        ledger.live_leases(now_ms).count() as f64,
    )?;
    scrape.gauge(
        "queue_requests",
        "Requests that are waiting in the queue.",
        &[],
        ledger.waiting.len() as f64,
    )?;
    scrape.gauge(
        "queue_oldest_wait_seconds",
        "How long the oldest waiting request has waited.",
        &[],
        seconds(longest_wait_ms.unwrap_or(0)),
    )?;
    scrape.gauge(
        "queue_goals",
        "Changes to apply when idle.",
        &[],
        ledger.queued.len() as f64,
    )
}

pub fn add_operations(scrape: &mut Scrape, operations: &Operations) -> Result<()> {
    let counter = scrape.counter(
        "operations_total",
        "Operations that have ended since the daemon started.",
        &["outcome"],
    )?;
    for (outcome, count) in operations.ended_counts() {
        let outcome = json::variant_name(outcome).unwrap_or_default();
        counter.with_label_values(&[outcome]).inc_by(count as f64);
    }
    Ok(())
}

pub fn add_sampler(scrape: &mut Scrape, snapshot: &Snapshot, now_ms: u64) -> Result<()> {
    scrape.gauge(
        "sampler_age_seconds",
        "Time since the sampler's last round.",
        &[],
        seconds(now_ms.saturating_sub(snapshot.now_ms)),
    )?;
    scrape.gauge(
        "gpus",
        "GPUs that the driver has reported.",
        &[],
        snapshot.gpus().count() as f64,
    )?;
    for problem in snapshot.nodes.iter().flat_map(|node| &node.problems) {
        let code = json::variant_name(problem.code).unwrap_or_default();
        scrape.gauge(
            "node_problem",
            "Problems that keep migdeck from reading or changing GPUs.",
            &[("code", &code)],
            1.0,
        )?;
    }
    Ok(())
}
