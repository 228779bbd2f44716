//! Which request is served next.
//!
//! Bookings go first, then users who are under their fair share, and otherwise the earliest request.
//! A later request may pass one that doesn't fit, but may not take the place that it has claimed. So small
//! requests can't starve a large one.

use super::{Allocator, Grant, Ledger, Request, SharingMode, Shortage, WaitReason};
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
    // For each kind of device, requests make claims until one has a claim that is sure to become free.
    let mut claimed_kinds: Vec<(SharingMode, bool)> = Vec::new();

    for request in in_serving_order(ledger, now_ms) {
        let available = allocator.open_to(request, ledger);
        let booked = ledger.booked_time(&request.id);
        let grants = match booked {
            Some(booked) if available.can_grant(&booked.grants) => booked.grants.clone(),
            // Until its start, its own places may still become free.
            Some(booked) if now_ms < booked.from_ms => Vec::new(),
            _ => available.clone().allocate(request),
        };
        if let Some(reason) = excess(request, &grants, allocator.gpus, ledger, now_ms) {
            decision.waiting.push((request, reason));
            continue;
        }
        if grants.len() == request.owners.len() {
            decision.next = Some((request, grants));
            break;
        }

        let changes = ledger.changes_due_during(request, now_ms);
        let shortage = if booked.is_some() {
            Shortage::BookedPlacesHeld
        } else if !changes.is_empty()
            && allocator
                .without_bookings(request, ledger)
                .has_room(request)
        {
            Shortage::QueuedChanges(changes.iter().map(|change| change.id.clone()).collect())
        } else if !ledger.bookings.is_empty() && allocator.has_room(request) {
            Shortage::Booked
        } else if !decision.waiting.is_empty() && before_claims.has_room(request) {
            Shortage::EarlierRequest
        } else {
            shortage(request, grants.len(), ledger, now_ms)
        };
        let mut claim = None;
        let kind = (request.way, request.size.is_whole_gpu());
        if booked.is_none() && !claimed_kinds.contains(&kind) {
            claim = allocator.claim(&available, request);
        }
        if claim.as_ref().is_some_and(|claim| claim.only_leases_block) {
            claimed_kinds.push(kind);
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
        let is_booked = ledger.booked_time(&request.id).is_some();
        (!is_booked, has_fair_share, request.asked_at_ms)
    });
    requests
}

/// A request that doesn't fit now is judged by what it would get on an idle node.
fn excess(
    request: &Request,
    grants: &[Grant],
    gpus: &[Gpu],
    ledger: &Ledger,
    now_ms: u64,
) -> Option<WaitReason> {
    if ledger.quotas.is_empty() && ledger.limits.is_empty() {
        return None;
    }
    if grants.len() == request.owners.len() {
        return ledger.excess_during(request, grants, &request.time(now_ms));
    }
    let grants_when_idle = Allocator::when_idle(gpus, ledger).allocate(request);
    ledger.excess_during(request, &grants_when_idle, &request.time(now_ms))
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
        && !request.size.is_whole_gpu()
        && let Some(cooldown) = ledger.cooldowns(now_ms).next()
    {
        return Shortage::Cooldown {
            cause: cooldown.cause.clone(),
        };
    }
    Shortage::of(available, request)
}
