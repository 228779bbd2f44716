//! Turns new audit entries into events, whichever process wrote them.

use migdeck_shared::Problem;
use migdeck_shared::api::{AuditQuery, Channel, Entry, EntryKind, Outcome};

use super::event::{Event, EventKind};
use super::{MAX_AGE_MS, Notifier};
use crate::store::{AuditCursor, MAX_PAGE_SIZE, Store};

/// Reading entries without events again does no harm, so the cursor is stored only after this many.
const MAX_UNSTORED_ENTRIES: i64 = 500;
/// How much of an entry's hash is the id of its event.
const ID_CHARS: usize = 32;

pub struct AuditFollower {
    cursor: AuditCursor,
    /// The entry of the cursor in the store.
    stored_entry: i64,
}

impl AuditFollower {
    /// Goes on from the stored cursor. If there is none, it begins at `start`.
    pub fn resume(store: &Store, start: AuditCursor) -> Result<Self, Problem> {
        let cursor = match store.audit_cursor()? {
            Some(cursor) => cursor,
            None => {
                store.advance_audit_cursor(start, &[])?;
                start
            }
        };
        Ok(Self {
            cursor,
            stored_entry: cursor.entry,
        })
    }

    pub fn catch_up(&mut self, notifier: &Notifier) -> Result<(), Problem> {
        while self.cursor.entry < notifier.store.newest_entry() {
            let page = notifier.store.audit(&AuditQuery {
                after: Some(self.cursor.entry),
                limit: Some(MAX_PAGE_SIZE),
                ..AuditQuery::default()
            })?;
            let Some(last) = page.entries.last() else {
                break;
            };
            let now_ms = notifier.clock.now_ms();
            let events: Vec<Event> = page
                .entries
                .iter()
                .filter(|entry| self.is_recent(entry, now_ms))
                .filter_map(|entry| event_of(entry, &notifier.node))
                .collect();
            let cursor = AuditCursor {
                entry: last.id,
                ..self.cursor
            };
            if !events.is_empty() || cursor.entry - self.stored_entry >= MAX_UNSTORED_ENTRIES {
                let deliveries = notifier.deliveries_of(&events)?;
                notifier.store.advance_audit_cursor(cursor, &deliveries)?;
                self.stored_entry = cursor.entry;
                notifier.wake_senders();
            }
            self.cursor = cursor;
        }
        Ok(())
    }

    /// A hub copies a node's whole log when it first meets the node, so a new copy may be old.
    fn is_recent(&self, entry: &Entry, now_ms: u64) -> bool {
        let is_old_copy = entry.origin.is_some() && entry.at_ms < self.cursor.since_ms;
        !is_old_copy && now_ms.saturating_sub(entry.at_ms) < MAX_AGE_MS
    }
}

fn kind_of(entry: &Entry) -> Option<EventKind> {
    match entry.kind {
        EntryKind::Operation | EntryKind::ModeChange | EntryKind::Recovery => {
            match entry.outcome? {
                Outcome::Applied => None,
                Outcome::Partial => Some(EventKind::OperationPartial),
                Outcome::RolledBack | Outcome::Refused => Some(EventKind::OperationFailed),
            }
        }
        // A layout can't be restored. Other refusals go to the caller, but here there is none.
        EntryKind::Refusal if entry.actor.channel == Channel::Boot => {
            Some(EventKind::OperationFailed)
        }
        EntryKind::OutsideChange => Some(EventKind::OutsideChange),
        EntryKind::Xid => Some(EventKind::Xid),
        EntryKind::Setting if entry.sets_cordon => Some(EventKind::Cordon),
        EntryKind::Lease if entry.granted_lease.is_some() => Some(EventKind::LeaseGranted),
        EntryKind::Lease if entry.booking_at_risk.is_some() => Some(EventKind::BookingAtRisk),
        EntryKind::Lease if entry.ended_queued_change.is_some() => match entry.problem {
            None => Some(EventKind::QueuedChangeApplied),
            Some(_) => Some(EventKind::QueuedChangeGivenUp),
        },
        _ => None,
    }
}

fn event_of(entry: &Entry, own_node: &str) -> Option<Event> {
    let kind = kind_of(entry)?;
    // An event has the same id and node whether its node or a hub sends it.
    let (node, entry_id, hash) = match &entry.origin {
        Some(origin) => (origin.node.as_str(), origin.id, &origin.hash),
        None => (own_node, entry.id, &entry.hash),
    };
    let id = format!("{hash:.ID_CHARS$}");
    let mut event = Event {
        gpus: entry.gpu.iter().cloned().collect(),
        actor: (kind != EventKind::OutsideChange).then(|| entry.actor.name.clone()),
        reason: entry.reason.clone(),
        audit_entry: Some(entry_id),
        operation: entry.operation.clone(),
        outcome: entry.outcome,
        code: entry.problem.as_ref().map(|problem| problem.code),
        ..Event::new(id, kind, entry.at_ms, node, message_of(entry, kind))
    };
    if let Some(lease) = &entry.granted_lease {
        event.user = Some(lease.user.clone());
        event.lease = Some(*lease.clone());
    }
    if let Some(booking) = &entry.booking_at_risk {
        event.user = Some(booking.user.clone());
        event.booking = Some(booking.id.clone());
    }
    if let Some(change) = &entry.ended_queued_change {
        event.user = Some(change.user.clone());
        event.queued_change = Some(change.id.clone());
        event.gpus.clone_from(&change.gpus);
    }
    Some(event)
}

fn message_of(entry: &Entry, kind: EventKind) -> String {
    let Entry { actor, summary, .. } = entry;
    let name = &actor.name;
    let mut sentences = vec![match (kind, &entry.operation) {
        (EventKind::OperationFailed, Some(_)) => {
            format!("An operation by {name} failed, and left the GPU as it was: {summary}.")
        }
        (EventKind::OperationPartial, _) => {
            format!("An operation by {name} was only partly applied: {summary}.")
        }
        (EventKind::Cordon, _) => format!("{summary}, by {name}."),
        _ => format!("{summary}."),
    }];
    if kind == EventKind::OutsideChange
        && let Some(shape) = entry.shape_after()
    {
        sentences.push(format!("It now has: {shape}."));
    }
    if let Some(problem) = &entry.problem {
        // The summary of an Xid already has its problem's message.
        if kind != EventKind::Xid {
            sentences.push(problem.message.clone());
        }
        sentences.push(problem.remedy.clone());
    }
    if let Some(reason) = &entry.reason {
        sentences.push(format!("Reason: {reason}"));
    }
    sentences.join(" ")
}
