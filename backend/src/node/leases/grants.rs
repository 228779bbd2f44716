//! From a decision to leases: reshaping where that is needed, then writing them under the GPUs' locks.

use std::collections::BTreeMap;

use migdeck_shared::api::{Actor, DEFAULT_LEASE_MS, Entry, Outcome};
use migdeck_shared::capacity::{
    Cooldown, Grant, Lease, OwningProcess, Person, Request, SharingMode, Size, Term, goal_with,
};
use migdeck_shared::{Code, Gpu, GpuId, Hold, LeaseId, Place, Problem, RequestId, planner};

use super::requests::describe;
use super::{LeaseManager, entry, is_alive, mps};
use crate::clock::now_ms;
use crate::node::operations::{OperationRequest, Trigger};
use crate::node::sampler::LiveState;
use crate::random;

/// After a failure that left an audit entry, and after one that didn't.
const LONG_REST_MS: u64 = 5 * 60 * 1000;
const SHORT_REST_MS: u64 = 10 * 1000;

/// Each GPU once, in the order in which they are locked.
pub(super) fn ordered<'a>(gpus: impl IntoIterator<Item = &'a GpuId>) -> Vec<&'a GpuId> {
    gpus.into_iter()
        .map(|gpu| (gpu.index, gpu))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// The sample was overtaken, and a fresh one may decide otherwise.
pub(super) fn is_passing(problem: &Problem) -> bool {
    matches!(
        problem.code,
        Code::Held
            | Code::Stale
            | Code::Locked
            | Code::Interrupted
            | Code::IllegalLayout
            | Code::DoesNotFit
            | Code::Paused
            | Code::Cordoned
    )
}

impl LeaseManager {
    /// Says whether the request has left the queue.
    pub(super) fn grant(&self, request: &Request, grants: &[Grant]) -> Result<bool, Problem> {
        let ids = ordered(grants.iter().map(|grant| &grant.gpu));
        let granted = self.reshape(request, grants, &ids).and_then(|()| {
            self.executor
                .with_locked_gpus(&ids, |gpus| self.write_leases(request, grants, gpus))
        });
        self.executor.publish_fresh_reading(&ids);
        match granted {
            Ok(()) => Ok(true),
            Err(problem) if problem.code == Code::Store => Err(problem),
            Err(problem) if problem.code == Code::NoMps => {
                self.store.change_ledger(|ledger, entries| {
                    ledger.waiting.retain(|other| other.id != request.id);
                    let failed = entry(
                        &request.actor,
                        format!("The request {} for {request} failed", request.id),
                        ids.first().copied(),
                    );
                    entries.push(Entry {
                        outcome: Some(Outcome::Refused),
                        problem: Some(problem),
                        ..failed
                    });
                    Ok(true)
                })
            }
            Err(problem) if is_passing(&problem) => Ok(false),
            Err(problem) => self.rest(&ids, &problem, SHORT_REST_MS).map(|()| false),
        }
    }

    fn reshape(&self, request: &Request, grants: &[Grant], ids: &[&GpuId]) -> Result<(), Problem> {
        if request.way != SharingMode::Instance {
            return Ok(());
        }
        let mut plans = Vec::new();
        for (_, gpu) in self.executor.read(ids)? {
            let places: Vec<&Place> = grants
                .iter()
                .filter(|grant| grant.gpu.uuid == gpu.id.uuid)
                .flat_map(|grant| &grant.place)
                .collect();
            if places.iter().any(|place| gpu.device(Some(place)).is_none()) {
                if !gpu.on_demand || request.existing_only {
                    return Err(crate::node::executor::stale());
                }
                plans.push(planner::plan(&gpu, &goal_with(&gpu, &places).into())?);
            }
        }
        if plans.is_empty() {
            return Ok(());
        }
        self.executor.ask_guards(&plans)?;
        let reason = format!(
            "For the request {}{}",
            request.id,
            request
                .reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default()
        );
        let operation = self.operations.run(OperationRequest {
            plan_id: None,
            plans,
            actor: request.actor.clone(),
            reason: Some(reason),
            trigger: Trigger::LeaseRequest,
        })?;
        for gpu in &operation.gpus {
            if let Some(problem) = gpu.problem.as_ref().filter(|problem| !is_passing(problem)) {
                self.rest(&[&gpu.plan.gpu], problem, LONG_REST_MS)?;
            }
        }
        operation
            .problem()
            .map_or(Ok(()), |_| Err(crate::node::executor::stale()))
    }

    fn rest(&self, gpus: &[&GpuId], problem: &Problem, for_ms: u64) -> Result<(), Problem> {
        self.store.change_ledger(|ledger, _| {
            ledger.rests.retain(|rest| rest.until_ms > now_ms());
            ledger.rests.extend(gpus.iter().map(|gpu| Cooldown {
                gpu: gpu.uuid.clone(),
                until_ms: now_ms() + for_ms,
                cause: problem.message.clone(),
            }));
            Ok(())
        })
    }

    /// `gpus` are fresh and locked, so no operation can take an instance between this check and its lease.
    fn write_leases(
        &self,
        request: &Request,
        grants: &[Grant],
        gpus: &[Gpu],
    ) -> Result<(), Problem> {
        let lease = |(owner, grant): (&Person, &Grant)| {
            let (gpu, place) = (
                gpus.iter()
                    .find(|gpu| gpu.id.uuid == grant.gpu.uuid)
                    .ok_or_else(crate::node::executor::stale)?,
                grant.place.as_ref(),
            );
            gpu.cordon_notice().map_or(Ok(()), Err)?;
            let is_free = match grant.way {
                SharingMode::Instance => gpu.holds_on(place).next().is_none(),
                _ => gpu.holds_on(place).any(Hold::is_share),
            };
            self.lease(
                request,
                owner,
                grant,
                gpu.device(place)
                    .filter(|_| is_free)
                    .ok_or_else(crate::node::executor::stale)?,
            )
        };
        let leases: Vec<Lease> = request
            .owners
            .iter()
            .zip(grants)
            .map(lease)
            .collect::<Result<_, _>>()?;
        self.store.change_ledger(|ledger, entries| {
            // It may have been released meanwhile, or a quota lowered.
            let position = ledger
                .waiting
                .iter()
                .position(|other| other.id == request.id);
            ledger.waiting.remove(
                position
                    .filter(|_| {
                        request.tether.as_ref().is_none_or(is_alive)
                            && ledger.excess(&request.owners, grants, now_ms()).is_none()
                    })
                    .ok_or_else(crate::node::executor::stale)?,
            );
            entries.extend(leases.iter().map(|lease| granted(&request.actor, lease)));
            ledger.leases.extend(leases);
            Ok(())
        })
    }

    fn lease(
        &self,
        request: &Request,
        owner: &Person,
        grant: &Grant,
        uuid: &str,
    ) -> Result<Lease, Problem> {
        let mut variables = BTreeMap::from([("CUDA_VISIBLE_DEVICES".to_owned(), uuid.to_owned())]);
        if grant.way == SharingMode::Mps {
            variables.extend(mps::client_variables(
                &self.join_group(owner, grant, uuid)?,
                grant,
            ));
        }
        Ok(Lease {
            id: LeaseId(format!("l{}", random::hex::<4>()?)),
            request: request.id.clone(),
            owner: owner.clone(),
            asked_by: request.actor.name.clone(),
            grant: grant.clone(),
            uuid: uuid.to_owned(),
            variables,
            reason: request.reason.clone(),
            granted_at_ms: now_ms(),
            expires_at_ms: request.term.end(now_ms()),
            tether: request.tether.clone().filter(|tether| tether.keeps_lease),
        })
    }

    /// Leases every idle device of a GPU, past the queue and the quotas. The largest that isn't split gets an MPS group,
    /// if one can be started. Gives the id of the request that the leases belong to.
    pub fn borrow(
        &self,
        actor: &Actor,
        id: &GpuId,
        tether: &OwningProcess,
    ) -> Result<String, Problem> {
        let (turn, owner) = (self.turn()?, self.caller(actor));
        self.round(&turn)?;
        let request = Request {
            id: RequestId(format!("r{}", random::hex::<4>()?)),
            actor: actor.clone(),
            owners: Vec::new(),
            size: Size::MemoryMib(0),
            way: SharingMode::Instance,
            sm_percent: None,
            existing_only: true,
            term: Term::ForMs(DEFAULT_LEASE_MS),
            reason: Some("A probe".into()),
            tether: Some(tether.clone()).filter(is_alive),
            asked_at_ms: now_ms(),
            gives_up_at_ms: now_ms(),
            waits_for: String::new(),
        };
        self.executor.with_locked_gpu(id, |gpu| {
            if let Some(notice) = gpu.cordon_notice() {
                return Err(notice.about(id));
            }
            let whole = gpu.device(None).map(|uuid| (None, uuid));
            let inside = gpu.instances.iter().filter_map(|live| {
                Some((Some(&live.place), live.compute.first()?.uuid.as_deref()?))
            });
            let queued = self.store.ledger()?.queued.clone();
            let is_awaited = |place| {
                queued.iter().any(|goal| {
                    goal.not_before_ms <= now_ms()
                        && super::queued_changes::waits_for(
                            goal,
                            id,
                            place,
                            &Vec::from_iter(self.sampler.latest().snapshot.gpus().cloned()),
                        )
                })
            };
            let idle: Vec<_> = whole
                .into_iter()
                .chain(inside)
                .filter(|(place, _)| {
                    gpu.holds_on(*place).all(Hold::is_share) && !is_awaited(*place)
                })
                .collect();
            let largest = idle
                .iter()
                .filter(|(place, _)| gpu.device(*place).is_some())
                .max_by_key(|(place, _)| gpu.memory_of(*place));
            let lease = |device @ &(place, uuid): &(Option<&Place>, &str)| {
                let grant = |way| Grant {
                    gpu: id.clone(),
                    place: place.cloned(),
                    way,
                    memory_mib: gpu.memory_of(place).unwrap_or(0),
                    sm_percent: None,
                };
                let by_mps = (Some(device) == largest)
                    .then(|| {
                        self.lease(&request, &owner, &grant(SharingMode::Mps), uuid)
                            .ok()
                    })
                    .flatten();
                by_mps.map_or_else(
                    || self.lease(&request, &owner, &grant(SharingMode::Instance), uuid),
                    Ok,
                )
            };
            let leases: Vec<Lease> = idle.iter().map(lease).collect::<Result<_, _>>()?;
            if leases.is_empty() {
                return Err(Problem::new(
                    Code::NoRoom,
                    format!("Nothing is idle on {id}."),
                    "A probe runs on idle capacity only. Try later, or choose another GPU.",
                ));
            }
            self.store.change_ledger(|ledger, entries| {
                entries.extend(leases.iter().map(|lease| granted(actor, lease)));
                ledger.leases.extend(leases);
                Ok(())
            })
        })?;
        self.executor.publish_fresh_reading(&[id]);
        Ok(request.id.to_string())
    }
}

fn granted(actor: &Actor, lease: &Lease) -> Entry {
    Entry {
        reason: lease.reason.clone(),
        ..entry(
            actor,
            format!(
                "Granted {}, for the request {}",
                describe(lease),
                lease.request
            ),
            Some(&lease.grant.gpu),
        )
    }
}
