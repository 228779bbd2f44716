//! mig-manager's labels: `nvidia.com/mig.config` selects a config, and `nvidia.com/mig.config.state` reports on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use migdeck_shared::api::{Actor, Channel, PlanRequest, Snapshot};
use migdeck_shared::fleet::{Geometry, NodeState};
use migdeck_shared::{Code, Problem, preset};
use serde_json::json;

use super::{Agent, NodeParts};
use crate::fleet::Report;
use crate::integrations::mig_parted::{self, Config, Scope};
use crate::kube::CONFIG_LABEL;
use crate::node::operations::{OperationRequest, Trigger};
use crate::node::sampler::LiveState;
use crate::service::Service;

const STATE_LABEL: &str = "nvidia.com/mig.config.state";
const MESSAGE_ANNOTATION: &str = "migdeck.io/mig.config.message";
/// The config that the state speaks of.
const SUBJECT_ANNOTATION: &str = "migdeck.io/mig.config";
/// The ConfigMap may have been mended, or the API server be back.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// The last try that did not apply the config.
pub struct Tried {
    name: String,
    geometry: Arc<Geometry>,
    at: Instant,
    /// The text with which an operation failed. That is not tried again.
    failed_with: Option<String>,
}

impl Agent {
    /// Once a config has been applied, later changes to the GPUs are left alone.
    pub(super) fn follow_config(
        &self,
        parts: &NodeParts,
        tried: &mut Option<Tried>,
    ) -> Result<(), Problem> {
        let Some(node) = self.node.get(&self.name) else {
            return Ok(());
        };
        // What mig-manager has applied is adopted.
        if let (Some(name), Some("success"), None) = (
            node.labels().get(CONFIG_LABEL),
            node.labels().get(STATE_LABEL).map(String::as_str),
            node.annotations().get(SUBJECT_ANNOTATION),
        ) {
            return self.report(Some((name, "success", None)));
        }
        let is_done = |name: &&String| {
            node.annotations().get(SUBJECT_ANNOTATION) == Some(name)
                && node
                    .labels()
                    .get(STATE_LABEL)
                    .is_some_and(|state| state == "success")
        };
        let Some(name) = node
            .labels()
            .get(CONFIG_LABEL)
            .filter(|name| !name.is_empty() && !is_done(name))
        else {
            (*tried, *self.unapplied.lock()) = (None, None);
            return if node.labels().contains_key(CONFIG_LABEL) {
                Ok(())
            } else {
                self.report(None)
            };
        };
        let (snapshot, earlier) = (
            parts.sampler.snapshot(),
            tried
                .as_ref()
                .filter(|tried| tried.name == *name && node.labels().contains_key(STATE_LABEL)),
        );
        let geometry = Report::of(&snapshot).geometry;
        if parts.operations.is_any_running()
            || earlier.is_some_and(|earlier| {
                earlier.geometry == geometry && earlier.at.elapsed() < LOOK_AGAIN
            })
        {
            return Ok(());
        }
        let (failed_with, text) = (
            earlier.and_then(|earlier| earlier.failed_with.clone()),
            self.config_text(&snapshot),
        );
        let this = tried.insert(Tried {
            name: name.clone(),
            geometry,
            at: Instant::now(),
            failed_with,
        });
        if this.failed_with.is_some() && this.failed_with.as_ref() == text.as_ref().ok() {
            return Ok(());
        }
        let (state, problem) = match text
            .and_then(|text| self.apply_config(parts, name, text, &mut this.failed_with))
        {
            Ok(()) => ("success", None),
            Err(problem) if problem.code.is_transient() => {
                ("pending", Some((NodeState::Waiting, problem)))
            }
            Err(problem) => ("failed", Some((NodeState::Problem, problem))),
        };
        let unapplied = problem.map(|(state, problem)| {
            (
                state,
                format!("The config {name} is not applied. {problem}"),
            )
        });
        self.unapplied.lock().clone_from(&unapplied);
        self.report(Some((name, state, unapplied.map(|(_, why)| why))))
            .inspect_err(|_| *tried = None)
    }

    /// The GPU Operator's own ConfigMap goes with its mig-manager. The generated configs have the same names.
    fn config_text(&self, snapshot: &Snapshot) -> Result<String, Problem> {
        let (namespace, name) = self
            .config_map
            .split_once('/')
            .unwrap_or((self.cluster.client.default_namespace(), &self.config_map));
        let found = self.cluster.run(
            Api::<ConfigMap>::namespaced(self.cluster.client.clone(), namespace).get_opt(name),
        )?;
        let Some(found) = found else {
            return Ok(mig_parted::to_yaml(&preset::generated(&Vec::from_iter(
                snapshot.gpus().cloned(),
            ))));
        };
        let absent = || {
            Problem::new(
                Code::NotFound,
                format!("The ConfigMap {} has no config.yaml.", self.config_map),
                "Put the configs under that key.",
            )
        };
        found
            .data
            .and_then(|mut data| data.remove("config.yaml"))
            .ok_or_else(absent)
    }

    fn apply_config(
        &self,
        parts: &NodeParts,
        name: &str,
        text: String,
        failed_with: &mut Option<String>,
    ) -> Result<(), Problem> {
        let (config, actor) = (
            Config::parse(&self.config_map, &text, Some(name))?,
            Actor::migdeck(Channel::Kubernetes),
        );
        let service = parts.services.for_actor(actor.clone());
        // Older drivers list profiles only once MIG is on.
        for scope in [Scope::Modes, Scope::Everything] {
            let node = service.state()?.nodes.pop().unwrap_or_default();
            if node.gpus.is_empty() {
                return Err(node
                    .problems
                    .first()
                    .cloned()
                    .unwrap_or_else(crate::node::holds::no_gpu));
            }
            if scope == Scope::Modes
                && node
                    .gpus
                    .iter()
                    .all(|gpu| gpu.board.is_some() || gpu.mig.is_none())
            {
                continue;
            }
            let plan = service.plan(&PlanRequest {
                gpus: config.requests(&node.gpus, scope)?.0,
                dry_run: true,
                reason: None,
            })?;
            if plan.has_steps() {
                parts.executor.require_uncordoned(&plan.gpus)?;
                parts.executor.ask_guards(&plan.gpus)?;
                self.report(Some((name, "pending", None)))?;
                let operation = parts.operations.run(OperationRequest {
                    plan_id: None,
                    plans: plan.gpus,
                    actor: actor.clone(),
                    reason: Some(format!("The node's label {CONFIG_LABEL}={name}")),
                    trigger: Trigger::Kubernetes,
                })?;
                *failed_with = operation
                    .problem()
                    .filter(|problem| !problem.code.is_transient())
                    .map(|_| text.clone());
                operation.problem().cloned().map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    /// Takes the config's name, its state and why, or nothing to take them off. Writes only what differs.
    fn report(&self, standing: Option<(&str, &str, Option<String>)>) -> Result<(), Problem> {
        let (name, state, why) = standing.map_or((None, None, None), |(name, state, why)| {
            (Some(name), Some(state), why)
        });
        let is_so = |node: &k8s_openapi::api::core::v1::Node| {
            let annotation = |key| node.annotations().get(key).map(String::as_str);
            annotation(SUBJECT_ANNOTATION) == name
                && (name.is_none()
                    || (node.labels().get(STATE_LABEL).map(String::as_str) == state
                        && annotation(MESSAGE_ANNOTATION) == why.as_deref()))
        };
        if self.node.any(is_so) {
            return Ok(());
        }
        let change = json!({"metadata": {"labels": {STATE_LABEL: state}, "annotations": {SUBJECT_ANNOTATION: name, MESSAGE_ANNOTATION: why}}});
        self.cluster
            .patch(&self.nodes, &self.name, change)
            .map(drop)
    }
}
