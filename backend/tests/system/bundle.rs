//! `doctor --bundle`, and the ids by which `status` is compared with `nvidia-smi`.

use std::process::Command;

use migdeck_sim::{DriverState, Effect, Fault, code};
use serde_json::Value;

use crate::daemon::{Daemon, token};
use crate::rig::{Rig, run};

/// By the system's own tar. With no name it gives all the files, one after another.
fn unpack(rig: &Rig, name: Option<&str>) -> String {
    let member = name.map(|name| format!("migdeck-bundle/{name}"));
    run(Command::new("tar")
        .arg("-xzOf")
        .arg(rig.path("bug.tar.gz"))
        .args(member))
    .succeeded()
}

fn file(rig: &Rig, name: &str) -> Value {
    serde_json::from_str(&unpack(rig, Some(name))).unwrap()
}

#[test]
fn a_bundle_has_what_a_bug_report_needs_and_nothing_about_people() {
    let rig = Rig::new(&["h100: 3g.40gb@4! 2g.20gb@0 1g.10gb@2"]);
    let config = "event-days = 30\nwebhook = [\"https://example.org/marguerite\"]\noidc-client-id = \"secret-client\"\nslurm-conf = \"/home/marguerite/slurm.conf\"\n";
    std::fs::write(rig.path("migdeck.toml"), config).unwrap();
    let _daemon = Daemon::start(&rig, &[]);
    let secret = token(&rig, "admin");
    let as_person = |arguments: &[&str]| run(rig.command(arguments).env("SUDO_USER", "marguerite"));
    as_person(&["gpu", "0", "pin", "0", "--note", "for marguerite"]).succeeded();
    as_person(&["gpu", "0", "mode", "off", "--reason", "marguerite asked"])
        .failed_with(&["marguerite"]);
    rig.fault(Fault::at(0, Effect::Fail(code::UNKNOWN)));
    let smaller =
        rig.config(&["devices: all, mig-enabled: true, mig-devices: {3g.40gb: 1, 2g.20gb: 1}"]);
    as_person(&["apply", "-f", smaller, "--reason", "marguerite asked"]).failed_with(&["999"]);
    as_person(&["request", "--no-wait", "--profile", "1g.10gb"]).succeeded();
    as_person(&["gpu", "0", "cordon", "--reason", "ask marguerite"]).succeeded();

    let command = [
        "doctor",
        "--bundle",
        "bug.tar.gz",
        "--config",
        "migdeck.toml",
    ];
    rig.migdeck(&command).succeeded();
    let everything = unpack(&rig, None);
    let directory = rig.directory.path().to_str().unwrap();
    for private in [
        "marguerite",
        "research",
        "hunter2",
        "train.py",
        "secret-client",
        &secret,
        directory,
    ] {
        assert!(
            !everything.contains(private),
            "{private} is in: {everything}"
        );
    }
    assert_eq!(file(&rig, "versions.json")["driver"], "580.178.04");
    assert_eq!(file(&rig, "configuration.json")["file"]["event-days"], 30);
    assert_eq!(
        file(&rig, "gpus.json")[0]["layout"],
        "MIG on, 2g.20gb@0 1g.10gb@2 3g.40gb@4"
    );
    let answers = file(&rig, "driver.json")["gpus"][0].clone();
    assert_eq!(
        [
            answers["profiles"].as_array().unwrap().len(),
            answers["instances"].as_array().unwrap().len()
        ],
        [7, 3]
    );
    let failed = file(&rig, "operations.json")
        .as_array()
        .unwrap()
        .last()
        .unwrap()
        .clone();
    assert!(
        failed["outcome"] == "rolled_back"
            && failed["problem"]["message"]
                .as_str()
                .unwrap()
                .contains("999")
    );

    rig.migdeck(&command)
        .failed_with(&["bug.tar.gz could not be written"]);
    assert_eq!(unpack(&rig, None), everything);
}

#[test]
fn a_bundle_is_written_when_the_driver_is_down() {
    let rig = Rig::new(&["h100"]);
    rig.edit(|machine| machine.driver = DriverState::VersionMismatch);
    rig.migdeck(&["doctor", "--bundle", "bug.tar.gz"])
        .failed_with(&["1 check failed"]);
    assert_eq!(
        file(&rig, "driver.json")["problem"]["code"],
        "version_mismatch"
    );
    assert!(!rig.store().exists());
}

#[test]
fn status_has_the_ids_that_nvidia_smi_shows() {
    let status = Rig::new(&["h100: 3g.40gb@4[2,1]"])
        .migdeck(&["status"])
        .succeeded();
    for ids in [
        "PCI 00000000:10:00.0",
        "GI 2 · profile 9",
        "CI 0 · 2c MIG-",
        "CI 1 · 1c MIG-",
    ] {
        assert!(status.contains(ids), "{ids} is not in: {status}");
    }
}
