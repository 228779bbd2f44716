//! The kubelet's `v1.PodResourcesLister`, written from its api.proto apart from migdeck's client.

use std::convert::Infallible;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixListener;

use crate::kubelet::{Device, Naming, State};

#[derive(Message)]
struct ListPodResourcesResponse {
    #[prost(message, repeated, tag = "1")]
    pod_resources: Vec<PodResources>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<ContainerDevices>,
    #[prost(int64, repeated, tag = "3")]
    cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    dynamic_resources: Vec<DynamicResource>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(string, tag = "2")]
    claim_name: String,
    #[prost(message, repeated, tag = "4")]
    claim_resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
    #[prost(string, tag = "2")]
    driver_name: String,
    #[prost(string, tag = "3")]
    pool_name: String,
    #[prost(string, tag = "4")]
    device_name: String,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(string, repeated, tag = "2")]
    device_ids: Vec<String>,
}

#[derive(Message)]
struct AllocatableResourcesResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<ContainerDevices>,
}

fn listed(devices: &[Device], id_of: fn(&Device) -> String) -> Vec<ContainerDevices> {
    devices
        .iter()
        .map(|device| ContainerDevices {
            resource_name: device.resource.clone(),
            device_ids: vec![id_of(device)],
        })
        .collect()
}

fn claim(driver: &str, device_name: &str) -> DynamicResource {
    let device = ClaimResource {
        driver_name: driver.into(),
        pool_name: "node".into(),
        device_name: device_name.into(),
    };
    DynamicResource {
        claim_name: "claim".into(),
        claim_resources: vec![device],
    }
}

fn container(devices: &[Device], naming: Naming) -> ContainerResources {
    let mut container = ContainerResources {
        name: "main".into(),
        cpu_ids: vec![1],
        ..ContainerResources::default()
    };
    match naming {
        Naming::Uuid => container.devices = listed(devices, |device| device.uuid.clone()),
        Naming::Gke => container.devices = listed(devices, |device| device.gke_id.clone()),
        Naming::Unheard => container.devices = listed(devices, |_| "slot-7".into()),
        Naming::Dra => {
            container
                .dynamic_resources
                .push(claim("compute-domain.nvidia.com", "channel-0"));
            container.dynamic_resources.extend(
                devices
                    .iter()
                    .map(|device| claim("gpu.nvidia.com", &device.dra_name)),
            );
        }
        Naming::Absent => {}
    }
    container
}

type Request = hyper::Request<hyper::body::Incoming>;

async fn unary<T: Message + 'static>(
    request: Request,
    answer: T,
    is_deaf: bool,
) -> hyper::Response<tonic::body::Body> {
    let mut answer = Some(answer).filter(|_| !is_deaf);
    let method = tower::service_fn(move |_: tonic::Request<()>| {
        std::future::ready(
            answer
                .take()
                .map(tonic::Response::new)
                .ok_or_else(|| tonic::Status::unavailable("restarting")),
        )
    });
    tonic::server::Grpc::new(tonic_prost::ProstCodec::<T, ()>::default())
        .unary(method, request)
        .await
}

async fn answer(
    request: Request,
    state: State,
) -> Result<hyper::Response<tonic::body::Body>, Infallible> {
    let pod = |((namespace, name), devices): (&(String, String), &Vec<Device>)| PodResources {
        name: name.clone(),
        namespace: namespace.clone(),
        containers: vec![container(devices, state.naming)],
    };
    let network = ContainerDevices {
        resource_name: crate::NETWORK_DEVICE.into(),
        device_ids: vec!["0000:3b:00.1".into()],
    };
    Ok(match request.uri().path() {
        "/v1.PodResourcesLister/List" => {
            unary(
                request,
                ListPodResourcesResponse {
                    pod_resources: state.assigned.iter().map(pod).collect(),
                },
                state.is_deaf(),
            )
            .await
        }
        "/v1.PodResourcesLister/GetAllocatableResources" => {
            unary(
                request,
                AllocatableResourcesResponse {
                    devices: listed(state.offered.as_deref().unwrap_or_default(), |device| {
                        device.uuid.clone()
                    })
                    .into_iter()
                    .chain([network])
                    .collect(),
                },
                state.is_deaf(),
            )
            .await
        }
        _ => tonic::Status::unimplemented("").into_http(),
    })
}

pub async fn serve(listener: std::os::unix::net::UnixListener, state: Arc<Mutex<State>>) {
    let listener = listener
        .set_nonblocking(true)
        .and_then(|()| UnixListener::from_std(listener))
        .unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let state = state.clone();
        let service =
            hyper::service::service_fn(move |request| answer(request, state.lock().clone()));
        tokio::spawn(
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
