//! Warns about leases that are about to end or to be released, are unused, or are used by someone else.
//!
//! An event's id is made of the lease's id and the cause, and no id is sent twice. Most ids also
//! have the time at which the lease ends, so that it is warned about again if that time changes.

use std::collections::{HashMap, HashSet};

use migdeck_shared::api::Snapshot;
use migdeck_shared::capacity::Lease;
use migdeck_shared::{Hold, LeaseId, Problem, text};

use super::Notifier;
use super::event::{Event, EventKind};
use crate::clock;
use crate::node::leases::{describe_lease, holds_on, may_be_owners_use};
use crate::store::{LeaseWarning, Store};

/// When the warnings are given. `None` turns one off.
#[derive(Clone, Copy, Debug)]
pub struct LeaseThresholds {
    /// How long before its end.
    pub ending_ms: Option<u64>,
    /// After how long without a process.
    pub unused_ms: Option<u64>,
}

pub struct LeaseWatcher {
    thresholds: LeaseThresholds,
    given: HashSet<LeaseWarning>,
    /// Since when this daemon has seen each lease unused, by the id that its warning would have.
    unused_since_ms: HashMap<String, u64>,
}

/// A warning that applies to a lease now. It may have been given already.
struct Finding<'a> {
    lease: &'a Lease,
    event_id: String,
    kind: EventKind,
    /// The rest of a sentence that starts with the lease.
    predicate: String,
    /// Who else uses the lease.
    other_user: Option<String>,
}

impl LeaseWatcher {
    pub fn resume(store: &Store, thresholds: LeaseThresholds) -> Result<Self, Problem> {
        Ok(Self {
            thresholds,
            given: store.lease_warnings()?,
            unused_since_ms: HashMap::new(),
        })
    }

    pub fn check(&mut self, notifier: &Notifier, snapshot: &Snapshot) -> Result<(), Problem> {
        let ledger = notifier.store.ledger()?;
        let now_ms = notifier.clock.now_ms();
        let unused_before = std::mem::take(&mut self.unused_since_ms);
        let mut findings = Vec::new();
        for lease in ledger.live_leases(now_ms) {
            findings.extend(self.find_ending(lease, now_ms));
            findings.extend(find_pending_release(lease, now_ms));
            if let Some(holds) = holds_on(lease, snapshot) {
                findings.extend(self.find_unused(lease, &holds, &unused_before, now_ms));
                findings.extend(find_other_users(lease, &holds));
            }
        }
        findings.retain(|finding| !self.given.contains(&finding.warning()));
        if findings.is_empty() {
            return Ok(());
        }

        let lease_ids: HashSet<&LeaseId> = ledger.leases.iter().map(|lease| &lease.id).collect();
        let mut given = self.given.clone();
        given.retain(|warning| lease_ids.contains(&warning.lease));
        let mut events = Vec::new();
        for finding in findings {
            if given.insert(finding.warning()) {
                events.push(finding.into_event(&notifier.node, now_ms));
            }
        }
        let deliveries = notifier.deliveries_of(&events)?;
        notifier.store.set_lease_warnings(&given, &deliveries)?;
        self.given = given;
        notifier.wake_senders();
        Ok(())
    }

    fn find_ending<'a>(&self, lease: &'a Lease, now_ms: u64) -> Option<Finding<'a>> {
        let end_ms = lease.fixed_end_ms()?;
        let remaining_ms = end_ms.saturating_sub(now_ms);
        // A short lease would otherwise be about to end as soon as it is granted.
        let half_term_ms = end_ms.saturating_sub(lease.granted_at_ms) / 2;
        if remaining_ms > self.thresholds.ending_ms?.min(half_term_ms) {
            return None;
        }
        Some(Finding {
            lease,
            event_id: format!("{}-ending-{end_ms}", lease.id),
            kind: EventKind::LeaseEnding,
            predicate: format!(
                "ends in {}. To keep it, run: migdeck renew {}",
                text::duration(remaining_ms),
                lease.id
            ),
            other_user: None,
        })
    }

    fn find_unused<'a>(
        &mut self,
        lease: &'a Lease,
        holds: &[Hold],
        unused_before: &HashMap<String, u64>,
        now_ms: u64,
    ) -> Option<Finding<'a>> {
        let threshold_ms = self.thresholds.unused_ms?;
        if holds.iter().any(|hold| may_be_owners_use(hold, lease)) {
            return None;
        }
        let event_id = match lease.fixed_end_ms() {
            Some(end_ms) => format!("{}-unused-{end_ms}", lease.id),
            None => format!("{}-unused", lease.id),
        };
        let since_ms = unused_before.get(&event_id).copied().unwrap_or(now_ms);
        self.unused_since_ms.insert(event_id.clone(), since_ms);
        let unused_ms = now_ms.saturating_sub(since_ms);
        (unused_ms >= threshold_ms).then(|| Finding {
            lease,
            event_id,
            kind: EventKind::LeaseUnused,
            predicate: format!(
                "has not been used by its owner for {}. To give it back, run: migdeck release {}",
                text::duration(unused_ms),
                lease.id
            ),
            other_user: None,
        })
    }
}

impl Finding<'_> {
    fn warning(&self) -> LeaseWarning {
        LeaseWarning {
            event_id: self.event_id.clone(),
            lease: self.lease.id.clone(),
        }
    }

    fn into_event(self, node: &str, now_ms: u64) -> Event {
        let message = format!("{} {}", describe_lease(self.lease), self.predicate);
        Event {
            gpus: vec![self.lease.grant.gpu.clone()],
            actor: self.other_user,
            user: Some(self.lease.owner.name.clone()),
            lease: Some(self.lease.into()),
            ..Event::new(self.event_id, self.kind, now_ms, node, message)
        }
    }
}

fn find_pending_release(lease: &Lease, now_ms: u64) -> Option<Finding<'_>> {
    let release_at_ms = lease.release_at_ms?;
    Some(Finding {
        lease,
        event_id: format!("{}-release-{release_at_ms}", lease.id),
        kind: EventKind::LeaseReleasePending,
        predicate: format!(
            "is unused, and will be released in {}, at {}. To keep it, start a job on it.",
            text::duration(release_at_ms.saturating_sub(now_ms)),
            clock::utc(release_at_ms)
        ),
        other_user: None,
    })
}

fn find_other_users<'a>(lease: &'a Lease, holds: &[Hold]) -> Vec<Finding<'a>> {
    let finding = |hold: &Hold| {
        let process = hold.process().filter(|process| process.is_stranger)?;
        Some(Finding {
            lease,
            event_id: format!("{}-used-by-{}", lease.id, process.uid?),
            kind: EventKind::LeaseUsedByOther,
            predicate: format!("is used by someone else: it {}.", hold.predicate()),
            other_user: process.user_name(),
        })
    };
    holds.iter().filter_map(finding).collect()
}
