//! What a daemon does as a node's agent: it publishes its `MigNode`, and follows that object's goal and the node's labels.

mod config_label;
mod device_id;
mod device_plugin;
mod goal;
mod kubelet;
mod pod_resources;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use migdeck_shared::fleet::NodeState;
use migdeck_shared::{Code, Problem, text};
use parking_lot::Mutex;
use serde_json::json;

use super::crd::{GoalStatus, MigNode, Spec, Status};
use super::pods::Pod;
use super::watch::Cache;
use super::{Cluster, HUB_ANNOTATION};
use crate::auth::Auth;
use crate::clock::Clock;
use crate::fleet::Report;
use crate::host::Host;
use crate::node::executor::Executor;
use crate::node::operations::Operations;
use crate::node::sampler::{LiveState, Sampler};
use crate::service::Services;
use crate::store::Store;
use crate::tasks::Next;
pub use kubelet::Kubelet;
use tokio::sync::Notify;

/// How long the watch may take to bring back what was written.
const ECHO: Duration = Duration::from_secs(5);

pub struct AgentSettings {
    pub node: String,
    /// The ConfigMap with mig-parted's config.yaml, as namespace/name.
    pub config_map: String,
    /// The label selector of the pods that must have gone before a change.
    pub plugin_pods: String,
    pub stage_limit: Duration,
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

pub struct Agent {
    cluster: Cluster,
    name: String,
    config_map: String,
    plugin_pods: String,
    stage_limit: Duration,
    pub kubelet: Arc<Kubelet>,
    nodes: Api<Node>,
    mig_nodes: Api<MigNode>,
    node: Arc<Cache<Node>>,
    own: Arc<Cache<MigNode>>,
    /// Of the thread that publishes, and of the one that applies.
    bells: [Arc<Notify>; 2],
    ended: Mutex<Option<GoalStatus>>,
    /// Why the node's config is not applied.
    unapplied: Mutex<Option<(NodeState, String)>>,
}

impl Agent {
    pub fn new(
        cluster: Cluster,
        AgentSettings {
            node: name,
            config_map,
            plugin_pods,
            stage_limit,
        }: AgentSettings,
        host: &Host,
    ) -> Arc<Self> {
        let (nodes, mig_nodes) = (
            Api::all(cluster.client.clone()),
            Api::all(cluster.client.clone()),
        );
        let (bells, own) = (
            <[Arc<Notify>; 2]>::default(),
            format!("metadata.name={name}"),
        );
        let bound_here = format!("spec.nodeName={name},{}", Pod::ALIVE);
        let pods = cluster.watch(Api::all(cluster.client.clone()), &bound_here, Pod::of, &[]);
        Arc::new(Self {
            kubelet: Arc::new(Kubelet::new(cluster.runtime.clone(), host, Some(pods))),
            node: cluster.watch(nodes.clone(), &own, |node| node, &bells.each_ref()),
            own: cluster.watch(mig_nodes.clone(), &own, |own| own, &bells.each_ref()),
            cluster,
            name,
            config_map,
            plugin_pods,
            stage_limit,
            nodes,
            mig_nodes,
            bells,
            ended: Mutex::default(),
            unapplied: Mutex::default(),
        })
    }

    /// `url` and `fingerprint` say where hubs find the daemon, and how they know it.
    pub fn start(
        self: Arc<Self>,
        parts: NodeParts,
        auth: Arc<Auth>,
        url: String,
        fingerprint: impl Fn() -> String + Send + 'static,
    ) {
        let tasks = self.cluster.tasks.clone();
        let agent = self.clone();
        let sampler = parts.sampler.clone();
        let mut written = None;
        tasks.repeat("MigNode status", self.bells[0].clone(), move || {
            agent.publish(
                agent.status(&sampler, &auth, &url, fingerprint()),
                &mut written,
            )?;
            Ok(Next::RunAfter(Duration::from_millis(100)))
        });
        let mut tried = None;
        tasks.repeat("Kubernetes goals", self.bells[1].clone(), move || {
            if parts.operations.is_stopping() {
                return Ok(Next::Stop);
            }
            self.tidy(parts.executor.host(), &parts.sampler.latest_gpus())?;
            self.follow_goal(&parts)?;
            self.follow_config(&parts, &mut tried)?;
            Ok(Next::RunAfter(Duration::from_millis(500)))
        });
    }

    fn status(&self, sampler: &Sampler, auth: &Auth, url: &str, fingerprint: String) -> Status {
        let own = self.own.get(&self.name);
        let annotations = own.iter().flat_map(|own| own.annotations());
        let hubs = Vec::from_iter(annotations.filter_map(|(key, hash)| {
            Some((hash.clone(), key.strip_prefix(HUB_ANNOTATION)?.to_owned()))
        }));
        auth.hubs.lock().clone_from(&hubs);
        // The outcome is read first, so that the geometry beside it is never older.
        let goal = self
            .ended
            .lock()
            .clone()
            .or_else(|| own?.status.as_ref()?.goal.clone());
        let Report {
            state,
            note,
            geometry,
        } = Report::of(&sampler.latest().snapshot);
        let unapplied = self
            .unapplied
            .lock()
            .clone()
            .filter(|_| state == NodeState::Ready);
        let (state, message) = unapplied.map_or((state, note), |(state, why)| (state, Some(why)));
        let mut models = BTreeMap::<_, usize>::new();
        geometry
            .gpus
            .iter()
            .for_each(|gpu| *models.entry(&gpu.model).or_default() += 1);
        let instances = || geometry.gpus.iter().flat_map(|gpu| &gpu.instances);
        Status {
            state,
            message,
            gpus: text::list(
                models
                    .iter()
                    .map(|(model, count)| format!("{count} x {model}")),
                "and",
            ),
            instances: instances().count() as i32,
            held: instances()
                .filter(|instance| instance.state.is_held())
                .count() as i32,
            free_slices: geometry.free_slices() as i32,
            geometry,
            goal,
            url: url.into(),
            fingerprint,
            hubs: hubs.into_iter().map(|(hash, _)| hash).collect(),
        }
    }

    /// Writes only what the API server doesn't have.
    fn publish(
        &self,
        status: Status,
        written: &mut Option<(Status, Instant)>,
    ) -> Result<(), Problem> {
        if !(self.own.is_ready() && self.node.is_ready()) {
            return Ok(());
        }
        let Some(own) = self.own.get(&self.name) else {
            let absent = || {
                Problem::new(
                    Code::NotFound,
                    format!("The cluster has no node {}.", self.name),
                    "Give its name with --node-name.",
                )
            };
            let mut own = MigNode::new(&self.name, Spec::default());
            own.metadata.owner_references = self
                .node
                .get(&self.name)
                .ok_or_else(absent)?
                .owner_ref(&())
                .map(|node| vec![node]);
            *written = None;
            return self
                .cluster
                .run(self.mig_nodes.create(&PostParams::default(), &own))
                .map(drop)
                .or_else(|problem| {
                    if problem.code == Code::Conflict {
                        Ok(())
                    } else {
                        Err(problem)
                    }
                });
        };
        let known = written
            .as_ref()
            .filter(|(_, at)| at.elapsed() < ECHO)
            .map(|(status, _)| status)
            .or(own.status.as_ref());
        if known != Some(&status) {
            self.cluster.run(self.mig_nodes.patch_status(
                &self.name,
                &PatchParams::default(),
                &Patch::Merge(json!({"status": status})),
            ))?;
            *written = Some((status, Instant::now()));
        }
        Ok(())
    }
}
