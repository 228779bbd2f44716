//! `/metrics`, and the alert rules and the dashboard that read it.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::{Daemon, token};
use crate::rig::{Rig, eventually, run};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// `./dev` installs it.
fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/promtool"));
    command.args(arguments);
    command
}

#[test]
fn metrics_say_what_stands_pass_promtool_and_have_all_that_the_rules_and_the_dashboard_read() {
    let rig = Rig::new(&[
        "h100: 3g.40gb@0! 3g.40gb@4[1,1]",
        "a30: 1g.6gb@0",
        "a30: off",
    ]);
    rig.host_file("etc/systemd/system/a.wants/.keep", "");
    std::os::unix::fs::symlink(
        "x",
        rig.simulator
            .host_root()
            .join("etc/systemd/system/a.wants/nvidia-mig-manager.service"),
    )
    .unwrap();
    let (daemon, viewer) = (
        Daemon::start(&rig, &["--on-demand", "1"]),
        token(&rig, "viewer"),
    );
    rig.migdeck(&["request", "--profile", "2g.12gb", "--for", "students"])
        .succeeded();
    let scrape = || {
        daemon
            .request(Method::GET, "/metrics")
            .bearer_auth(&viewer)
            .send()
            .unwrap()
            .text()
            .unwrap()
    };
    let text = eventually("activity", || {
        Some(scrape()).filter(|text| text.contains("migdeck_instance_utilisation_ratio{"))
    });
    let values = |words: &str| {
        Vec::from_iter(
            text.lines()
                .filter(|line| {
                    !line.starts_with('#')
                        && words
                            .split(' ')
                            .all(|word| line.replace('"', "").contains(word))
                })
                .map(|line| line.rsplit(' ').next().unwrap()),
        )
    };
    for (words, wanted) in [
        (
            "instance_info gpu=1, mig_uuid=MIG- profile=2g.12gb start=2 owner=students state=reserved",
            &["1"][..],
        ),
        ("instance_info owner=research state=busy", &["1"]),
        ("gpu_slices gpu=0, kind=compute state=stranded", &["1"]),
        ("gpu_slices gpu=1, kind=memory state=free", &["1"]),
        ("operations_total outcome=applied", &["1"]),
        ("instance_utilisation gpu=1,", &[]),
        ("gpu_mig_enabled", &["1", "1", "0"]),
    ] {
        assert_eq!(values(words), wanted, "{words}");
    }
    std::fs::write(rig.path("metrics"), &text).unwrap();
    run(promtool(&["check", "metrics"]).stdin(std::fs::File::open(rig.path("metrics")).unwrap()))
        .succeeded();
    run(promtool(&["test", "rules", "alerts.test.yaml"])
        .current_dir(format!("{DEPLOY}/prometheus")))
    .succeeded();

    let [rules, dashboard] = ["prometheus/alerts.yaml", "grafana/migdeck.json"]
        .map(|name| std::fs::read_to_string(format!("{DEPLOY}/{name}")).unwrap());
    let both = rules + &dashboard;
    let names = both
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("migdeck_"));
    assert_eq!(
        Vec::from_iter(names.filter(|name| !text.contains(&format!("# TYPE {name} ")))),
        [
            "migdeck_gpu_last_xid_timestamp_seconds",
            "migdeck_fleet_nodes"
        ]
    );
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let queries = Vec::from_iter(
        panels
            .as_array()
            .unwrap()
            .iter()
            .map(|panel| json!({"record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"]})),
    );
    std::fs::write(
        rig.path("queries"),
        json!({"groups": [{"name": "panels", "rules": queries}]}).to_string(),
    )
    .unwrap();
    run(promtool(&["check", "rules"]).arg(rig.path("queries"))).succeeded();
}
