//! Whether a pod could run on a node if it had its instances. The scheduler has the last word: this only keeps GPUs from
//! being reshaped in vain.

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, Taint,
};
use kube::core::{Selector, SelectorExt};

use crate::kube::TAINT;
use crate::kube::pods::{Amounts, Node, Pod, is_instance, tolerates};

/// Completes "the node …". `placed` are the cluster's pods with their nodes, and `used` is what this node's ask for.
pub fn obstacle(
    pod: &Pod,
    node: &Node,
    used: &Amounts,
    placed: &[(&Pod, &Node)],
    repellers: &[(&Pod, &Node)],
) -> Option<String> {
    let wanted = pod.affinity.as_ref().and_then(|it| {
        it.node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    if pod
        .selector
        .iter()
        .any(|(key, value)| node.labels.get(key) != Some(value))
        || wanted.is_some_and(|wanted| {
            !wanted
                .node_selector_terms
                .iter()
                .any(|term| selects(term, node))
        })
    {
        return Some("doesn't match its node selector or affinity".into());
    }
    let repels = |taint: &&Taint| {
        taint.key != TAINT
            && taint.effect != "PreferNoSchedule"
            && !pod.tolerations.iter().any(|it| tolerates(it, taint))
    };
    if let Some(taint) = node.taints.iter().find(repels) {
        return Some(format!("has the taint {}", taint.key));
    }
    let left = |resource: &String| {
        node.allocatable
            .get(resource)
            .unwrap_or(&0)
            .saturating_sub(*used.get(resource).unwrap_or(&0))
    };
    if let Some((resource, _)) = pod
        .requests
        .iter()
        .find(|(resource, amount)| !is_instance(resource) && **amount > left(resource))
    {
        return Some(format!("has too little {resource}"));
    }
    let is_near = |term: &PodAffinityTerm, other: &Node| {
        node.labels
            .get(&term.topology_key)
            .is_some_and(|domain| other.labels.get(&term.topology_key) == Some(domain))
    };
    let has_match = |term: &PodAffinityTerm| {
        placed
            .iter()
            .any(|(other, at)| is_near(term, at) && means(term, pod, other))
    };
    // The first of a group that wants to be together may go anywhere.
    let is_first = |term: &PodAffinityTerm| {
        means(term, pod, pod) && placed.iter().all(|(other, _)| !means(term, pod, other))
    };
    let mut attractions = pod
        .affinity
        .iter()
        .flat_map(|it| &it.pod_affinity)
        .flat_map(|it| &it.required_during_scheduling_ignored_during_execution)
        .flatten();
    let is_repelled = aversions(pod).any(has_match)
        || repellers.iter().any(|(other, at)| {
            aversions(other).any(|term| is_near(term, at) && means(term, other, pod))
        });
    (is_repelled || !attractions.all(|term| has_match(term) || is_first(term)))
        .then(|| "doesn't meet pod affinity or anti-affinity".into())
}

pub fn aversions(pod: &Pod) -> impl Iterator<Item = &PodAffinityTerm> {
    pod.affinity
        .iter()
        .flat_map(|it| &it.pod_anti_affinity)
        .flat_map(|it| &it.required_during_scheduling_ignored_during_execution)
        .flatten()
}

/// The hub can't read namespaces, so a selector of them counts as all.
fn means(term: &PodAffinityTerm, owner: &Pod, other: &Pod) -> bool {
    let is_in_scope = term.namespace_selector.is_some()
        || term
            .namespaces
            .as_ref()
            .map_or(other.namespace == owner.namespace, |names| {
                names.contains(&other.namespace)
            });
    is_in_scope
        && term
            .label_selector
            .clone()
            .and_then(|selector| Selector::try_from(selector).ok())
            .is_some_and(|selector| selector.matches(&other.labels))
}

fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let of_labels = term
        .match_expressions
        .iter()
        .flatten()
        .map(|it| is_met(it, node.labels.get(&it.key)));
    let verdicts = Vec::from_iter(
        of_labels.chain(
            term.match_fields
                .iter()
                .flatten()
                .map(|it| is_met(it, Some(&node.name))),
        ),
    );
    !verdicts.is_empty() && !verdicts.contains(&false)
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let numbers = || {
        value?
            .parse::<i64>()
            .ok()
            .zip(values.first()?.parse::<i64>().ok())
    };
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(has, bound)| has > bound),
        "Lt" => numbers().is_some_and(|(has, bound)| has < bound),
        _ => false,
    }
}
