//! The kubelet as a source of holds: which pod has which device, and which devices it would hand out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::{Gpu, Hold, Owner, Process};
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tonic::transport::Endpoint;

use super::pod_resources::{Allocatable, Assignment, Device, Pods, accounts_for};
use crate::host::{Freshness, Host};
use crate::kube::pods::Pod;
use crate::kube::watch::Cache;
use crate::node::driver::Card;
use crate::node::holds::HoldSource;

const SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// One answer serves all the GPUs of a sample.
const ANSWER_LASTS: Duration = Duration::from_millis(200);

type Checked = Result<(Vec<Assignment>, Option<String>), String>;

pub struct Kubelet {
    runtime: Handle,
    socket: PathBuf,
    recent: Mutex<Option<(Instant, Checked)>>,
    /// The pods that are bound to this node, by which the kubelet's answer is checked. Only an agent has them.
    pods: Option<Arc<Cache<Pod>>>,
}

impl Kubelet {
    pub fn new(runtime: Handle, host: &Host, pods: Option<Arc<Cache<Pod>>>) -> Self {
        Self {
            runtime,
            socket: host.path(SOCKET),
            recent: Mutex::default(),
            pods,
        }
    }

    pub fn is_running(host: &Host) -> bool {
        std::os::unix::net::UnixStream::connect(host.path(SOCKET)).is_ok()
    }

    pub fn assigned(&self) -> Result<Vec<Assignment>, String> {
        Ok(self
            .call::<Pods>("/v1.PodResourcesLister/List")?
            .assignments())
    }

    /// The healthy devices. There are none while the device plugin is down.
    pub fn offered(&self) -> Result<Vec<Device>, String> {
        Ok(self
            .call::<Allocatable>("/v1.PodResourcesLister/GetAllocatableResources")?
            .gpus())
    }

    /// The assignments, and the cause if they are not the whole truth.
    ///
    /// A pod that the kubelet has not started yet uses nothing. A change waits for it, and checks the holds after that.
    fn checked_assignments(&self) -> Checked {
        let pods = self
            .pods
            .as_ref()
            .map_or(Some(Default::default()), |pods| pods.all());
        let assignments = self.assigned()?;
        let Some(pods) = pods else {
            return Ok((
                assignments,
                Some("the API server has not listed this node's pods".into()),
            ));
        };
        let missing = pods
            .values()
            .find(|pod| pod.has_started && !accounts_for(&assignments, pod));
        let doubt = missing
            .map(|pod| format!("the kubelet does not list the devices of pod {}", pod.key()));
        Ok((assignments, doubt))
    }

    fn call<T: Message + Default + 'static>(&self, method: &'static str) -> Result<T, String> {
        let call = async {
            let channel = Endpoint::from_shared(format!("unix://{}", self.socket.display()))
                .ok()?
                .connect()
                .await
                .ok()?;
            let mut client = tonic::client::Grpc::new(channel);
            loop {
                client.ready().await.ok()?;
                match client
                    .unary(
                        tonic::Request::new(()),
                        method.parse().ok()?,
                        tonic_prost::ProstCodec::<(), T>::default(),
                    )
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
        let answer = self
            .runtime
            .block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, call).await });
        answer
            .ok()
            .flatten()
            .ok_or_else(|| format!("the kubelet does not answer at /{SOCKET}"))
    }
}

impl HoldSource for Arc<Kubelet> {
    fn mark(
        &self,
        _: &Host,
        card: &Card,
        gpu: &mut Gpu,
        freshness: Freshness,
    ) -> Result<(), String> {
        let (assignments, mut doubt) = {
            let mut recent = self.recent.lock();
            let known = recent
                .take()
                .filter(|(at, _)| freshness == Freshness::Recent && at.elapsed() < ANSWER_LASTS);
            let ask = || {
                let answer = self.checked_assignments();
                (Instant::now(), answer)
            };
            recent.insert(known.unwrap_or_else(ask)).1.clone()?
        };
        for Assignment { pod, devices, .. } in &assignments {
            let reservation = Hold::Reservation {
                owner: Owner::Pod {
                    uid: String::new(),
                    name: Some(pod.clone()),
                },
            };
            for device in devices {
                let Ok(named) = device.id.holds_in(gpu, card.identity.minor) else {
                    doubt = Some(format!(
                        "pod {pod} has the device \"{}\", which migdeck can't find",
                        device.written_id
                    ));
                    continue;
                };
                for holds in named
                    .into_iter()
                    .filter(|holds| !holds.contains(&reservation))
                {
                    holds.push(reservation.clone());
                }
            }
        }
        name_processes(&mut gpu.holds);
        for compute in gpu
            .instances
            .iter_mut()
            .flat_map(|instance| &mut instance.compute)
        {
            name_processes(&mut compute.holds);
        }
        doubt.map_or(Ok(()), Err)
    }

    fn running(&self, _: &Host) -> Vec<&'static str> {
        self.assigned().map_or(Vec::new(), |_| vec!["the kubelet"])
    }
}

/// A process's cgroup has only its pod's uid. Where one pod has the device, that gives the name. This also sorts the
/// pods, which the kubelet lists in any order.
fn name_processes(holds: &mut Vec<Hold>) {
    let is_pod = |hold: &mut Hold| {
        matches!(
            hold,
            Hold::Reservation {
                owner: Owner::Pod { .. }
            }
        )
    };
    let mut pods: Vec<Hold> = holds.extract_if(.., is_pod).collect();
    pods.sort_by_key(Hold::title);
    if let [
        Hold::Reservation {
            owner: Owner::Pod { name: only, .. },
        },
    ] = &pods[..]
    {
        for hold in holds.iter_mut() {
            if let Hold::Process(Process {
                owner: Some(Owner::Pod { name, .. }),
                ..
            }) = hold
            {
                name.clone_from(only);
            }
        }
    }
    holds.append(&mut pods);
}
