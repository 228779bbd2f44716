//! Which request is served next.
//!
//! Users who are under their fair share go first, and otherwise the earliest request. A later
//! request may pass one that doesn't fit, but may not take the place that it has claimed. So small
//! requests can't starve a large one.

use super::{
    Allocator, Grant, Ledger, QueuedChange, QuotaExcess, Request, SharingMode, Shortage, WaitReason,
};
use crate::Gpu;

#[derive(Default)]
pub struct QueueDecision<'a> {
    /// The first request that can be granted, with one grant for each of its owners.
    pub next: Option<(&'a Request, Vec<Grant>)>,
    /// The requests that are ahead of `next`, in order. If there is no `next`, that is all of them.
    pub waiting: Vec<(&'a Request, WaitReason)>,
}

/// Goes through the queue until it finds a request that can be granted.
pub fn choose_next_request<'a>(
    mut allocator: Allocator<'_>,
    ledger: &'a Ledger,
    now_ms: u64,
) -> QueueDecision<'a> {
    let before_claims = allocator.clone();
    let mut decision = QueueDecision::default();
    // In each mode, requests make claims until one has a claim that is sure to become free.
    let mut claimed_modes: Vec<SharingMode> = Vec::new();

    for request in in_serving_order(ledger, now_ms) {
        let changes = changes_due_during(request, ledger, now_ms);
        let mut available = allocator.clone();
        for change in &changes {
            available.reserve_for_change(change);
        }
        let grants = available.clone().allocate(request);
        if let Some(excess) = quota_excess(request, &grants, allocator.gpus, ledger, now_ms) {
            decision
                .waiting
                .push((request, WaitReason::OverQuota(excess)));
            continue;
        }
        if grants.len() == request.owners.len() {
            decision.next = Some((request, grants));
            break;
        }

        let shortage = if !changes.is_empty() && allocator.has_room(request) {
            Shortage::QueuedChanges(changes.iter().map(|change| change.id.clone()).collect())
        } else if !decision.waiting.is_empty() && before_claims.has_room(request) {
            Shortage::EarlierRequest
        } else {
            shortage(request, grants.len(), ledger, now_ms)
        };
        let mut claim = None;
        if !claimed_modes.contains(&request.way) {
            claim = allocator.claim(&available, request);
        }
        if claim.as_ref().is_some_and(|claim| claim.only_leases_block) {
            claimed_modes.push(request.way);
        }
        let reason = WaitReason::NoRoom {
            shortage,
            cordoned: cordoned_indices(allocator.gpus),
            claim: claim.map(Box::new),
        };
        decision.waiting.push((request, reason));
    }
    decision
}

fn in_serving_order(ledger: &Ledger, now_ms: u64) -> Vec<&Request> {
    let mut requests: Vec<&Request> = ledger.waiting.iter().collect();
    requests.sort_by_cached_key(|request| {
        let has_fair_share = request
            .owners
            .iter()
            .any(|owner| ledger.has_fair_share(owner, now_ms));
        (has_fair_share, request.asked_at_ms)
    });
    requests
}

/// A lease that ends before a queued change is due is not in its way.
fn changes_due_during<'a>(
    request: &Request,
    ledger: &'a Ledger,
    now_ms: u64,
) -> Vec<&'a QueuedChange> {
    let end_ms = request.term.end(now_ms);
    ledger
        .queued
        .iter()
        .filter(|change| change.not_before_ms < end_ms)
        .collect()
}

/// A request that doesn't fit now is judged by what it would get on an idle node.
fn quota_excess(
    request: &Request,
    grants: &[Grant],
    gpus: &[Gpu],
    ledger: &Ledger,
    now_ms: u64,
) -> Option<QuotaExcess> {
    if ledger.quotas.is_empty() {
        return None;
    }
    if grants.len() == request.owners.len() {
        return ledger.excess(&request.owners, grants, now_ms);
    }
    let grants_when_idle = Allocator::when_idle(gpus, ledger).allocate(request);
    ledger.excess(&request.owners, &grants_when_idle, now_ms)
}

fn cordoned_indices(gpus: &[Gpu]) -> Vec<u32> {
    gpus.iter()
        .filter(|gpu| gpu.cordon.is_some())
        .map(|gpu| gpu.id.index)
        .collect()
}

/// Why only `available` of the request's leases fit, when no reservation is the cause.
fn shortage(request: &Request, available: usize, ledger: &Ledger, now_ms: u64) -> Shortage {
    let is_owner = |uid| request.owners.iter().any(|owner| owner.uid == Some(uid));
    if request.way == SharingMode::Mps
        && let Some(group) = ledger.mps_groups.iter().find(|group| !is_owner(group.uid))
    {
        return Shortage::MpsInUse {
            owner: group.owner.clone(),
        };
    }
    if request.way == SharingMode::Instance
        && let Some(cooldown) = ledger.cooldowns(now_ms).next()
    {
        return Shortage::Cooldown {
            cause: cooldown.cause.clone(),
        };
    }
    match available {
        0 => Shortage::Full,
        _ => Shortage::Partial {
            available,
            wanted: request.owners.len(),
        },
    }
}
