//! nvidia-mig-parted's commands, through a symlink of that name, over the fake library.

use migdeck_shared::api::EntryKind;
use migdeck_sim::{Machine, boards};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::rig::{Ran, Rig, run};

const APPLIED: &str = "MIG configuration applied successfully\n";
const IS_APPLIED: &str = "Selected MIG configuration currently applied\n";
const MISMATCH: &str =
    r#"level=fatal msg="Assertion failure: selected configuration not currently applied""#;

/// Runs nvidia-mig-parted with these arguments, which spaces separate.
fn parted(rig: &Rig, words: &str) -> Ran {
    run(&mut rig.parted(&words.split(' ').collect::<Vec<_>>()))
}

/// Writes a config that asks for these counts on every GPU, and returns the file's name.
fn config_with_counts(rig: &Rig, counts: &str) -> &'static str {
    rig.config(&[&format!(
        "devices: all, mig-enabled: true, mig-devices: {{{counts}}}"
    )])
}

#[test]
fn what_is_exported_asserts_and_applies_with_or_without_a_daemon() {
    let gpus = [
        "a30: 2g.12gb@0[1!,1] 1g.6gb+me@2",
        "a30: off",
        "h100: 3g.40gb@4",
        "h100: 3g.40gb@0",
        "t4",
    ];
    for with_daemon in [false, true] {
        let rig = Rig::new(&gpus);
        let _daemon = with_daemon.then(|| Daemon::start(&rig, &[]));
        let yaml = parted(&rig, "export").succeeded();
        assert_eq!(
            yaml,
            r#"version: v1
mig-configs:
  current:
  - device-filter: "0x20B710DE"
    devices: [0]
    mig-enabled: true
    mig-devices:
      1c.2g.12gb: 2
      1g.6gb+me: 1
  - device-filter: ["0x1EB810DE", "0x20B710DE"]
    devices: [1, 4]
    mig-enabled: false
    mig-devices: {}
  - device-filter: "0x233010DE"
    devices: all
    mig-enabled: true
    mig-devices:
      3g.40gb: 1
"#
        );
        let json = parted(&rig, "export -o json -l no").succeeded();
        assert!(
            json.starts_with("{\n  \"version\": \"v1\",\n  \"mig-configs\": {\n    \"no\": [")
                && json.ends_with('}')
        );
        for text in [yaml, json, parted(&rig, "export -l no").succeeded()] {
            assert_eq!(
                rig.piping(&text, &["assert", "-f", "-"]).succeeded(),
                IS_APPLIED
            );
            assert_eq!(parted(&rig, "apply -f input").succeeded(), APPLIED);
        }
        assert_eq!(rig.calls().len(), 0);
    }
    assert!(
        parted(&Rig::new(&["a30", "a30"]), "export")
            .succeeded()
            .contains("  current:\n  - devices: all\n")
    );
}

#[test]
fn a_checkpoint_brings_the_placements_back_around_what_is_busy() {
    let rig = Rig::new(&[
        "a100-40gb: 2g.10gb@2[1,1] 1g.5gb@0! 1g.10gb@6[]",
        "t4",
        "a30: off",
        "rtx-pro-6000: 1g.24gb@9",
    ]);
    let before = [0, 2, 3].map(|gpu| rig.shown(gpu));
    assert_eq!(
        parted(&rig, "checkpoint -f state.json").succeeded(),
        "MIG configuration checkpointed successfully\n"
    );
    let written: Value = serde_json::from_str(&rig.read("state.json")).unwrap();
    let devices = &written["MigState"]["Devices"];
    let one = json!({"ProfileID": 0, "EngProfileID": 0});
    assert_eq!(rig.read("state.json").lines().count(), 1);
    assert_eq!(written["Version"], json!("v1"));
    assert_eq!(devices.as_array().unwrap().len(), 3);
    assert_eq!(
        devices[0]["GpuInstances"],
        json!([
            {"ProfileID": 0, "Placement": {"Start": 0, "Size": 1}, "ComputeInstances": [one]},
            {"ProfileID": 1, "Placement": {"Start": 2, "Size": 2}, "ComputeInstances": [one, one]},
            {"ProfileID": 9, "Placement": {"Start": 6, "Size": 2}, "ComputeInstances": null},
        ])
    );
    assert_eq!(
        devices[1],
        json!({"UUID": rig.simulator.machine().unwrap().gpus[2].uuid, "MigMode": 0, "GpuInstances": null})
    );

    rig.config(&[
        "devices: all, mig-enabled: true, mig-devices: {}",
        "devices: [0], mig-enabled: true, mig-devices: {1g.5gb: 7}",
    ]);
    parted(&rig, "apply -f config.yaml").succeeded();
    assert_eq!(
        parted(&rig, "restore -m -f state.json").succeeded(),
        "MIG configuration restored successfully\n"
    );
    assert_eq!((rig.shown(2).as_str(), rig.shown(3).as_str()), ("off", ""));
    parted(&rig, "restore -f state.json").succeeded();
    assert_eq!([0, 2, 3].map(|gpu| rig.shown(gpu)), before);
    assert!(rig.calls().iter().all(|call| !call.ends_with("1g.5gb@0")));
    assert_eq!(rig.entries().len(), 6);

    let good = rig.read("state.json");
    let calls = rig.calls();
    for (from, to, words) in [
        ("GPU-", "GPU-0", "is not here"),
        (
            "\"ProfileID\":9",
            "\"ProfileID\":19",
            "no profile with the ProfileID 19",
        ),
        ("GpuInstances", "Instances", "missing field `GpuInstances`"),
        ("\"v1\"", "\"v2\"", "its version is v2"),
        ("\"MigMode\":0", "\"MigMode\":2", "MigMode must be 0 or 1"),
    ] {
        rig.piping(&good.replace(from, to), &["restore", "-f", "-"])
            .failed_with(&[words]);
    }
    parted(&rig, "checkpoint -f nowhere/state.json").failed_with(&["could not be written"]);
    assert_eq!(rig.calls(), calls);
}

#[test]
fn every_generated_config_applies_on_every_board() {
    for board in boards::all()
        .iter()
        .filter(|board| !board.profiles.is_empty())
    {
        let rig = Rig::new(&[&format!("{}: off", board.key)]);
        assert_eq!(parted(&rig, "generate-config -f all.yaml").succeeded(), "");
        assert_eq!(
            parted(&rig, &format!("generate-config --board {}", board.key)).succeeded(),
            rig.read("all.yaml")
        );
        let uniform = board.profiles.iter().map(|profile| {
            (
                format!("all-{}", profile.name.replace('+', ".")),
                profile.max_instances as usize,
            )
        });
        let slices = board
            .profiles
            .iter()
            .map(|profile| profile.compute_slices)
            .max()
            .unwrap();
        let balanced = match slices {
            7 => Some(("all-balanced".into(), 4)),
            4 => Some(("all-balanced".into(), 3)),
            _ => None,
        };
        let configs: Vec<_> = uniform
            .chain(balanced)
            .chain([("all-enabled".into(), 0), ("all-disabled".into(), 0)])
            .collect();
        assert_eq!(
            rig.read("all.yaml").matches("\n  all-").count(),
            configs.len()
        );
        for (name, instances) in configs {
            parted(&rig, &format!("assert -f all.yaml -c {name}")).failed_with(&[MISMATCH]);
            parted(&rig, &format!("apply -f all.yaml -c {name}")).succeeded();
            parted(&rig, &format!("assert -f all.yaml -c {name}")).succeeded();
            assert_eq!(
                (rig.shown(0).matches('@').count(), rig.shown(0) == "off"),
                (instances, name == "all-disabled"),
                "{} {name}",
                board.key
            );
        }
    }
}

#[test]
fn a_mixed_node_gets_filters_with_each_boards_own_count() {
    let rig = Rig::new(&["a100-40gb", "a100-80gb", "t4"]);
    let configs = &rig.json(&["generate-config"])["mig-configs"];
    let entry = |filter: &str, count: u8| json!({"device-filter": filter, "devices": "all", "mig-enabled": true, "mig-devices": {"1g.10gb": count}});
    assert_eq!(
        configs["all-1g.10gb"],
        json!([entry("0x20B010DE", 4), entry("0x20B210DE", 7)])
    );
    assert_eq!(
        configs["all-balanced"][1]["mig-devices"],
        json!({"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1})
    );
    parted(&Rig::new(&["t4"]), "generate-config")
        .failed_with(&["No GPU here lists any MIG profile"]);
}

#[test]
fn the_a30s_splits_apply_alone_and_at_their_highest_counts() {
    let rig = Rig::new(&["a30"]);
    for (name, alone, max_count, full) in [
        ("4g.24gb", "4g.24gb@0", 1, "4g.24gb@0"),
        ("2c.4g.24gb", "4g.24gb@0[2]", 2, "4g.24gb@0[2,2]"),
        ("2g.12gb", "2g.12gb@0", 2, "2g.12gb@0 2g.12gb@2"),
        ("1c.4g.24gb", "4g.24gb@0[1]", 4, "4g.24gb@0[1,1,1,1]"),
        (
            "1c.2g.12gb",
            "2g.12gb@0[1]",
            4,
            "2g.12gb@0[1,1] 2g.12gb@2[1,1]",
        ),
        (
            "1g.6gb",
            "1g.6gb@0",
            4,
            "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3",
        ),
    ] {
        for (count, layout) in [(1, alone), (max_count, full)] {
            parted(
                &rig,
                &format!(
                    "apply -f {}",
                    config_with_counts(&rig, &format!("{name}: {count}"))
                ),
            )
            .succeeded();
            assert_eq!(
                (
                    rig.shown(0).as_str(),
                    parted(&rig, "assert -f config.yaml").succeeded().as_str()
                ),
                (layout, IS_APPLIED)
            );
            assert!(
                parted(&rig, "export")
                    .succeeded()
                    .ends_with(&format!("mig-devices:\n      {name}: {count}\n"))
            );
        }
        parted(
            &rig,
            &format!(
                "apply -f {}",
                config_with_counts(&rig, &format!("{name}: {}", max_count + 1))
            ),
        )
        .failed_with(&[&format!("at most {max_count}")]);
    }
}

#[test]
fn the_boot_scripts_calls_work_from_variables_alone_also_where_the_mode_takes_a_reboot() {
    let rig = Rig::new(&["a30: off"]);
    rig.edit(|machine| machine.quirks.no_reset = true);
    parted(&rig, "generate-config -f config.yaml").succeeded();
    let variables = [
        ("CONFIG_FILE", "config.yaml"),
        ("SELECTED_CONFIG", "all-balanced"),
        ("HOOKS_FILE", ""),
        ("SKIP_RESET", ""),
        ("DEBUG", "false"),
    ];
    let boot = |words: &[&str]| {
        run(rig
            .parted(words)
            .envs(variables.map(|(name, value)| (format!("MIG_PARTED_{name}"), value))))
    };
    assert_eq!(
        boot(&["assert", "--valid-config"]).succeeded(),
        "Selected MIG configuration is valid\n"
    );
    boot(&["assert", "--mode-only"]).failed_with(&[MISMATCH]);
    boot(&["apply", "-mode-only=true"]).failed_with(&["needs a reboot"]);
    assert_eq!(boot(&["-d", "apply", "-ms"]).succeeded(), APPLIED);
    boot(&["apply", "-s"]).failed_with(&["needs a reboot"]);
    boot(&["assert", "-m"]).failed_with(&[MISMATCH]);

    rig.edit(Machine::reboot);
    assert_eq!(
        boot(&["assert", "-m"]).succeeded(),
        "Selected MIG mode settings from configuration currently applied\n"
    );
    boot(&["assert"]).failed_with(&[MISMATCH, "GPU 0 has MIG on, no instances"]);
    assert_eq!(boot(&["apply"]).succeeded(), APPLIED);
    assert_eq!(
        (
            boot(&["assert"]).succeeded().as_str(),
            rig.shown(0).as_str()
        ),
        (IS_APPLIED, "1g.6gb@0 1g.6gb@1 2g.12gb@2")
    );
}

#[test]
fn a_driver_that_lists_no_profiles_while_mig_is_off_takes_one_command_all_the_same() {
    for with_daemon in [false, true] {
        let rig = Rig::new(&["a30: off"]);
        rig.edit(|machine| machine.quirks.no_profiles_while_off = true);
        let _daemon = with_daemon.then(|| Daemon::start(&rig, &[]));
        assert_eq!(
            parted(
                &rig,
                &format!("apply -f {}", config_with_counts(&rig, "4g.24gb: 1"))
            )
            .succeeded(),
            APPLIED
        );
        assert_eq!(rig.shown(0), "4g.24gb@0");
    }
}

#[test]
fn without_listed_profiles_a_refusal_still_comes_first_and_half_a_change_is_no_success() {
    let rig = Rig::new(&["a30: off", "a30: 4g.24gb@0!"]);
    rig.edit(|machine| {
        machine.quirks.no_profiles_while_off = true;
        machine.quirks.no_reset = true;
    });
    parted(
        &rig,
        &format!("apply -f {}", config_with_counts(&rig, "1g.6gb: 4")),
    )
    .failed_with(&["GPU 1", "is busy"]);
    assert_eq!(rig.calls().len(), 0);
    parted(
        &rig,
        &format!("apply -s -f {}", config_with_counts(&rig, "4g.24gb: 1")),
    )
    .failed_with(&["pending"]);
}

#[test]
fn counts_that_are_all_zero_clear_nothing() {
    let rig = Rig::new(&["a30: 4g.24gb@0"]);
    parted(
        &rig,
        &format!("apply -f {}", config_with_counts(&rig, "1g.6gb: 0")),
    )
    .failed_with(&["are 0", "mig-devices: {}"]);
}

#[test]
fn half_a_change_is_never_checkpointed_and_a_stopping_daemon_gives_its_outcome() {
    for with_daemon in [false, true] {
        let rig = Rig::new(&["a30: 4g.24gb@0"]);
        let daemon = with_daemon.then(|| Daemon::start(&rig, &[]));
        rig.fault(migdeck_sim::Fault::at(
            2,
            migdeck_sim::Effect::Stall { after_work: false },
        ));
        std::thread::scope(|scope| {
            let applying = scope.spawn(|| {
                parted(
                    &rig,
                    &format!("apply -f {}", config_with_counts(&rig, "1g.6gb: 2")),
                )
            });
            crate::rig::eventually("the stall", || rig.is_stalled().then_some(()));
            let checkpoint = parted(&rig, "checkpoint -f state.json");
            if let Some(daemon) = &daemon {
                daemon.signal(nix::sys::signal::Signal::SIGTERM);
            }
            rig.edit(|machine| machine.stalled = false);
            checkpoint.failed_with(&["is running"]);
            assert_eq!(applying.join().unwrap().succeeded(), APPLIED);
        });
    }
}

#[test]
fn a_file_behind_standard_output_is_appended_to() {
    let rig = Rig::new(&["a30"]);
    std::fs::write(rig.path("log"), "earlier\n").unwrap();
    let log = std::fs::File::options()
        .append(true)
        .open(rig.path("log"))
        .unwrap();
    assert!(
        rig.parted(&["checkpoint", "-f", "/dev/stdout"])
            .stdout(log)
            .status()
            .unwrap()
            .success()
    );
    assert!(rig.read("log").starts_with("earlier\n{"));
}

#[test]
fn names_and_placements_that_other_tools_got_wrong() {
    for (gpu, asked, result) in [
        (
            "a100-40gb",
            "1g.5gb: 2, 2g.10gb: 1, 3g.20gb: 1",
            Ok("1g.5gb@0 1g.5gb@1 2g.10gb@2 3g.20gb@4"),
        ),
        (
            "a100-40gb",
            "MIG 3G.20GB: '1', 4g.20gb: 1, 1g.5gb: 0",
            Ok("4g.20gb@0 3g.20gb@4"),
        ),
        (
            "a100-40gb: 4g.20gb@0! 2g.10gb@4",
            "4g.20gb: 1, 1g.5gb: 1",
            Ok("4g.20gb@0! 1g.5gb@6"),
        ),
        ("a100-80gb", "7g.79gb: 1", Ok("7g.80gb@0")),
        ("a30: 2g.12gb@2[]", "2g.12gb: 1", Ok("2g.12gb@2")),
        (
            "a100-80gb: 3g.40gb@4",
            "2g.10gb: 1",
            Err(
                "line 4, GPU 0: This GPU has no profile 2g.10gb.\" remedy=\"The nearest is 2g.20gb",
            ),
        ),
        (
            "a100-80gb: 1g.10gb@0! 1g.10gb@1! 1g.10gb@5!",
            "1g.10gb: 3, 3g.40gb: 1",
            Err("GPU 0: 1g.10gb at slice 5 is busy"),
        ),
    ] {
        let rig = Rig::new(&[gpu]);
        parted(
            &rig,
            &format!("assert -f {}", config_with_counts(&rig, asked)),
        )
        .failed_with(&[MISMATCH]);
        let ran = parted(&rig, "apply -f config.yaml");
        match result {
            Ok(layout) => assert_eq!(
                (
                    ran.succeeded(),
                    rig.shown(0),
                    parted(&rig, "assert -f config.yaml").succeeded()
                ),
                (APPLIED.into(), layout.into(), IS_APPLIED.into())
            ),
            Err(words) => {
                ran.failed_with(&[words]);
                assert_eq!(
                    (rig.calls().len(), rig.entries()[0].kind),
                    (0, EntryKind::Refusal)
                );
            }
        }
    }
}

#[test]
fn a_file_is_checked_against_a_board_with_no_driver_at_all() {
    let rig = Rig::new(&[]);
    let offline = |words: &[&str]| {
        run(rig
            .command(&["assert", "-f", "config.yaml"])
            .args(words)
            .env("MIGDECK_NVML_LIB", "none.so"))
    };
    config_with_counts(&rig, "3g.20gb: 1, 4g.20gb: 1");
    let fits = offline(&["--board", "a100-40gb"]);
    assert!(
        fits.err.contains("4g.20gb@0 3g.20gb@4")
            && fits.succeeded() == "Selected MIG configuration is valid\n"
    );
    offline(&["--board", "h100"]).failed_with(&["no profile 3g.20gb", "The nearest is 3g.40gb"]);
    offline(&["--board", "v100"]).failed_with(&["There is no board \"v100\"", "a100-40gb, "]);
    config_with_counts(&rig, "3g.20gb: 2, 1g.5gb: 1");
    offline(&["-a"]).succeeded();
    offline(&["--board", "a100-40gb"]).failed_with(&["GPU 0 (A100-SXM4-40GB)"]);
    // The filter is that of the board's second product.
    rig.config(&[
        "devices: [3], device-filter: '0x20F110DE', mig-enabled: true, mig-devices: {7g.40gb: 1}",
    ]);
    assert!(
        offline(&["--board", "a100-40gb"])
            .err
            .contains("GPU 3  A100-PCIE-40GB")
    );
    offline(&["--board", "a30"]).failed_with(&["selects no GPU"]);
    rig.config(&["devices: all, device-filter: A100, mig-enabled: false"]);
    offline(&["-a"]).failed_with(&["A100 is not a device-filter"]);
    assert!(!rig.path("data").exists());
}

#[test]
fn usage_errors_and_gpus_that_cannot_match_exit_with_1() {
    let rig = Rig::new(&["a30", "t4"]);
    for (command, flag) in [
        ("apply", "config-file"),
        ("assert", "config-file"),
        ("checkpoint", "checkpoint-file"),
        ("restore", "checkpoint-file"),
    ] {
        let ran = parted(&rig, command);
        ran.failed_with(&[&format!("msg=\"Missing required flags '{flag}'\"")]);
        assert!(
            ran.out
                .contains(&format!("Usage: nvidia-mig-parted {command}")),
            "{}",
            ran.out
        );
    }
    parted(&rig, "export -o xml").failed_with(&["yaml, json"]);
    assert!(
        parted(&rig, "-v")
            .succeeded()
            .contains(env!("CARGO_PKG_VERSION"))
    );
    parted(&rig, &format!("apply -f {}", config_with_counts(&rig, ""))).succeeded();
    parted(&rig, "assert -f config.yaml").failed_with(&[MISMATCH, "GPU 1 does not support MIG"]);
    rig.config(&["devices: [7], mig-enabled: false"]);
    parted(&rig, "assert -f config.yaml").failed_with(&[MISMATCH, "selects no GPU"]);
    rig.edit(|machine| machine.driver = migdeck_sim::DriverState::NotLoaded);
    parted(&rig, "export").failed_with(&["driver is not loaded"]);
}

#[test]
fn completions_and_the_man_page_have_every_command() {
    let rig = Rig::new(&[]);
    std::fs::write(
        rig.path("script"),
        parted(&rig, "completion bash").succeeded(),
    )
    .unwrap();
    let complete = "source ./script; COMP_WORDS=(nvidia-mig-parted apply --skip); COMP_CWORD=2; \
                    _nvidia-mig-parted nvidia-mig-parted --skip apply; echo $COMPREPLY";
    assert_eq!(
        run(&mut rig.command_of("bash".into(), &["-c", complete])).succeeded(),
        "--skip-reset\n"
    );
    let page = rig.migdeck(&["man"]).succeeded();
    for words in [
        ".TH migdeck 1",
        ".SS \"migdeck audit verify\"",
        "MIG_PARTED_SKIP_RESET",
        "\\-\\-data\\-dir",
    ] {
        assert!(page.contains(words), "{words}");
    }
}
