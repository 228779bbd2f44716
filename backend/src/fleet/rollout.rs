//! Rolling a preset out, a few nodes at a time. Each node plans and applies as the person who began it.

use std::sync::Arc;

use migdeck_shared::api::{
    Actor, ApplyRequest, Channel, Entry, EntryKind, GpuRequest, Operation, Plan, PlanRequest,
    Snapshot,
};
use migdeck_shared::fleet::{
    NodeState, Rollout, RolloutNode, RolloutRequest, RolloutState, Selector,
};
use migdeck_shared::preset::{self, Preset};
use migdeck_shared::{Code, Gpu, GpuPlan, Problem, RolloutId, planner, text};

use super::{Fleet, Report};
use crate::clock::now_ms;
use crate::service::clean_reason;

const FACT: &str = "rollouts";
const KEPT: usize = 5;
const MAX_AT_ONCE: u16 = 50;
const UNCHANGED: &str = "It has this layout.";

impl Fleet {
    /// A rollout doesn't outlive its hub. What a node had begun, it ends by itself.
    pub fn load_rollouts(&self) -> Result<(), Problem> {
        let mut rollouts: Vec<Rollout> = self
            .store
            .fact(FACT)?
            .map_or(Ok(Vec::new()), |json| serde_json::from_str(&json))
            .map_err(Problem::internal)?;
        for node in rollouts
            .iter_mut()
            .flat_map(|rollout| &mut rollout.nodes)
            .filter(|node| node.state == RolloutState::Running)
        {
            (node.state, node.note) = (
                RolloutState::Stopped,
                "The hub stopped meanwhile. The audit log has what came of it.".into(),
            );
        }
        let cut_short = rollouts
            .first()
            .filter(|rollout| rollout.state == RolloutState::Running)
            .map(|rollout| rollout.id.clone());
        *self.rollouts.lock() = rollouts;
        cut_short.map_or(Ok(()), |id| {
            self.end(&id, RolloutState::Stopped, &Actor::migdeck(Channel::Daemon))
        })
    }

    pub fn rollouts(&self) -> Vec<Rollout> {
        self.rollouts.lock().clone()
    }

    pub fn roll_out(
        self: &Arc<Self>,
        actor: &Actor,
        request: RolloutRequest,
    ) -> Result<Rollout, Problem> {
        actor.role.may_repartition()?;
        if !(1..=MAX_AT_ONCE).contains(&request.at_once) {
            return Err(Problem::bad_request(
                format!("A rollout changes 1 to {MAX_AT_ONCE} nodes at a time."),
                "Choose a number in that range.",
            ));
        }
        let (selector, reason) = (
            Selector::parse(&request.selector)?,
            clean_reason(request.reason.as_deref())?,
        );
        let unknown = || {
            Problem::new(
                Code::NotFound,
                format!("There is no preset named {:.100}.", request.preset),
                "/api/v1/fleet/presets lists them.",
            )
        };
        let preset = self
            .presets()?
            .into_iter()
            .find(|preset| preset.name == request.preset)
            .ok_or_else(unknown)?;
        let selected = self
            .reports()
            .into_iter()
            .filter(|(_, labels, _)| selector.matches(labels));
        let nodes = Vec::from_iter(
            selected.map(|(name, _, report)| foresee(name, &report, &preset, actor)),
        );
        if nodes.is_empty() {
            return Err(Problem::new(
                Code::NotFound,
                "The selector matches no node.",
                "Try it in the fleet's label filter.",
            ));
        }
        let mut rollout = Rollout {
            id: crate::random::hex::<4>()?.into(),
            request: RolloutRequest { reason, ..request },
            by: actor.name.clone(),
            started_at_ms: self.clock.now_ms(),
            state: RolloutState::Waiting,
            nodes,
        };
        if rollout.request.dry_run {
            return Ok(rollout);
        }
        let mut rollouts = self.rollouts.lock();
        let is_running = |other: &&Rollout| {
            other.state == RolloutState::Running
                || other
                    .nodes
                    .iter()
                    .any(|node| node.state == RolloutState::Running)
        };
        if let Some(other) = rollouts.iter().find(is_running) {
            return Err(Problem::new(
                Code::Conflict,
                format!(
                    "The rollout {} of {} is running.",
                    other.id, other.request.preset
                ),
                "Let it end, or stop it.",
            ));
        }
        rollout.state = RolloutState::Running;
        rollout
            .nodes
            .iter_mut()
            .for_each(|node| node.state = RolloutState::Waiting);
        self.store.append(&entry(&rollout, "began", actor))?;
        rollouts.insert(0, rollout.clone());
        rollouts.truncate(KEPT);
        let mut run = Some(self.clone().run(rollout.clone(), preset, actor.clone()));
        self.tasks.spawn("rollout", move || {
            let run = run.take();
            async move {
                if let Some(run) = run {
                    run.await;
                }
                Ok(())
            }
        });
        Ok(rollout)
    }

    /// The nodes that are changing go on to their end.
    pub fn stop_rollout(&self, actor: &Actor, id: &RolloutId) -> Result<(), Problem> {
        actor.role.may_repartition()?;
        match self
            .rollouts
            .lock()
            .iter()
            .any(|rollout| rollout.id == *id && rollout.state == RolloutState::Running)
        {
            true => Ok(()),
            false => Err(Problem::new(
                Code::NotFound,
                format!("No rollout {id:.16} is running."),
                "/api/v1/rollouts lists them.",
            )),
        }?;
        self.end(id, RolloutState::Stopped, actor)
    }

    async fn run(self: Arc<Self>, rollout: Rollout, preset: Preset, actor: Actor) {
        let (id, mut state) = (&rollout.id, RolloutState::Done);
        let reason = format!(
            "Rollout {id} of {}{}",
            preset.name,
            rollout
                .request
                .reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default()
        );
        let change = async |position: usize| {
            let result = self
                .change(
                    &rollout.nodes[position].name,
                    &preset,
                    &actor,
                    format!("{reason:.500}"),
                )
                .await;
            let (state, note) = result.map_or_else(
                |problem| (RolloutState::Failed, problem.to_string()),
                |note| (RolloutState::Done, note),
            );
            let _ = self.update(id, |rollout| {
                (rollout.nodes[position].state, rollout.nodes[position].note) = (state, note)
            });
            state
        };
        for batch in Vec::from_iter(0..rollout.nodes.len()).chunks(rollout.request.at_once.into()) {
            let begun = self.update(id, |rollout| {
                let goes_on = rollout.state == RolloutState::Running;
                batch
                    .iter()
                    .filter(|_| goes_on)
                    .for_each(|&position| rollout.nodes[position].state = RolloutState::Running);
                goes_on
            });
            if begun != Ok(true)
                || futures_util::future::join_all(batch.iter().map(|&position| change(position)))
                    .await
                    .contains(&RolloutState::Failed)
            {
                state = RolloutState::Failed;
                break;
            }
        }
        self.end(id, state, &actor)
            .unwrap_or_else(|problem| tracing::warn!("{problem}"));
    }

    async fn change(
        &self,
        node: &str,
        preset: &Preset,
        actor: &Actor,
        reason: String,
    ) -> Result<String, Problem> {
        let (link, reason) = (self.link(node)?, Some(reason));
        let state: Snapshot = link.get("state").await?;
        if let Some(problem) = state
            .nodes
            .iter()
            .filter(|node| node.gpus.is_empty())
            .find_map(|node| node.problems.first())
        {
            return Err(problem.clone());
        }
        let gpus = state
            .gpus()
            .filter_map(|gpu| Some(GpuRequest::new(&gpu.id, target(preset, gpu)?)))
            .collect();
        let plan: Plan = link
            .post(
                "plans",
                actor,
                &PlanRequest {
                    gpus,
                    dry_run: false,
                    reason: reason.clone(),
                },
            )
            .await?;
        if !plan.has_steps() {
            return Ok(if plan.gpus.is_empty() {
                "The preset is for none of its GPUs."
            } else {
                UNCHANGED
            }
            .into());
        }
        let operation: Operation = link
            .post(
                &format!("plans/{}/apply?wait=true", plan.id),
                actor,
                &ApplyRequest { reason },
            )
            .await?;
        // A device plugin that hasn't come back is as good a reason to stop.
        operation
            .gpus
            .iter()
            .find_map(|gpu| gpu.afterwards.first().cloned())
            .map_or(Ok(format!("{}.", operation.summary())), Err)
    }

    /// Unless it has ended already.
    fn end(&self, id: &RolloutId, state: RolloutState, actor: &Actor) -> Result<(), Problem> {
        let ended = self.update(id, |rollout| {
            rollout
                .nodes
                .iter_mut()
                .filter(|node| node.state == RolloutState::Waiting)
                .for_each(|node| {
                    (node.state, node.note) = (RolloutState::Stopped, "Not tried.".into())
                });
            let verb = match state {
                RolloutState::Done => "is done",
                RolloutState::Failed => "stopped on a failure",
                _ => "was stopped",
            };
            (rollout.state == RolloutState::Running).then(|| {
                rollout.state = state;
                entry(rollout, verb, actor)
            })
        })?;
        ended.map_or(Ok(()), |entry| self.store.append(&entry).map(drop))
    }

    fn update<T>(
        &self,
        id: &RolloutId,
        change: impl FnOnce(&mut Rollout) -> T,
    ) -> Result<T, Problem> {
        let mut rollouts = self.rollouts.lock();
        let answer = change(
            rollouts
                .iter_mut()
                .find(|rollout| rollout.id == *id)
                .ok_or_else(|| Problem::internal("a rollout has gone"))?,
        );
        self.touch();
        self.store
            .set_fact(FACT, &crate::json::line(&*rollouts))
            .map(|()| answer)
    }
}

/// Where the preset's positions can't be had, the same instances elsewhere will do.
fn target(preset: &Preset, gpu: &Gpu) -> Option<migdeck_shared::Target> {
    let entry = preset::entry_for(&preset.entries, gpu)
        .filter(|_| gpu.mig.is_some() || gpu.problem.is_some())?;
    Some(if planner::plan(gpu, &entry.target()).is_ok() {
        entry.target()
    } else {
        entry.counted().target()
    })
}

fn foresee(name: String, report: &Report, preset: &Preset, actor: &Actor) -> RolloutNode {
    let gpus = report
        .geometry
        .gpus
        .iter()
        .map(|gpu| report.geometry.gpu(gpu));
    let plans: Result<Vec<GpuPlan>, _> = gpus
        .filter_map(|gpu| {
            Some(
                planner::plan(&gpu, &target(preset, &gpu)?)
                    .map_err(|problem| problem.about(&gpu.id)),
            )
        })
        .collect();
    let permitted = |plans: Vec<GpuPlan>| {
        if plans.iter().any(GpuPlan::changes_mode) {
            actor.role.may_change_mode().map(|()| plans)
        } else {
            Ok(plans)
        }
    };
    let (state, note) = match plans.and_then(permitted) {
        _ if report.state == NodeState::Stale => (
            RolloutState::Failed,
            report.note.clone().unwrap_or_default(),
        ),
        Err(problem) => (RolloutState::Failed, problem.message),
        Ok(plans) if plans.is_empty() => (
            RolloutState::Done,
            "The preset is for none of its GPUs.".into(),
        ),
        Ok(plans) if plans.iter().all(|plan| plan.steps.is_empty()) => {
            (RolloutState::Done, UNCHANGED.into())
        }
        Ok(plans) => (
            RolloutState::Waiting,
            format!("{}.", GpuPlan::summarise(&plans)),
        ),
    };
    RolloutNode { name, state, note }
}

fn entry(rollout: &Rollout, verb: &str, actor: &Actor) -> Entry {
    let RolloutRequest {
        preset,
        selector,
        reason,
        ..
    } = &rollout.request;
    let over = if selector.trim().is_empty() {
        String::new()
    } else {
        format!(" with {selector:.200}")
    };
    let summary = format!(
        "The rollout {} of {preset} to {}{over} {verb}",
        rollout.id,
        text::count(rollout.nodes.len(), "node")
    );
    Entry {
        reason: reason.clone(),
        ..Entry::new(now_ms(), EntryKind::Setting, actor.clone(), summary)
    }
}
