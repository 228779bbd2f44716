//! Creating the instances that a request needs, and the cooldown of a GPU where that has failed.

use std::sync::atomic::Ordering;

use migdeck_shared::api::Operation;
use migdeck_shared::capacity::{Cooldown, SharingMode, goal_with};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Place, Problem, planner};

use super::grants::GrantJob;
use super::{LeaseManager, backoff, operation_reason};
use crate::node::executor::stale;
use crate::node::operations::{OperationRequest, Trigger};

/// After an operation has failed. Each such failure leaves an audit entry.
const LONG_COOLDOWN_MS: u64 = 5 * 60 * 1000;
/// After any other failure.
pub(super) const SHORT_COOLDOWN_MS: u64 = 10 * 1000;

pub(super) enum Reshape {
    /// The instances exist.
    Ready,
    /// A guard refused, or the operation failed. Any cooldown for that has been started.
    Refused,
}

impl LeaseManager {
    pub(super) fn reshape(&self, job: &GrantJob) -> Result<Reshape, Problem> {
        let request = &job.request;
        if request.way != SharingMode::Instance {
            return Ok(Reshape::Ready);
        }
        let sampled_plans = plans(job, &job.sampled_gpus)?;
        if sampled_plans.is_empty() {
            return Ok(Reshape::Ready);
        }
        self.require_writable_store()?;
        // The executor asks the guards too, but it would record each refusal in the audit log.
        if let Err(problem) = job
            .job
            .ask_guards(|| self.executor.ask_guards(&sampled_plans))
        {
            self.back_off_from_guard(job, &problem)?;
            return Ok(Reshape::Refused);
        }
        self.guard_refusals.store(0, Ordering::Relaxed);

        let readings = self.executor.read(&job.gpu_ids())?;
        let gpus: Vec<Gpu> = readings.into_iter().map(|(_, gpu)| gpu).collect();
        // The planner accepted the sample, so a refusal now means that the sample was out of date.
        let plans = plans(job, &gpus).map_err(|problem| stale().caused_by(problem))?;
        if plans.is_empty() {
            return Ok(Reshape::Ready);
        }
        // Waiting for the guards or for another job can take long, and the request may have ended.
        let is_queued = self.store.ledger()?.waiting_request(&request.id).is_some();
        if !is_queued || self.why_dropped(request, self.clock.now_ms()).is_some() {
            return Err(stale());
        }
        let origin = format!("For the request {}", request.id);
        let operation = self.operations.run(OperationRequest {
            plan_id: None,
            plans,
            actor: request.actor.clone(),
            reason: Some(operation_reason(origin, request.reason.as_deref())),
            trigger: Trigger::LeaseRequest,
        })?;
        if operation.problem().is_none() {
            return Ok(Reshape::Ready);
        }
        self.cool_down_failed_gpus(&operation)?;
        Ok(Reshape::Refused)
    }

    /// A guard speaks for the whole node, so it is no use asking again for another GPU.
    fn back_off_from_guard(&self, job: &GrantJob, problem: &Problem) -> Result<(), Problem> {
        let earlier_refusals = self.guard_refusals.fetch_add(1, Ordering::Relaxed);
        let duration_ms = backoff::delay_ms(SHORT_COOLDOWN_MS, earlier_refusals);
        let on_demand: Vec<&GpuId> = job
            .sampled_gpus
            .iter()
            .filter(|gpu| gpu.on_demand)
            .map(|gpu| &gpu.id)
            .collect();
        self.start_cooldown(&on_demand, problem, duration_ms)
    }

    fn cool_down_failed_gpus(&self, operation: &Operation) -> Result<(), Problem> {
        for part in &operation.gpus {
            let Some(problem) = &part.problem else {
                continue;
            };
            let duration_ms = match problem.code {
                Code::Store => {
                    self.store.health()?;
                    // The store itself works, so nothing else would slow the retries down. The
                    // disk with the GPU's lock may be full.
                    SHORT_COOLDOWN_MS
                }
                // A create that does not fit has usually lost a race with another tool.
                Code::NotDrained | Code::DoesNotFit => SHORT_COOLDOWN_MS,
                code if code.is_transient() => continue,
                _ => LONG_COOLDOWN_MS,
            };
            self.start_cooldown(&[&part.plan.gpu], problem, duration_ms)?;
        }
        Ok(())
    }

    /// Keeps requests from reshaping these GPUs for a while. Their idle instances are still leased.
    pub(super) fn start_cooldown(
        &self,
        gpus: &[&GpuId],
        cause: &Problem,
        duration_ms: u64,
    ) -> Result<(), Problem> {
        let now_ms = self.clock.now_ms();
        self.store.change_ledger(|ledger, _| {
            ledger.rests.retain(|cooldown| cooldown.until_ms > now_ms);
            ledger.rests.extend(gpus.iter().map(|gpu| Cooldown {
                gpu: gpu.uuid.clone(),
                until_ms: now_ms + duration_ms,
                cause: cause.message.clone(),
            }));
            Ok(())
        })
    }
}

/// A plan for each of `gpus` that lacks one of the job's instances.
fn plans(job: &GrantJob, gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
    let mut plans = Vec::new();
    for gpu in gpus {
        let places: Vec<&Place> = job
            .grants
            .iter()
            .filter(|grant| grant.gpu.uuid == gpu.id.uuid && grant.compute.is_none())
            .filter_map(|grant| grant.place.as_ref())
            .collect();
        if places.iter().all(|place| gpu.device(Some(place)).is_some()) {
            continue;
        }
        if !gpu.on_demand || job.request.existing_only {
            return Err(stale());
        }
        plans.push(planner::plan(gpu, &goal_with(gpu, &places).into())?);
    }
    Ok(plans)
}
