//! The kubelet's pod-resources API: which pod has which device, and which devices it would hand out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Gpu, Hold, Owner};
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tonic::transport::Endpoint;

use crate::driver::Card;
use crate::holds::{Freshness, HoldSource, Host};

const SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";
const PATIENCE: Duration = Duration::from_secs(3);
/// One answer serves all the GPUs of a sample.
const ANSWER_LASTS: Duration = Duration::from_millis(200);

#[derive(Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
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
    devices: Vec<Devices>,
}

#[derive(Message)]
struct Allocatable {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Devices>,
}

#[derive(Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

/// Each GPU or instance as its resource and its UUID. The replicas of a shared one come once each.
fn devices(all: Vec<Devices>) -> impl Iterator<Item = (String, String)> {
    let each = all.into_iter().flat_map(|Devices { resource, ids }| {
        ids.into_iter().map(move |id| (resource.clone(), id.split("::").next().unwrap_or_default().to_owned()))
    });
    each.filter(|(_, id)| id.starts_with("GPU-") || id.starts_with("MIG-"))
}

type Answer = Result<Vec<(String, String)>, String>;

pub struct Kubelet {
    runtime: Handle,
    socket: PathBuf,
    recent: Mutex<Option<(Instant, Answer)>>,
}

impl Kubelet {
    pub fn new(runtime: Handle, host: &Host) -> Self {
        Self { runtime, socket: host.path(SOCKET), recent: Mutex::default() }
    }

    /// Each device that a pod has, as the pod's namespace/name and the UUID.
    pub fn assigned(&self) -> Answer {
        let of_pod = |pod: Pod| {
            devices(pod.containers.into_iter().flat_map(|container| container.devices).collect())
                .map(move |(_, uuid)| (format!("{}/{}", pod.namespace, pod.name), uuid))
        };
        Ok(self.call::<Pods>("/v1.PodResourcesLister/List")?.pods.into_iter().flat_map(of_pod).collect())
    }

    /// The healthy devices. There are none while the device plugin is down.
    pub fn offered(&self) -> Answer {
        Ok(devices(self.call::<Allocatable>("/v1.PodResourcesLister/GetAllocatableResources")?.devices).collect())
    }

    fn call<T: Message + Default + 'static>(&self, method: &'static str) -> Result<T, String> {
        let call = async {
            let channel =
                Endpoint::from_shared(format!("unix://{}", self.socket.display())).ok()?.connect().await.ok()?;
            let mut client = tonic::client::Grpc::new(channel);
            loop {
                client.ready().await.ok()?;
                match client
                    .unary(tonic::Request::new(()), method.parse().ok()?, tonic_prost::ProstCodec::<(), T>::default())
                    .await
                {
                    // It allows bursts of ten calls.
                    Err(status) if status.code() == tonic::Code::ResourceExhausted => {
                        tokio::time::sleep(Duration::from_millis(20)).await
                    }
                    answer => return answer.ok().map(tonic::Response::into_inner),
                }
            }
        };
        let answer = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await });
        answer.ok().flatten().ok_or_else(|| format!("the kubelet does not answer at /{SOCKET}"))
    }
}

impl HoldSource for Arc<Kubelet> {
    fn mark(&self, _: &Host, _: &Card, gpu: &mut Gpu, freshness: Freshness) -> Result<(), String> {
        let assigned = {
            let mut recent = self.recent.lock();
            let known = recent.take().filter(|(at, _)| freshness == Freshness::Recent && at.elapsed() < ANSWER_LASTS);
            let ask = || {
                let answer = self.assigned();
                (Instant::now(), answer)
            };
            recent.insert(known.unwrap_or_else(ask)).1.clone()?
        };
        let mark = |uuid: Option<&String>, holds: &mut Vec<Hold>| {
            let mut pods = Vec::from_iter(assigned.iter().filter(|(_, id)| Some(id) == uuid).map(|(pod, _)| pod));
            pods.sort();
            pods.dedup();
            for hold in holds.iter_mut() {
                if let (Hold::Process(migdeck_shared::Process { owner: Some(Owner::Pod { name, .. }), .. }), [only]) =
                    (hold, &pods[..])
                {
                    *name = Some((*only).clone());
                }
            }
            holds
                .extend(pods.into_iter().map(|pod| Hold::Reservation {
                    owner: Owner::Pod { uid: String::new(), name: Some(pod.clone()) },
                }));
        };
        mark(Some(&gpu.id.uuid), &mut gpu.holds);
        gpu.instances
            .iter_mut()
            .flat_map(|live| &mut live.compute)
            .for_each(|compute| mark(compute.uuid.as_ref(), &mut compute.holds));
        Ok(())
    }

    fn running(&self, _: &Host) -> Vec<&'static str> {
        self.assigned().map_or(Vec::new(), |_| vec!["the kubelet"])
    }
}
