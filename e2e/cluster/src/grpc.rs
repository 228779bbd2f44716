//! The kubelet's `v1.PodResourcesLister`, written from its api.proto apart from migdeck's client.

use std::convert::Infallible;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixListener;

use crate::kubelet::{Device, State};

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

fn listed(devices: &[Device]) -> Vec<ContainerDevices> {
    devices
        .iter()
        .map(|device| ContainerDevices {
            resource_name: device.resource.clone(),
            device_ids: vec![device.uuid.clone()],
        })
        .collect()
}

type Request = hyper::Request<hyper::body::Incoming>;

async fn unary<T: Message + 'static>(request: Request, answer: T, is_deaf: bool) -> hyper::Response<tonic::body::Body> {
    let mut answer = Some(answer).filter(|_| !is_deaf);
    let method = tower::service_fn(move |_: tonic::Request<()>| {
        std::future::ready(
            answer.take().map(tonic::Response::new).ok_or_else(|| tonic::Status::unavailable("restarting")),
        )
    });
    tonic::server::Grpc::new(tonic_prost::ProstCodec::<T, ()>::default()).unary(method, request).await
}

async fn answer(request: Request, state: State) -> Result<hyper::Response<tonic::body::Body>, Infallible> {
    let pod = |((namespace, name), devices): (&(String, String), &Vec<Device>)| PodResources {
        name: name.clone(),
        namespace: namespace.clone(),
        containers: vec![ContainerResources { name: "main".into(), devices: listed(devices), cpu_ids: vec![1] }],
    };
    let network =
        ContainerDevices { resource_name: crate::NETWORK_DEVICE.into(), device_ids: vec!["0000:3b:00.1".into()] };
    Ok(match request.uri().path() {
        "/v1.PodResourcesLister/List" => {
            unary(
                request,
                ListPodResourcesResponse { pod_resources: state.assigned.iter().map(pod).collect() },
                state.is_deaf(),
            )
            .await
        }
        "/v1.PodResourcesLister/GetAllocatableResources" => {
            unary(
                request,
                AllocatableResourcesResponse {
                    devices: listed(state.offered.as_deref().unwrap_or_default())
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
    let listener = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener)).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let state = state.clone();
        let service = hyper::service::service_fn(move |request| answer(request, state.lock().clone()));
        tokio::spawn(
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
