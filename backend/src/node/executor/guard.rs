//! What has a say before an operation, or work to do around it.

use std::any::Any;
use std::cell::RefCell;

use migdeck_shared::api::{Operation, Stage};
use migdeck_shared::{Gpu, GpuPlan, Problem, Step, text};

use super::Executor;
use crate::clock::now_ms;
use crate::host::Host;
use crate::node::holds::HoldResolver;
use crate::store::JournalRecord;

/// What a guard has to work with around an operation.
pub struct GuardContext<'a> {
    pub resolver: &'a HoldResolver,
    /// All of the node's, as last read.
    pub gpus: &'a dyn Fn() -> Vec<Gpu>,
    /// Puts a stage in the journal before it begins.
    pub begin: &'a dyn Fn(&str) -> Result<(), Problem>,
}

pub trait Guard: Send + Sync {
    /// What whoever reviews the plans should know.
    fn warning(&self, _plans: &[GpuPlan], _gpus: &[Gpu]) -> Option<String> {
        None
    }

    /// Asked when a plan is made, and again when it is applied. `gpus` are all of the node's, as they are now.
    fn consent(&self, _: &Host, _plans: &[GpuPlan], _gpus: &[Gpu]) -> Result<(), Problem> {
        Ok(())
    }

    /// Kept from `before` until `after` has ended.
    fn turn(&self, _: &Host) -> Result<Box<dyn Any>, Problem> {
        Ok(Box::new(()))
    }

    /// Once the operation is in the journal. An error refuses it.
    fn before(&self, _: &GuardContext<'_>, _: &Operation) -> Result<(), Problem> {
        Ok(())
    }

    /// Follows `before` whatever came of it, also when an operation is closed after a crash.
    fn after(&self, _: &GuardContext<'_>, _: &Operation) -> Vec<Problem> {
        Vec::new()
    }
}

impl Executor {
    /// Asks every guard, if the plans would alter any device.
    pub fn guard(&self, plans: &[GpuPlan]) -> Result<(), Problem> {
        if plans
            .iter()
            .flat_map(|plan| &plan.steps)
            .all(|step| matches!(step, Step::CancelPendingMode { .. }))
        {
            return Ok(());
        }
        self.guards
            .iter()
            .try_for_each(|guard| guard.consent(self.host(), plans, &self.observer.gpus()))
    }

    pub(super) fn guards_turns(&self) -> Result<Vec<Box<dyn Any>>, Problem> {
        self.guards
            .iter()
            .map(|guard| guard.turn(self.host()))
            .collect()
    }

    pub fn warnings(&self, plans: &[GpuPlan]) -> Vec<String> {
        self.guards
            .iter()
            .filter_map(|guard| guard.warning(plans, &self.observer.gpus()))
            .collect()
    }

    pub(super) fn guards_before(&self, intent: &mut JournalRecord) -> Result<(), Problem> {
        self.around(intent, true, |around, operation| {
            self.guards
                .iter()
                .try_for_each(|guard| guard.before(around, operation))
        })
    }

    /// Until its outcomes are on record, the journal and the witness have the operation as open.
    fn around<T>(
        &self,
        intent: &mut JournalRecord,
        is_watched: bool,
        work: impl FnOnce(&GuardContext<'_>, &Operation) -> T,
    ) -> T {
        let mut open = intent.clone();
        (open.operation.outcome, open.operation.finished_at_ms) = (None, None);
        open.operation
            .gpus
            .iter_mut()
            .filter(|gpu| gpu.entry.is_none())
            .for_each(|gpu| gpu.outcome = None);
        let open = RefCell::new(open);
        let begin = |name: &str| {
            let mut open = open.borrow_mut();
            open.operation.gpus.last_mut().into_iter().for_each(|last| {
                last.stages.push(Stage {
                    name: name.into(),
                    began_at_ms: now_ms(),
                })
            });
            if is_watched {
                self.observer.progressed(&open.operation);
            }
            self.store.write_journal(&open)
        };
        let result = work(
            &GuardContext {
                resolver: &self.resolver,
                gpus: &|| self.observer.gpus(),
                begin: &begin,
            },
            &intent.operation,
        );
        intent
            .operation
            .gpus
            .iter_mut()
            .zip(open.into_inner().operation.gpus)
            .for_each(|(own, noted)| own.stages = noted.stages);
        result
    }

    /// It comes before the last outcome is written, so that after a crash in between it is done again.
    pub(super) fn guards_after(&self, intent: &mut JournalRecord, is_watched: bool) {
        intent.operation.finish(now_ms());
        let problems: Vec<Problem> = self.around(intent, is_watched, |around, operation| {
            self.guards
                .iter()
                .rev()
                .flat_map(|guard| guard.after(around, operation))
                .collect()
        });
        problems
            .iter()
            .for_each(|problem| tracing::warn!("{}", text::plain(&problem.to_string())));
        if let Some(last) = intent
            .operation
            .gpus
            .iter_mut()
            .rfind(|gpu| gpu.entry.is_none())
        {
            last.afterwards = problems;
        }
    }
}
