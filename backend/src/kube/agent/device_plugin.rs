//! The guard that taints the node and pauses its device plugin for an operation.
//!
//! The plugin is paused so that the kubelet can't give an instance to a pod between the check of
//! the holds and the destroy. The node is tainted first, because the kubelet permanently fails a
//! pod that is bound while the plugin is down.

use std::any::Any;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use migdeck_shared::api::Operation;
use migdeck_shared::{Code, Gpu, GpuPlan, Problem, consumers};

use super::Agent;
use super::stage::{Stage, Unfinished};
use super::stage_steps::{ENABLED, PAUSED, PLUGIN_LABEL};
use crate::error_chain;
use crate::host::Host;
use crate::kube::nodes::{Node, no_schedule_taint, tolerates};
use crate::kube::{CONFIG_LABEL, STRATEGY_LABEL, TAINT};
use crate::node::executor::{Guard, GuardContext};

/// Time for the binding of a pod that the scheduler placed just before it saw the taint.
const LATE_BINDING_DELAY: Duration = Duration::from_millis(400);

impl Guard for Arc<Agent> {
    fn warning(&self, plans: &[GpuPlan], gpus: &[Gpu]) -> Option<String> {
        let node = self.cached_node()?;
        let mut warnings = Vec::new();
        if let Some(strategy) = node.labels().get(STRATEGY_LABEL) {
            warnings.extend(consumers::plugin_objection(strategy, plans, gpus));
        }
        if let Some(name) = node.labels().get(CONFIG_LABEL) {
            warnings.push(format!(
                "This node has the label {CONFIG_LABEL}={name}, which stays as it is."
            ));
        }
        (!warnings.is_empty()).then(|| warnings.join(" "))
    }

    fn consent(&self, _: &Host, _: &[GpuPlan], _: &[Gpu]) -> Result<(), Problem> {
        self.require_plugin_tolerates_taint()?;
        self.require_plugin_can_be_paused()
    }

    fn lock(&self, host: &Host) -> Result<Box<dyn Any>, Problem> {
        Ok(Box::new(lock_node(host)?))
    }

    fn before(&self, context: &GuardContext<'_>, _: &Operation) -> Result<(), Problem> {
        let begin = |stage: Stage| (context.begin)(stage.name());
        begin(Stage::Taint)?;
        self.run_stage(Stage::Taint, || self.set_tainted(true))?;
        std::thread::sleep(LATE_BINDING_DELAY);

        begin(Stage::WaitForPods)?;
        self.run_stage(Stage::WaitForPods, || self.check_pods_have_devices())?;

        begin(Stage::PausePlugin)?;
        self.run_stage(Stage::PausePlugin, || {
            self.pause_plugin()?;
            self.check_plugin_is_down()
        })?;
        begin(Stage::Apply)
    }

    fn after(&self, context: &GuardContext<'_>, operation: &Operation) -> Vec<Problem> {
        // Tainting failed, so the API server is probably down. If the taint was set after all,
        // `release_node_if_stuck` removes it.
        if !Stage::WaitForPods.was_begun_in(operation) {
            return Vec::new();
        }
        // A journal that can't be written must not keep the node tainted.
        let begin = |stage: Stage| {
            if let Err(problem) = (context.begin)(stage.name()) {
                let error = error_chain::describe(&problem);
                tracing::warn!(?stage, error, "A stage could not be written to the journal");
            }
        };
        let is_changed = |gpu: &Gpu| {
            let mut changed = operation.gpus.iter();
            changed.any(|progress| progress.plan.gpu.uuid == gpu.id.uuid)
        };

        begin(Stage::ResumePlugin);
        let mut resumed = self.run_stage(Stage::ResumePlugin, || self.resume_plugin());
        if resumed.is_ok() {
            begin(Stage::WaitForAllocatable);
            resumed = self.run_stage(Stage::WaitForAllocatable, || {
                self.check_devices_are_offered(&(context.gpus)(), is_changed)
            });
        }
        begin(Stage::Untaint);
        let untainted = self.run_stage(Stage::Untaint, || self.set_tainted(false));
        resumed.err().into_iter().chain(untainted.err()).collect()
    }
}

impl Agent {
    /// Resumes the plugin and removes the taint if an operation could not, for example because the
    /// API server was down at its end.
    pub(super) fn release_node_if_stuck(&self, host: &Host, gpus: &[Gpu]) -> Result<(), Problem> {
        if !self.node_cache.any(is_tainted_or_paused) {
            return Ok(());
        }
        // This waits for a running operation, which normally releases the node itself.
        let _lock = lock_node(host)?;
        if !is_tainted_or_paused(&self.fetch_node()?) {
            return Ok(());
        }
        self.run_stage(Stage::ResumeStuckPlugin, || self.resume_plugin())?;
        let offered = self.run_stage(Stage::WaitForAllocatable, || {
            self.check_devices_are_offered(gpus, |_| true)
        });
        self.run_stage(Stage::Untaint, || self.set_tainted(false))?;
        offered
    }

    fn run_stage(
        &self,
        stage: Stage,
        step: impl Fn() -> Result<(), Unfinished>,
    ) -> Result<(), Problem> {
        stage.retry(self.settings.stage_timeout, step)
    }

    fn require_plugin_tolerates_taint(&self) -> Result<(), Problem> {
        // If the API server is down, the first stage fails and says so.
        let pods = self
            .fetch_pods(&self.settings.plugin_pods)
            .unwrap_or_else(|problem| {
                let error = error_chain::describe(&problem);
                tracing::debug!(error, "The device plugin's pods could not be listed");
                Vec::new()
            });
        let Some(pod) = pods.iter().find(|pod| !tolerates_our_taint(pod)) else {
            return Ok(());
        };
        let name = pod.name_any();
        Err(Problem::new(
            Code::NotDrained,
            format!("{name} could not restart while the node is tainted for the change."),
            format!(
                "Have its DaemonSet tolerate {TAINT}: in the GPU Operator, by \
                 daemonsets.tolerations."
            ),
        ))
    }

    fn require_plugin_can_be_paused(&self) -> Result<(), Problem> {
        let Some(node) = self.cached_node() else {
            return Ok(());
        };
        let label = node.labels().get(PLUGIN_LABEL).map(String::as_str);
        if matches!(label, Some(ENABLED | PAUSED)) {
            return Ok(());
        }
        // Without a running plugin there is nothing to pause.
        if self
            .kubelet
            .offered()
            .is_ok_and(|devices| devices.is_empty())
        {
            return Ok(());
        }
        Err(Problem::new(
            Code::NotDrained,
            "migdeck has no way to pause this node's device plugin.",
            format!(
                "Give the plugin's DaemonSet the node selector {PLUGIN_LABEL}=true, and the node \
                 that label."
            ),
        ))
    }
}

/// Only one operation at a time may taint the node and pause the plugin.
fn lock_node(host: &Host) -> Result<File, Problem> {
    host.lock("kubernetes")
        .map_err(|cause| Problem::internal(&cause).caused_by(cause))
}

fn is_tainted_or_paused(node: &core::Node) -> bool {
    let node = Node::of(node.clone());
    node.is_changing() || node.labels.values().any(|value| value == PAUSED)
}

fn tolerates_our_taint(pod: &core::Pod) -> bool {
    let taint = no_schedule_taint(TAINT);
    let mut tolerations = pod.spec.iter().flat_map(|spec| &spec.tolerations).flatten();
    tolerations.any(|toleration| tolerates(toleration, &taint))
}
