//! Reading the audit log and a GPU's timeline, and recording refusals.

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{
    Actor, AuditPage, AuditQuery, Entry, EntryKind, GpuSelector, Redact, Timeline, TimelineQuery,
};
use migdeck_shared::{Code, GpuId, Problem, names, text};

use super::gpus;
use crate::clock::Clock;
use crate::error_chain;
use crate::node::sampler::LiveState;
use crate::store::Store;

const DEFAULT_TIMELINE_MS: u64 = 24 * 60 * 60 * 1000;

/// How long a search waits for the index after an upgrade. That is enough for a small log.
const INDEX_UPGRADE_WAIT: Duration = Duration::from_secs(1);
const MAX_REQUESTED_CHARS: usize = 500;

pub struct AuditService {
    pub store: Arc<Store>,
    pub live: Arc<dyn LiveState>,
    pub clock: Clock,
}

/// Something that an actor has asked for, as its refusal would be recorded.
pub struct Attempt<'a> {
    pub actor: &'a Actor,
    /// The subject of "… was refused", such as "A plan".
    pub what: &'a str,
    pub gpu: Option<&'a GpuId>,
    /// The reason that the actor gave.
    pub reason: Option<&'a str>,
    /// The mode or the instances that the actor asked for.
    pub requested: Option<String>,
}

impl<'a> Attempt<'a> {
    pub fn new(actor: &'a Actor, what: &'a str) -> Self {
        Self {
            actor,
            what,
            gpu: None,
            reason: None,
            requested: None,
        }
    }

    pub fn on(self, gpu: Option<&'a GpuId>) -> Self {
        Self { gpu, ..self }
    }

    pub fn with_reason(self, reason: Option<&'a str>) -> Self {
        Self { reason, ..self }
    }

    pub fn requesting(self, requested: Option<String>) -> Self {
        Self { requested, ..self }
    }
}

impl AuditService {
    pub fn list(&self, actor: &Actor, query: &AuditQuery) -> Result<AuditPage, Problem> {
        if query.text.is_some()
            && let Err(problem) = self.store.upgrade_search_index(INDEX_UPGRADE_WAIT)
        {
            // The search still works, and its answer says that it may be incomplete.
            tracing::debug!(
                error = error_chain::describe(&problem),
                "The search index was not updated"
            );
        }
        let query = AuditQuery {
            gpu: query.gpu.as_deref().map(|gpus| self.as_recorded(gpus)),
            ..query.clone()
        };
        Ok(self
            .store
            .search_audit(&query, actor.role)?
            .seen_by(actor.role))
    }

    /// Entries record only a GPU's index and UUID, and the GPU may have gone since. Any other name,
    /// such as a PCI bus id or a range, is replaced by the UUIDs that it stands for now.
    fn as_recorded(&self, gpus: &str) -> String {
        let mut recorded = Vec::new();
        for name in gpus.split(',').map(str::trim) {
            if name.parse::<u32>().is_ok() || name.starts_with("GPU-") || names::is_all(name) {
                recorded.push(name.to_owned());
                continue;
            }
            let snapshot = self.live.snapshot();
            let mut nodes = snapshot.nodes.iter();
            match nodes.find_map(|node| names::find_gpus(&node.gpus, name).ok()) {
                Some(found) => recorded.extend(found.iter().map(|gpu| gpu.id.uuid.to_string())),
                None => recorded.push(name.to_owned()),
            }
        }
        recorded.join(",")
    }

    pub fn timeline(&self, actor: &Actor, query: &TimelineQuery) -> Result<Timeline, Problem> {
        let snapshot = self.live.snapshot();
        let Some(gpu) = gpus::find(&snapshot, &GpuSelector::Uuid(query.gpu.clone())) else {
            return Err(Problem::new(
                Code::NotFound,
                format!("There is no GPU {:.80}.", query.gpu),
                "Give the index or the UUID of one of this machine's GPUs.",
            ));
        };
        let to_ms = query.to_ms.unwrap_or(u64::MAX).min(self.clock.now_ms());
        let default_from_ms = to_ms.saturating_sub(DEFAULT_TIMELINE_MS);
        let from_ms = query.from_ms.unwrap_or(default_from_ms).min(to_ms);
        Ok(self
            .store
            .timeline(gpu, from_ms, to_ms)?
            .seen_by(actor.role))
    }

    /// Records a refusal, and returns its problem even if the record can't be written.
    pub fn refuse(&self, attempt: Attempt<'_>, problem: Problem) -> Problem {
        let Attempt {
            actor,
            what,
            gpu,
            reason,
            requested,
        } = attempt;
        let summary = match gpu {
            Some(gpu) => format!("{what} for {gpu} was refused"),
            None => format!("{what} was refused"),
        };
        // The audit entry is logged too, but without the causes, and not at all during a flood.
        tracing::debug!(
            user = text::escape_unsafe(&actor.name),
            code = ?problem.code,
            error = error_chain::describe(&problem),
            "{}",
            text::escape_unsafe(&summary)
        );
        let mut entry = Entry::new(
            self.clock.now_ms(),
            EntryKind::Refusal,
            actor.clone(),
            summary,
        );
        let frame = self.live.latest();
        if let Some(sampled) = frame
            .snapshot
            .gpus()
            .find(|sampled| Some(&sampled.id) == gpu)
        {
            entry = entry.about(sampled);
        }
        self.store.append_refusal(Entry {
            reason: reason.map(str::to_owned),
            gpu: gpu.cloned(),
            requested: requested.map(|text| format!("{text:.MAX_REQUESTED_CHARS$}")),
            problem: Some(problem.clone()),
            ..entry
        });
        problem
    }
}
