//! Admits a node's pods, assigns devices to them, and runs their jobs on the simulated machine.

use migdeck_sim::Machine;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Device, PodName, Stall, State};

/// A request for the API server. It is sent after the state and the machine have been unlocked.
pub struct ApiRequest {
    pub method: Method,
    pub path: String,
    pub body: Value,
}

impl PodName {
    fn of(pod: &Value) -> Self {
        let field = |name: &str| pod["metadata"][name].as_str().unwrap_or_default().into();
        Self {
            namespace: field("namespace"),
            name: field("name"),
        }
    }

    /// The last word of its job's command, by which the job is found again.
    fn script(&self) -> String {
        format!("{}.py", self.name)
    }
}

/// Brings the assignments and the jobs in line with the node's `pods`.
pub fn sync(state: &mut State, machine: &mut Machine, pods: &[Value]) -> Vec<ApiRequest> {
    release_deleted_pods(state, machine, pods);
    let mut requests = Vec::new();
    for pod in pods {
        let PodName { namespace, name } = PodName::of(pod);
        let path = format!("api/v1/namespaces/{namespace}/pods/{name}");
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            requests.push(ApiRequest {
                method: Method::DELETE,
                path: format!("{path}?gracePeriodSeconds=0"),
                body: Value::Null,
            });
        } else if pod["status"]["phase"] == "Pending" && !state.is_stalled(Stall::Admission) {
            let status = if admit(state, machine, pod) {
                json!({"phase": "Running"})
            } else {
                json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"})
            };
            requests.push(ApiRequest {
                method: Method::PATCH,
                path: format!("{path}/status"),
                body: json!({"status": status}),
            });
        }
    }
    record_lost_instances(state, machine);
    requests
}

fn release_deleted_pods(state: &mut State, machine: &mut Machine, pods: &[Value]) {
    let existing: Vec<PodName> = pods.iter().map(PodName::of).collect();
    for (pod, devices) in state
        .assigned
        .extract_if(.., |pod, _| !existing.contains(pod))
    {
        let script = pod.script();
        for device in devices {
            let jobs = &mut machine.gpus[device.gpu].jobs;
            jobs.retain(|job| job.command.last() != Some(&script));
        }
    }
}

/// Assigns devices to a pod and starts its jobs. Returns false if there are too few free devices.
fn admit(state: &mut State, machine: &mut Machine, pod: &Value) -> bool {
    let pod_name = PodName::of(pod);
    if state.assigned.contains_key(&pod_name) {
        return true;
    }
    let Some(devices) = choose_devices(state, pod) else {
        state
            .harmed_pods
            .push(format!("{} was rejected", pod_name.name));
        return false;
    };
    // A pod whose name starts with "sleep" has its devices, but runs no process on them.
    if !pod_name.name.starts_with("sleep") {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
        for device in &devices {
            let ids = device.mig.map(|mig| (mig.instance_id, mig.compute_id));
            let job = machine.start_job(device.gpu, ids, &format!("python {}", pod_name.script()));
            job.cgroup = format!("0::/kubepods/pod{uid}/{}", "0".repeat(64));
        }
    }
    state.assigned.insert(pod_name, devices);
    true
}

/// Free devices for all the `nvidia.com/` limits of the pod's first container.
fn choose_devices(state: &State, pod: &Value) -> Option<Vec<Device>> {
    let is_free = |device: &Device| {
        let mut assigned = state.assigned.values().flatten();
        assigned.all(|other| other.uuid != device.uuid)
    };
    let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
    let mut chosen = Vec::new();
    for (resource, count) in limits.as_object().into_iter().flatten() {
        if !resource.starts_with("nvidia.com/") {
            continue;
        }
        let count: usize = count.as_str()?.parse().ok()?;
        let free: Vec<Device> = state
            .offered
            .iter()
            .flatten()
            .filter(|device| device.resource == *resource && is_free(device))
            .cloned()
            .collect();
        chosen.extend_from_slice(free.get(..count)?);
    }
    Some(chosen)
}

fn record_lost_instances(state: &mut State, machine: &Machine) {
    let is_destroyed = |device: &Device| {
        let mut instances = machine.gpus[device.gpu].instances.iter();
        device
            .mig
            .is_some_and(|mig| instances.all(|instance| instance.serial != mig.instance_serial))
    };
    for (pod, devices) in &state.assigned {
        let sentence = format!("{} lost its instance", pod.name);
        if devices.iter().any(is_destroyed) && !state.harmed_pods.contains(&sentence) {
            state.harmed_pods.push(sentence);
        }
    }
}
