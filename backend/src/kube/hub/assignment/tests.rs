use migdeck_shared::Node as Machine;
use serde_json::{Value, json};

use super::*;
use crate::host::{Freshness, Host};
use crate::node::driver::{Card, Driver, Simulated};
use crate::node::holds::HoldResolver;

fn geometry(scene: &str) -> Geometry {
    let directory = tempfile::tempdir().unwrap();
    let simulator = migdeck_sim::Simulator::create(
        directory.path(),
        &migdeck_sim::scene::machine([format!("a100-40gb: {scene}")]).unwrap(),
    )
    .unwrap();
    let resolver = HoldResolver {
        sources: Vec::new(),
        host: Host::new(&simulator.host_root()),
        node: String::new(),
        trust_process_list: true,
    };
    let session = Simulated(simulator).open().unwrap();
    let mut card = Card::new(
        session.as_ref(),
        &session.system().unwrap(),
        session.identify(0).unwrap(),
    );
    let reading = card.read(session.as_ref()).unwrap();
    Geometry::of(&Machine {
        gpus: vec![resolver.resolve(&card, &reading, Freshness::Now)],
        ..Machine::default()
    })
}

fn pod(profile: &str, mut spec: Value) -> Pod {
    spec["containers"] = json!([{"name": "c", "resources": {"requests": {kubernetes_resource(profile): "1", "cpu": spec["cpu"].as_str().unwrap_or("1")}}}]);
    Pod::of(
        serde_json::from_value(
            json!({"metadata": {"name": profile, "namespace": "lab", "labels": {"app": "a"}}, "spec": spec}),
        )
        .unwrap(),
    )
}

/// Each node's layout if it changes, then why each pod that is refused is. `bound` are on the first node.
fn outcome(
    scenes: &[&str],
    waiting: &[Pod],
    bound: &[Pod],
    quota: Option<(&str, i64)>,
) -> Vec<String> {
    let node = |n: usize| {
        let taints =
            Vec::from_iter((n == 1).then(|| json!({"key": "gpu", "effect": "NoSchedule"})));
        let node = json!({"metadata": {"name": n.to_string(), "labels": {"host": n.to_string()}}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": "8", "pods": "20"}}});
        (
            Node::of(serde_json::from_value(node).unwrap()),
            geometry(scenes[n]),
        )
    };
    let nodes = Vec::from_iter((0..scenes.len()).map(node));
    let sites = Vec::from_iter(nodes.iter().map(|(node, geometry)| Site {
        node,
        geometry,
        closed: None,
        is_busy: false,
    }));
    let limits =
        Amounts::from_iter(quota.map(|(profile, most)| (kubernetes_resource(profile), most * ONE)));
    let assignment = assign(
        waiting.iter().collect(),
        &sites,
        bound.iter().map(|pod| (pod, &nodes[0].0)).collect(),
        &[("lab", &limits)],
    );
    let refusals = assignment.verdicts.iter().filter_map(|(pod, verdict)| {
        if let Verdict::Refused(why) = verdict {
            Some(format!("{}: {}", pod.name, why.rsplit(": ").next()?))
        } else {
            None
        }
    });
    assignment
        .plans
        .iter()
        .map(|(node, plans)| format!("{node}: {}", plans[0].after.layout))
        .chain(refusals)
        .collect()
}

#[test]
fn priority_comes_first_and_then_the_most_pods() {
    let pods = |priority| {
        [
            pod("7g.40gb", json!({"priority": priority})),
            pod("3g.20gb", json!({})),
            pod("3g.20gb", json!({})),
        ]
    };
    assert_eq!(
        outcome(&[""], &pods(0), &[], None),
        [
            "0: 3g.20gb@0 3g.20gb@4",
            "7g.40gb: has no room beside what is held."
        ]
    );
    assert_eq!(outcome(&[""], &pods(9), &[], None)[0], "0: 7g.40gb@0");
}

#[test]
fn the_least_change_keeps_idle_instances_and_those_that_bound_pods_are_about_to_take() {
    let (small, anywhere) = (
        || pod("1g.5gb", json!({})),
        pod("2g.10gb", json!({"tolerations": [{"operator": "Exists"}]})),
    );
    assert_eq!(
        outcome(&["7g.40gb@0", "1g.5gb@0 3g.20gb@4"], &[anywhere], &[], None),
        ["1: 1g.5gb@0 2g.10gb@2 3g.20gb@4"]
    );
    assert_eq!(
        outcome(&["4g.20gb@0! 1g.5gb@6"], &[small()], &[], None),
        [""; 0]
    );
    assert_eq!(
        outcome(&["4g.20gb@0! 1g.5gb@6"], &[small()], &[small()], None),
        ["0: 4g.20gb@0 1g.5gb@4 1g.5gb@6"]
    );
    assert_eq!(
        outcome(
            &["4g.20gb@0! 1g.5gb@6"],
            &[pod("3g.20gb", json!({}))],
            &[small()],
            None
        ),
        ["3g.20gb: has no room beside what is held."]
    );
}

#[test]
fn no_gpu_is_reshaped_for_a_pod_that_could_not_run_there() {
    let required = |kind: &str, terms| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let near = |app: &str| json!([{"topologyKey": "host", "labelSelector": {"matchLabels": {"app": app}}}]);
    let on = |operator: &str| {
        required(
            "nodeAffinity",
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "host", "operator": operator, "values": ["0"]}]}]}),
        )
    };
    let bound = [pod("3g.20gb", json!({}))];
    for (spec, words) in [
        (
            json!({"nodeSelector": {"host": "7"}}),
            "selector or affinity",
        ),
        (on("NotIn"), "selector or affinity"),
        (on("In"), "0: "),
        (json!({"cpu": "7500m"}), "too little cpu"),
        (required("podAntiAffinity", near("a")), "anti-affinity"),
        (required("podAffinity", near("b")), "pod affinity"),
        (required("podAffinity", near("a")), "0: "),
    ] {
        assert!(
            outcome(&["3g.20gb@4!"], &[pod("1g.5gb", spec)], &bound, None)[0].contains(words),
            "{words}"
        );
    }
    let pods = [pod("3g.20gb", json!({}))];
    assert_eq!(
        outcome(&["7g.40gb@0!", ""], &pods, &[], None),
        ["3g.20gb: has the taint gpu."]
    );
    assert_eq!(
        outcome(&["3g.20gb@4!"], &pods, &bound, Some(("3g.20gb", 1))),
        ["3g.20gb: The quota of lab allows 1 of nvidia.com/mig-3g.20gb."]
    );
}
