//! Reading the audit log and a GPU's timeline, and recording refusals.

use std::sync::Arc;

use migdeck_shared::api::{
    Actor, AuditPage, AuditQuery, Entry, EntryKind, GpuSelector, Redact, Timeline, TimelineQuery,
};
use migdeck_shared::{Code, GpuId, Problem, text};

use super::gpus;
use crate::clock::Clock;
use crate::error_chain;
use crate::node::sampler::LiveState;
use crate::store::Store;

const DEFAULT_TIMELINE_MS: u64 = 24 * 60 * 60 * 1000;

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
}

impl<'a> Attempt<'a> {
    pub fn new(actor: &'a Actor, what: &'a str) -> Self {
        Self {
            actor,
            what,
            gpu: None,
            reason: None,
        }
    }

    pub fn on(self, gpu: Option<&'a GpuId>) -> Self {
        Self { gpu, ..self }
    }

    pub fn with_reason(self, reason: Option<&'a str>) -> Self {
        Self { reason, ..self }
    }
}

impl AuditService {
    pub fn list(&self, actor: &Actor, query: &AuditQuery) -> Result<AuditPage, Problem> {
        Ok(self.store.audit(query)?.seen_by(actor.role))
    }

    pub fn timeline(&self, actor: &Actor, query: &TimelineQuery) -> Result<Timeline, Problem> {
        let snapshot = self.live.snapshot();
        let Some(gpu) = gpus::find(&snapshot, &GpuSelector::Uuid(query.gpu.clone())) else {
            return Err(Problem::new(
                Code::NotFound,
                format!("There is no GPU {:.80}.", query.gpu),
                "Name one of /api/v1/state by its index or its UUID.",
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
            problem: Some(problem.clone()),
            ..entry
        });
        problem
    }
}
