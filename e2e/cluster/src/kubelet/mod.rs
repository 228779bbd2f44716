//! A stand-in for one node's kubelet, its device plugin, and the DaemonSet that runs that. As in the real ones, the
//! plugin reads the devices once at its start, the node's status lags, and a pod that finds no device fails for good.

use std::collections::BTreeMap;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_sim::Simulator;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::Api;

pub const PLUGIN_LABEL: &str = "nvidia.com/gpu.deploy.device-plugin";
const STATUS_LAG: Duration = Duration::from_millis(400);

/// What a test can hold up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stall {
    Admission,
    PluginStop,
    PluginStart,
    Answers,
}

/// How the list of pods names their devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    #[default]
    Uuid,
    /// As GKE's device plugin does.
    Gke,
    /// As claims of NVIDIA's DRA driver.
    Dra,
    /// In a form that nobody uses.
    Unheard,
    /// Not at all, as just after a restart of the kubelet.
    Absent,
}

#[derive(Clone, PartialEq)]
pub struct Device {
    pub resource: String,
    pub uuid: String,
    pub gke_id: String,
    pub dra_name: String,
    gpu: usize,
    /// The ids of the instance and the compute instance, and the instance's serial number.
    on: Option<(u32, u32, u64)>,
}

#[derive(Clone, Default)]
pub struct State {
    /// Absent while the plugin is down.
    pub offered: Option<Vec<Device>>,
    pub assigned: BTreeMap<(String, String), Vec<Device>>,
    pub naming: Naming,
    stalls: Vec<Stall>,
    casualties: Vec<String>,
    has_ended: bool,
}

impl State {
    pub fn is_deaf(&self) -> bool {
        self.stalls.contains(&Stall::Answers)
    }
}

pub struct Kubelet {
    state: Arc<Mutex<State>>,
    _server: Runtime,
}

impl Kubelet {
    pub(crate) fn start(api: Api, name: &str, simulator: Simulator) -> Self {
        let (state, directory) = (
            Arc::<Mutex<State>>::default(),
            simulator.host_root().join("var/lib/kubelet/pod-resources"),
        );
        let server = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = std::fs::create_dir_all(&directory)
            .and_then(|()| UnixListener::bind(directory.join("kubelet.sock")))
            .unwrap();
        server.spawn(crate::grpc::serve(listener, state.clone()));
        let mut sync = Syncer {
            api,
            name: name.into(),
            simulator,
            state: state.clone(),
            changed_at: Instant::now(),
        };
        std::thread::spawn(move || {
            while !sync.state.lock().has_ended {
                let _ = sync.once();
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Self {
            state,
            _server: server,
        }
    }

    pub fn stall(&self, stalls: &[Stall]) {
        self.state.lock().stalls = stalls.into();
    }

    pub fn name_devices(&self, naming: Naming) {
        self.state.lock().naming = naming;
    }

    /// The pods that were rejected, or whose instance went from under them.
    pub fn casualties(&self) -> Vec<String> {
        self.state.lock().casualties.clone()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.state.lock().has_ended = true;
    }
}

struct Syncer {
    api: Api,
    name: String,
    simulator: Simulator,
    state: Arc<Mutex<State>>,
    /// When the plugin last came or went.
    changed_at: Instant,
}

impl Syncer {
    fn once(&mut self) -> Result<(), String> {
        let get = |path: String| self.api.send(Method::GET, &path, &Value::Null);
        let (node, pods) = (
            get(format!("api/v1/nodes/{}", self.name))?,
            get(format!(
                "api/v1/pods?fieldSelector=spec.nodeName={}",
                self.name
            ))?,
        );
        let labels = &node["metadata"]["labels"];
        let tolerations = Vec::from_iter(
            ["nvidia.com/gpu", "migdeck.io/changing"]
                .into_iter()
                .filter(|key| labels["plugin-does-not-tolerate"] != key.replace('/', ".")),
        );
        let may_start = node["spec"]["taints"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|taint| tolerations.iter().any(|key| taint["key"] == *key));
        let may_run = may_start || self.state.lock().offered.is_some();
        self.run_plugin(labels[PLUGIN_LABEL] == "true" && may_run, &tolerations)?;
        self.report(&node)?;
        self.run_pods(pods["items"].as_array().ok_or("no list")?)
    }

    fn run_plugin(&mut self, is_wanted: bool, tolerated: &[&str]) -> Result<(), String> {
        let (state, pods) = (
            self.state.lock().clone(),
            "api/v1/namespaces/gpu-operator/pods",
        );
        if is_wanted == state.offered.is_some()
            || state.stalls.contains(&if is_wanted {
                Stall::PluginStart
            } else {
                Stall::PluginStop
            })
        {
            return Ok(());
        }
        let name = format!("nvidia-device-plugin-{}", self.name);
        let tolerations = Vec::from_iter(
            tolerated
                .iter()
                .map(|key| json!({"key": key, "operator": "Exists"})),
        );
        let pod = json!({"metadata": {"name": name, "labels": {"app": "nvidia-device-plugin-daemonset"}}, "spec": {"nodeName": self.name, "tolerations": tolerations, "containers": [{"name": "main", "image": "none"}]}});
        match is_wanted {
            true => self.api.send(Method::POST, pods, &pod),
            false => self.api.send(
                Method::DELETE,
                &format!("{pods}/{name}?gracePeriodSeconds=0"),
                &Value::Null,
            ),
        }
        .or_else(|answer| {
            if answer.contains("AlreadyExists") || answer.contains("NotFound") {
                Ok(Value::Null)
            } else {
                Err(answer)
            }
        })?;
        let (machine, mut devices) = (
            self.simulator
                .machine()
                .map_err(|cause| cause.to_string())?,
            Vec::new(),
        );
        for (index, gpu) in machine.gpus.iter().enumerate() {
            devices.extend((!gpu.mig).then(|| Device {
                resource: "nvidia.com/gpu".into(),
                uuid: gpu.uuid.clone(),
                gke_id: format!("nvidia{index}"),
                dra_name: format!("gpu-{index}"),
                gpu: index,
                on: None,
            }));
            for (instance, compute) in gpu.instances.iter().flat_map(|instance| {
                instance
                    .compute
                    .iter()
                    .map(move |compute| (instance, compute))
            }) {
                let resource = format!(
                    "nvidia.com/mig-{}",
                    gpu.profile_of(instance).name.replace('+', ".")
                );
                let profile = gpu
                    .profile_of(instance)
                    .name
                    .replace('.', "")
                    .replace('+', "-");
                devices.push(Device {
                    resource,
                    uuid: compute.uuid.clone(),
                    gke_id: format!("nvidia{index}/gi{}", instance.id),
                    dra_name: format!(
                        "gpu-{index}-mig-{profile}-{}-{}",
                        instance.profile_id, instance.start
                    ),
                    gpu: index,
                    on: Some((instance.id, compute.id, instance.serial)),
                });
            }
        }
        (self.state.lock().offered, self.changed_at) =
            (is_wanted.then_some(devices), Instant::now());
        Ok(())
    }

    fn report(&self, node: &Value) -> Result<(), String> {
        let shown = &node["status"]["allocatable"];
        let mut counts: BTreeMap<String, usize> = shown
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.starts_with("nvidia.com/") && *name != crate::NETWORK_DEVICE)
            .map(|(name, _)| (name.clone(), 0))
            .collect();
        self.state
            .lock()
            .offered
            .iter()
            .flatten()
            .for_each(|device| *counts.entry(device.resource.clone()).or_default() += 1);
        let counts: BTreeMap<String, String> = counts
            .into_iter()
            .map(|(name, count)| (name, count.to_string()))
            .collect();
        if self.changed_at.elapsed() > STATUS_LAG
            && counts.iter().any(|(name, count)| shown[name] != **count)
        {
            self.api.send(
                Method::PATCH,
                &format!("api/v1/nodes/{}/status", self.name),
                &json!({"status": {"allocatable": counts, "capacity": counts}}),
            )?;
        }
        Ok(())
    }

    fn run_pods(&self, pods: &[Value]) -> Result<(), String> {
        let key = |pod: &Value| {
            ["namespace", "name"]
                .map(|field| {
                    pod["metadata"][field]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned()
                })
                .into()
        };
        let mut orders = Vec::new();
        let mut state = self.state.lock();
        let State {
            offered,
            assigned,
            stalls,
            casualties,
            ..
        } = &mut *state;
        let result = self.simulator.edit(|machine| {
            for ((_, name), devices) in
                assigned.extract_if(.., |known, _| pods.iter().all(|pod| *known != key(pod)))
            {
                devices.iter().for_each(|device| {
                    machine.gpus[device.gpu]
                        .jobs
                        .retain(|job| job.command.last() != Some(&format!("{name}.py")))
                });
            }
            for (pod, (namespace, name)) in pods.iter().map(|pod| (pod, key(pod))) {
                let (path, key) = (
                    format!("api/v1/namespaces/{namespace}/pods/{name}"),
                    (namespace, name.clone()),
                );
                if !pod["metadata"]["deletionTimestamp"].is_null() {
                    orders.push((
                        Method::DELETE,
                        format!("{path}?gracePeriodSeconds=0"),
                        Value::Null,
                    ));
                } else if pod["status"]["phase"] == "Pending" && !stalls.contains(&Stall::Admission)
                {
                    let limits = pod["spec"]["containers"][0]["resources"]["limits"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(resource, _)| resource.starts_with("nvidia.com/"));
                    let take = |(resource, count): (&String, &Value)| {
                        let free = offered.iter().flatten().filter(|device| {
                            device.resource == *resource
                                && assigned
                                    .values()
                                    .flatten()
                                    .all(|taken| taken.uuid != device.uuid)
                        });
                        Vec::from_iter(free.cloned())
                            .get(..count.as_str()?.parse().ok()?)
                            .map(<[_]>::to_vec)
                    };
                    let (is_new, devices) = (
                        !assigned.contains_key(&key),
                        limits.map(take).collect::<Option<Vec<_>>>(),
                    );
                    match devices.map(|devices| devices.concat()).filter(|_| is_new) {
                        None if is_new => casualties.push(format!("{name} was rejected")),
                        None => {}
                        Some(devices) => {
                            // One that sleeps has its device and no process on it.
                            for device in devices.iter().filter(|_| !name.starts_with("sleep")) {
                                let job = machine.start_job(
                                    device.gpu,
                                    device.on.map(|(instance, compute, _)| (instance, compute)),
                                    &format!("python {name}.py"),
                                );
                                job.cgroup = format!(
                                    "0::/kubepods/pod{}/{}",
                                    pod["metadata"]["uid"].as_str().unwrap_or_default(),
                                    "0".repeat(64)
                                );
                            }
                            assigned.insert(key.clone(), devices);
                        }
                    }
                    let status = if assigned.contains_key(&key) {
                        json!({"phase": "Running"})
                    } else {
                        json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"})
                    };
                    orders.push((
                        Method::PATCH,
                        format!("{path}/status"),
                        json!({"status": status}),
                    ));
                }
            }
            let has_gone = |device: &Device| {
                device.on.is_some_and(|(.., serial)| {
                    machine.gpus[device.gpu]
                        .instances
                        .iter()
                        .all(|instance| instance.serial != serial)
                })
            };
            let lost = assigned
                .iter()
                .filter(|(_, devices)| devices.iter().any(has_gone))
                .map(|((_, name), _)| format!("{name} lost its instance"));
            casualties.extend(Vec::from_iter(
                lost.filter(|loss| !casualties.contains(loss)),
            ));
        });
        drop(state);
        result.map_err(|cause| cause.to_string())?;
        orders
            .into_iter()
            .try_for_each(|(method, path, body)| self.api.send(method, &path, &body).map(drop))
    }
}
