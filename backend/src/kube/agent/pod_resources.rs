//! The messages of the kubelet's pod-resources API, and the GPUs that they name. Only the fields
//! that migdeck reads are declared.

use prost::Message;

use super::device_id::DeviceId;
use crate::kube::{pods, resources};

/// The name of NVIDIA's DRA driver for GPUs.
const DRA_DRIVER: &str = "gpu.nvidia.com";

#[derive(Message)]
pub struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<ResourceDevices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(Message)]
pub struct AllocatableResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<ResourceDevices>,
}

#[derive(Message)]
struct ResourceDevices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Message)]
struct Claim {
    #[prost(message, repeated, tag = "4")]
    devices: Vec<ClaimedDevice>,
}

#[derive(Message)]
struct ClaimedDevice {
    /// Older kubelets leave this and the name empty.
    #[prost(string, tag = "2")]
    driver: String,
    #[prost(string, tag = "4")]
    name: String,
}

/// A GPU or an instance, or one replica of a shared one.
#[derive(Clone, Debug)]
pub struct Device {
    pub resource: String,
    /// The id as the kubelet wrote it.
    pub raw_id: String,
    pub id: DeviceId,
}

/// What the kubelet has given one pod.
#[derive(Clone, Debug)]
pub struct Assignment {
    /// `namespace/name`.
    pub pod: String,
    pub devices: Vec<Device>,
    /// Whether the kubelet lists any claim for it, of any driver.
    has_claims: bool,
}

impl ListResponse {
    pub fn assignments(self) -> Vec<Assignment> {
        self.pods
            .into_iter()
            .map(PodResources::assignment)
            .collect()
    }
}

impl PodResources {
    fn assignment(self) -> Assignment {
        let pod = format!("{}/{}", self.namespace, self.name);
        let has_claims = self
            .containers
            .iter()
            .any(|container| !container.claims.is_empty());
        let mut devices = Vec::new();
        for container in self.containers {
            devices.extend(
                container
                    .devices
                    .into_iter()
                    .flat_map(ResourceDevices::gpus),
            );
            let claimed = container.claims.into_iter().flat_map(|claim| claim.devices);
            devices.extend(claimed.filter_map(ClaimedDevice::gpu));
        }
        Assignment {
            pod,
            devices,
            has_claims,
        }
    }
}

impl AllocatableResponse {
    pub fn gpus(self) -> Vec<Device> {
        self.devices
            .into_iter()
            .flat_map(ResourceDevices::gpus)
            .collect()
    }
}

impl ResourceDevices {
    /// A resource can be renamed, so an id that looks like a GPU's counts under any name.
    fn gpus(self) -> Vec<Device> {
        let device = |id: String| Device {
            resource: self.resource.clone(),
            id: DeviceId::of_plugin(&id),
            raw_id: id,
        };
        let is_gpu = |device: &Device| {
            resources::is_gpu(&device.resource)
                || device.id != DeviceId::Unresolved
                || device.raw_id.starts_with("GPU-")
                || device.raw_id.starts_with("MIG-")
        };
        self.ids
            .iter()
            .cloned()
            .map(device)
            .filter(is_gpu)
            .collect()
    }
}

impl ClaimedDevice {
    /// A device whose driver is not named may be a GPU.
    fn gpu(self) -> Option<Device> {
        let may_be_gpu = self.driver == DRA_DRIVER || self.driver.is_empty();
        may_be_gpu.then(|| Device {
            id: DeviceId::of_claim(&self.name),
            resource: self.driver,
            raw_id: self.name,
        })
    }
}

/// Whether the kubelet's answer has every GPU that the pod may have. The answer leaves out init
/// containers, can be empty just after a restart, and has DRA claims only with a feature gate.
pub fn lists_all_gpus_of(assignments: &[Assignment], pod: &pods::Pod) -> bool {
    let key = pod.key();
    let assignment = assignments.iter().find(|assignment| assignment.pod == key);
    let listed = assignment.map_or(0, |assignment| assignment.devices.len());
    listed >= pod.gpu_count()
        && (!pod.has_claims || assignment.is_some_and(|assignment| assignment.has_claims))
}
