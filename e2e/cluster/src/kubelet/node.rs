//! Keeps a node's device plugin and status in step with its labels, taints and GPUs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_sim::{Machine, Simulator};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Device, MigDevice, PLUGIN_LABEL, Stall, State, pods};
use crate::{Api, NETWORK_DEVICE};

/// How long after the plugin starts or stops the node's status is updated.
const STATUS_LAG: Duration = Duration::from_millis(400);
const PLUGIN_PODS: &str = "api/v1/namespaces/gpu-operator/pods";
const TOLERATED_TAINTS: [&str; 2] = ["nvidia.com/gpu", "migdeck.io/changing"];
/// A test sets this node label to a taint's key, with `.` for `/`, to remove that toleration.
const NOT_TOLERATED_LABEL: &str = "plugin-does-not-tolerate";

pub struct NodeSync {
    api: Api,
    name: String,
    simulator: Simulator,
    state: Arc<Mutex<State>>,
    /// When the plugin last started or stopped.
    plugin_changed_at: Instant,
}

impl NodeSync {
    pub fn new(api: Api, name: &str, simulator: Simulator, state: Arc<Mutex<State>>) -> Self {
        Self {
            api,
            name: name.into(),
            simulator,
            state,
            plugin_changed_at: Instant::now(),
        }
    }

    /// One round of the kubelet's work.
    pub fn sync(&mut self) -> Result<(), String> {
        let get = |path: String| self.api.send(Method::GET, &path, &Value::Null);
        let node = get(format!("api/v1/nodes/{}", self.name))?;
        let pod_list = get(format!(
            "api/v1/pods?fieldSelector=spec.nodeName={}",
            self.name
        ))?;
        self.sync_plugin(&node)?;
        self.report_status(&node)?;

        let pod_list = pod_list["items"].as_array().ok_or("no list")?;
        let requests = {
            let mut state = self.state.lock();
            self.simulator
                .edit(|machine| pods::sync(&mut state, machine, pod_list))
        };
        for request in requests.map_err(|cause| cause.to_string())? {
            self.api
                .send(request.method, &request.path, &request.body)?;
        }
        Ok(())
    }

    /// Starts or stops the plugin, as its DaemonSet would.
    fn sync_plugin(&mut self, node: &Value) -> Result<(), String> {
        let labels = &node["metadata"]["labels"];
        let tolerated: Vec<&str> = TOLERATED_TAINTS
            .into_iter()
            .filter(|key| labels[NOT_TOLERATED_LABEL] != key.replace('/', "."))
            .collect();
        let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let may_start = taints.all(|taint| tolerated.iter().any(|key| taint["key"] == *key));

        let state = self.state.lock().clone();
        let is_running = state.offered.is_some();
        // A taint stops the plugin from starting, but does not evict it.
        let should_run = labels[PLUGIN_LABEL] == "true" && (may_start || is_running);
        if should_run && !is_running && !state.is_stalled(Stall::PluginStart) {
            self.start_plugin(&tolerated)?;
        } else if !should_run && is_running && !state.is_stalled(Stall::PluginStop) {
            self.stop_plugin()?;
        }
        Ok(())
    }

    fn start_plugin(&mut self, tolerated: &[&str]) -> Result<(), String> {
        let tolerations: Vec<Value> = tolerated
            .iter()
            .map(|key| json!({"key": key, "operator": "Exists"}))
            .collect();
        let pod = json!({
            "metadata": {
                "name": self.plugin_pod_name(),
                "labels": {"app": "nvidia-device-plugin-daemonset"},
            },
            "spec": {
                "nodeName": self.name,
                "tolerations": tolerations,
                "containers": [{"name": "main", "image": "none"}],
            },
        });
        self.api
            .send_accepting(Method::POST, PLUGIN_PODS, &pod, Some(StatusCode::CONFLICT))?;
        let machine = self
            .simulator
            .machine()
            .map_err(|cause| cause.to_string())?;
        self.set_offered(Some(devices(&machine)));
        Ok(())
    }

    fn stop_plugin(&mut self) -> Result<(), String> {
        let path = format!(
            "{PLUGIN_PODS}/{}?gracePeriodSeconds=0",
            self.plugin_pod_name()
        );
        self.api.send_accepting(
            Method::DELETE,
            &path,
            &Value::Null,
            Some(StatusCode::NOT_FOUND),
        )?;
        self.set_offered(None);
        Ok(())
    }

    fn set_offered(&mut self, devices: Option<Vec<Device>>) {
        self.state.lock().offered = devices;
        self.plugin_changed_at = Instant::now();
    }

    fn plugin_pod_name(&self) -> String {
        format!("nvidia-device-plugin-{}", self.name)
    }

    /// Writes the number of offered devices of each resource to the node's status.
    fn report_status(&self, node: &Value) -> Result<(), String> {
        let reported = &node["status"]["allocatable"];
        // A resource that is no longer offered stays in the status, with a count of 0.
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for (resource, _) in reported.as_object().into_iter().flatten() {
            if resource.starts_with("nvidia.com/") && resource != NETWORK_DEVICE {
                counts.insert(resource.clone(), 0);
            }
        }
        for device in self.state.lock().offered.iter().flatten() {
            *counts.entry(device.resource.clone()).or_default() += 1;
        }
        let counts: BTreeMap<String, String> = counts
            .into_iter()
            .map(|(resource, count)| (resource, count.to_string()))
            .collect();
        let is_outdated = counts
            .iter()
            .any(|(resource, count)| reported[resource] != **count);
        if is_outdated && self.plugin_changed_at.elapsed() > STATUS_LAG {
            self.api.send(
                Method::PATCH,
                &format!("api/v1/nodes/{}/status", self.name),
                &json!({"status": {"allocatable": counts, "capacity": counts}}),
            )?;
        }
        Ok(())
    }
}

/// The devices that the plugin finds on a machine.
fn devices(machine: &Machine) -> Vec<Device> {
    let mut devices = Vec::new();
    for (index, gpu) in machine.gpus.iter().enumerate() {
        if !gpu.mig {
            devices.push(Device {
                resource: "nvidia.com/gpu".into(),
                uuid: gpu.uuid.clone(),
                gke_id: format!("nvidia{index}"),
                dra_name: format!("gpu-{index}"),
                gpu: index,
                mig: None,
            });
        }
        for instance in &gpu.instances {
            let profile = &gpu.profile_of(instance).name;
            let dra_profile = profile.replace('.', "").replace('+', "-");
            for compute in &instance.compute {
                devices.push(Device {
                    resource: format!("nvidia.com/mig-{}", profile.replace('+', ".")),
                    uuid: compute.uuid.clone(),
                    gke_id: format!("nvidia{index}/gi{}", instance.id),
                    dra_name: format!(
                        "gpu-{index}-mig-{dra_profile}-{}-{}",
                        instance.profile_id, instance.start
                    ),
                    gpu: index,
                    mig: Some(MigDevice {
                        instance_id: instance.id,
                        compute_id: compute.id,
                        instance_serial: instance.serial,
                    }),
                });
            }
        }
    }
    devices
}
