//! The writes and the checks that the stages are made of. Each one can safely be repeated, and each
//! asks the API server and not a cache.

use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use migdeck_shared::fleet::Labels;
use migdeck_shared::{Gpu, Problem, consumers};
use serde_json::json;

use super::device_id::DeviceId;
use super::pod_resources::{Device, lists_all_gpus_of};
use super::stage::Unfinished;
use super::{Agent, pods_bound_to};
use crate::kube::nodes::{Node, no_schedule_taint};
use crate::kube::pods::Pod;
use crate::kube::resources::{self, Amounts, ONE};
use crate::kube::{MIXED_STRATEGY, STRATEGY_LABEL, TAINT};

/// The GPU Operator runs the device plugin on the nodes where this label is [`ENABLED`].
pub const PLUGIN_LABEL: &str = "nvidia.com/gpu.deploy.device-plugin";
/// The same for GPU feature discovery.
const DISCOVERY_LABEL: &str = "nvidia.com/gpu.deploy.gpu-feature-discovery";
pub const ENABLED: &str = "true";
pub const PAUSED: &str = "paused-by-migdeck";

impl Agent {
    pub(super) fn fetch_node(&self) -> Result<core::Node, Problem> {
        self.cluster.request(self.node_api.get(self.node_name()))
    }

    /// This node's unfinished pods that match the selector.
    pub(super) fn fetch_pods(&self, label_selector: &str) -> Result<Vec<core::Pod>, Problem> {
        let api = Api::<core::Pod>::all(self.cluster.client.clone());
        let params = ListParams::default()
            .fields(&pods_bound_to(self.node_name()))
            .labels(label_selector);
        Ok(self.cluster.request(api.list(&params))?.items)
    }

    pub(super) fn set_tainted(&self, should_be_tainted: bool) -> Result<(), Unfinished> {
        let node = self.fetch_node()?;
        let version = node.resource_version();
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let is_tainted = taints.iter().any(|taint| taint.key == TAINT);
        if is_tainted == should_be_tainted {
            return Ok(());
        }
        if should_be_tainted {
            taints.push(no_schedule_taint(TAINT));
        } else {
            taints.retain(|taint| taint.key != TAINT);
        }
        // The patch replaces the whole list. With the version, it fails if someone else has
        // changed the node since it was read.
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        Ok(self
            .cluster
            .patch(&self.node_api, self.node_name(), patch)?)
    }

    pub(super) fn pause_plugin(&self) -> Result<(), Unfinished> {
        self.change_deploy_labels(ENABLED, PAUSED)
    }

    pub(super) fn resume_plugin(&self) -> Result<(), Unfinished> {
        self.change_deploy_labels(PAUSED, ENABLED)
    }

    /// Leaves other values alone, so a component that someone else has turned off stays off.
    fn change_deploy_labels(&self, from: &str, to: &str) -> Result<(), Unfinished> {
        let node = self.fetch_node()?;
        let mut labels = Labels::new();
        for key in [PLUGIN_LABEL, DISCOVERY_LABEL] {
            if node.labels().get(key).is_some_and(|value| value == from) {
                labels.insert(key.into(), to.into());
            }
        }
        if labels.is_empty() {
            return Ok(());
        }
        let version = node.resource_version();
        let patch = json!({"metadata": {"resourceVersion": version, "labels": labels}});
        Ok(self
            .cluster
            .patch(&self.node_api, self.node_name(), patch)?)
    }

    pub(super) fn check_pods_have_devices(&self) -> Result<(), Unfinished> {
        let bound = self.fetch_pods("")?;
        let assignments = self.kubelet.assigned()?;
        // The kubelet doesn't list a pod's devices while an init container has them.
        let pods: Vec<String> = bound
            .into_iter()
            .map(Pod::of)
            .filter(|pod| !pod.is_running && !lists_all_gpus_of(&assignments, pod))
            .map(|pod| pod.key())
            .collect();
        if !pods.is_empty() {
            return Err(Unfinished::PodsWithoutDevices { pods });
        }
        Ok(())
    }

    pub(super) fn check_plugin_is_down(&self) -> Result<(), Unfinished> {
        let running = self.fetch_pods(&self.settings.plugin_pods)?;
        if !running.is_empty() {
            let pods = running.iter().map(ResourceExt::name_any).collect();
            return Err(Unfinished::PluginStillRunning { pods });
        }
        if !self.kubelet.offered()?.is_empty() {
            return Err(Unfinished::DevicesStillOffered);
        }
        Ok(())
    }

    /// Checks that the kubelet offers the devices of the changed GPUs, and that the node's status
    /// agrees with it. The scheduler goes by that status, which lags behind the kubelet.
    pub(super) fn check_devices_are_offered(
        &self,
        gpus: &[Gpu],
        is_changed: impl Fn(&Gpu) -> bool,
    ) -> Result<(), Unfinished> {
        let offered = self.kubelet.offered()?;
        let node = Node::of(self.fetch_node()?);
        let strategy = node.label(STRATEGY_LABEL).unwrap_or(MIXED_STRATEGY);
        let plugin_can_start = node.label(PLUGIN_LABEL) == Some(ENABLED)
            && consumers::plugin_objection(strategy, &[], gpus).is_none();
        if plugin_can_start {
            for gpu in gpus.iter().filter(|gpu| is_changed(gpu)) {
                check_gpu_is_offered(gpu, &offered)?;
            }
        }

        let mut allocatable = node.allocatable;
        allocatable.retain(|resource, _| resources::is_gpu(resource));
        if allocatable != count_by_resource(offered) {
            return Err(Unfinished::NodeStatusOutdated);
        }
        Ok(())
    }
}

fn check_gpu_is_offered(gpu: &Gpu, offered: &[Device]) -> Result<(), Unfinished> {
    let of_instances = gpu
        .instances
        .iter()
        .flat_map(|instance| gpu.device(Some(&instance.place)));
    for uuid in of_instances.chain(gpu.device(None)) {
        let id = DeviceId::Uuid(uuid.into());
        if !offered.iter().any(|device| device.id == id) {
            return Err(Unfinished::DeviceNotOffered { uuid: uuid.into() });
        }
    }
    Ok(())
}

fn count_by_resource(devices: Vec<Device>) -> Amounts {
    let mut counts = Amounts::new();
    for device in devices {
        if resources::is_gpu(&device.resource) {
            *counts.entry(device.resource).or_default() += ONE;
        }
    }
    counts
}
