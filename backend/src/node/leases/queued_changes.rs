//! "Apply when idle": queueing a change that waits until nothing that it would destroy is held.
//! `queued_attempts.rs` applies it.

use std::sync::Arc;

use migdeck_shared::api::{Actor, Entry, GpuRequest};
use migdeck_shared::capacity::{Ledger, QueuedChange, WaitReason};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Place, Problem, QueuedChangeId, planner};

use super::LeaseManager;
use super::jobs::JobId;
use crate::node::driver::DriverError;
use crate::{error_chain, random};

const WEEK_MS: u64 = 7 * 24 * 60 * 60 * 1000;
const MAX_TIME_AHEAD_MS: u64 = 13 * WEEK_MS;

pub struct NewQueuedChange {
    /// Ordered by GPU index.
    pub gpus: Vec<GpuRequest>,
    pub reason: Option<String>,
    /// By default it is due at once.
    pub not_before_ms: Option<u64>,
    /// By default a week after it is due.
    pub gives_up_at_ms: Option<u64>,
}

pub struct Queued {
    pub id: QueuedChangeId,
    pub summary: String,
}

impl LeaseManager {
    /// Queues a change. If nothing is in its way, it is applied before this returns.
    pub fn queue(self: &Arc<Self>, actor: &Actor, new: NewQueuedChange) -> Result<Queued, Problem> {
        if self.executor.is_read_only() {
            return Err(DriverError::ReadOnly.into());
        }
        let now_ms = self.clock.now_ms();
        let not_before_ms = new.not_before_ms.unwrap_or(0).max(now_ms);
        let gives_up_at_ms = new
            .gives_up_at_ms
            .unwrap_or(not_before_ms.saturating_add(WEEK_MS));
        if gives_up_at_ms <= not_before_ms || gives_up_at_ms >= now_ms + MAX_TIME_AHEAD_MS {
            return Err(Problem::bad_request(
                "A queued change must give up after it is due, and within 13 weeks.",
                "Check both times.",
            ));
        }
        let _command_lock = self.lock_for_command()?;
        let gpus = self.view()?.gpus;
        let plans = self.validate_change(actor, &new.gpus, &gpus)?;
        let mut requests = new.gpus;
        requests.retain(|request| {
            plans
                .iter()
                .any(|plan| request.gpu.selects(plan.gpu.index, &plan.gpu.uuid))
        });
        let change = QueuedChange {
            id: QueuedChangeId(format!("q{}", random::hex::<4>()?)),
            actor: actor.clone(),
            gpus: requests,
            summary: GpuPlan::summarise(&plans),
            reason: new.reason,
            not_before_ms,
            gives_up_at_ms,
            waits_for: WaitReason::NotExamined.to_string(),
        };
        let id = change.id.clone();
        let summary = queued_summary(&change, &plans, &gpus);
        self.store.change_ledger(|ledger, entries| {
            require_no_other_change(ledger, &change)?;
            entries.extend(plans.iter().map(|plan| Entry {
                reason: change.reason.clone(),
                ..self.entry(
                    actor,
                    format!("{summary}, to give: {}", plan.after),
                    Some(&plan.gpu),
                )
            }));
            ledger.queued.push(change);
            Ok(())
        })?;

        // The change is queued, so a failure from here on must not look like a refusal.
        if let Err(problem) = self.advance_queued_changes(Some(&id)) {
            tracing::debug!(
                error = error_chain::describe(&problem),
                "A new queued change will be tried again"
            );
        }
        self.jobs.wait_until_ended(&JobId::QueuedChange(id.clone()));
        self.wake.notify_one();
        Ok(Queued { id, summary })
    }

    /// Returns the plans that would run once the GPUs are idle, leaving out those without steps.
    fn validate_change(
        &self,
        actor: &Actor,
        requests: &[GpuRequest],
        gpus: &[Gpu],
    ) -> Result<Vec<GpuPlan>, Problem> {
        let mut plans = plan_when_idle(requests, gpus)?;
        if plans.iter().any(GpuPlan::changes_mode) {
            actor.role.may_change_mode()?;
        }
        plans.retain(|plan| !plan.steps.is_empty());
        if plans.is_empty() {
            return Err(Problem::bad_request(
                "There is nothing to change.",
                "The GPUs have that layout already.",
            ));
        }
        for plan in &plans {
            self.executor.may_change(&plan.gpu)?;
        }
        for plan in &plans {
            require_shares_kept(plan, gpus)?;
        }
        Ok(plans)
    }
}

/// Whether a queued change would destroy the instance at `place`, or with `None` change the GPU's
/// mode.
pub(super) fn would_destroy(
    change: &QueuedChange,
    gpu: &GpuId,
    place: Option<&Place>,
    gpus: &[Gpu],
) -> bool {
    let plans = plan_when_idle(&change.gpus, gpus).unwrap_or_default();
    plans
        .iter()
        .any(|plan| plan.gpu.uuid == gpu.uuid && destroys(plan, place))
}

/// One plan for each request, in the same order.
pub(super) fn plan_all(requests: &[GpuRequest], gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
    let mut plans = Vec::new();
    for request in requests {
        let Some(gpu) = gpus
            .iter()
            .find(|gpu| request.gpu.selects(gpu.id.index, &gpu.id.uuid))
        else {
            return Err(Problem::new(
                Code::GpuLost,
                format!("{} can't be seen.", request.gpu),
                "See `migdeck status`.",
            ));
        };
        let plan = planner::plan(gpu, &request.target());
        plans.push(plan.map_err(|problem| problem.about(&gpu.id))?);
    }
    Ok(plans)
}

fn plan_when_idle(requests: &[GpuRequest], gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
    let idle_gpus: Vec<Gpu> = gpus.iter().map(Gpu::without_holds).collect();
    plan_all(requests, &idle_gpus)
}

fn destroys(plan: &GpuPlan, place: Option<&Place>) -> bool {
    match place {
        Some(place) => plan.untouched().all(|kept| kept != place),
        None => plan.changes_mode(),
    }
}

/// A change that waits for a shared device would wait for ever.
fn require_shares_kept(plan: &GpuPlan, gpus: &[Gpu]) -> Result<(), Problem> {
    let destroys_share = gpus
        .iter()
        .filter(|gpu| gpu.id.uuid == plan.gpu.uuid)
        .flat_map(Gpu::all_holds)
        .any(|held| held.hold.is_share() && destroys(plan, held.place.as_ref()));
    if destroys_share {
        let message = format!(
            "The change would destroy what is shared on {}, and sharing never ends by itself.",
            plan.gpu
        );
        return Err(Problem::new(Code::Held, message, "End the sharing first."));
    }
    Ok(())
}

fn require_no_other_change(ledger: &Ledger, change: &QueuedChange) -> Result<(), Problem> {
    let is_same_gpu = |theirs: &GpuRequest| change.gpus.iter().any(|ours| ours.gpu == theirs.gpu);
    match ledger
        .queued
        .iter()
        .find(|other| other.gpus.iter().any(is_same_gpu))
    {
        Some(QueuedChange { id, summary, .. }) => Err(Problem::new(
            Code::Conflict,
            format!("The change {id} is queued for the same GPU: {summary}."),
            format!("Cancel it first, with `migdeck release {id}` or on the Requests page."),
        )),
        None => Ok(()),
    }
}

fn queued_summary(change: &QueuedChange, plans: &[GpuPlan], gpus: &[Gpu]) -> String {
    let summary = format!("Queued as {}: {}", change.id, change.summary);
    let on_demand = gpus
        .iter()
        .find(|gpu| gpu.on_demand && plans.iter().any(|plan| plan.gpu.uuid == gpu.id.uuid));
    match on_demand {
        Some(Gpu { id, .. }) => {
            format!("{summary} ({id} is on-demand, so requests may reshape it again)")
        }
        None => summary,
    }
}
