//! Who is served next. Those under their fair share go first, and otherwise the earliest. A later request may pass
//! one that doesn't fit, but not onto the room that the first of those has claimed, so a large one can't starve.

use super::allocator::Claim;
use super::{Allocator, Grant, Ledger, Request, SharingMode};
use crate::{Gpu, text};

#[derive(Default)]
pub struct QueueDecision<'a> {
    /// The first request that can be granted.
    pub next: Option<(&'a Request, Vec<Grant>)>,
    /// The requests before it in their order, each with what it waits for.
    pub waiting: Vec<(&'a Request, String)>,
}

pub fn serve<'a>(mut room: Allocator<'_>, ledger: &'a Ledger, now_ms: u64) -> QueueDecision<'a> {
    let mut order: Vec<&Request> = ledger.waiting.iter().collect();
    order.sort_by_cached_key(|request| {
        (
            request
                .owners
                .iter()
                .any(|owner| ledger.has_had_share(owner, now_ms)),
            request.asked_at_ms,
        )
    });
    let (mut round, mut claimed, unclaimed) = (
        QueueDecision::default(),
        Vec::<SharingMode>::new(),
        room.clone(),
    );
    for request in order {
        // A lease that ends before a queued goal is due is not in its way.
        let (mut own, goals) = (
            room.clone(),
            Vec::from_iter(
                ledger
                    .queued
                    .iter()
                    .filter(|goal| goal.not_before_ms < request.term.end(now_ms)),
            ),
        );
        goals
            .iter()
            .flat_map(|goal| &goal.gpus)
            .for_each(|wish| own.keep_for(wish));
        let (grants, wanted) = (own.clone().take(request), request.owners.len());
        let least = || Allocator::ever(unclaimed.gpus, ledger).take(request);
        let excess = if ledger.quotas.is_empty() {
            None
        } else {
            ledger.excess(
                &request.owners,
                &if grants.len() == wanted {
                    grants.clone()
                } else {
                    least()
                },
                now_ms,
            )
        };
        let why = match excess {
            Some(excess) => excess,
            None if grants.len() == wanted => {
                return QueueDecision {
                    next: Some((request, grants)),
                    ..round
                };
            }
            None => {
                let is_behind =
                    !round.waiting.is_empty() && unclaimed.clone().take(request).len() == wanted;
                let why = match !goals.is_empty() && room.clone().take(request).len() == wanted {
                    true => format!(
                        "The room that there is waits for the queued change {}.",
                        text::list(goals.iter().map(|goal| &goal.id), "or")
                    ),
                    false => lack(request, grants.len(), is_behind, ledger, now_ms),
                };
                let why = why + &cordons(unclaimed.gpus);
                let claim = (!claimed.contains(&request.way))
                    .then(|| room.claim(&own, request))
                    .flatten();
                claimed.extend(
                    claim
                        .as_ref()
                        .is_some_and(|claim| claim.ends)
                        .then_some(request.way),
                );
                match claim {
                    Some(Claim {
                        place,
                        standing: Some(hold),
                        ..
                    }) => {
                        format!("{why} On {place}, {hold} is in its way.")
                    }
                    Some(Claim { place, .. }) => format!("{why} It has first claim on {place}."),
                    None => why,
                }
            }
        };
        round.waiting.push((request, why));
    }
    round
}

/// A sentence after a space, or nothing if no GPU is cordoned.
fn cordons(gpus: &[Gpu]) -> String {
    let indices: Vec<u32> = gpus
        .iter()
        .filter(|gpu| gpu.cordon.is_some())
        .map(|gpu| gpu.id.index)
        .collect();
    match indices.len() {
        0 => String::new(),
        1 => format!(" {} is cordoned.", text::gpus(indices)),
        _ => format!(" {} are cordoned.", text::gpus(indices)),
    }
}

fn lack(request: &Request, found: usize, is_behind: bool, ledger: &Ledger, now_ms: u64) -> String {
    let other_user = ledger.mps_groups.iter().find(|group| {
        request.way == SharingMode::Mps
            && request
                .owners
                .iter()
                .all(|owner| owner.uid != Some(group.uid))
    });
    let rest = ledger
        .rests
        .iter()
        .find(|rest| request.way == SharingMode::Instance && rest.until_ms > now_ms);
    match (other_user, rest) {
        _ if is_behind => "The room that there is goes to a request ahead of it.".into(),
        (Some(group), _) => format!("MPS serves one user at a time, and {} has it.", group.owner),
        (_, Some(rest)) => {
            format!(
                "An on-demand GPU could not be reshaped, and is tried again shortly. {}",
                rest.cause
            )
        }
        _ if found > 0 => format!("There is room for {found} of the {}.", request.owners.len()),
        _ => "There is no room.".into(),
    }
}
