//! Kubernetes: the agent on each node, and the hub's view of the cluster.

pub mod agent;
mod crd;
pub mod hub;
mod pods;
mod watch;

use std::fmt::Debug;
use std::time::Duration;

use ::kube::api::{Patch, PatchParams};
use ::kube::{Api, Client};
use migdeck_shared::{Code, Problem};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Handle;

pub use crd::definition;

use crate::host::Host;
use crate::node::holds::HoldSource;
use crate::runtime;
use crate::tasks::Tasks;
use agent::Kubelet;

/// On a node while it changes.
const TAINT: &str = "migdeck.io/changing";
/// `true` on the nodes that may be reshaped for pods.
const ON_DEMAND_LABEL: &str = "migdeck.io/on-demand";
const CONFIG_LABEL: &str = "nvidia.com/mig.config";
/// Set by NVIDIA's feature discovery.
const STRATEGY_LABEL: &str = "nvidia.com/mig.strategy";
/// With a hub's name after it, the annotation of a `MigNode` that has the hash of that hub's token.
const HUB_ANNOTATION: &str = "hub.migdeck.io/";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The kubelet's holds, if one runs here. A command that changes a GPU in its own process, beside an
/// agent, must ask the kubelet itself.
pub fn kubelet_holds(host_root: &std::path::Path) -> Result<Option<Box<dyn HoldSource>>, Problem> {
    let host = Host::new(host_root);
    if !Kubelet::is_running(&host) {
        return Ok(None);
    }
    let kubelet = Kubelet::new(runtime::handle()?.clone(), &host, None);
    Ok(Some(Box::new(std::sync::Arc::new(kubelet))))
}

/// The API server, for threads that may wait.
#[derive(Clone)]
pub struct Cluster {
    runtime: Handle,
    tasks: Tasks,
    client: Client,
}

impl Cluster {
    /// As the pod's service account, or by `KUBECONFIG`.
    pub fn connect(tasks: Tasks) -> Result<Self, Problem> {
        let runtime = runtime::handle()?.clone();
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let remedy = "Install the Helm chart, or set KUBECONFIG. Without a cluster, give `migdeck hub` its daemons with --nodes.";
        let client = runtime.block_on(Client::try_default());
        Ok(Self {
            runtime,
            tasks,
            client: client.map_err(|cause| {
                Problem::new(
                    Code::Unreachable,
                    format!("No Kubernetes cluster was found: {cause}."),
                    remedy,
                )
            })?,
        })
    }

    /// Fails with `Conflict` if someone else wrote first.
    fn run<T>(&self, request: impl Future<Output = ::kube::Result<T>>) -> Result<T, Problem> {
        let answer = self
            .runtime
            .block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, request).await });
        let failed = |code, what: String| {
            Problem::new(
                code,
                format!("The API server {what}."),
                "Check that it is up, and that migdeck has the chart's roles.",
            )
        };
        match answer {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(::kube::Error::Api(status))) => Err(failed(
                if status.code == 409 {
                    Code::Conflict
                } else {
                    Code::Unreachable
                },
                format!("refused: {}", status.message),
            )),
            Ok(Err(cause)) => Err(failed(
                Code::Unreachable,
                format!("can't be reached ({cause})"),
            )),
            Err(_) => Err(failed(Code::Unreachable, "did not answer in time".into())),
        }
    }

    fn patch<K: Clone + DeserializeOwned + Debug>(
        &self,
        api: &Api<K>,
        name: &str,
        change: Value,
    ) -> Result<K, Problem> {
        self.run(api.patch(
            name,
            &PatchParams {
                field_manager: Some("migdeck".into()),
                ..PatchParams::default()
            },
            &Patch::Merge(change),
        ))
    }
}
