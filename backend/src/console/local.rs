//! The console in this process.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{
    Actor, ApplyRequest, AuditPage, AuditQuery, Entry, EntryKind, GpuRequest, MAX_REASON_CHARS, Operation, OperationId,
    Outcome, Plan, PlanId, PlanRequest, Redact, Snapshot,
};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Problem, planner, text};
use parking_lot::{Condvar, Mutex};

use super::Console;
use super::plans::{PLAN_LIFE_MS, Plans};
use crate::clock::now_ms;
use crate::driver::Driver;
use crate::executor::{self, Executor, Witness};
use crate::holds::Surveyor;
use crate::random;
use crate::sampler::Sampler;
use crate::store::Store;

/// What all the actors in a process share.
pub struct Engine {
    pub executor: Executor,
    pub store: Arc<Store>,
    live: Arc<Live>,
}

/// Passes on what the executor reports.
struct Live {
    sampler: Sampler,
    plans: Mutex<Plans>,
    progressed: Condvar,
}

impl Witness for Live {
    fn stand_aside(&self, gpu: Option<&str>) -> Box<dyn Any> {
        Box::new(self.sampler.stand_aside(gpu))
    }

    fn saw(&self, gpu: &Gpu) {
        self.sampler.show_gpu(gpu);
    }

    fn progressed(&self, operation: &Operation) {
        self.sampler.show_operation(operation);
        self.plans.lock().put(operation, true);
        self.progressed.notify_all();
    }
}

impl Engine {
    /// `build` names the page that this process serves.
    pub fn new(driver: Arc<dyn Driver>, surveyor: Surveyor, store: Arc<Store>, build: &str) -> Arc<Self> {
        let surveyor = Arc::new(surveyor);
        let sampler = Sampler::new(driver.clone(), surveyor.clone(), store.clone(), build.to_owned());
        let live = Arc::new(Live { sampler, plans: Mutex::default(), progressed: Condvar::new() });
        Arc::new(Self { executor: Executor::new(driver, surveyor, store.clone(), live.clone()), store, live })
    }

    pub fn sampler(&self) -> &Sampler {
        &self.live.sampler
    }

    pub fn console(self: &Arc<Self>, actor: Actor) -> Local {
        Local { engine: self.clone(), actor }
    }

    /// What has to be done by the by: writing late outcomes, and closing what a crash left open.
    pub fn keep_up(&self, read_only: bool) -> Result<(), Problem> {
        self.store.refresh_newest_entry()?;
        self.executor.record_late()?;
        if !read_only {
            self.executor.recover(Duration::ZERO)?;
        }
        Ok(())
    }

    pub fn is_applying(&self) -> bool {
        self.live.plans.lock().any_running()
    }

    /// Takes no more operations, and returns when those that run have ended.
    pub fn drain(&self) {
        let mut plans = self.live.plans.lock();
        plans.closed = true;
        if plans.any_running() {
            tracing::info!("Waiting for a running operation to end");
        }
        self.live.progressed.wait_while(&mut plans, |plans| plans.any_running());
    }
}

pub struct Local {
    engine: Arc<Engine>,
    actor: Actor,
}

impl Local {
    /// The operation, once it has ended.
    pub fn wait(&self, id: &OperationId) -> Result<Operation, Problem> {
        let live = &self.engine.live;
        live.progressed.wait_while(&mut live.plans.lock(), |plans| {
            plans.operation(id).is_some_and(|operation| operation.outcome.is_none())
        });
        self.operation(id)
    }

    fn select(snapshot: &Snapshot, request: &GpuRequest) -> Result<GpuId, Problem> {
        let names = || text::list(snapshot.nodes.iter().map(|node| &node.name), "and");
        let node = snapshot.nodes.iter().find(|node| request.node.as_ref().is_none_or(|name| *name == node.name));
        let node = node.ok_or_else(|| {
            Problem::new(Code::NotFound, "There is no such node.", format!("This daemon has {}.", names()))
        })?;
        let Some(gpu) = node.gpus.iter().find(|gpu| request.gpu.selects(gpu.id.index, &gpu.id.uuid)) else {
            let has = format!(
                "This node has {}. Name one by its index or its UUID.",
                text::gpus(node.gpus.iter().map(|gpu| gpu.id.index))
            );
            let why_none = node.problems.first().filter(|_| node.gpus.is_empty()).cloned();
            return Err(why_none
                .unwrap_or_else(|| Problem::new(Code::NotFound, format!("There is no GPU {}.", request.gpu), has)));
        };
        // A GPU that hangs would hang the planning too.
        gpu.problem
            .as_ref()
            .filter(|problem| matches!(problem.code, Code::Timeout | Code::GpuLost))
            .map_or(Ok(gpu.id.clone()), |problem| Err(problem.clone().about(&gpu.id)))
    }

    fn plan_gpu(&self, gpu: &Gpu, request: &GpuRequest) -> Result<GpuPlan, Problem> {
        if request.revision.as_ref().is_some_and(|revision| *revision != gpu.revision) {
            return Err(executor::stale());
        }
        let plan = planner::plan(gpu, &request.target())?;
        self.may_apply([&plan]).map(|()| plan)
    }

    fn may_apply<'a>(&self, plans: impl IntoIterator<Item = &'a GpuPlan>) -> Result<(), Problem> {
        self.actor.role.may_repartition()?;
        if plans.into_iter().any(GpuPlan::changes_mode) { self.actor.role.may_change_mode() } else { Ok(()) }
    }

    /// Puts a refusal on record, and hands it on even if that fails.
    fn refuse(&self, what: &str, gpu: Option<&GpuId>, reason: Option<String>, problem: Problem) -> Problem {
        let summary = gpu.map_or_else(|| format!("{what} was refused"), |gpu| format!("{what} for {gpu} was refused"));
        let entry = Entry {
            reason,
            gpu: gpu.cloned(),
            outcome: Some(Outcome::Refused),
            problem: Some(problem.clone()),
            ..Entry::new(now_ms(), EntryKind::Refusal, self.actor.clone(), summary)
        };
        if let Err(unrecorded) = self.engine.store.append(&entry) {
            tracing::error!("A refusal is not on record. {unrecorded}");
        }
        problem
    }

    /// Starts the plan's operation, unless it has one already.
    fn start(&self, id: &PlanId, reason: Option<String>) -> Result<Option<Operation>, Problem> {
        let mut plans = self.engine.live.plans.lock();
        if plans.of_plan(id).is_some() {
            return Ok(None);
        }
        if let Some(operation) = self.engine.store.operation_of_plan(id)? {
            return Ok(Some(operation));
        }
        if plans.closed {
            return Err(Problem::new(Code::Unreachable, "The daemon is stopping.", "Plan again when it is back."));
        }
        let plan = plans.get(id, now_ms())?;
        self.may_apply(&plan.gpus)?;
        let mut operation = Operation {
            id: OperationId(random::hex::<8>()?),
            plan: id.clone(),
            actor: self.actor.clone(),
            reason,
            started_at_ms: now_ms(),
            finished_at_ms: None,
            outcome: None,
            gpus: plan.gpus.iter().filter(|gpu| !gpu.steps.is_empty()).cloned().map(Into::into).collect(),
        };
        if operation.gpus.is_empty() {
            operation.finish(now_ms());
        } else {
            // An operation outlives the request that started it.
            let (engine, operation) = (self.engine.clone(), operation.clone());
            std::thread::Builder::new().spawn(move || engine.executor.apply(operation)).map_err(Problem::internal)?;
        }
        plans.put(&operation, operation.outcome.is_some());
        Ok(None)
    }
}

impl Console for Local {
    fn state(&self) -> Result<Snapshot, Problem> {
        Ok(self.engine.sampler().snapshot().seen_by(self.actor.role))
    }

    fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem> {
        let reason = tidy(request.reason.as_deref())?;
        let refuse = |gpu: Option<&GpuId>, problem: Problem| {
            if request.dry_run { problem } else { self.refuse("A goal", gpu, reason.clone(), problem) }
        };
        self.actor.role.may_repartition().map_err(|problem| refuse(None, problem))?;
        let snapshot = self.engine.sampler().snapshot();
        let mut asked: Vec<(GpuId, &GpuRequest)> = Vec::new();
        for request in &request.gpus {
            let id = Self::select(&snapshot, request).map_err(|problem| refuse(None, problem))?;
            if asked.iter().any(|(other, _)| *other == id) {
                return Err(Problem::bad_request(format!("The request names {id} twice."), "Give each GPU one goal."));
            }
            asked.push((id, request));
        }
        asked.sort_by_key(|(id, _)| id.index);

        let gpus = self
            .engine
            .executor
            .read(&asked.iter().map(|(id, _)| id).collect::<Vec<_>>())
            .map_err(|problem| refuse(None, problem))?;
        let planned = gpus.iter().zip(&asked).map(|(gpu, (id, request))| {
            self.plan_gpu(gpu, request).map_err(|problem| refuse(Some(id), problem.about(id)))
        });
        let plan = Plan {
            id: PlanId(random::hex::<16>()?),
            expires_at_ms: now_ms() + PLAN_LIFE_MS,
            gpus: planned.collect::<Result<_, _>>()?,
        };
        if !request.dry_run {
            self.engine.live.plans.lock().keep(plan.clone());
        }
        Ok(plan)
    }

    fn apply(&self, plan: &PlanId, request: &ApplyRequest) -> Result<Operation, Problem> {
        let reason = tidy(request.reason.as_deref())?;
        let started = self.actor.role.may_repartition().and_then(|()| self.start(plan, reason.clone()));
        if let Some(earlier) = started.map_err(|problem| self.refuse("A plan", None, reason, problem))? {
            return Ok(earlier);
        }
        let live = &self.engine.live;
        let mut plans = live.plans.lock();
        live.progressed.wait_while(&mut plans, |plans| plans.of_plan(plan).is_some_and(|(_, is_decided)| !is_decided));
        let known = plans.of_plan(plan).map(|(operation, _)| operation.clone());
        drop(plans);
        known.map_or_else(|| self.engine.store.operation_of_plan(plan)?.ok_or_else(no_operation), Ok)
    }

    fn operation(&self, id: &OperationId) -> Result<Operation, Problem> {
        let known = self.engine.live.plans.lock().operation(id).cloned();
        Ok(known
            .map_or_else(|| self.engine.store.operation(id)?.ok_or_else(no_operation), Ok)?
            .seen_by(self.actor.role))
    }

    fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem> {
        Ok(self.engine.store.audit(query)?.seen_by(self.actor.role))
    }
}

fn no_operation() -> Problem {
    Problem::new(Code::NotFound, "There is no such operation.", "Use the id that applying the plan gave.")
}

fn tidy(reason: Option<&str>) -> Result<Option<String>, Problem> {
    match reason.map(str::trim).filter(|reason| !reason.is_empty()) {
        Some(reason) if reason.chars().count() > MAX_REASON_CHARS => {
            Err(Problem::bad_request("The reason is too long.", format!("Keep it to {MAX_REASON_CHARS} characters.")))
        }
        reason => Ok(reason.map(str::to_owned)),
    }
}
