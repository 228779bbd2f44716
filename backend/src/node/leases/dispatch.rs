//! Serving the queue: choosing the next request, and starting the job that grants it.

use std::collections::HashMap;
use std::sync::Arc;

use migdeck_shared::capacity::{
    Allocator, Grant, Ledger, Request, SharingMode, WaitReason, choose_next_request,
};
use migdeck_shared::{Gpu, GpuUuid, Problem, RequestId};

use super::grants::GrantJob;
use super::jobs::{JobId, JobState};
use super::{LeaseManager, View, in_lock_order};
use crate::node::sampler::LiveState;

/// How often one call tries to grant the same request. A failed attempt leaves a newer sample or a
/// cooldown behind, so the next one decides differently.
const MAX_ATTEMPTS: u32 = 3;

/// The requests that can't be granted now.
#[derive(Default)]
pub(super) struct Backlog {
    /// In the order in which they are served.
    reasons: Vec<(RequestId, WaitReason)>,
}

impl Backlog {
    pub fn reason_of(&self, id: &RequestId) -> Option<&WaitReason> {
        let (_, reason) = self.reasons.iter().find(|(other, _)| other == id)?;
        Some(reason)
    }

    /// Whether the queue will move as soon as a running operation has ended.
    pub fn waits_for_busy_gpu(&self) -> bool {
        self.reasons
            .iter()
            .any(|(_, reason)| *reason == WaitReason::GpuBusy)
    }
}

enum Decision {
    Grant(Box<GrantJob>),
    Wait(Backlog),
    /// The chosen request has ended, or another job has just taken one of the chosen GPUs.
    Outdated,
}

impl LeaseManager {
    /// Grants requests until no more fit. With `own`, it stops once that request has left the
    /// queue, and it waits for that request's job.
    pub(super) fn serve_queue(
        self: &Arc<Self>,
        own: Option<&RequestId>,
    ) -> Result<Backlog, Problem> {
        let mut attempts: HashMap<RequestId, u32> = HashMap::new();
        while !self.operations.is_stopping() {
            if let Some(id) = own {
                self.jobs.wait_until_ended(&JobId::Request(id.clone()));
                if self.store.ledger()?.waiting_request(id).is_none() {
                    break;
                }
            }
            let job = match self.decide()? {
                Decision::Grant(job) => job,
                Decision::Outdated => continue,
                // Another thread has just taken the request on.
                Decision::Wait(backlog)
                    if own.is_some_and(|id| backlog.reason_of(id).is_none()) =>
                {
                    continue;
                }
                Decision::Wait(backlog) => return Ok(backlog),
            };
            let count = attempts.entry(job.request.id.clone()).or_default();
            *count += 1;
            if *count > MAX_ATTEMPTS {
                break;
            }
            let is_own = own == Some(&job.request.id);
            self.run_job(is_own, move |manager| manager.grant(*job))?;
        }
        Ok(Backlog::default())
    }

    fn decide(&self) -> Result<Decision, Problem> {
        let lock = self.decision_lock.lock();
        self.jobs.wait_for_quick_grants();
        self.remove_expired(&lock)?;
        if self.store.ledger()?.waiting.is_empty() {
            return Ok(Decision::Wait(Backlog::default()));
        }

        // The jobs are read first, so whatever a job that is not listed has done is in the view.
        let jobs = self.jobs.list();
        let View { ledger, gpus } = self.view()?;
        let ledger = self.as_if_granted(&ledger, &jobs);
        let now_ms = self.clock.now_ms();
        let mut with_busy_gpus = Allocator::now(&gpus, &ledger, now_ms);
        for grant in jobs.iter().flat_map(|job| &job.grants) {
            if grant.way == SharingMode::Instance
                && let Some(place) = &grant.place
            {
                with_busy_gpus.exclude_place(&grant.gpu.uuid, place);
            }
        }
        let busy_gpus = self.busy_gpus(&jobs);
        let mut allocator = with_busy_gpus.clone();
        for uuid in &busy_gpus {
            allocator.exclude_gpu(uuid);
        }

        let decision = choose_next_request(allocator, &ledger, now_ms);
        if let Some((request, grants)) = decision.next {
            if self.drop_ended_requests([request])? {
                return Ok(Decision::Outdated);
            }
            return Ok(self.start_grant(request, grants, &gpus));
        }
        let mut backlog = Backlog::default();
        for (request, reason) in decision.waiting {
            backlog.reasons.push((request.id.clone(), reason));
        }
        if !busy_gpus.is_empty()
            && let Some((blocked, _)) = choose_next_request(with_busy_gpus, &ledger, now_ms).next
            && let Some((_, reason)) = backlog.reasons.iter_mut().find(|(id, _)| *id == blocked.id)
        {
            *reason = WaitReason::GpuBusy;
        }
        self.store_reasons(&ledger, &backlog, &jobs)?;
        Ok(Decision::Wait(backlog))
    }

    fn start_grant(&self, request: &Request, grants: Vec<Grant>, gpus: &[Gpu]) -> Decision {
        let ids = in_lock_order(grants.iter().map(|grant| &grant.gpu));
        let state = JobState::new(JobId::Request(request.id.clone()), &ids, grants.clone());
        match self.jobs.try_start(state) {
            Some(job) => Decision::Grant(Box::new(GrantJob {
                job,
                request: request.clone(),
                grants,
                sampled_gpus: gpus.to_vec(),
            })),
            None => Decision::Outdated,
        }
    }

    /// The ledger as it will be when the running grants have succeeded, so that their seats and
    /// their memory are counted.
    fn as_if_granted(&self, ledger: &Ledger, jobs: &[JobState]) -> Ledger {
        let mut ledger = ledger.clone();
        for job in jobs {
            let JobId::Request(id) = &job.id else {
                continue;
            };
            for request in ledger.waiting.remove_if(|request| request.id == *id) {
                for (owner, grant) in request.owners.iter().zip(&job.grants) {
                    ledger
                        .leases
                        .push(self.provisional_lease(&request, owner, grant));
                }
            }
        }
        ledger
    }

    /// The GPUs that a job or anyone's operation is working on.
    pub(super) fn busy_gpus(&self, jobs: &[JobState]) -> Vec<GpuUuid> {
        let mut busy: Vec<GpuUuid> = jobs.iter().flat_map(JobState::busy_gpus).cloned().collect();
        if self.operations.is_any_running() {
            for operation in &self.sampler.latest().snapshot.operations {
                if operation.outcome.is_none() {
                    busy.extend(operation.gpus.iter().map(|part| part.plan.gpu.uuid.clone()));
                }
            }
        }
        busy
    }

    /// Stores why each request waits, and the order of the queue. It writes only if they differ
    /// from `known`.
    fn store_reasons(
        &self,
        known: &Ledger,
        backlog: &Backlog,
        jobs: &[JobState],
    ) -> Result<(), Problem> {
        let texts: Vec<(&RequestId, String)> = backlog
            .reasons
            .iter()
            .map(|(id, reason)| (id, reason.to_string()))
            .collect();
        let is_unchanged = known
            .waiting
            .iter()
            .zip(&texts)
            .all(|(request, (id, text))| request.id == **id && request.waits_for == *text);
        if is_unchanged {
            return Ok(());
        }
        let positions: HashMap<&RequestId, usize> =
            texts.iter().map(|(id, _)| *id).zip(0..).collect();
        let being_granted: Vec<&RequestId> = jobs
            .iter()
            .filter_map(|job| match &job.id {
                JobId::Request(id) => Some(id),
                _ => None,
            })
            .collect();
        self.store.change_ledger(|ledger, _| {
            ledger.waiting.sort_by_id(|id| match positions.get(id) {
                Some(position) => being_granted.len() + position,
                // A request that has just arrived stays at the end.
                None => being_granted
                    .iter()
                    .position(|other| *other == id)
                    .unwrap_or(usize::MAX),
            });
            ledger
                .waiting
                .set_reasons(|id| Some(texts[*positions.get(id)?].1.as_str()));
            Ok(())
        })
    }
}
