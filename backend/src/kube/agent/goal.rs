//! The goal in a `MigNode`'s spec. Its id is its plan's, so the journal knows after any crash whether it has run.

use kube::ResourceExt;
use migdeck_shared::api::{Actor, Channel, Operation, Outcome, PlanId, PlanRequest};
use migdeck_shared::{Code, Problem};

use super::{Agent, NodeParts};
use crate::clock;
use crate::kube::crd::{GoalStatus, GpuGoal, MigNode, NodeGoal};
use crate::node::operations::{OperationRequest, Trigger};
use crate::service::{Attempt, Service};

impl Agent {
    pub(super) fn follow_goal(&self, parts: &NodeParts) -> Result<(), Problem> {
        let Some(own) = self.own.get(&self.name) else {
            return Ok(());
        };
        let Some(goal) = own.open_goal().filter(|goal| {
            self.ended
                .lock()
                .as_ref()
                .is_none_or(|ended| ended.id != goal.id)
        }) else {
            return Ok(());
        };
        let id = PlanId(format!(
            "goal {} {}",
            own.uid().unwrap_or_default(),
            goal.id
        ));
        if let Some(earlier) = parts
            .store
            .fact(&id.0)?
            .and_then(|json| serde_json::from_str::<GoalStatus>(&json).ok())
        {
            let message = format!(
                "This id has run, at {:.19}Z, and only a new one runs. Then: {}",
                clock::utc(earlier.ended_at_ms as u64),
                earlier.message
            );
            *self.ended.lock() = Some(GoalStatus { message, ..earlier });
            return Ok(());
        }
        let result = parts.store.operation_of_plan(&id)?.map_or_else(
            || run(parts, &own, goal, id.clone()),
            |operation| Ok(Some(operation)),
        );
        let (outcome, problem, done) = match result {
            // It is running, or recovery has yet to close it.
            Ok(Some(Operation { outcome: None, .. }))
            | Err(Problem {
                code: Code::Interrupted | Code::Locked,
                ..
            }) => return Ok(()),
            Ok(Some(
                ref operation @ Operation {
                    outcome: Some(outcome),
                    ..
                },
            )) => (outcome, operation.problem().cloned(), operation.summary()),
            Ok(None) => (Outcome::Applied, None, "There was nothing to change".into()),
            Err(problem) => (Outcome::Refused, Some(problem), String::new()),
        };
        let (code, message) = problem.map_or((None, done + "."), |problem| {
            (Some(problem.code), problem.to_string())
        });
        *self.ended.lock() = Some(GoalStatus {
            id: goal.id.clone(),
            outcome,
            code,
            message,
            ended_at_ms: parts.clock.now_ms() as i64,
        });
        self.bells[0].notify_one();
        parts
            .store
            .set_fact(&id.0, &crate::json::line(&*self.ended.lock()))
    }
}

fn run(
    parts: &NodeParts,
    own: &MigNode,
    goal: &NodeGoal,
    id: PlanId,
) -> Result<Option<Operation>, Problem> {
    // Only the API server's own audit log knows the user. The object knows which program wrote the goal.
    let writers = own.managed_fields().iter().filter(|fields| {
        fields
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0["f:spec"]["f:goal"].get("f:id").is_some())
    });
    let writer = writers
        .filter_map(|fields| fields.manager.clone())
        .next_back();
    let actor = Actor {
        name: writer.unwrap_or_else(|| "kubernetes".into()),
        ..Actor::migdeck(Channel::Kubernetes)
    };
    let (service, reason) = (
        parts.services.for_actor(actor.clone()),
        Some(format!(
            "{:.500}",
            format!(
                "Goal {}: {}",
                goal.id,
                goal.reason.as_deref().unwrap_or("no reason given")
            )
        )),
    );
    let gpus = goal
        .gpus
        .iter()
        .map(GpuGoal::request)
        .collect::<Result<_, _>>()
        .map_err(|problem| {
            parts.services.audit.refuse(
                Attempt::new(&actor, "A goal").with_reason(reason.as_deref()),
                problem,
            )
        })?;
    if !parts.store.unfinished()?.is_empty() || parts.operations.is_stopping() {
        return Err(crate::node::executor::unfinished());
    }
    let plan = service.plan(&PlanRequest {
        gpus,
        dry_run: false,
        reason: reason.clone(),
    })?;
    plan.has_steps()
        .then(|| {
            parts.operations.run(OperationRequest {
                plan_id: Some(id),
                plans: plan.gpus,
                actor,
                reason,
                trigger: Trigger::Kubernetes,
            })
        })
        .transpose()
}
