//! "Apply when idle": goals that wait until nothing that they would destroy is held.

use migdeck_shared::api::{Actor, Channel, Entry, GpuRequest, Method, Outcome, Role};
use migdeck_shared::capacity::QueuedChange;
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, Hold, Place, Problem, planner};

use super::grants::is_passing;
use super::{LeaseManager, entry};
use crate::clock::{self, now_ms};
use crate::node::driver::DriverError;
use crate::node::operations::{OperationRequest, Trigger};
use crate::random;
use crate::store::CredentialKind;

const WEEK_MS: u64 = 7 * 24 * 60 * 60 * 1000;
const FARTHEST_MS: u64 = 13 * WEEK_MS;

/// Whether a goal would destroy what a lease has.
pub(super) fn waits_for(
    goal: &QueuedChange,
    gpu: &GpuId,
    place: Option<&Place>,
    gpus: &[Gpu],
) -> bool {
    let plans =
        plans(&goal.gpus, &Vec::from_iter(gpus.iter().map(Gpu::unheld))).unwrap_or_default();
    plans.iter().any(|plan| {
        plan.gpu.uuid == gpu.uuid
            && place.map_or(plan.changes_mode(), |place| {
                plan.untouched().all(|kept| kept != place)
            })
    })
}

fn plans(wishes: &[GpuRequest], gpus: &[Gpu]) -> Result<Vec<GpuPlan>, Problem> {
    let plan = |wish: &GpuRequest| {
        let absent = || {
            Problem::new(
                Code::GpuLost,
                format!("{} can't be seen.", wish.gpu),
                "See `migdeck status`.",
            )
        };
        let gpu = gpus
            .iter()
            .find(|gpu| wish.gpu.selects(gpu.id.index, &gpu.id.uuid))
            .ok_or_else(absent)?;
        planner::plan(gpu, &wish.target()).map_err(|problem| problem.about(&gpu.id))
    };
    wishes.iter().map(plan).collect()
}

impl LeaseManager {
    /// `wishes` are ordered by index. Gives the summary and the id.
    pub fn queue(
        &self,
        actor: &Actor,
        wishes: Vec<GpuRequest>,
        reason: Option<String>,
        times: [Option<u64>; 2],
    ) -> Result<(String, String), Problem> {
        if self.executor.is_read_only() {
            return Err(DriverError::ReadOnly.into());
        }
        let not_before_ms = times[0].unwrap_or(0).max(now_ms());
        let gives_up_at_ms = times[1].unwrap_or(not_before_ms.saturating_add(WEEK_MS));
        if !(not_before_ms.saturating_add(1)..now_ms() + FARTHEST_MS).contains(&gives_up_at_ms) {
            return Err(Problem::bad_request(
                "A queued change must give up after it is due, and within 13 weeks.",
                "Check both times.",
            ));
        }
        let (turn, (_, gpus)) = (self.turn()?, self.view()?);
        let mut once_idle = plans(&wishes, &Vec::from_iter(gpus.iter().map(Gpu::unheld)))?;
        if once_idle.iter().any(GpuPlan::changes_mode) {
            actor.role.may_change_mode()?;
        }
        once_idle.retain(|plan| !plan.steps.is_empty());
        once_idle
            .iter()
            .try_for_each(|plan| self.executor.may_change(&plan.gpu))?;
        let wishes: Vec<GpuRequest> = wishes
            .into_iter()
            .filter(|wish| {
                once_idle
                    .iter()
                    .any(|plan| wish.gpu.selects(plan.gpu.index, &plan.gpu.uuid))
            })
            .collect();
        let (id, summary) = (
            format!("q{}", random::hex::<4>()?),
            GpuPlan::summarise(&once_idle),
        );
        if wishes.is_empty() {
            return Err(Problem::bad_request(
                "There is nothing to change.",
                "The GPUs have that layout already.",
            ));
        }
        let touched = Vec::from_iter(once_idle.iter().filter_map(|plan| {
            Some((plan, gpus.iter().find(|gpu| gpu.id.uuid == plan.gpu.uuid)?))
        }));
        for (plan, gpu) in &touched {
            let goes = |place: &Option<Place>| {
                place.as_ref().map_or(plan.changes_mode(), |place| {
                    plan.untouched().all(|kept| kept != place)
                })
            };
            if gpu
                .all_holds()
                .iter()
                .any(|at| Hold::is_share(&at.hold) && goes(&at.place))
            {
                return Err(Problem::new(
                    Code::Held,
                    format!(
                        "The change would destroy what is shared on {}, and sharing never ends by itself.",
                        gpu.id
                    ),
                    "End the sharing first.",
                ));
            }
        }
        let caveat = touched
            .iter()
            .find(|(_, gpu)| gpu.on_demand)
            .map(|(_, gpu)| {
                format!(
                    " ({} is on-demand, so requests may reshape it again)",
                    gpu.id
                )
            });
        let said = format!("Queued as {id}: {summary}{}", caveat.unwrap_or_default());
        self.store.change_ledger(|ledger, entries| {
            if let Some(other) = ledger.queued.iter().find(|other| {
                other
                    .gpus
                    .iter()
                    .any(|theirs| wishes.iter().any(|wish| wish.gpu == theirs.gpu))
            }) {
                let message = format!(
                    "The change {} is queued for the same GPU: {}.",
                    other.id, other.summary
                );
                return Err(Problem::new(
                    Code::Conflict,
                    message,
                    format!(
                        "Cancel it first, with `migdeck release {}` or on the Requests page.",
                        other.id
                    ),
                ));
            }
            entries.extend(once_idle.iter().map(|plan| Entry {
                reason: reason.clone(),
                ..entry(
                    actor,
                    format!("{said}, to give: {}", plan.after),
                    Some(&plan.gpu),
                )
            }));
            let (id, actor, waits_for) = (
                id.clone(),
                actor.clone(),
                "It has not been looked at yet.".into(),
            );
            ledger.queued.push(QueuedChange {
                id: id.into(),
                actor,
                gpus: wishes,
                summary,
                reason,
                not_before_ms,
                gives_up_at_ms,
                waits_for,
            });
            Ok(())
        })?;
        self.round(&turn).map(|()| (said, id))
    }

    pub(super) fn apply_queued(&self) -> Result<(), Problem> {
        for goal in self
            .store
            .ledger()?
            .queued
            .iter()
            .filter(|_| !self.operations.is_stopping())
        {
            match self.try_goal(goal) {
                Ok(Some(why)) if why == goal.waits_for => {}
                Ok(Some(why)) => self.store.change_ledger(|ledger, _| {
                    ledger
                        .queued
                        .iter_mut()
                        .filter(|other| other.id == goal.id)
                        .for_each(|goal| goal.waits_for.clone_from(&why));
                    Ok(())
                })?,
                ended => self.store.change_ledger(|ledger, entries| {
                    ledger.queued.retain(|other| other.id != goal.id);
                    let summary = format!(
                        "The queued change {} {}: {}",
                        goal.id,
                        if ended.is_ok() {
                            "is done"
                        } else {
                            "was given up"
                        },
                        goal.summary
                    );
                    let ending = entry(&Actor::migdeck(Channel::Daemon), summary, None);
                    entries.push(Entry {
                        outcome: ended.is_err().then_some(Outcome::Refused),
                        problem: ended.err(),
                        ..ending
                    });
                    Ok(())
                })?,
            }
        }
        Ok(())
    }

    /// Gives what it waits for, or nothing once it is applied. An error is its end.
    fn try_goal(&self, goal: &QueuedChange) -> Result<Option<String>, Problem> {
        if now_ms() >= goal.gives_up_at_ms {
            return Err(Problem::new(
                Code::PlanExpired,
                format!("Its time ran out. {}", goal.waits_for),
                "Queue it again.",
            ));
        }
        if now_ms() < goal.not_before_ms {
            return Ok(Some(format!(
                "It is due at {:.16}Z.",
                clock::utc(goal.not_before_ms)
            )));
        }
        // The sample says when it is worth reading the GPUs afresh.
        let fresh = || {
            let sampled = plans(&goal.gpus, &self.view()?.1)?;
            let ids: Vec<&GpuId> = sampled.iter().map(|plan| &plan.gpu).collect();
            for plan in sampled.iter().filter(|plan| !plan.steps.is_empty()) {
                self.executor.may_change(&plan.gpu)?;
            }
            self.executor.require_uncordoned(&sampled)?;
            self.executor.ask_guards(&sampled)?;
            plans(
                &goal.gpus,
                &Vec::from_iter(self.executor.read(&ids)?.into_iter().map(|(_, gpu)| gpu)),
            )
        };
        let plans = match fresh() {
            Err(problem) => return Ok(Some(problem.message)),
            Ok(plans) => plans,
        };
        let role = self.role_now(&goal.actor)?;
        role.may_repartition().and_then(|()| {
            if plans.iter().any(GpuPlan::changes_mode) {
                role.may_change_mode()
            } else {
                Ok(())
            }
        })?;
        let is_still_queued = self
            .store
            .ledger()?
            .queued
            .iter()
            .any(|other| other.id == goal.id);
        if !is_still_queued || plans.iter().all(|plan| plan.steps.is_empty()) {
            return Ok(Some(goal.waits_for.clone()).filter(|_| !is_still_queued));
        }
        let reason = format!(
            "Queued as {}{}",
            goal.id,
            goal.reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default()
        );
        let operation = match self.operations.run(OperationRequest {
            plan_id: None,
            plans,
            actor: goal.actor.clone(),
            reason: Some(reason),
            trigger: Trigger::QueuedChange,
        }) {
            Err(problem) if problem.code == Code::Cordoned => return Ok(Some(problem.message)),
            applied => applied?,
        };
        match operation.problem() {
            Some(problem) if is_passing(problem) && problem.code != Code::DoesNotFit => {
                Ok(Some(problem.message.clone()))
            }
            problem => problem.cloned().map_or(Ok(None), Err),
        }
    }

    /// A user or a token may have lost its role since it queued a goal.
    fn role_now(&self, actor: &Actor) -> Result<Role, Problem> {
        self.store.read_access(|tables| {
            let role = match actor.method {
                _ if actor.via.is_some() => Some(actor.role),
                Some(Method::Password) => tables.user(&actor.name)?.map(|(user, _)| user.role),
                Some(Method::Token) => tables
                    .credentials(CredentialKind::Token, None)?
                    .iter()
                    .find(|token| token.name == actor.name)
                    .map(|token| token.role),
                _ => Some(actor.role),
            };
            Ok(role.unwrap_or(Role::None))
        })
    }
}
