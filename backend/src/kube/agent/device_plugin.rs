//! Taking a node's devices from the kubelet for an operation, and giving them back. The kubelet must not hand out an
//! instance between the check and the destroy, and it fails for good a pod that is bound while the plugin is down.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{self as core, Taint};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use migdeck_shared::api::Operation;
use migdeck_shared::{Code, Gpu, GpuPlan, Problem, consumers, text};
use serde_json::json;

use super::Agent;
use super::device_id::DeviceId;
use super::pod_resources::accounts_for;
use crate::host::Host;
use crate::kube::pods::{self, Amounts, Pod};
use crate::kube::{CONFIG_LABEL, STRATEGY_LABEL, TAINT};
use crate::node::executor::{Guard, GuardContext};

/// The GPU Operator runs the device plugin and feature discovery on the nodes where these are `true`.
const PLUGIN_LABEL: &str = "nvidia.com/gpu.deploy.device-plugin";
const SWITCHES: [&str; 2] = [PLUGIN_LABEL, "nvidia.com/gpu.deploy.gpu-feature-discovery"];
const PAUSED: &str = "paused-by-migdeck";
/// For a pod that the scheduler placed just before it saw the taint.
const BINDINGS_IN_FLIGHT: Duration = Duration::from_millis(400);
const POLL: Duration = Duration::from_millis(50);
const WAITING_FOR_PODS: &str = "Wait for bound pods to get their devices";

/// What is still missing, in words that complete "… within 120 s: ".
type Missing = Result<(), String>;

fn need(is_so: bool, missing: impl FnOnce() -> String) -> Missing {
    if is_so { Ok(()) } else { Err(missing()) }
}

fn taint() -> Taint {
    Taint {
        key: TAINT.into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }
}

impl Guard for Arc<Agent> {
    fn warning(&self, plans: &[GpuPlan], gpus: &[Gpu]) -> Option<String> {
        let labels = self.node.get(&self.name)?.labels().clone();
        let of_label = labels.get(CONFIG_LABEL).map(|name| {
            format!("This node has the label {CONFIG_LABEL}={name}, which stays as it is.")
        });
        let both = labels
            .get(STRATEGY_LABEL)
            .and_then(|strategy| consumers::plugin_objection(strategy, plans, gpus))
            .into_iter()
            .chain(of_label);
        both.reduce(|first, second| format!("{first} {second}"))
    }

    fn consent(&self, _: &Host, _: &[GpuPlan], _: &[Gpu]) -> Result<(), Problem> {
        let tolerates = |pod: &core::Pod| {
            pod.spec
                .iter()
                .flat_map(|spec| &spec.tolerations)
                .flatten()
                .any(|it| pods::tolerates(it, &taint()))
        };
        if let Some(pod) = self
            .pods(&self.plugin_pods)
            .unwrap_or_default()
            .iter()
            .find(|pod| !tolerates(pod))
        {
            let message = format!(
                "{} could not come back while the node is tainted for the change.",
                pod.name_any()
            );
            return Err(Problem::new(
                Code::NotDrained,
                message,
                format!(
                    "Have its DaemonSet tolerate {TAINT}: in the GPU Operator, by daemonsets.tolerations."
                ),
            ));
        }
        let can_pause = self.node.get(&self.name).is_none_or(|node| {
            node.labels()
                .get(PLUGIN_LABEL)
                .is_some_and(|value| value == "true" || value == PAUSED)
        });
        let remedy = format!(
            "Give the plugin's DaemonSet the node selector {PLUGIN_LABEL}=true, and the node that label."
        );
        match can_pause
            || self
                .kubelet
                .offered()
                .is_ok_and(|offered| offered.is_empty())
        {
            true => Ok(()),
            false => Err(Problem::new(
                Code::NotDrained,
                "migdeck has no way to pause this node's device plugin.",
                remedy,
            )),
        }
    }

    fn turn(&self, host: &Host) -> Result<Box<dyn Any>, Problem> {
        Ok(Box::new(
            host.lock("kubernetes").map_err(Problem::internal)?,
        ))
    }

    fn before(&self, around: &GuardContext<'_>, _: &Operation) -> Result<(), Problem> {
        let stage = |name: &str, check: &dyn Fn() -> Missing| {
            (around.begin)(name).and_then(|()| self.until(name, check))
        };
        stage("Taint the node", &|| self.set_taint(true))?;
        std::thread::sleep(BINDINGS_IN_FLIGHT);
        stage(WAITING_FOR_PODS, &|| self.pods_have_devices())?;
        stage("Pause the device plugin", &|| {
            self.switch("true", PAUSED)
                .and_then(|()| self.plugin_is_down())
        })?;
        (around.begin)("Check the holds, and apply")
    }

    /// If the API server couldn't even be had for the taint, the agent tidies up when it is back.
    fn after(&self, around: &GuardContext<'_>, operation: &Operation) -> Vec<Problem> {
        if operation
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.stages)
            .all(|stage| stage.name != WAITING_FOR_PODS)
        {
            return Vec::new();
        }
        let changed = |gpu: &Gpu| {
            operation
                .gpus
                .iter()
                .any(|progress| progress.plan.gpu.uuid == gpu.id.uuid)
        };
        // A full disk must not keep the node tainted.
        let stage = |name: &str, check: &dyn Fn() -> Missing| {
            let _ = (around.begin)(name);
            self.until(name, check).err()
        };
        let resumed = stage("Resume the device plugin and feature discovery", &|| {
            self.switch(PAUSED, "true")
        });
        let offered = resumed.or_else(|| {
            stage("Wait for the new allocatable", &|| {
                self.is_offered(&(around.gpus)(), &changed)
            })
        });
        offered
            .into_iter()
            .chain(stage("Untaint the node", &|| self.set_taint(false)))
            .collect()
    }
}

impl Agent {
    /// Gives back a node that an operation left tainted or paused, as when the API server was away at its end.
    pub(super) fn tidy(&self, host: &Host, gpus: &[Gpu]) -> Result<(), Problem> {
        let is_taken = |node: &core::Node| {
            pods::Node::of(node.clone()).is_changing()
                || node.labels().values().any(|value| value == PAUSED)
        };
        if !self.node.any(is_taken) {
            return Ok(());
        }
        let _turn = host.lock("kubernetes").map_err(Problem::internal)?;
        if is_taken(&self.cluster.run(self.nodes.get(&self.name))?) {
            self.until("Resume the device plugin", &|| self.switch(PAUSED, "true"))?;
            let offered = self.until("Wait for the new allocatable", &|| {
                self.is_offered(gpus, &|_| true)
            });
            self.until("Untaint the node", &|| self.set_taint(false))
                .and(offered)?;
        }
        Ok(())
    }

    fn until(&self, stage: &str, check: &dyn Fn() -> Missing) -> Result<(), Problem> {
        let started = Instant::now();
        while let Err(missing) = check() {
            if started.elapsed() > self.stage_limit {
                let message = format!(
                    "\"{stage}\" did not end within {} s: {}.",
                    self.stage_limit.as_secs(),
                    missing.trim_end_matches('.')
                );
                return Err(Problem::new(
                    Code::Timeout,
                    message,
                    "Look at the node with `kubectl describe node`. If it is only slow, raise --stage-timeout.",
                ));
            }
            std::thread::sleep(POLL.max(started.elapsed() / 20).min(Duration::from_secs(1)));
        }
        Ok(())
    }

    fn fresh_node(&self) -> Result<core::Node, String> {
        self.cluster
            .run(self.nodes.get(&self.name))
            .map_err(|problem| problem.message)
    }

    fn pods(&self, labels: &str) -> Result<Vec<core::Pod>, String> {
        let (pods, which) = (
            Api::<core::Pod>::all(self.cluster.client.clone()),
            ListParams::default()
                .fields(&format!("spec.nodeName={},{}", self.name, Pod::ALIVE))
                .labels(labels),
        );
        Ok(self
            .cluster
            .run(pods.list(&which))
            .map_err(|problem| problem.message)?
            .items)
    }

    /// Taints are one list, so the write must fail if anyone else has changed it since the read.
    fn set_taint(&self, is_wanted: bool) -> Missing {
        let node = self.fresh_node()?;
        let (ours, mut taints): (Vec<Taint>, Vec<Taint>) = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.clone())
            .flatten()
            .partition(|taint| taint.key == TAINT);
        if ours.is_empty() != is_wanted {
            return Ok(());
        }
        taints.extend(is_wanted.then(taint));
        let change = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
        self.cluster
            .patch(&self.nodes, &self.name, change)
            .map(drop)
            .map_err(|problem| problem.message)
    }

    /// A switch that someone else has turned off stays off.
    fn switch(&self, from: &str, to: &str) -> Missing {
        let node = self.fresh_node()?;
        let labels: serde_json::Map<_, _> = SWITCHES
            .iter()
            .filter(|&&name| node.labels().get(name).is_some_and(|value| value == from))
            .map(|&name| (name.into(), to.into()))
            .collect();
        if labels.is_empty() {
            return Ok(());
        }
        let change =
            json!({"metadata": {"resourceVersion": node.resource_version(), "labels": labels}});
        self.cluster
            .patch(&self.nodes, &self.name, change)
            .map(drop)
            .map_err(|problem| problem.message)
    }

    fn pods_have_devices(&self) -> Missing {
        let (pods, assigned) = (
            Vec::from_iter(self.pods("")?.into_iter().map(Pod::of)),
            self.kubelet.assigned()?,
        );
        // One that runs an init container on a GPU is not listed until that has ended.
        let lacks = |pod: &&Pod| !pod.is_running && !accounts_for(&assigned, pod);
        let lacking = text::list(pods.iter().filter(lacks).map(Pod::key), "and");
        need(lacking.is_empty(), || {
            format!("the kubelet lists no device for {lacking}")
        })
    }

    fn plugin_is_down(&self) -> Missing {
        let running = text::list(
            self.pods(&self.plugin_pods)?
                .iter()
                .map(ResourceExt::name_any),
            "and",
        );
        need(running.is_empty(), || format!("{running} has not stopped"))?;
        need(self.kubelet.offered()?.is_empty(), || {
            "the kubelet still offers devices".into()
        })
    }

    /// The scheduler goes by the node's status, which lags behind the kubelet.
    fn is_offered(&self, gpus: &[Gpu], has_changed: &dyn Fn(&Gpu) -> bool) -> Missing {
        let (offered, node) = (self.kubelet.offered()?, pods::Node::of(self.fresh_node()?));
        let strategy = node
            .labels
            .get(STRATEGY_LABEL)
            .map_or("mixed", String::as_str);
        if node
            .labels
            .get(PLUGIN_LABEL)
            .is_some_and(|value| value == "true")
            && consumers::plugin_objection(strategy, &[], gpus).is_none()
        {
            let mut devices = gpus
                .iter()
                .filter(|gpu| has_changed(gpu))
                .flat_map(|gpu| {
                    gpu.instances
                        .iter()
                        .map(|live| gpu.device(Some(&live.place)))
                        .chain([gpu.device(None)])
                })
                .flatten();
            devices.try_for_each(|uuid| {
                need(
                    offered
                        .iter()
                        .any(|device| device.id == DeviceId::Uuid(uuid.into())),
                    || format!("the device plugin does not offer {uuid}"),
                )
            })?;
        }
        let mut counted = Amounts::new();
        offered
            .into_iter()
            .filter(|device| pods::is_gpu(&device.resource))
            .for_each(|device| *counted.entry(device.resource).or_default() += pods::ONE);
        need(
            node.allocatable
                .into_iter()
                .filter(|(name, _)| pods::is_gpu(name))
                .eq(counted),
            || "the node's status has other devices than its kubelet".into(),
        )
    }
}
