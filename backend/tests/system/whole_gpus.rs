//! Leases on whole GPUs, with the real binary.

use std::process::Stdio;

use crate::daemon::{Daemon, token};
use crate::rig::{Rig, eventually};

fn uuids(rig: &Rig) -> Vec<String> {
    let gpus = rig.json(&["status"])["nodes"][0]["gpus"].clone();
    let gpus = gpus.as_array().unwrap().iter();
    gpus.map(|gpu| gpu["uuid"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn only_idle_on_demand_gpus_with_mig_off_are_leased_all_or_nothing() {
    let rig = Rig::new(&["h100: off", "h100", "h100: off", "h100: off", "h100: off"]);
    rig.migdeck(&["request", "--gpus", "1"])
        .failed_with(&["No GPU on this node can be leased whole", "on-demand"]);
    let daemon = Daemon::start(&rig, &["--on-demand", "1,2,3,4"]);
    rig.migdeck(&["request", "--gpus", "4"])
        .failed_with(&["Only 3 GPUs"]);
    rig.migdeck(&["request", "--gpus", "0"])
        .failed_with(&["must be from 1"]);
    rig.migdeck(&["request", "--gpus", "1", "--memory", "1G"])
        .failed_with(&["exactly one"]);

    rig.edit(|machine| _ = machine.start_job(2, None, "python train.py"));
    let viewer = token(&rig, "viewer");
    eventually("the job", || {
        let sizes = daemon.get(&viewer, "/api/v1/capacity/free").1;
        let whole = sizes.as_array().unwrap().last().unwrap().clone();
        (whole["name"] == "whole GPU" && whole["free"] == 2).then_some(())
    });
    rig.migdeck(&["request", "--gpus", "3", "--no-wait"])
        .failed_with(&["room for 2 of the 3"]);
    assert_eq!(rig.json(&["leases"])["leases"], serde_json::json!([]));

    let uuids = uuids(&rig);
    let printed = rig.migdeck(&["request", "--gpus", "2"]).succeeded();
    assert_eq!(printed, format!("{},{}\n", uuids[3], uuids[4]));
    rig.migdeck(&["gpu", "3", "mode", "on"])
        .failed_with(&["lease"]);
    assert_eq!(rig.calls(), [""; 0]);
}

#[test]
fn a_second_command_waits_for_the_first_even_on_a_read_only_node() {
    let rig = Rig::new(&["h100: off", "h100: off"]);
    let _daemon = Daemon::start(&rig, &["--read-only", "--on-demand", "all"]);
    let run = |script: &str| {
        let mut command = rig.command(&[
            "--read-only",
            "run",
            "--gpus",
            "2",
            "--",
            "sh",
            "-c",
            script,
        ]);
        command
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut first = run("echo $CUDA_VISIBLE_DEVICES > first; cat");
    eventually("the first", || {
        (!rig.read("first").is_empty()).then_some(())
    });
    assert_eq!(rig.read("first").trim(), uuids(&rig).join(","));

    let mut second = run("echo ran > second");
    eventually("the queue", || {
        rig.json(&["leases"])["waiting"][0].as_object().map(drop)
    });
    assert_eq!(rig.read("second"), "");
    drop(first.stdin.take());
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert_eq!(rig.read("second"), "ran\n");
}

#[test]
fn a_whole_gpu_counts_against_a_quota_as_the_size_in_its_name() {
    let rig = Rig::new(&["h100: off", "h100: off"]);
    let _daemon = Daemon::start(&rig, &["--on-demand", "all"]);
    rig.migdeck(&["quota", "--default", "--max", "80G"])
        .succeeded();
    rig.migdeck(&["request", "--gpus", "2"])
        .failed_with(&["160 GB"]);
    rig.migdeck(&["request", "--gpus", "1"]).succeeded();
}

#[test]
fn gpus_that_the_driver_reports_as_linked_are_preferred() {
    let rig = Rig::new(&["h100: off"; 3]);
    rig.edit(|machine| {
        machine.gpus[0].nvlink_bridge = Some(2);
        machine.gpus[2].nvlink_bridge = Some(0);
    });
    let uuids = uuids(&rig);
    let printed = rig
        .migdeck(&["request", "--gpus", "2", "--on-demand", "all", "--env"])
        .succeeded();
    assert_eq!(
        printed,
        format!("export CUDA_VISIBLE_DEVICES='{},{}'\n", uuids[0], uuids[2])
    );
}
