//! What migdeck keeps of pods and nodes, and what a pod asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Affinity, Container, Taint, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use migdeck_shared::fleet::Labels;

/// By resource, in thousandths.
pub type Amounts = BTreeMap<String, i64>;
pub const ONE: i64 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub node: Option<String>,
    pub is_running: bool,
    /// Whether its kubelet has admitted it. Its init containers may be running.
    pub has_started: bool,
    /// Whether it asks for devices through DRA.
    pub has_claims: bool,
    /// Whether the scheduler has found no node for it.
    pub is_unschedulable: bool,
    pub priority: i32,
    pub created_at_s: i64,
    pub requests: Amounts,
    pub selector: Labels,
    pub affinity: Option<Box<Affinity>>,
    pub tolerations: Vec<Toleration>,
}

impl Pod {
    /// The field selector for those that still take up room.
    pub const ALIVE: &str = "status.phase!=Succeeded,status.phase!=Failed";

    pub fn of(
        core::Pod {
            metadata,
            spec,
            status,
        }: core::Pod,
    ) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let is_refused =
            status.conditions.iter().flatten().any(|it| {
                it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable")
            });
        let is_unbound = spec.node_name.is_none();
        Self {
            requests: requests(&spec),
            has_claims: uses_claims(&spec),
            is_unschedulable: is_unbound && is_refused && metadata.deletion_timestamp.is_none(),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            node: spec.node_name,
            is_running: status.phase.as_deref() == Some("Running"),
            has_started: status.start_time.is_some() || status.phase.as_deref() == Some("Running"),
            priority: spec.priority.unwrap_or(0),
            created_at_s: metadata
                .creation_timestamp
                .map_or(0, |time| time.0.as_second()),
            selector: spec
                .node_selector
                .filter(|_| is_unbound)
                .unwrap_or_default(),
            affinity: spec
                .affinity
                .filter(|affinity| is_unbound || affinity.pod_anti_affinity.is_some())
                .map(Box::new),
            tolerations: spec.tolerations.filter(|_| is_unbound).unwrap_or_default(),
        }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// How many GPUs and instances it asks device plugins for.
    pub fn gpu_count(&self) -> usize {
        let amounts = self
            .requests
            .iter()
            .filter(|(resource, _)| is_gpu(resource))
            .map(|(_, amount)| amount / ONE);
        amounts.fold(0, i64::saturating_add).max(0) as usize
    }

    /// Its MIG resources, each once for every instance. More than a node could have are cut off.
    pub fn instances(&self) -> impl Iterator<Item = &str> {
        self.requests
            .iter()
            .filter(|(name, _)| is_instance(name))
            .flat_map(|(name, amount)| {
                std::iter::repeat_n(name.as_str(), (amount / ONE).clamp(0, 1000) as usize)
            })
    }
}

fn uses_claims(spec: &core::PodSpec) -> bool {
    let containers = spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten());
    containers
        .filter_map(|container| container.resources.as_ref()?.claims.as_ref())
        .any(|claims| !claims.is_empty())
}

pub fn is_instance(resource: &str) -> bool {
    resource.starts_with("nvidia.com/mig-")
}

/// Network devices are under nvidia.com too.
pub fn is_gpu(resource: &str) -> bool {
    is_instance(resource) || resource.starts_with("nvidia.com/gpu")
}

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |own: &Option<String>, theirs: &str| {
        own.as_deref()
            .is_none_or(|own| own.is_empty() || own == theirs)
    };
    let has_value = toleration.operator.as_deref() == Some("Exists")
        || toleration.value.as_deref().unwrap_or_default()
            == taint.value.as_deref().unwrap_or_default();
    covers(&toleration.key, &taint.key) && covers(&toleration.effect, &taint.effect) && has_value
}

/// As the scheduler counts: the containers with the sidecars, or an init container with the sidecars before it.
fn requests(spec: &core::PodSpec) -> Amounts {
    let of = |container: &Container| {
        amounts(
            container
                .resources
                .as_ref()
                .and_then(|resources| resources.requests.as_ref()),
        )
    };
    let sum = |mut sum: Amounts, more: Amounts| {
        for (name, amount) in more {
            sum.entry(name)
                .and_modify(|total| *total = total.saturating_add(amount))
                .or_insert(amount);
        }
        sum
    };
    let (mut sidecars, mut moments) = (Amounts::new(), Vec::new());
    for container in spec.init_containers.iter().flatten() {
        let together = sum(sidecars.clone(), of(container));
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars = together
        } else {
            moments.push(together)
        }
    }
    let mut most = spec.containers.iter().map(of).fold(sidecars, sum);
    for (name, amount) in moments.into_iter().flatten().chain(amounts(
        spec.resources
            .as_ref()
            .and_then(|whole| whole.requests.as_ref()),
    )) {
        most.entry(name)
            .and_modify(|most| *most = amount.max(*most))
            .or_insert(amount);
    }
    most.insert("pods".into(), ONE);
    sum(most, amounts(spec.overhead.as_ref()))
}

/// Those that are 0 are left out.
pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    quantities
        .into_iter()
        .flatten()
        .map(|(name, quantity)| (name.clone(), thousandths(quantity)))
        .filter(|(_, amount)| *amount != 0)
        .collect()
}

pub fn thousandths(Quantity(text): &Quantity) -> i64 {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |letters: &str| {
        letters
            .find(&suffix[..1])
            .map_or(0, |position| position as i32)
    };
    let factor = match suffix {
        "" => 1.0,
        binary if binary.ends_with('i') => 1024f64.powi(power(" KMGTPE")),
        _ => 1000f64.powi(power("num kMGTPE") - 3),
    };
    (number.parse::<f64>().unwrap_or(0.0) * factor * ONE as f64).round() as i64
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: Arc<Labels>,
    /// With one for a node that is cordoned.
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
}

impl Node {
    pub fn of(
        core::Node {
            metadata,
            spec,
            status,
        }: core::Node,
    ) -> Self {
        let spec = spec.unwrap_or_default();
        let cordon = spec.unschedulable.filter(|&is_so| is_so).map(|_| Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        Self {
            name: metadata.name.unwrap_or_default(),
            labels: Arc::new(metadata.labels.unwrap_or_default()),
            taints: spec.taints.into_iter().flatten().chain(cordon).collect(),
            allocatable: amounts(status.and_then(|status| status.allocatable).as_ref()),
        }
    }

    pub fn is_changing(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == super::TAINT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_add_up_as_the_scheduler_has_them() {
        let read = ["250m", "2", "1Ki", "1k", "1.5G", "1e3"]
            .map(|text| thousandths(&Quantity(text.into())));
        assert_eq!(
            read,
            [
                250,
                2000,
                1_024_000,
                1_000_000,
                1_500_000_000_000,
                1_000_000
            ]
        );
        let container = |cpu: &str, policy: Option<&str>| serde_json::json!({"name": "c", "restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
        let cpu = |init| {
            let spec = serde_json::json!({"containers": [container("1", None), container("2", None)], "initContainers": [container("1", Some("Always")), container(init, None)], "overhead": {"cpu": "100m"}});
            requests(&serde_json::from_value(spec).unwrap())["cpu"]
        };
        assert_eq!([cpu("1"), cpu("5")], [4100, 6100]);
    }
}
