//! The one way to start an operation. The API, the command line, lease requests, queued changes,
//! the Kubernetes agent and the restore after a reboot all come through [`Operations::start`].

mod tracker;

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{Actor, Operation, OperationId, Outcome, Plan, PlanId};
use migdeck_shared::{Code, GpuPlan, Problem, text};

pub use tracker::Tracker;

use super::executor::Executor;
use crate::clock::Clock;
use crate::store::Store;
use crate::{random, runtime};

/// Why an operation is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A person or a script has seen the plan and applies it. Only this may change a cordoned GPU.
    Review,
    /// A request for a lease needs instances on an on-demand GPU.
    LeaseRequest,
    QueuedChange,
    /// The goal of a `MigNode`, or the node's `nvidia.com/mig.config` label.
    Kubernetes,
    /// A reboot or a reload of the driver has emptied the GPU.
    Restore,
}

pub struct OperationRequest {
    /// A plan is applied at most once. Without an id it gets a new one.
    pub plan_id: Option<PlanId>,
    /// Ordered by GPU index.
    pub plans: Vec<GpuPlan>,
    pub actor: Actor,
    pub reason: Option<String>,
    pub trigger: Trigger,
}

/// Authorises, starts and tracks this process's operations, and waits for them at shutdown.
pub struct Operations {
    executor: Arc<Executor>,
    tracker: Arc<Tracker>,
    store: Arc<Store>,
    clock: Clock,
}

impl Operations {
    /// `tracker` must be the executor's observer.
    pub fn new(
        executor: Arc<Executor>,
        tracker: Arc<Tracker>,
        store: Arc<Store>,
        clock: Clock,
    ) -> Self {
        Self {
            executor,
            tracker,
            store,
            clock,
        }
    }

    /// Returns once the operation is refused or under way. It runs on a thread of its own, so it
    /// outlives the request that started it. A plan that has been applied gives its operation
    /// again.
    pub fn start(&self, request: OperationRequest) -> Result<Operation, Problem> {
        authorise(&request.actor, &request.plans, request.trigger)?;
        if request.trigger != Trigger::Review {
            self.executor.require_uncordoned(&request.plans)?;
        }
        let now_ms = self.clock.now_ms();
        let plan = Plan {
            id: match request.plan_id {
                Some(id) => id,
                None => PlanId(random::hex::<16>()?),
            },
            expires_at_ms: now_ms,
            gpus: request.plans,
        };
        let id = OperationId(random::hex::<8>()?);
        let mut operation = Operation::new(id, &plan, request.actor, request.reason, now_ms);
        if operation.gpus.is_empty() {
            operation.finish(now_ms);
        }

        let is_journalled = || Ok(self.store.operation_of_plan(&plan.id)?.is_some());
        if let Some(running) = self.tracker.register(&operation, is_journalled)? {
            let executor = self.executor.clone();
            runtime::spawn_blocking(move || {
                execute(&executor, operation, request.trigger);
                drop(running);
            })?;
        }
        self.of_plan(&plan.id)?.ok_or_else(no_such_operation)
    }

    /// Starts an operation, and returns when it has ended.
    pub fn run(&self, request: OperationRequest) -> Result<Operation, Problem> {
        let operation = self.start(request)?;
        match operation.outcome {
            Some(_) => Ok(operation),
            None => self.wait(&operation.id),
        }
    }

    /// Closes the operations that a crash left open, and returns them. Shutdown waits for this as
    /// it does for an operation.
    pub fn recover(&self, lock_timeout: Duration) -> Result<Vec<Operation>, Problem> {
        let _running = self.tracker.register_recovery()?;
        self.executor.recover(lock_timeout)
    }

    /// An operation of this process or any other.
    pub fn get(&self, id: &OperationId) -> Result<Operation, Problem> {
        match self.tracker.get(id) {
            Some(operation) => Ok(operation),
            None => self.store.operation(id)?.ok_or_else(no_such_operation),
        }
    }

    /// The operation that a plan has become, once that is refused or under way.
    pub fn of_plan(&self, id: &PlanId) -> Result<Option<Operation>, Problem> {
        match self.tracker.wait_until_checked(id) {
            Some(operation) => Ok(Some(operation)),
            None => self.store.operation_of_plan(id),
        }
    }

    /// If this process runs the operation, waits until it has ended.
    pub fn wait(&self, id: &OperationId) -> Result<Operation, Problem> {
        match self.tracker.wait_until_ended(id) {
            Some(operation) => Ok(operation),
            None => self.get(id),
        }
    }

    pub fn is_any_running(&self) -> bool {
        self.tracker.is_any_running()
    }

    pub fn is_stopping(&self) -> bool {
        self.tracker.is_stopping()
    }

    /// How many operations have ended with each outcome since this process started.
    pub fn ended_counts(&self) -> [(Outcome, u64); 4] {
        self.tracker.ended_counts()
    }

    /// Refuses new operations from now on, and returns when the running ones have ended.
    pub fn shut_down(&self) {
        self.tracker.shut_down();
    }
}

/// Fails unless the actor's role allows these plans.
pub fn authorise(actor: &Actor, plans: &[GpuPlan], trigger: Trigger) -> Result<(), Problem> {
    match trigger {
        // An admin has allowed this by marking the GPU as on-demand.
        Trigger::LeaseRequest => actor.role.may_lease()?,
        _ => actor.role.may_repartition()?,
    }
    if plans.iter().any(GpuPlan::changes_mode) {
        actor.role.may_change_mode()?;
    }
    Ok(())
}

/// Runs an operation inside a span, so that every log line about it carries its id.
fn execute(executor: &Executor, operation: Operation, trigger: Trigger) {
    let _span = tracing::error_span!("operation", id = %operation.id).entered();
    tracing::info!(
        ?trigger,
        user = text::escape_unsafe(&operation.actor.name),
        summary = operation.summary(),
        "Operation started"
    );
    executor.apply(operation);
}

fn no_such_operation() -> Problem {
    Problem::new(
        Code::NotFound,
        "There is no such operation.",
        "Use the id that was returned when the plan was applied.",
    )
}
