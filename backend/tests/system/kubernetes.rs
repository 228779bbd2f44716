//! Agent and hub against a real control plane.

use migdeck_cluster::{Naming, Stall, tool};
use migdeck_sim::{Effect, Fault};
use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::rig::{Rig, eventually, run};
use crate::site::{MIG_NODE, NODE, Site};

fn add_fault(site: &Site, fault: Fault) {
    let simulator = &site.node.simulator;
    simulator
        .edit(|machine| machine.faults.push(fault))
        .unwrap();
}

/// Calls `start_change`, and waits until the change has stalled after its first driver call.
fn stall_next_change(site: &Site, start_change: impl FnOnce()) {
    add_fault(site, Fault::at(0, Effect::Stall { after_work: true }));
    start_change();
    eventually("the stall", || {
        site.node.simulator.machine().unwrap().stalled.then_some(())
    });
}

fn end_stall(site: &Site) {
    let simulator = &site.node.simulator;
    simulator.edit(|machine| machine.stalled = false).unwrap();
}

/// The number of changing driver calls so far.
fn call_count(site: &Site) -> usize {
    site.node.simulator.calls().unwrap().len()
}

#[track_caller]
fn wait_for_event(site: &Site, words: &str) {
    eventually(words, || {
        let events = site.api.get("api/v1/events").to_string();
        events.contains(words).then_some(())
    });
}

#[test]
fn the_chart_lints_and_has_the_definition_that_the_code_gives() {
    run(tool("helm").args([
        "lint",
        "--strict",
        "--kube-version=1.32.0",
        "deploy/helm/migdeck",
    ]))
    .succeeded();
    let printed = Rig::new(&[]).migdeck(&["agent", "--print-crd"]).succeeded();
    assert!(
        printed == include_str!("../../../deploy/helm/migdeck/crds/mignodes.json"),
        "write `migdeck agent --print-crd` to it"
    );
}

#[test]
fn pending_pods_get_their_instances_around_those_that_are_held() {
    let site = Site::opting_in(&["a100-40gb"]);
    let _second_hub = Daemon::spawn(&mut site.cluster.on_hub("other", &["hub"]));
    site.cluster.add_pod("old", "3g.20gb", json!({}));
    site.until_running("old");
    site.cluster.add_pod("new", "1g.5gb", json!({}));
    site.until_running("new");
    assert_eq!(site.shown(), "1g.5gb@0! 3g.20gb@4!");
    site.api.delete("api/v1/namespaces/default/pods/old");
    for (name, profile, spec) in [
        ("a", "2g.10gb", json!({})),
        ("b", "2g.10gb", json!({})),
        ("huge", "7g.40gb", json!({})),
        ("picky", "1g.5gb", json!({"nodeSelector": {"rack": "z"}})),
    ] {
        site.cluster.add_pod(name, profile, spec);
    }
    site.until_running("a");
    site.until_running("b");
    assert_eq!(site.shown(), "1g.5gb@0! 2g.10gb@2! 2g.10gb@4!");
    assert!(
        site.node
            .simulator
            .calls()
            .unwrap()
            .iter()
            .all(|call| !call.busy && call.result == 0)
    );

    for (pod, words) in [
        ("old", "n1 is creating nvidia.com/mig-3g.20gb"),
        ("huge", "no room"),
        ("picky", "node selector"),
    ] {
        eventually(words, || {
            site.api
                .get(&format!(
                    "api/v1/events?fieldSelector=source=migdeck,involvedObject.name={pod}"
                ))
                .to_string()
                .contains(words)
                .then_some(())
        });
    }
    eventually("the holder", || {
        site.get("/api/v1/fleet?text=default/b")["nodes"][0]
            .as_object()
            .map(drop)
    });
    let table = run(site
        .cluster
        .plane
        .admin("kubectl")
        .args(["get", "mignodes"]))
    .succeeded();
    assert!(
        table.contains("FREE SLICES") && table.contains("1 x A100") && table.contains("applied"),
        "{table}"
    );
    let entry = eventually("the copy", || {
        site.get("/api/v1/audit?node=n1&text=default/new&kind=operation")["entries"]
            .as_array()?
            .last()
            .cloned()
    });
    assert_eq!(
        (
            &entry["actor"]["channel"],
            entry["change"]["stages"].as_array().unwrap().len()
        ),
        (&json!("kubernetes"), 7)
    );
    assert!(
        site.cluster
            .plane
            .requests()
            .iter()
            .all(|request| !request.contains(" 403 ")),
        "the chart's roles suffice"
    );
}

#[test]
fn a_pod_that_comes_at_any_stage_starts_and_one_that_gets_the_instance_first_keeps_it() {
    let site = Site::new(
        &["a100-40gb: 1g.5gb@0 1g.5gb@1 1g.5gb@2 1g.5gb@3 2g.10gb@4 1g.5gb@6"],
        json!({}),
    );
    let bind = |name: &str, profile: &str| {
        site.node.kubelet.stall(&[Stall::Admission]);
        site.cluster.add_pod(name, profile, json!({}));
        eventually("the binding", || {
            site.pod(name)["spec"]["nodeName"].as_str().map(drop)
        });
    };
    bind("sleeper", "2g.10gb");
    site.set_goal("first", json!({"1g.5gb": 7}));
    site.until_stage("Wait for bound pods");
    site.node.kubelet.stall(&[]);
    let goal = site.outcome("first");
    assert!(
        goal["outcome"] == "refused"
            && goal["message"]
                .as_str()
                .unwrap()
                .contains("reserved by pod default/sleeper"),
        "{goal}"
    );
    site.api.delete("api/v1/namespaces/default/pods/sleeper");
    eventually("its end", || {
        (site.api.get(MIG_NODE)["status"]["held"] == 0).then_some(())
    });

    bind("p0", "1g.5gb");
    add_fault(&site, Fault::at(1, Effect::Stall { after_work: false }));
    site.set_goal("second", json!({"1g.5gb": 7}));
    let stages = [
        ("Wait for bound pods", &[Stall::PluginStop][..]),
        ("Pause", &[Stall::PluginStart]),
        ("Check", &[Stall::PluginStart]),
        ("Wait for the new", &[]),
    ];
    for (n, (stage, next)) in stages.into_iter().enumerate() {
        site.until_stage(stage);
        site.cluster
            .add_pod(&format!("p{}", n + 1), "1g.5gb", json!({}));
        eventually("the scheduler's verdict", || {
            site.pod(&format!("p{}", n + 1))["status"]["conditions"]
                .as_array()
                .map(drop)
        });
        site.node.kubelet.stall(next);
        if stage == "Check" {
            eventually("the stall", || {
                site.node
                    .simulator
                    .edit(|machine| std::mem::take(&mut machine.stalled))
                    .unwrap()
                    .then_some(())
            });
        }
    }
    assert_eq!(site.outcome("second")["outcome"], "applied");
    for n in 0..5 {
        site.until_running(&format!("p{n}"));
    }

    site.node.kubelet.stall(&[Stall::Answers]);
    eventually("doubt", || {
        (site.api.get(MIG_NODE)["status"]["held"] == 7).then_some(())
    });
    site.set_goal("third", json!({}));
    assert!(
        site.outcome("third")["message"]
            .as_str()
            .unwrap()
            .contains("kubelet does not answer")
    );
}

#[test]
fn a_pods_instance_is_never_idle_however_the_kubelet_names_it() {
    let site = Site::new(
        &["a100-40gb: 1g.5gb+me@1 2g.10gb@2", "a100-40gb: 1g.5gb@1"],
        json!({}),
    );
    site.cluster.add_pod("sleeper", "1g.5gb.me", json!({}));
    site.until_running("sleeper");
    let states = || {
        let geometry = site.api.get(MIG_NODE)["status"]["geometry"].clone();
        [
            &geometry["gpus"][0]["instances"][0],
            &geometry["gpus"][0]["instances"][1],
            &geometry["gpus"][1]["instances"][0],
        ]
        .map(|instance| instance["state"].as_str().unwrap_or_default().to_owned())
    };
    let resolved = ["reserved", "idle", "idle"];
    for (naming, expected, cause) in [
        (
            Naming::Unheard,
            ["unknown"; 3],
            "pod default/sleeper has the device \"slot-7\"",
        ),
        (Naming::Gke, resolved, "reserved by pod default/sleeper"),
        (
            Naming::Absent,
            ["unknown"; 3],
            "the kubelet does not list the devices of pod default/sleeper",
        ),
        (Naming::Dra, resolved, "reserved by pod default/sleeper"),
    ] {
        site.node.kubelet.name_devices(naming);
        eventually(&format!("{naming:?}"), || {
            (states() == expected).then_some(())
        });
        site.set_goal(&format!("{naming:?}"), json!({}));
        let goal = site.outcome(&format!("{naming:?}"));
        assert!(
            goal["outcome"] == "refused" && goal["message"].as_str().unwrap().contains(cause),
            "{goal}"
        );
    }
    run(&mut site.cluster.on_node(&site.node, &["pause"])).succeeded();
    run(&mut site
        .cluster
        .on_node(&site.node, &["selftest", "--gpu", "0", "--yes"]))
    .failed_with(&["pod default/sleeper"]);
    assert_eq!(call_count(&site), 0);
}

#[test]
fn a_change_ends_once_whoever_is_killed_in_the_middle_of_it() {
    let mut site = Site::opting_in(&["a100-40gb: 3g.20gb@4!"]);
    stall_next_change(&site, || site.cluster.add_pod("first", "1g.5gb", json!({})));
    site.hub.child.kill().unwrap();
    site.hub.child.wait().unwrap();
    site.hub = Daemon::spawn(&mut site.cluster.on_hub("hub", &["hub"]));
    end_stall(&site);
    site.until_running("first");
    assert_eq!(call_count(&site), 2);

    stall_next_change(&site, || {
        site.set_goal("server", json!({"3g.20gb": 1, "1g.5gb": 2}))
    });
    site.cluster.plane.kill_server();
    end_stall(&site);
    site.until_stage("Resume");
    site.cluster.plane.start_server();
    assert_eq!(
        (
            site.outcome("server")["outcome"].as_str(),
            call_count(&site)
        ),
        (Some("applied"), 4)
    );

    stall_next_change(&site, || {
        site.set_goal("agent", json!({"3g.20gb": 1, "1g.5gb": 3}))
    });
    site.agent.child.kill().unwrap();
    site.agent.child.wait().unwrap();
    end_stall(&site);
    assert!(
        site.until_state("stale")["note"]
            .as_str()
            .unwrap()
            .contains("does not answer")
    );
    site.agent = Daemon::spawn(&mut site.cluster.on_node(&site.node, &["agent"]));
    assert_eq!(
        (site.outcome("agent")["outcome"].as_str(), call_count(&site)),
        (Some("rolled_back"), 6)
    );
    site.until_state("ready");
    assert_eq!(
        (site.shown().as_str(), site.node.kubelet.harmed_pods().len()),
        ("1g.5gb@0! 1g.5gb@1 3g.20gb@4!", 0)
    );
}

#[test]
fn mig_managers_label_selects_a_config_that_waits_for_what_is_busy() {
    let site = Site::new(
        &["a30: 2g.12gb@0"],
        json!({
            "migdeck.io/on-demand": "true",
            "nvidia.com/mig.config": "all-disabled",
            "nvidia.com/mig.config.state": "success",
        }),
    );
    site.cluster.add_pod("busy", "2g.12gb", json!({}));
    site.until_running("busy");
    let config = "{version: v1, mig-configs: \
        {small: [{devices: all, mig-enabled: true, mig-devices: {1g.6gb: 4}}]}}";
    site.api.create(
        "api/v1/namespaces/gpu-operator/configmaps",
        &json!({
            "metadata": {"name": "default-mig-parted-config"},
            "data": {"config.yaml": config},
        }),
    );
    let state = |state: &str, words: &str| {
        let is_so = |node: &Value| {
            node["labels"]["nvidia.com/mig.config.state"] == state
                && node["annotations"].to_string().contains(words)
        };
        eventually(state, || {
            is_so(&site.api.get(NODE)["metadata"]).then_some(())
        });
    };
    let label = |name: &str| {
        site.api.patch(
            NODE,
            &json!({"metadata": {"labels": {"nvidia.com/mig.config": name}}}),
        )
    };
    label("smal");
    state("failed", "small");
    label("small");
    state("pending", "is busy");
    site.until_state("waiting");
    site.cluster.add_pod("later", "1g.6gb", json!({}));
    wait_for_event(&site, "has a nvidia.com/mig.config label");
    assert_eq!(call_count(&site), 0);
    site.api.delete("api/v1/namespaces/default/pods/busy");
    state("success", "small");
    site.until_running("later");
    assert_eq!(site.shown().matches("1g.6gb").count(), 4);

    site.api.delete("api/v1/namespaces/default/pods/later");
    site.api
        .delete("api/v1/namespaces/gpu-operator/configmaps/default-mig-parted-config");
    add_fault(&site, Fault::at(0, Effect::Fail(999)));
    label("all-4g.24gb");
    state("failed", "all-4g.24gb");
    site.api.patch(
        NODE,
        &json!({"metadata": {"labels": {"nvidia.com/mig.config.state": null}}}),
    );
    state("success", "all-4g.24gb");
    assert_eq!(site.shown(), "4g.24gb@0");
}

#[test]
fn hub_and_agent_know_each_other_and_an_idle_cluster_is_not_written_to() {
    let site = Site::new(
        &["a30: 2g.12gb@0"],
        json!({"nvidia.com/mig.strategy": "single"}),
    );
    for (id, counts) in [
        ("same", json!({"2g.12gb": 1})),
        ("other", json!({"2g.12gb": 1})),
        ("same", json!({})),
    ] {
        site.set_goal(id, counts);
        site.outcome(id);
    }
    assert!(
        site.outcome("same")["message"]
            .as_str()
            .unwrap()
            .starts_with("A goal with this id already ran")
            && site.shown() == "2g.12gb@0"
    );
    let mixed = json!({"gpus": [{"gpu": 0, "goal": {"kind": "request", "profile": "1g.6gb"}}]});
    let plan = site
        .hub
        .post(&site.token, "/nodes/n1/api/v1/plans", &mixed)
        .1;
    assert!(
        plan["gpus"][0]["warnings"][0]
            .as_str()
            .unwrap()
            .contains("`single` strategy the device plugin fails"),
        "{plan}"
    );

    let mut agent = site.api.clone();
    site.api
        .create("api/v1/nodes", &json!({"metadata": {"name": "n2"}}));
    agent.token = site.cluster.plane.token_of("migdeck-agent", Some("n2"));
    let refusal = |path: &str, change| {
        agent
            .send(Method::PATCH, &format!("{path}?dryRun=All"), &change)
            .err()
    };
    eventually("the policy", || {
        refusal(
            &format!("{MIG_NODE}/status"),
            json!({"status": {"url": "https://127.0.0.1:1"}}),
        )
        .filter(|why| why.contains("only its own node"))
    });
    assert!(refusal(NODE, json!({"spec": {"unschedulable": true}})).is_some());
    assert!(
        refusal(
            MIG_NODE,
            json!({"metadata": {"annotations": {"hub.migdeck.io/x": "0"}}})
        )
        .unwrap()
        .contains("Forbidden")
    );
    let direct = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only(reqwest::Certificate::from_pem(
            &std::fs::read(site.cluster.plane.path("n1/data/tls-cert.pem")).unwrap(),
        ))
        .build()
        .unwrap();
    let hash = site.api.get(MIG_NODE)["status"]["hubs"][0]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        direct
            .get(format!("{}/api/v1/state", site.agent.origin))
            .bearer_auth(hash)
            .send()
            .unwrap()
            .status(),
        401
    );

    // Many samples pass, and with them many chances to write.
    let writes = site.cluster.plane.writes();
    let mut stream = site
        .hub
        .stream_at(
            "/nodes/n1",
            &[("authorization", &format!("Bearer {}", site.token))],
        )
        .unwrap();
    for _ in 0..30 {
        stream.next();
    }
    assert_eq!(site.cluster.plane.writes(), writes);
}

#[test]
fn a_pod_that_cannot_be_bound_gives_way_and_a_plugin_that_could_not_come_back_is_never_paused() {
    let site = Site::opting_in(&["a30: 2g.12gb@0"]);
    site.cluster.add_pod(
        "stuck",
        "2g.12gb",
        json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "missing"}}]}),
    );
    wait_for_event(&site, "idle for this pod");
    site.cluster.add_pod("large", "4g.24gb", json!({}));
    site.until_running("large");

    let other = site.cluster.add_node(
        "n2",
        migdeck_sim::scene::machine(["a30"]).unwrap(),
        json!({"plugin-does-not-tolerate": "migdeck.io.changing"}),
    );
    let _agent = Daemon::spawn(&mut site.cluster.on_node(&other, &["agent"]));
    eventually("the plugin", || {
        site.api
            .get("api/v1/namespaces/gpu-operator/pods/nvidia-device-plugin-n2")
            .as_object()
            .map(drop)
    });
    run(&mut site.cluster.on_node(&other, &["gpu", "0", "mode", "off"]))
        .failed_with(&["could not restart", "daemonsets.tolerations"]);
}
