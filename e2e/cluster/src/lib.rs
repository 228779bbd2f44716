//! A real etcd, kube-apiserver and kube-scheduler on loopback with the chart installed, and simulated GPU nodes whose
//! kubelet and device plugin are stand-ins. It serves the tests, the benchmarks and `./dev demo --fleet`.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod api;
mod control_plane;
mod grpc;
mod kubelet;

use std::path::PathBuf;
use std::process::Command;

use migdeck_sim::{Machine, Simulator};
use serde_json::{Value, json};

pub use api::Api;
pub use control_plane::{ControlPlane, Process, tool};
pub use kubelet::{Kubelet, Naming, Stall};

/// Every node has one, which no GPU plugin serves.
const NETWORK_DEVICE: &str = "nvidia.com/hostdev";

pub struct Cluster {
    pub plane: ControlPlane,
    migdeck: PathBuf,
    library: PathBuf,
}

pub struct Node {
    pub name: String,
    pub simulator: Simulator,
    pub kubelet: Kubelet,
}

impl Cluster {
    /// `library` is the simulator as NVML.
    pub fn start(migdeck: PathBuf, library: PathBuf) -> Self {
        Self {
            plane: ControlPlane::start(),
            migdeck,
            library,
        }
    }

    pub fn add_node(&self, name: &str, mut machine: Machine, more_labels: Value) -> Node {
        let mut labels = json!({"kubernetes.io/hostname": name, "nvidia.com/mig.strategy": "mixed", kubelet::PLUGIN_LABEL: "true", "nvidia.com/gpu.deploy.gpu-feature-discovery": "true"});
        labels
            .as_object_mut()
            .unwrap()
            .extend(more_labels.as_object().cloned().unwrap_or_default());
        let status = json!({"allocatable": {"cpu": "32", "memory": "256Gi", "pods": "110", NETWORK_DEVICE: "1"}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.plane.api.create(
            "api/v1/nodes",
            &json!({"metadata": {"name": name, "labels": labels}, "status": status}),
        );
        let mark = name.bytes().fold(0u32, |sum, byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        });
        machine
            .gpus
            .iter_mut()
            .for_each(|gpu| gpu.uuid.replace_range(4..12, &format!("{mark:08x}")));
        let simulator = Simulator::create(&self.plane.path(name), &machine).unwrap();
        Node {
            name: name.into(),
            kubelet: Kubelet::start(self.plane.api.clone(), name, simulator.clone()),
            simulator,
        }
    }

    /// Any command, with the store and the service account of a node's agent.
    pub fn on_node(&self, node: &Node, arguments: &[&str]) -> Command {
        let mut command = self.command(
            &node.name,
            self.plane.kubeconfig_of("migdeck-agent", Some(&node.name)),
            arguments,
        );
        command
            .env("MIGDECK_NODE_NAME", &node.name)
            .env("MIGDECK_HOST_ROOT", node.simulator.host_root());
        command
            .env("MIGDECK_NVML_LIB", &self.library)
            .env(migdeck_sim::DIRECTORY_VARIABLE, self.plane.path(&node.name));
        command
    }

    /// The same for a hub.
    pub fn on_hub(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.command(
            name,
            self.plane.kubeconfig_of("migdeck-hub", None),
            arguments,
        );
        command.env("MIGDECK_HUB_NAME", name);
        command
    }

    fn command(&self, name: &str, kubeconfig: PathBuf, arguments: &[&str]) -> Command {
        let (directory, mut command) = (self.plane.path(name), Command::new(&self.migdeck));
        std::fs::create_dir_all(&directory).unwrap();
        command
            .args(arguments)
            .current_dir(&directory)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("MIGDECK_DATA_DIR", directory.join("data"));
        command
            .env("MIGDECK_CONFIG", "/dev/null")
            .env("MIGDECK_CDI_REFRESH", "false");
        command
    }

    /// A pod in `default` that asks for one instance.
    pub fn add_pod(&self, name: &str, profile: &str, mut spec: Value) {
        spec["containers"] = json!([{"name": "main", "image": "none", "resources": {"limits": {format!("nvidia.com/mig-{profile}"): "1"}}}]);
        self.plane.api.create(
            "api/v1/namespaces/default/pods",
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
}
