//! What a daemon does as a node's agent. It publishes the node's `MigNode`, applies that object's
//! goal and the node's config label, and pauses the device plugin around each operation.

mod config_label;
mod device_id;
mod device_plugin;
mod goal;
mod kubelet;
mod pod_resources;
mod stage;
mod stage_steps;
mod status;

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use kubelet::Kubelet;

use super::Cluster;
use super::crd::{GoalStatus, MigNode};
use super::pods::Pod;
use super::watch::{Cache, Watch};
use crate::auth::Auth;
use crate::clock::Clock;
use crate::host::Host;
use crate::node::executor::Executor;
use crate::node::operations::Operations;
use crate::node::sampler::Sampler;
use crate::service::Services;
use crate::store::Store;
use crate::tasks::Next;
use config_label::UnappliedConfig;
use status::StatusPublisher;

const STATUS_INTERVAL: Duration = Duration::from_millis(100);
const GOAL_INTERVAL: Duration = Duration::from_millis(500);

pub struct AgentSettings {
    /// The node's name in the cluster.
    pub node_name: String,
    /// The ConfigMap with mig-parted's config.yaml, as `namespace/name`.
    pub config_map: String,
    /// The label selector of the pods that must have stopped before a change.
    pub plugin_pods: String,
    /// How long each stage before and after a change may take.
    pub stage_timeout: Duration,
}

/// The parts of the node that the agent uses.
pub struct NodeParts {
    pub services: Arc<Services>,
    pub operations: Arc<Operations>,
    pub executor: Arc<Executor>,
    pub sampler: Arc<Sampler>,
    pub store: Arc<Store>,
    pub clock: Clock,
}

/// How hubs reach the agent's API.
pub struct AgentApi {
    pub url: String,
    /// Returns the SHA-256 of the current certificate.
    pub fingerprint: Box<dyn Fn() -> String + Send>,
    /// Is told which hubs' tokens to accept.
    pub auth: Arc<Auth>,
}

pub struct Agent {
    cluster: Cluster,
    settings: AgentSettings,
    pub kubelet: Arc<Kubelet>,
    node_api: Api<Node>,
    node_cache: Arc<Cache<Node>>,
    mig_node_cache: Arc<Cache<MigNode>>,
    wake_status_task: Arc<Notify>,
    wake_goal_task: Arc<Notify>,
    /// The outcome of the last goal that this process has handled.
    last_outcome: Mutex<Option<GoalStatus>>,
    unapplied_config: Mutex<Option<UnappliedConfig>>,
}

impl Agent {
    /// Starts to watch the node, its `MigNode` and its pods. Nothing is written until
    /// [`Agent::start`].
    pub fn new(cluster: Cluster, settings: AgentSettings, host: &Host) -> Arc<Self> {
        let wake_status_task = Arc::new(Notify::new());
        let wake_goal_task = Arc::new(Notify::new());
        let by_name = format!("metadata.name={}", settings.node_name);
        let nodes = Watch {
            task_name: "node watch",
            field_selector: by_name.clone(),
            convert: identity,
            wakes: vec![wake_status_task.clone(), wake_goal_task.clone()],
        };
        let mig_nodes = Watch {
            task_name: "MigNode watch",
            field_selector: by_name,
            convert: identity,
            wakes: vec![wake_status_task.clone(), wake_goal_task.clone()],
        };
        let pods = Watch {
            task_name: "pod watch",
            field_selector: pods_bound_to(&settings.node_name),
            convert: Pod::of,
            wakes: Vec::new(),
        };
        let kubelet = Kubelet::new(cluster.runtime.clone(), host, Some(pods.start(&cluster)));
        Arc::new(Self {
            kubelet: Arc::new(kubelet),
            node_api: Api::all(cluster.client.clone()),
            node_cache: nodes.start(&cluster),
            mig_node_cache: mig_nodes.start(&cluster),
            cluster,
            settings,
            wake_status_task,
            wake_goal_task,
            last_outcome: Mutex::default(),
            unapplied_config: Mutex::default(),
        })
    }

    /// Starts the tasks that publish the node's status and apply its goal and its config.
    pub fn start(self: Arc<Self>, parts: NodeParts, api: AgentApi) {
        let tasks = self.cluster.tasks.clone();
        let mut publisher = StatusPublisher::new(self.clone(), parts.sampler.clone(), api);
        tasks.repeat("MigNode status", self.wake_status_task.clone(), move || {
            publisher.publish()?;
            Ok(Next::RunAfter(STATUS_INTERVAL))
        });

        let mut last_attempt = None;
        tasks.repeat("Kubernetes goals", self.wake_goal_task.clone(), move || {
            if parts.operations.is_stopping() {
                return Ok(Next::Stop);
            }
            self.release_node_if_stuck(parts.executor.host(), &parts.sampler.latest_gpus())?;
            self.reconcile_goal(&parts)?;
            self.reconcile_config(&parts, &mut last_attempt)?;
            Ok(Next::RunAfter(GOAL_INTERVAL))
        });
    }

    fn node_name(&self) -> &str {
        &self.settings.node_name
    }

    fn cached_node(&self) -> Option<Arc<Node>> {
        self.node_cache.get(self.node_name())
    }

    fn cached_mig_node(&self) -> Option<Arc<MigNode>> {
        self.mig_node_cache.get(self.node_name())
    }
}

/// The field selector for a node's unfinished pods.
fn pods_bound_to(node_name: &str) -> String {
    format!("spec.nodeName={node_name},{}", Pod::UNFINISHED)
}
