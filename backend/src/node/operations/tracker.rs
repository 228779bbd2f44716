//! The operations that are running in this process or have just ended, and waiting for them.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use migdeck_shared::api::{Operation, OperationId, Outcome, PlanId};
use migdeck_shared::{Code, Gpu, GpuUuid, Problem};
use parking_lot::{Condvar, Mutex};

use crate::node::executor::OperationObserver;
use crate::node::sampler::Sampler;

/// Older ones are looked up in the store.
const MAX_ENDED: usize = 32;

/// Hears the executor's progress, and passes it on to the sampler and to whoever waits.
pub struct Tracker {
    sampler: Arc<Sampler>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The one that changed last is at the back.
    operations: VecDeque<Tracked>,
    /// How many [`Running`] guards exist.
    running: usize,
    ended_counts: HashMap<Outcome, u64>,
    is_stopping: bool,
}

struct Tracked {
    operation: Operation,
    /// False until the executor has either refused the operation or put it in the journal.
    is_checked: bool,
}

/// Shutdown waits until this is dropped.
pub(super) struct Running {
    tracker: Arc<Tracker>,
    /// `None` for a recovery.
    operation: Option<OperationId>,
}

impl Tracker {
    pub fn new(sampler: Arc<Sampler>) -> Self {
        Self {
            sampler,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Returns `None` if there is nothing to run: the plan has an operation already, here or in the
    /// journal, or it has no steps.
    pub(super) fn register(
        self: &Arc<Self>,
        operation: &Operation,
        is_journalled: impl FnOnce() -> Result<bool, Problem>,
    ) -> Result<Option<Running>, Problem> {
        let mut state = self.state.lock();
        if state.of_plan(&operation.plan).is_some() || is_journalled()? {
            return Ok(None);
        }
        state.require_not_stopping()?;
        let has_ended = operation.outcome.is_some();
        state.put(operation, has_ended);
        if has_ended {
            return Ok(None);
        }
        state.running += 1;
        Ok(Some(Running {
            tracker: self.clone(),
            operation: Some(operation.id.clone()),
        }))
    }

    pub(super) fn register_recovery(self: &Arc<Self>) -> Result<Running, Problem> {
        let mut state = self.state.lock();
        state.require_not_stopping()?;
        state.running += 1;
        Ok(Running {
            tracker: self.clone(),
            operation: None,
        })
    }

    pub(super) fn get(&self, id: &OperationId) -> Option<Operation> {
        self.state.lock().get(id).cloned()
    }

    pub(super) fn wait_until_checked(&self, plan: &PlanId) -> Option<Operation> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            state
                .of_plan(plan)
                .is_some_and(|tracked| !tracked.is_checked)
        });
        state.of_plan(plan).map(|tracked| tracked.operation.clone())
    }

    pub(super) fn wait_until_ended(&self, id: &OperationId) -> Option<Operation> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            state
                .get(id)
                .is_some_and(|operation| operation.outcome.is_none())
        });
        state.get(id).cloned()
    }

    pub(super) fn is_any_running(&self) -> bool {
        self.state.lock().is_any_running()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }

    pub(super) fn ended_counts(&self) -> [(Outcome, u64); 4] {
        let state = self.state.lock();
        Outcome::ALL.map(|outcome| {
            (
                outcome,
                state.ended_counts.get(&outcome).copied().unwrap_or(0),
            )
        })
    }

    pub(super) fn shut_down(&self) {
        let mut state = self.state.lock();
        state.is_stopping = true;
        if state.is_any_running() {
            tracing::info!("Waiting for a running operation to end");
        }
        self.changed
            .wait_while(&mut state, |state| state.running > 0);
    }
}

impl OperationObserver for Tracker {
    fn suspend_sampling(&self, gpu: Option<&GpuUuid>) -> Box<dyn Any> {
        Box::new(self.sampler.suspend(gpu))
    }

    fn sampled_gpus(&self) -> Vec<Gpu> {
        self.sampler.latest_gpus()
    }

    fn on_gpu_read(&self, gpu: &Gpu) {
        self.sampler.show_gpu(gpu);
    }

    fn on_progress(&self, operation: &Operation) {
        self.sampler.show_operation(operation);
        let mut state = self.state.lock();
        if let Some(outcome) = operation.outcome {
            *state.ended_counts.entry(outcome).or_default() += 1;
        }
        state.put(operation, true);
        self.changed.notify_all();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = self.tracker.state.lock();
        state.running -= 1;
        // After a panic the operation has no outcome. Nobody may wait for one: recovery closes it.
        state.operations.retain(|Tracked { operation, .. }| {
            operation.outcome.is_some() || Some(&operation.id) != self.operation.as_ref()
        });
        self.tracker.changed.notify_all();
    }
}

impl State {
    fn get(&self, id: &OperationId) -> Option<&Operation> {
        let mut operations = self.operations.iter().map(|tracked| &tracked.operation);
        operations.find(|operation| operation.id == *id)
    }

    fn of_plan(&self, id: &PlanId) -> Option<&Tracked> {
        self.operations
            .iter()
            .find(|tracked| tracked.operation.plan == *id)
    }

    fn is_any_running(&self) -> bool {
        self.operations
            .iter()
            .any(|tracked| tracked.operation.outcome.is_none())
    }

    fn put(&mut self, operation: &Operation, is_checked: bool) {
        self.operations
            .retain(|tracked| tracked.operation.id != operation.id);
        self.operations.push_back(Tracked {
            operation: operation.clone(),
            is_checked,
        });

        let has_ended = |tracked: &Tracked| tracked.operation.outcome.is_some();
        let ended = self
            .operations
            .iter()
            .filter(|tracked| has_ended(tracked))
            .count();
        if ended > MAX_ENDED
            && let Some(oldest) = self.operations.iter().position(has_ended)
        {
            self.operations.remove(oldest);
        }
    }

    fn require_not_stopping(&self) -> Result<(), Problem> {
        if self.is_stopping {
            return Err(Problem::new(
                Code::Unreachable,
                "The daemon is stopping.",
                "Try again after it has restarted.",
            ));
        }
        Ok(())
    }
}
