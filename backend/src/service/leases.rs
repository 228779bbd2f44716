//! Requests, leases, queued changes, sharing and quotas.

use std::sync::Arc;

use migdeck_shared::api::{
    Actor, CapacityChange, CapacityChanged, GpuRequest, GpuSelector, LeaseRequest, RequestStatus,
};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::draft::GpuEdit;
use migdeck_shared::{GpuId, Problem, RequestId};

use super::{Attempt, AuditService, clean_reason, gpus, requested};
use crate::error_chain;
use crate::node::LeaseEnforcer;
use crate::node::leases::{LeaseManager, NewQueuedChange};
use crate::node::sampler::LiveState;

pub struct LeaseService {
    pub manager: Arc<LeaseManager>,
    pub enforcer: Arc<LeaseEnforcer>,
    pub audit: Arc<AuditService>,
    pub live: Arc<dyn LiveState>,
}

impl LeaseService {
    pub fn ledger(&self) -> Result<Ledger, Problem> {
        // A user who may only read the store can't remove expired leases, but still gets the list.
        if !self.manager.is_daemon()
            && let Err(problem) = self.manager.remove_expired_unless_busy()
        {
            tracing::debug!(
                error = error_chain::describe(&problem),
                "Expired leases were not removed"
            );
        }
        self.manager.ledger()
    }

    pub fn request(&self, actor: &Actor, request: &LeaseRequest) -> Result<RequestStatus, Problem> {
        let reason = clean_reason(request.reason.as_deref())?;
        self.manager
            .request(actor, request, reason.clone())
            .map(|status| self.enforce(status))
            .map_err(|problem| {
                let attempt = Attempt::new(actor, "A request")
                    .with_reason(reason.as_deref())
                    .requesting(requested::of_lease(request));
                self.audit.refuse(attempt, problem)
            })
    }

    pub fn request_status(&self, id: &RequestId) -> Result<RequestStatus, Problem> {
        if !self.manager.is_daemon()
            && let Err(problem) = self.manager.run_round()
        {
            if !problem.code.is_transient() {
                return Err(problem);
            }
            tracing::debug!(
                error = error_chain::describe(&problem),
                "The queue will be served at the next poll"
            );
        }
        Ok(self.enforce(self.manager.request_status(id)?))
    }

    /// Restricts a request's devices before its client learns of them.
    fn enforce(&self, mut status: RequestStatus) -> RequestStatus {
        if !status.leases.is_empty() {
            let enforced = self.enforcer.update();
            status.enforced = status
                .leases
                .iter()
                .all(|lease| enforced.contains(&lease.id));
        }
        status
    }

    pub fn change(
        &self,
        actor: &Actor,
        change: &CapacityChange,
    ) -> Result<CapacityChanged, Problem> {
        self.try_change(actor, change).map_err(|problem| {
            let requested = match change {
                CapacityChange::Queue { gpus, edits, .. } => {
                    requested::of_gpus(gpus, None).or(requested::of_edits(edits))
                }
                _ => None,
            };
            let what = describe(change);
            self.audit
                .refuse(Attempt::new(actor, &what).requesting(requested), problem)
        })
    }

    fn try_change(
        &self,
        actor: &Actor,
        change: &CapacityChange,
    ) -> Result<CapacityChanged, Problem> {
        let manager = &self.manager;
        let mut new_id = None;
        let summary = match change {
            CapacityChange::Release { id } => manager.release(actor, id.trim())?,
            CapacityChange::Renew { id, term } => manager.renew(actor, id.trim(), *term)?,
            CapacityChange::ReleaseAll { users } => manager.release_all(actor, users)?,
            CapacityChange::SetLimits { limits } => {
                actor.role.may_manage_capacity()?;
                manager.set_limits(actor, limits)?
            }
            CapacityChange::SetSchedule { schedule } => {
                actor.role.may_repartition()?;
                manager.set_schedule(actor, schedule)?
            }
            CapacityChange::RemoveSchedule { name } => {
                actor.role.may_repartition()?;
                manager.remove_schedule(actor, name.trim())?
            }
            CapacityChange::SetOnDemand { gpu, on } => {
                actor.role.may_manage_capacity()?;
                manager.set_on_demand(actor, &self.select(gpu)?, *on)?
            }
            CapacityChange::Share {
                gpu,
                start,
                way,
                seats,
            } => {
                actor.role.may_manage_capacity()?;
                manager.share(actor, &self.select(gpu)?, *start, *way, *seats)?
            }
            CapacityChange::SetQuota { quota } => {
                actor.role.may_manage_capacity()?;
                manager.set_quota(actor, quota)?
            }
            CapacityChange::Borrow { gpu, tether } => {
                actor.role.may_probe()?;
                let gpu = self.select(gpu)?;
                new_id = Some(
                    manager
                        .lease_idle_for_probe(actor, &gpu, tether)?
                        .to_string(),
                );
                format!("Leased the idle devices of {gpu} for a probe")
            }
            CapacityChange::Queue {
                gpus,
                edits,
                moves,
                per_gpu,
                reason,
                not_before_ms,
                gives_up_at_ms,
            } => {
                actor.role.may_repartition()?;
                let change = NewQueuedChange {
                    gpus: self.gpus_to_queue(gpus, edits)?,
                    edits: edits.clone(),
                    moves: moves.clone(),
                    per_gpu: *per_gpu || !edits.is_empty(),
                    reason: clean_reason(reason.as_deref())?,
                    not_before_ms: *not_before_ms,
                    gives_up_at_ms: *gives_up_at_ms,
                };
                let queued = manager.queue(actor, change)?;
                new_id = queued.id.map(|id| id.to_string());
                queued.summary
            }
        };
        self.enforcer.update();
        Ok(CapacityChanged {
            summary,
            id: new_id,
        })
    }

    /// The GPUs of a change, named by UUID and ordered by index. Those of edits have no goal.
    fn gpus_to_queue(
        &self,
        layouts: &[GpuRequest],
        edits: &[GpuEdit],
    ) -> Result<Vec<GpuRequest>, Problem> {
        if !layouts.is_empty() && !edits.is_empty() {
            return Err(Problem::bad_request(
                "A queued change takes whole layouts or edits, and not both.",
                "Leave out either gpus or edits.",
            ));
        }
        let mut requests = layouts.to_vec();
        requests.extend(edits.iter().map(|edit| GpuRequest {
            node: None,
            gpu: GpuSelector::Uuid(edit.gpu.to_string()),
            revision: None,
            mode: None,
            goal: None,
        }));
        let selected = gpus::select_all(&self.live.snapshot(), &requests)?;
        let is_uuid = |edit: &&GpuEdit| selected.iter().any(|(id, _)| id.uuid == edit.gpu);
        if let Some(edit) = edits.iter().find(|edit| !is_uuid(edit)) {
            return Err(Problem::bad_request(
                format!(
                    "An edit names the GPU {:.80}, which is not a UUID.",
                    edit.gpu.as_str()
                ),
                "Name it by its whole UUID.",
            ));
        }
        Ok(selected
            .iter()
            .map(|(id, request)| GpuRequest::new(id, request.target()))
            .collect())
    }

    fn select(&self, gpu: &GpuSelector) -> Result<GpuId, Problem> {
        gpus::select(&self.live.snapshot(), None, gpu)
    }
}

/// The subject of "… was refused".
fn describe(change: &CapacityChange) -> String {
    match change {
        CapacityChange::Release { id } => format!("Releasing {id:.64}"),
        CapacityChange::Renew { id, .. } => format!("Renewing {id:.64}"),
        CapacityChange::ReleaseAll { .. } => "Releasing all leases".into(),
        CapacityChange::SetLimits { .. } => "A change to limits".into(),
        CapacityChange::SetSchedule { .. } => "A change to a schedule".into(),
        CapacityChange::RemoveSchedule { name } => format!("Removing the schedule {name:.64}"),
        CapacityChange::Queue { .. } => "Queueing a change".into(),
        CapacityChange::Borrow { .. } => "A probe".into(),
        CapacityChange::SetOnDemand { .. } => "A change to the on-demand setting".into(),
        CapacityChange::Share { .. } => "A change to sharing".into(),
        CapacityChange::SetQuota { .. } => "A change to a quota".into(),
    }
}
