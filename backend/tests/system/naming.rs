//! GPUs, instances, modes, profiles and files, named as other tools write them.

use serde_json::json;

use crate::daemon::{Daemon, token};
use crate::editing::{mig_uuid, migdeck};
use crate::rig::Rig;

#[test]
fn the_command_line_and_the_api_name_gpus_in_the_same_ways() {
    let rig = Rig::new(&["a30", "a30"]);
    let daemon = Daemon::start(&rig, &[]);
    let admin = token(&rig, "admin");
    let gpu = &rig.json(&["status"])["nodes"][0]["gpus"][1];
    let bus_id = gpu["pci_bus_id"].as_str().unwrap();
    let uuid = gpu["uuid"].as_str().unwrap();
    for (name, count) in [("all", 2), ("0,1", 2), (bus_id, 1), (&uuid[..12], 1)] {
        let listed = &rig.json(&["profiles", name])["gpus"];
        assert_eq!(listed.as_array().unwrap().len(), count, "{name}");
        assert_eq!(listed[count - 1]["uuid"], uuid);
        let request = json!({"gpus": [{"gpu": name, "mode": "off"}], "dry_run": true});
        let (_, plan) = daemon.post(&admin, "/api/v1/plans", &request);
        assert_eq!(plan["gpus"].as_array().unwrap().len(), count, "{plan}");
        assert_eq!(plan["gpus"][count - 1]["gpu"]["uuid"], uuid);
    }
    for name in [bus_id, &uuid[..12]] {
        let state = rig.json(&["status", "--on-demand", name, "--data-dir", "other"]);
        let gpus = &state["nodes"][0]["gpus"];
        assert_eq!(
            [&gpus[0]["on_demand"], &gpus[1]["on_demand"]],
            [false, true]
        );
    }
    let managed = rig.json(&["status", "--manage", &uuid[..12], "--data-dir", "other"]);
    let gpus = &managed["nodes"][0]["gpus"];
    assert_eq!(
        [&gpus[0]["read_only"], &gpus[1]["read_only"]],
        [true, false]
    );
}

#[test]
fn all_skips_the_gpus_to_which_a_command_does_not_apply() {
    let rig = Rig::new(&["a30: off", "t4", "a30: off"]);
    migdeck(&rig, "gpu all mode 1").succeeded();
    migdeck(&rig, "gpu all create 4g.24gb").succeeded();
    assert_eq!([rig.shown(0), rig.shown(2)], ["4g.24gb@0"; 2]);
    migdeck(&rig, "gpu 0,1 mode on").failed_with(&["does not support MIG"]);

    let actions = rig.json(&["gpu", "1,2", "cordon", "--reason", "fan"]);
    assert_eq!(actions.as_array().unwrap().len(), 2);
    assert_eq!(
        migdeck(&rig, "gpu all uncordon").succeeded(),
        "Uncordoned GPU 1.\nUncordoned GPU 2.\n"
    );
    migdeck(&rig, "gpu 2 mode Disabled").succeeded();
    assert_eq!(rig.shown(2), "off");
}

#[test]
fn a_mig_uuid_names_its_instance_on_any_of_the_gpus() {
    let rig = Rig::new(&["a30: 2g.12gb@0", "a30: 2g.12gb@0 2g.12gb@2"]);
    let uuid = mig_uuid(&rig, 1, 1, 0);
    migdeck(&rig, &format!("gpu 0 destroy {uuid}")).failed_with(&["There is no instance"]);
    migdeck(&rig, &format!("gpu 1 pin {uuid} --note keep")).succeeded();
    migdeck(&rig, "gpu 1 destroy 2g.12gb@2").failed_with(&["pin"]);
    migdeck(&rig, &format!("gpu all unpin {}", &uuid[..12])).succeeded();
    migdeck(&rig, &format!("gpu all destroy {uuid}")).succeeded();
    assert_eq!([rig.shown(0), rig.shown(1)], ["2g.12gb@0"; 2]);
}

#[test]
fn a_config_map_is_read_from_its_data_and_not_from_kubectls_older_copy() {
    let rig = Rig::new(&["a30"]);
    let config = |profile: &str| {
        let entry = json!({"devices": "all", "mig-enabled": 1, "mig-devices": {profile: 1}});
        json!({"version": "v1", "mig-configs": {"one": [entry]}})
    };
    let older =
        json!({"kind": "ConfigMap", "data": {"config.yaml": config("2g.12gb").to_string()}});
    let current = config("nvidia.com/mig-4g.24gb");
    let saved = format!(
        "apiVersion: v1\ndata:\n  config.yaml: |\n    {current}\nkind: ConfigMap\nmetadata:\n  \
         annotations:\n    kubectl.kubernetes.io/last-applied-configuration: |\n      {older}\n"
    );
    rig.piping(&saved, &["apply", "-f", "-", "-c", "one"])
        .succeeded();
    assert_eq!(rig.shown(0), "4g.24gb@0");
}

#[test]
fn a_request_takes_a_profile_id_and_a_class_list_with_quoted_names() {
    let rig = Rig::new(&["a100-40gb: 1g.5gb@0"]);
    std::fs::write(rig.path("class.csv"), "name,user\n\"Lopez, Ana\",ana\n").unwrap();
    migdeck(&rig, "request --memory 5000").failed_with(&["5000 needs a unit"]);
    let table = migdeck(&rig, "request --profile 19 --for @class.csv").succeeded();
    assert!(
        table.contains(&format!("\nana,{},", mig_uuid(&rig, 0, 0, 0))),
        "{table}"
    );
}
