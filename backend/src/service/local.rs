//! The console in this process.

use std::sync::Arc;

use migdeck_shared::api::{
    Action, Actor, ApplyRequest, AuditPage, AuditQuery, Entry, EntryKind, GpuRequest, GpuSelector,
    MAX_REASON_CHARS, Operation, OperationId, Plan, PlanId, PlanRequest, Redact, Snapshot,
    Timeline, TimelineQuery,
};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Problem, Step, planner, text};

use super::plans::PLAN_LIFE_MS;
use super::{Engine, Service};
use crate::clock::now_ms;
use crate::host::Freshness;
use crate::node::driver::{Card, DriverError};
use crate::node::executor;
use crate::node::holds::Clients;
use crate::random;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub struct LocalService {
    pub(super) engine: Arc<Engine>,
    pub(super) actor: Actor,
}

impl LocalService {
    /// The operation, once it has ended.
    pub fn wait(&self, id: &OperationId) -> Result<Operation, Problem> {
        let live = &self.engine.live;
        live.progressed.wait_while(&mut live.plans.lock(), |plans| {
            plans
                .operation(id)
                .is_some_and(|operation| operation.outcome.is_none())
        });
        self.operation(id)
    }

    pub(super) fn select(
        snapshot: &Snapshot,
        node: Option<&str>,
        wanted: &GpuSelector,
    ) -> Result<GpuId, Problem> {
        let names = || text::list(snapshot.nodes.iter().map(|node| &node.name), "and");
        let node = snapshot
            .nodes
            .iter()
            .find(|found| node.is_none_or(|name| name == found.name));
        let node = node.ok_or_else(|| {
            Problem::new(
                Code::NotFound,
                "There is no such node.",
                format!("This daemon has {}.", names()),
            )
        })?;
        let Some(gpu) = node
            .gpus
            .iter()
            .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid))
        else {
            let has = format!(
                "This node has {}. Name one by its index or its UUID.",
                text::gpus(node.gpus.iter().map(|gpu| gpu.id.index))
            );
            let why_none = node
                .problems
                .first()
                .filter(|_| node.gpus.is_empty())
                .cloned();
            return Err(why_none.unwrap_or_else(|| {
                Problem::new(
                    Code::NotFound,
                    format!("There is no GPU {:.80}.", wanted.to_string()),
                    has,
                )
            }));
        };
        // A GPU that hangs would hang the planning too.
        gpu.problem
            .as_ref()
            .filter(|problem| matches!(problem.code, Code::Timeout | Code::GpuLost))
            .map_or(Ok(gpu.id.clone()), |problem| {
                Err(problem.clone().about(&gpu.id))
            })
    }

    fn plan_gpu(
        &self,
        (card, gpu): &(Card, Gpu),
        request: &GpuRequest,
    ) -> Result<GpuPlan, Problem> {
        if request
            .revision
            .as_ref()
            .is_some_and(|revision| *revision != gpu.revision)
        {
            return Err(executor::stale());
        }
        let mut plan = planner::plan(gpu, &request.target())?;
        let host = self.engine.executor.host();
        let clients = Clients { host, card, gpu };
        let mut obstacles = Vec::from_iter(clients.subscribed_to(&plan.steps));
        if plan
            .steps
            .iter()
            .any(|step| matches!(step, Step::SetMode { .. }))
        {
            obstacles.extend(clients.expected_to_block_mode());
        }
        if plan.changes_mode() && !host.may_change_mode() {
            obstacles.push(DriverError::no_privilege_for_mode());
        }
        plan.warnings.extend(
            obstacles
                .into_iter()
                .map(|problem| problem.about(&gpu.id).to_string()),
        );
        if !plan.steps.is_empty() {
            plan.warnings.extend(
                gpu.cordon_notice()
                    .map(|notice| notice.about(&gpu.id).message),
            );
            plan.warnings.extend(
                host.other_managers(Freshness::Recent)
                    .iter()
                    .map(Problem::to_string),
            );
        }
        self.may_apply([&plan]).map(|()| plan)
    }

    fn may_apply<'a>(&self, plans: impl IntoIterator<Item = &'a GpuPlan>) -> Result<(), Problem> {
        self.actor.role.may_repartition()?;
        if plans.into_iter().any(GpuPlan::changes_mode) {
            self.actor.role.may_change_mode()
        } else {
            Ok(())
        }
    }

    /// Puts a refusal on record, and hands it on even if that fails.
    pub fn refuse(
        &self,
        what: &str,
        gpu: Option<&GpuId>,
        reason: Option<String>,
        problem: Problem,
    ) -> Problem {
        let summary = gpu.map_or_else(
            || format!("{what} was refused"),
            |gpu| format!("{what} for {gpu} was refused"),
        );
        let mut entry = Entry::new(now_ms(), EntryKind::Refusal, self.actor.clone(), summary);
        if let Some(sampled) = self
            .engine
            .sampler()
            .latest()
            .snapshot
            .gpus()
            .find(|sampled| Some(&sampled.id) == gpu)
        {
            entry = entry.about(sampled);
        }
        self.engine.store.append_refusal(Entry {
            reason,
            gpu: gpu.cloned(),
            problem: Some(problem.clone()),
            ..entry
        });
        problem
    }

    /// The GPU as last sampled, whether or not it can be read now.
    pub(super) fn sampled(&self, wanted: &GpuSelector) -> Option<Gpu> {
        self.engine
            .sampler()
            .snapshot()
            .gpus()
            .find(|gpu| wanted.selects(gpu.id.index, &gpu.id.uuid))
            .cloned()
    }

    pub fn timeline(&self, query: &TimelineQuery) -> Result<Timeline, Problem> {
        let unknown = || {
            Problem::new(
                Code::NotFound,
                format!("There is no GPU {:.80}.", query.gpu),
                "Name one of /api/v1/state by its index or its UUID.",
            )
        };
        let gpu = self
            .sampled(&GpuSelector::Uuid(query.gpu.clone()))
            .ok_or_else(unknown)?;
        let to_ms = query.to_ms.unwrap_or(u64::MAX).min(now_ms());
        let from_ms = query
            .from_ms
            .unwrap_or(to_ms.saturating_sub(DAY_MS))
            .min(to_ms);
        Ok(self
            .engine
            .store
            .timeline(&gpu, from_ms, to_ms)?
            .seen_by(self.actor.role))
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
            return Err(Problem::new(
                Code::Unreachable,
                "The daemon is stopping.",
                "Plan again when it is back.",
            ));
        }
        let (plan, planned_for) = plans.get(id, now_ms())?;
        let reason = reason.or(planned_for.clone());
        self.may_apply(&plan.gpus)?;
        let mut operation = Operation::new(
            OperationId(random::hex::<8>()?),
            plan,
            self.actor.clone(),
            reason,
            now_ms(),
        );
        if operation.gpus.is_empty() {
            operation.finish(now_ms());
        } else {
            // An operation outlives the request that started it.
            let (engine, operation) = (self.engine.clone(), operation.clone());
            std::thread::Builder::new()
                .spawn(move || engine.executor.apply(operation))
                .map_err(Problem::internal)?;
        }
        plans.put(&operation, operation.outcome.is_some());
        Ok(None)
    }
}

impl Service for LocalService {
    fn state(&self) -> Result<Snapshot, Problem> {
        Ok(self.engine.sampler().snapshot().seen_by(self.actor.role))
    }

    fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem> {
        let reason = tidy(request.reason.as_deref())?;
        let refuse = |gpu: Option<&GpuId>, problem: Problem| {
            if request.dry_run {
                problem
            } else {
                self.refuse("A goal", gpu, reason.clone(), problem)
            }
        };
        let snapshot = self.engine.sampler().snapshot();
        self.actor.role.may_repartition().map_err(|problem| {
            let only = request.gpus.first().filter(|_| request.gpus.len() == 1);
            refuse(
                only.and_then(|only| self.sampled(&only.gpu))
                    .map(|gpu| gpu.id)
                    .as_ref(),
                problem,
            )
        })?;
        let mut asked: Vec<(GpuId, &GpuRequest)> = Vec::new();
        for request in &request.gpus {
            let id = Self::select(&snapshot, request.node.as_deref(), &request.gpu)
                .map_err(|problem| refuse(None, problem))?;
            if asked.iter().any(|(other, _)| *other == id) {
                return Err(Problem::bad_request(
                    format!("The request names {id} twice."),
                    "Give each GPU one goal.",
                ));
            }
            asked.push((id, request));
        }
        asked.sort_by_key(|(id, _)| id.index);

        let ids: Vec<&GpuId> = asked.iter().map(|(id, _)| id).collect();
        let settled = if request.dry_run {
            Ok(())
        } else {
            self.engine.executor.none_unfinished(&ids)
        };
        let only = ids.first().copied().filter(|_| ids.len() == 1);
        let read = settled
            .and_then(|()| self.engine.executor.read(&ids))
            .map_err(|problem| refuse(only, problem))?;
        let (mut gpus, mut refusal) = (Vec::new(), None::<Problem>);
        for (gpu, (id, request)) in read.iter().zip(&asked) {
            match (
                self.plan_gpu(gpu, request)
                    .map_err(|problem| refuse(Some(id), problem.about(id))),
                &mut refusal,
            ) {
                (Ok(plan), _) => gpus.push(plan),
                (Err(problem), None) => refusal = Some(problem),
                // Everything that is in the way is named at once.
                (Err(problem), Some(first)) => first.message += &format!(" {}", problem.message),
            }
        }
        refusal.map_or(Ok(()), Err)?;
        let mut plan = Plan {
            id: PlanId(random::hex::<16>()?),
            expires_at_ms: now_ms() + PLAN_LIFE_MS,
            gpus,
        };
        let warnings = self.engine.executor.warnings(&plan.gpus);
        plan.gpus
            .iter_mut()
            .filter(|gpu| !gpu.steps.is_empty())
            .take(1)
            .for_each(|gpu| gpu.warnings.extend(warnings.clone()));
        match self.engine.executor.guard(&plan.gpus) {
            // A dry run is how one learns what to prepare.
            Err(problem) if request.dry_run => plan
                .gpus
                .iter_mut()
                .take(1)
                .for_each(|gpu| gpu.warnings.push(problem.to_string())),
            verdict => verdict.map_err(|problem| refuse(only, problem))?,
        }
        if !request.dry_run {
            self.engine
                .live
                .plans
                .lock()
                .keep(plan.clone(), reason.clone());
        }
        Ok(plan)
    }

    fn apply(&self, plan: &PlanId, request: &ApplyRequest) -> Result<Operation, Problem> {
        let reason = tidy(request.reason.as_deref())?;
        let started = self
            .actor
            .role
            .may_repartition()
            .and_then(|()| self.start(plan, reason.clone()));
        let refuse = |problem| {
            let gpus = self
                .engine
                .live
                .plans
                .lock()
                .get(plan, 0)
                .map(|(plan, _)| plan.gpus.clone())
                .unwrap_or_default();
            self.refuse(
                "A plan",
                gpus.first()
                    .filter(|_| gpus.len() == 1)
                    .map(|only| &only.gpu),
                reason,
                problem,
            )
        };
        if let Some(earlier) = started.map_err(refuse)? {
            return Ok(earlier);
        }
        let live = &self.engine.live;
        let mut plans = live.plans.lock();
        live.progressed.wait_while(&mut plans, |plans| {
            plans
                .of_plan(plan)
                .is_some_and(|(_, is_decided)| !is_decided)
        });
        let known = plans.of_plan(plan).map(|(operation, _)| operation.clone());
        drop(plans);
        known.map_or_else(
            || {
                self.engine
                    .store
                    .operation_of_plan(plan)?
                    .ok_or_else(no_operation)
            },
            Ok,
        )
    }

    fn operation(&self, id: &OperationId) -> Result<Operation, Problem> {
        let known = self.engine.live.plans.lock().operation(id).cloned();
        Ok(known
            .map_or_else(
                || self.engine.store.operation(id)?.ok_or_else(no_operation),
                Ok,
            )?
            .seen_by(self.actor.role))
    }

    fn act(&self, action: &Action) -> Result<(), Problem> {
        self.actor
            .role
            .may(action)
            .and_then(|()| self.carry_out(action))
            .map_err(|problem| {
                let gpu = action
                    .gpu()
                    .and_then(|wanted| self.sampled(wanted))
                    .map(|gpu| gpu.id);
                self.refuse(action.label(), gpu.as_ref(), None, problem)
            })
    }

    fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem> {
        Ok(self.engine.store.audit(query)?.seen_by(self.actor.role))
    }
}

fn no_operation() -> Problem {
    Problem::new(
        Code::NotFound,
        "There is no such operation.",
        "Use the id that applying the plan gave.",
    )
}

pub fn tidy(reason: Option<&str>) -> Result<Option<String>, Problem> {
    match reason.map(str::trim).filter(|reason| !reason.is_empty()) {
        Some(reason) if reason.chars().count() > MAX_REASON_CHARS => Err(Problem::bad_request(
            "The reason is too long.",
            format!("Keep it to {MAX_REASON_CHARS} characters."),
        )),
        reason => Ok(reason.map(str::to_owned)),
    }
}
