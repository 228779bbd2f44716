//! The hub in a cluster: its fleet comes from the `MigNode`s, and pods that wait for an instance get one.

mod assignment;
mod eligibility;
mod leader_election;
mod pending_pods;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, ResourceExt};
use migdeck_shared::Problem;
use serde_json::json;

use super::crd::MigNode;
use super::pods::{self, Amounts, Node, Pod};
use super::watch::Cache;
use super::{Cluster, HUB_ANNOTATION};
use crate::auth::hash_of_token;
use crate::fleet::{Endpoint, Fleet, Listing, Report};
use crate::tasks::Next;
use tokio::sync::Notify;

/// So that what changes together is seen together.
const GATHERING: Duration = Duration::from_millis(100);

pub struct Hub {
    cluster: Cluster,
    name: String,
    /// Its tokens are made from this.
    key: String,
    fleet: Arc<Fleet>,
    api: Api<MigNode>,
    mig_nodes: Arc<Cache<MigNode>>,
    nodes: Arc<Cache<Node>>,
    pods: Arc<Cache<Pod>>,
    /// Each quota's limits on MIG resources.
    quotas: Arc<Cache<Amounts>>,
}

impl Hub {
    pub fn start(cluster: Cluster, name: String, key: String, fleet: Arc<Fleet>) {
        let ([listing, introducing, serving], client) =
            (<[Arc<Notify>; 3]>::default(), &cluster.client);
        let lean = |mut own: MigNode| {
            own.metadata.managed_fields = None;
            own
        };
        let hub = Arc::new(Self {
            api: Api::all(client.clone()),
            mig_nodes: cluster.watch(
                Api::all(client.clone()),
                "",
                lean,
                &[&listing, &introducing, &serving],
            ),
            nodes: cluster.watch(
                Api::all(client.clone()),
                "",
                Node::of,
                &[&listing, &serving],
            ),
            pods: cluster.watch(Api::all(client.clone()), Pod::ALIVE, Pod::of, &[&serving]),
            quotas: cluster.watch(Api::all(client.clone()), "", limits, &[&serving]),
            cluster,
            name,
            key,
            fleet,
        });
        let mut memory = pending_pods::Memory::default();
        hub.clone().repeat("node list", listing, |hub| {
            hub.list();
            Ok(())
        });
        hub.clone()
            .repeat("hub tokens", introducing, Self::introduce);
        hub.repeat("pending pods", serving, move |hub| hub.serve(&mut memory));
    }

    fn repeat(
        self: Arc<Self>,
        name: &'static str,
        bell: Arc<Notify>,
        mut work: impl FnMut(&Self) -> Result<(), Problem> + Send + 'static,
    ) {
        let tasks = self.cluster.tasks.clone();
        tasks.repeat(name, bell, move || {
            std::thread::sleep(GATHERING);
            work(&self)?;
            Ok(Next::RunAfter(Duration::from_secs(1)))
        });
    }

    /// Only the agent with this certificate is ever sent it, and it opens no other.
    fn token(&self, fingerprint: &str) -> String {
        hash_of_token(&format!("{} {fingerprint}", self.key))
    }

    fn list(&self) {
        let Some(all) = self.mig_nodes.all() else {
            return;
        };
        let listing = |(name, own): (String, Arc<MigNode>)| {
            let status = own.status.as_ref()?;
            let endpoint = Endpoint {
                url: status.url.clone(),
                token: self.token(&status.fingerprint),
                fingerprint: Some(status.fingerprint.clone()),
            };
            let listing = Listing {
                labels: self
                    .nodes
                    .get(&name)
                    .map(|node| node.labels.clone())
                    .unwrap_or_default(),
                endpoint: Some(endpoint).filter(|endpoint| {
                    endpoint.url.starts_with("https://")
                        && status.hubs.contains(&hash_of_token(&endpoint.token))
                }),
                report: Some(Report {
                    state: status.state,
                    note: status.message.clone(),
                    geometry: status.geometry.clone(),
                }),
            };
            Some((name, listing))
        };
        self.fleet
            .set_members(all.into_iter().filter_map(listing).collect());
    }

    /// Tells each agent the hash of its token. Agents can't write annotations, so whoever did had the hub's role.
    fn introduce(&self) -> Result<(), Problem> {
        let (key, mut result) = (format!("{HUB_ANNOTATION}{}", self.name), Ok(()));
        for (name, own) in self.mig_nodes.all().unwrap_or_default() {
            let hash = own
                .status
                .as_ref()
                .map(|status| hash_of_token(&self.token(&status.fingerprint)));
            if hash.is_some() && own.annotations().get(&key) != hash.as_ref() {
                result = result.and(
                    self.cluster
                        .patch(
                            &self.api,
                            &name,
                            json!({"metadata": {"annotations": {&key: hash}}}),
                        )
                        .map(drop),
                );
            }
        }
        result
    }
}

/// A quota with scopes counts only some pods, and is left to the API server.
fn limits(quota: ResourceQuota) -> Amounts {
    let hard: BTreeMap<_, _> = quota
        .spec
        .filter(|spec| spec.scopes.is_none() && spec.scope_selector.is_none())
        .and_then(|spec| spec.hard)
        .unwrap_or_default();
    let limits = hard.iter().filter_map(|(name, limit)| {
        Some((
            name.strip_prefix("requests.")?.to_owned(),
            pods::thousandths(limit),
        ))
    });
    limits
        .filter(|(resource, _)| pods::is_instance(resource))
        .collect()
}
