//! Requests, leases, queued changes, sharing and quotas.

use std::sync::Arc;

use migdeck_shared::api::{
    Actor, CapacityChange, CapacityChanged, GpuRequest, GpuSelector, LeaseRequest, RequestStatus,
};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::{GpuId, Problem, RequestId};

use super::{Attempt, AuditService, clean_reason, gpus};
use crate::error_chain;
use crate::node::leases::{LeaseManager, NewQueuedChange};
use crate::node::sampler::LiveState;

pub struct LeaseService {
    pub manager: Arc<LeaseManager>,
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
            .map_err(|problem| {
                let attempt = Attempt::new(actor, "A request").with_reason(reason.as_deref());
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
        self.manager.request_status(id)
    }

    pub fn change(
        &self,
        actor: &Actor,
        change: &CapacityChange,
    ) -> Result<CapacityChanged, Problem> {
        self.try_change(actor, change).map_err(|problem| {
            self.audit
                .refuse(Attempt::new(actor, &describe(change)), problem)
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
                format!("Borrowed what is idle on {gpu}")
            }
            CapacityChange::Queue {
                gpus,
                reason,
                not_before_ms,
                gives_up_at_ms,
            } => {
                actor.role.may_repartition()?;
                let selected = gpus::select_all(&self.live.snapshot(), gpus)?;
                let by_uuid = selected
                    .iter()
                    .map(|(id, request)| GpuRequest::new(id, request.target()));
                let change = NewQueuedChange {
                    gpus: by_uuid.collect(),
                    reason: clean_reason(reason.as_deref())?,
                    not_before_ms: *not_before_ms,
                    gives_up_at_ms: *gives_up_at_ms,
                };
                let queued = manager.queue(actor, change)?;
                new_id = Some(queued.id.to_string());
                queued.summary
            }
        };
        Ok(CapacityChanged {
            summary,
            id: new_id,
        })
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
        CapacityChange::Queue { .. } => "Queueing a change".into(),
        CapacityChange::Borrow { .. } => "A probe".into(),
        CapacityChange::SetOnDemand { .. } => "A change to what is on-demand".into(),
        CapacityChange::Share { .. } => "A change to sharing".into(),
        CapacityChange::SetQuota { .. } => "A change to a quota".into(),
    }
}
