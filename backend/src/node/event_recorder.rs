//! Turns the sampler's pictures into events: holds that begin and end, Xid errors, GPUs that can't be read.

use std::collections::HashMap;

use migdeck_shared::api::{Event, Snapshot, Span};
use migdeck_shared::{Hold, HoldAt, Problem, Process};

use crate::json;
use crate::store::{SIGN_OF_LIFE_MS, Store, WHOLE_NODE};

const PRUNING_MS: u64 = 10 * 60 * 1000;

pub struct EventRecorder {
    retention_ms: u64,
    /// What the last picture had, by GPU and identity, with the id of its event if that has yet to end.
    known: HashMap<(String, String), Option<i64>>,
    written_at_ms: Option<u64>,
    seen_at_ms: u64,
    pruned_at_ms: u64,
}

impl EventRecorder {
    pub fn new(retention_ms: u64) -> Self {
        Self {
            retention_ms,
            known: HashMap::new(),
            written_at_ms: None,
            seen_at_ms: 0,
            pruned_at_ms: 0,
        }
    }

    /// What can't be written now is written with the next picture, if it still holds.
    pub fn record(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        now_ms: u64,
    ) -> Result<(), Problem> {
        if snapshot.now_ms == self.seen_at_ms {
            return Ok(());
        }
        self.seen_at_ms = snapshot.now_ms;
        if self.written_at_ms.is_none() {
            store.begin_watch(now_ms)?;
            self.written_at_ms = Some(now_ms);
        }
        let present: HashMap<_, _> = events(snapshot)
            .map(|(gpu, event)| ((gpu.to_owned(), identity(&event)), event))
            .collect();
        let ended: Vec<i64> = self
            .known
            .iter()
            .filter(|(key, _)| !present.contains_key(key))
            .filter_map(|(_, id)| *id)
            .collect();
        let new: Vec<_> = present
            .iter()
            .filter(|(key, _)| !self.known.contains_key(key))
            .collect();
        let span = |event: &Event| match event {
            Event::Xid(xid) => Span {
                from_ms: xid.at_ms,
                until_ms: Some(xid.at_ms),
                event: event.clone(),
            },
            _ => Span {
                from_ms: now_ms,
                until_ms: None,
                event: event.clone(),
            },
        };
        let begun: Vec<_> = new
            .iter()
            .map(|((gpu, _), event)| (gpu.clone(), span(event)))
            .collect();
        if !(begun.is_empty() && ended.is_empty())
            || self
                .written_at_ms
                .is_some_and(|at| now_ms.abs_diff(at) >= SIGN_OF_LIFE_MS)
        {
            let ids = store.record_events(&begun, &ended, now_ms)?;
            let lasting = begun
                .iter()
                .zip(ids)
                .map(|((_, span), id)| span.until_ms.is_none().then_some(id));
            self.known
                .extend(new.iter().map(|(key, _)| (*key).clone()).zip(lasting));
            self.written_at_ms = Some(now_ms);
        }
        self.known.retain(|key, _| present.contains_key(key));
        if now_ms.abs_diff(self.pruned_at_ms) >= PRUNING_MS {
            store.prune_events(now_ms.saturating_sub(self.retention_ms))?;
            self.pruned_at_ms = now_ms;
        }
        Ok(())
    }

    /// Marks the downtime that follows as no crash.
    pub fn stop(&self, store: &Store, now_ms: u64) -> Result<(), Problem> {
        self.written_at_ms
            .map_or(Ok(()), |_| store.end_watch(now_ms))
    }
}

fn events(snapshot: &Snapshot) -> impl Iterator<Item = (&str, Event)> {
    let unread = |problem: &Problem| Event::Unread {
        cause: problem.message.clone(),
    };
    let of_node = snapshot
        .nodes
        .iter()
        .filter(|node| node.gpus.is_empty())
        .filter_map(|node| node.problems.first());
    let of_gpus = snapshot.gpus().flat_map(move |gpu| {
        let (holds, xids) = (
            gpu.all_holds().into_iter().map(Event::Hold),
            gpu.xids.iter().cloned().map(Event::Xid),
        );
        holds
            .chain(xids)
            .chain(gpu.problem.iter().map(unread))
            .map(|event| (gpu.id.uuid.as_str(), event))
    });
    of_node
        .map(move |problem| (WHOLE_NODE, unread(problem)))
        .chain(of_gpus)
}

/// A process stays the same one while its memory and its title change.
fn identity(event: &Event) -> String {
    match event {
        Event::Hold(HoldAt {
            place,
            compute,
            hold: Hold::Process(Process { pid, .. }),
        }) => json::line(&(place, compute, pid)),
        other => json::line(other),
    }
}
