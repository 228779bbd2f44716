//! Requests, leases and probes as one actor may use them. Every refusal is put on record.

use migdeck_shared::api::{
    CapacityChange, CapacityChanged, Entry, EntryKind, GpuRequest, GpuSelector, LeaseRequest,
    RequestStatus,
};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::probe::Probe;
use migdeck_shared::{Code, GpuId, Problem, RequestId};

use super::LocalService;
use super::local::tidy;
use crate::clock::now_ms;

pub trait LeaseService {
    fn ledger(&self) -> Result<Ledger, Problem>;
    /// Returns once the request is granted, or has its place in the queue.
    fn request(&self, request: &LeaseRequest) -> Result<RequestStatus, Problem>;
    fn answer(&self, id: &RequestId) -> Result<RequestStatus, Problem>;
    fn change_capacity(&self, change: &CapacityChange) -> Result<CapacityChanged, Problem>;
    fn probes(&self) -> Result<Vec<Probe>, Problem>;
    fn probe(&self, id: i64) -> Result<Probe, Problem>;
    /// Gives it back with its id.
    fn add_probe(&self, probe: &Probe) -> Result<Probe, Problem>;

    /// Whether the queue moves with nobody asking.
    fn has_daemon(&self) -> bool;
}

impl LeaseService for LocalService {
    fn ledger(&self) -> Result<Ledger, Problem> {
        if !self.has_daemon() {
            // Whoever may only look can't tidy, and is shown what there is.
            let _ = self.engine.broker().tidy();
        }
        let mut ledger = Ledger::clone(&*self.engine.store.ledger()?);
        ledger.leases.retain(|lease| lease.is_live(now_ms()));
        Ok(ledger)
    }

    fn request(&self, request: &LeaseRequest) -> Result<RequestStatus, Problem> {
        let reason = tidy(request.reason.as_deref())?;
        self.engine
            .broker()
            .request(&self.actor, request, reason.clone())
            .map_err(|problem| self.refuse("A request", None, reason, problem))
    }

    fn answer(&self, id: &RequestId) -> Result<RequestStatus, Problem> {
        if !self.has_daemon() {
            self.engine.broker().keep_up()?;
        }
        self.engine.broker().answer(id)
    }

    fn change_capacity(&self, change: &CapacityChange) -> Result<CapacityChanged, Problem> {
        let what = match change {
            CapacityChange::Release { id } => format!("Releasing {id:.64}"),
            CapacityChange::Renew { id, .. } => format!("Renewing {id:.64}"),
            CapacityChange::Queue { .. } => "Queueing a change".into(),
            CapacityChange::Borrow { .. } => "A probe".into(),
            CapacityChange::SetOnDemand { .. } => "A change to what is on-demand".into(),
            CapacityChange::Share { .. } => "A change to sharing".into(),
            CapacityChange::SetQuota { .. } => "A change to a quota".into(),
        };
        self.carry_out_capacity(change)
            .map_err(|problem| self.refuse(&what, None, None, problem))
    }

    fn probes(&self) -> Result<Vec<Probe>, Problem> {
        self.engine
            .store
            .must_exist()
            .and_then(|()| self.engine.store.probes(None))
    }

    fn probe(&self, id: i64) -> Result<Probe, Problem> {
        self.engine.store.must_exist()?;
        self.engine.store.probes(Some(id))?.pop().ok_or_else(|| {
            Problem::new(
                Code::NotFound,
                format!("There is no probe {id}."),
                "`migdeck probe --list` gives the ids.",
            )
        })
    }

    fn add_probe(&self, probe: &Probe) -> Result<Probe, Problem> {
        self.actor
            .role
            .may_probe()
            .map_err(|problem| self.refuse("A probe", None, None, problem))?;
        let entry = Entry::new(
            now_ms(),
            EntryKind::Setting,
            self.actor.clone(),
            format!("Stored a probe of {}", probe.gpu),
        );
        Ok(Probe {
            id: self.engine.store.add_probe(probe, &entry)?,
            ..probe.clone()
        })
    }

    fn has_daemon(&self) -> bool {
        self.engine.is_daemon()
    }
}

impl LocalService {
    fn carry_out_capacity(&self, change: &CapacityChange) -> Result<CapacityChanged, Problem> {
        let (broker, actor, role) = (self.engine.broker(), &self.actor, self.actor.role);
        let select = |gpu: &GpuSelector| Self::select(&self.engine.sampler().snapshot(), None, gpu);
        let managed = |gpu| role.may_manage_capacity().and_then(|()| select(gpu));
        let (summary, id) = match change {
            CapacityChange::Release { id } => (broker.release(actor, id.trim())?, None),
            CapacityChange::Renew { id, term } => (broker.renew(actor, id.trim(), *term)?, None),
            CapacityChange::SetOnDemand { gpu, on } => {
                (broker.set_on_demand(actor, &managed(gpu)?, *on)?, None)
            }
            CapacityChange::Share {
                gpu,
                start,
                way,
                seats,
            } => (
                broker.share(actor, &managed(gpu)?, *start, *way, *seats)?,
                None,
            ),
            CapacityChange::SetQuota { quota } => (
                role.may_manage_capacity()
                    .and_then(|()| broker.set_quota(actor, quota))?,
                None,
            ),
            CapacityChange::Borrow { gpu, tether } => {
                let gpu = role.may_probe().and_then(|()| select(gpu))?;
                (
                    format!("Borrowed what is idle on {gpu}"),
                    Some(broker.borrow(actor, &gpu, tether)?),
                )
            }
            CapacityChange::Queue {
                gpus,
                reason,
                not_before_ms,
                gives_up_at_ms,
            } => {
                role.may_repartition()?;
                let mut wishes: Vec<(GpuId, &GpuRequest)> = gpus
                    .iter()
                    .map(|wish| Ok((select(&wish.gpu)?, wish)))
                    .collect::<Result<_, Problem>>()?;
                wishes.sort_by_key(|(id, _)| id.index);
                if let Some(pair) = wishes.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                    return Err(Problem::bad_request(
                        format!("The request names {} twice.", pair[0].0),
                        "Give each GPU one goal.",
                    ));
                }
                let wishes = wishes
                    .iter()
                    .map(|(id, wish)| GpuRequest::new(id, wish.target()))
                    .collect();
                let (summary, id) = broker.queue(
                    actor,
                    wishes,
                    tidy(reason.as_deref())?,
                    [*not_before_ms, *gives_up_at_ms],
                )?;
                (summary, Some(id))
            }
        };
        Ok(CapacityChanged { summary, id })
    }
}
