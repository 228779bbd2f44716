//! The labels of NVIDIA's mig-manager, which the agent replaces. `nvidia.com/mig.config` selects a
//! mig-parted config, and `nvidia.com/mig.config.state` says whether it has been applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, ResourceExt};
use migdeck_shared::api::{Actor, Channel, PlanRequest, Snapshot};
use migdeck_shared::fleet::{Geometry, NodeState};
use migdeck_shared::{Code, Gpu, GpuPlan, Problem, preset};
use serde_json::json;

use super::{Agent, NodeParts};
use crate::fleet::Report;
use crate::integrations::mig_parted::{self, Config, Scope};
use crate::kube::CONFIG_LABEL;
use crate::node::holds::no_gpu;
use crate::node::operations::{OperationRequest, Trigger};
use crate::node::sampler::LiveState;
use crate::service::Service;

const STATE_LABEL: &str = "nvidia.com/mig.config.state";
/// Names the config that the state label refers to.
const NAME_ANNOTATION: &str = "migdeck.io/mig.config";
/// Says why the config is not applied.
const MESSAGE_ANNOTATION: &str = "migdeck.io/mig.config.message";
/// How often a config is tried again while the GPUs stay the same. The ConfigMap may have been
/// corrected meanwhile, or the API server may be back.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The values of the state label.
#[derive(Clone, Copy)]
enum ConfigState {
    Pending,
    Success,
    Failed,
}

impl ConfigState {
    fn label_value(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Success => "success",
            Self::Failed => "failed",
        }
    }

    fn is_shown_on(self, node: &Node) -> bool {
        node.labels().get(STATE_LABEL).map(String::as_str) == Some(self.label_value())
    }
}

/// Why the node's config is not applied, for the status of its `MigNode`.
#[derive(Clone)]
pub struct UnappliedConfig {
    pub node_state: NodeState,
    pub message: String,
}

/// An attempt to apply a config.
pub struct ConfigAttempt {
    name: String,
    /// The GPUs as they were before it.
    geometry: Arc<Geometry>,
    at: Instant,
    /// The config file with which an operation has failed permanently. It is not tried again.
    failed_yaml: Option<String>,
}

impl Agent {
    /// Applies the config that the label names. After that, changes to the GPUs are left alone.
    pub(super) fn reconcile_config(
        &self,
        parts: &NodeParts,
        last_attempt: &mut Option<ConfigAttempt>,
    ) -> Result<(), Problem> {
        let Some(node) = self.cached_node() else {
            return Ok(());
        };
        let Some(name) = node.labels().get(CONFIG_LABEL) else {
            self.forget_attempt(last_attempt);
            return self.clear_config_state();
        };
        let is_success = ConfigState::Success.is_shown_on(&node);
        let reported_name = node.annotations().get(NAME_ANNOTATION);
        if is_success && reported_name.is_none() {
            // mig-manager has applied this config, and the agent adopts it.
            return self.set_config_state(name, ConfigState::Success, None);
        }
        if name.is_empty() || (is_success && reported_name == Some(name)) {
            self.forget_attempt(last_attempt);
            return Ok(());
        }

        // Removing the state label is how an admin asks for a new attempt.
        let has_state = node.labels().contains_key(STATE_LABEL);
        last_attempt.take_if(|attempt| attempt.name != *name || !has_state);
        self.attempt_config(parts, name, last_attempt)
    }

    fn forget_attempt(&self, last_attempt: &mut Option<ConfigAttempt>) {
        *last_attempt = None;
        *self.unapplied_config.lock() = None;
    }

    /// Does nothing if the last attempt shows that another one can't succeed yet.
    fn attempt_config(
        &self,
        parts: &NodeParts,
        name: &str,
        last_attempt: &mut Option<ConfigAttempt>,
    ) -> Result<(), Problem> {
        let snapshot = parts.sampler.snapshot();
        let geometry = Report::of(&snapshot).geometry;
        let is_too_soon = last_attempt
            .as_ref()
            .is_some_and(|last| last.geometry == geometry && last.at.elapsed() < RETRY_INTERVAL);
        if is_too_soon || parts.operations.is_any_running() {
            return Ok(());
        }

        let yaml = self.fetch_config_yaml(&snapshot);
        let failed_yaml = last_attempt.take().and_then(|last| last.failed_yaml);
        let attempt = last_attempt.insert(ConfigAttempt {
            name: name.to_owned(),
            geometry,
            at: Instant::now(),
            failed_yaml,
        });
        let result = match yaml {
            Ok(yaml) if attempt.failed_yaml.as_ref() == Some(&yaml) => return Ok(()),
            Ok(yaml) => self.apply_config(parts, attempt, &yaml),
            Err(problem) => Err(problem),
        };
        let reported = self.report_result(name, result);
        if reported.is_err() {
            *last_attempt = None;
        }
        reported
    }

    /// If there is no ConfigMap, the generated configs are used, which have the same names. The GPU
    /// Operator removes its own ConfigMap together with mig-manager.
    fn fetch_config_yaml(&self, snapshot: &Snapshot) -> Result<String, Problem> {
        let client = &self.cluster.client;
        let full_name = &self.settings.config_map;
        let (namespace, name) = full_name
            .split_once('/')
            .unwrap_or((client.default_namespace(), full_name));
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let Some(config_map) = self.cluster.request(api.get_opt(name))? else {
            let gpus: Vec<Gpu> = snapshot.gpus().cloned().collect();
            return Ok(mig_parted::to_yaml(&preset::generated(&gpus)));
        };
        let mut files = config_map.data.unwrap_or_default();
        files.remove("config.yaml").ok_or_else(|| {
            Problem::new(
                Code::NotFound,
                format!("The ConfigMap {full_name} has no config.yaml."),
                "Put the configs under that key.",
            )
        })
    }

    fn apply_config(
        &self,
        parts: &NodeParts,
        attempt: &mut ConfigAttempt,
        yaml: &str,
    ) -> Result<(), Problem> {
        let name = &attempt.name;
        let config = Config::parse(&self.settings.config_map, yaml, Some(name))?;
        let actor = Actor::migdeck(Channel::Kubernetes);
        let service = parts.services.for_actor(actor.clone());
        for scope in [Scope::Modes, Scope::Everything] {
            let Some(plans) = plan_config(&service, &config, scope)? else {
                continue;
            };
            parts.executor.require_uncordoned(&plans)?;
            parts.executor.ask_guards(&plans)?;
            self.set_config_state(name, ConfigState::Pending, None)?;
            let operation = parts.operations.run(OperationRequest {
                plan_id: None,
                plans,
                actor: actor.clone(),
                reason: Some(format!("The node's label {CONFIG_LABEL}={name}")),
                trigger: Trigger::Kubernetes,
            })?;
            attempt.failed_yaml = None;
            if let Some(problem) = operation.problem() {
                if !problem.code.is_transient() {
                    attempt.failed_yaml = Some(yaml.to_owned());
                }
                return Err(problem.clone());
            }
        }
        Ok(())
    }

    fn report_result(&self, name: &str, result: Result<(), Problem>) -> Result<(), Problem> {
        let Err(problem) = result else {
            *self.unapplied_config.lock() = None;
            return self.set_config_state(name, ConfigState::Success, None);
        };
        let (state, node_state) = if problem.code.is_transient() {
            (ConfigState::Pending, NodeState::Waiting)
        } else {
            (ConfigState::Failed, NodeState::Problem)
        };
        let message = format!("The config {name} is not applied. {problem}");
        *self.unapplied_config.lock() = Some(UnappliedConfig {
            node_state,
            message: message.clone(),
        });
        self.set_config_state(name, state, Some(&message))
    }

    /// Writes the state label and the annotations, unless the node has them already.
    fn set_config_state(
        &self,
        name: &str,
        state: ConfigState,
        message: Option<&str>,
    ) -> Result<(), Problem> {
        let is_current = self.node_cache.any(|node| {
            state.is_shown_on(node)
                && annotation(node, NAME_ANNOTATION) == Some(name)
                && annotation(node, MESSAGE_ANNOTATION) == message
        });
        if is_current {
            return Ok(());
        }
        let patch = json!({"metadata": {
            "labels": {STATE_LABEL: state.label_value()},
            "annotations": {NAME_ANNOTATION: name, MESSAGE_ANNOTATION: message},
        }});
        self.cluster.patch(&self.node_api, self.node_name(), patch)
    }

    /// Removes the state label and the annotations, if an agent has written them.
    fn clear_config_state(&self) -> Result<(), Problem> {
        if self
            .node_cache
            .any(|node| annotation(node, NAME_ANNOTATION).is_none())
        {
            return Ok(());
        }
        let patch = json!({"metadata": {
            "labels": {STATE_LABEL: null},
            "annotations": {NAME_ANNOTATION: null, MESSAGE_ANNOTATION: null},
        }});
        self.cluster.patch(&self.node_api, self.node_name(), patch)
    }
}

fn annotation<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.annotations().get(key).map(String::as_str)
}

/// Returns `None` if this scope needs no operation.
fn plan_config(
    service: &impl Service,
    config: &Config,
    scope: Scope,
) -> Result<Option<Vec<GpuPlan>>, Problem> {
    let node = service.state()?.nodes.pop().unwrap_or_default();
    if node.gpus.is_empty() {
        return Err(node.problems.first().cloned().unwrap_or_else(no_gpu));
    }
    // Older drivers list profiles only once MIG is on. Only they need the modes to change first.
    let are_profiles_known = node
        .gpus
        .iter()
        .all(|gpu| gpu.board.is_some() || gpu.mig.is_none());
    if scope == Scope::Modes && are_profiles_known {
        return Ok(None);
    }
    let plan = service.plan(&PlanRequest {
        moves: Vec::new(),
        gpus: config.requests(&node.gpus, scope)?.0,
        dry_run: true,
        reason: None,
    })?;
    Ok(plan.has_steps().then_some(plan.gpus))
}
