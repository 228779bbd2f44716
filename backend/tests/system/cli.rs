//! `migdeck status` and `migdeck apply` with and without a daemon, and how options are read.

use migdeck_shared::MAX_MESSAGE_CHARS;
use migdeck_shared::api::Channel;
use migdeck_sim::{DriverState, Effect, Fault, Privilege, code};
use serde_json::Value;

use crate::daemon::Daemon;
use crate::rig::{Ran, Rig, run};

const SEVEN_SMALL: &str = "devices: [0], mig-enabled: true, mig-devices: {1g.5gb: 7}";

#[test]
fn status_draws_the_grid_and_needs_no_store() {
    let rig = Rig::new(&["a100-40gb: 4g.20gb@0[2!,2] 1g.5gb+me@6"]);
    rig.run_job(0, 6, "evil\x1b[2Jname");
    let out = rig.migdeck(&["status"]).succeeded();
    let grid = "
  ┌───────────────────────────────────┬────────┬────────┬────────┬────────┐
  │ 4g.20gb                           │        │        │ 1g+me  │        │
  │ ▶ busy · 2c + 2c                  │ free   │ free   │ ▶ busy │stranded│
  └───────────────────────────────────┴────────┴────────┴────────┴────────┘
   0        1        2        3        4        5        6        7
";
    assert!(
        out.contains(grid)
            && out.contains("Simulated")
            && out.contains("python3 train.py · 2.4 GiB · PID 81407 · research"),
        "{out}"
    );
    assert!(out.contains("evil\\u{1b}[2Jname"), "{out}");
    assert!(!rig.path("data").exists());
    let state: Value =
        serde_json::from_str(&rig.migdeck(&["status", "--json"]).succeeded()).unwrap();
    assert_eq!(
        state["nodes"][0]["gpus"][0]["instances"][1]["profile"],
        "1g.5gb+me"
    );
}

#[test]
fn apply_keeps_what_it_can_with_or_without_a_daemon() {
    for with_daemon in [false, true] {
        let rig = Rig::new(&[
            "a100-40gb: 1g.5gb@0! 1g.5gb@1 2g.10gb@2 3g.20gb@4",
            "a100-40gb: 7g.40gb@0",
        ]);
        let _daemon = with_daemon.then(|| Daemon::start(&rig, &[]));
        // With a daemon the command must not need the library itself.
        let library: &[&str] = if with_daemon {
            &["--nvml-lib", "absent.so"]
        } else {
            &[]
        };
        let run = |arguments: &[&str]| rig.migdeck(&[arguments, library].concat());
        let file = rig.config(&[SEVEN_SMALL]);

        let preview = run(&["apply", "-f", file, "--dry-run"]).succeeded();
        assert!(
            preview.contains("1. Destroy 2g.10gb at slices 2–3")
                && preview.contains("Untouched: 1g.5gb at slice 0 (busy)"),
            "{preview}"
        );
        assert_eq!(rig.calls().len(), 0);
        for _again in 0..2 {
            assert_eq!(
                run(&["apply", "-f", file, "-c", "wanted", "--reason", "a class"]).succeeded(),
                "MIG configuration applied successfully\n"
            );
        }
        assert_eq!(
            [rig.shown(0), rig.shown(1)],
            [
                "1g.5gb@0! 1g.5gb@1 1g.5gb@2 1g.5gb@3 1g.5gb@4 1g.5gb@5 1g.5gb@6",
                "7g.40gb@0"
            ]
        );
        assert!(
            rig.calls().len() == 14
                && rig
                    .calls()
                    .iter()
                    .all(|call| !call.ends_with("@0") && !call.ends_with("@1"))
        );
        let [entry] = &rig.entries()[..] else {
            panic!("expected exactly one audit entry")
        };
        assert_eq!(
            (entry.actor.channel, entry.reason.as_deref()),
            (Channel::Cli, Some("a class"))
        );
    }
}

#[test]
fn apply_turns_mig_on_and_off_as_the_file_says() {
    let rig = Rig::new(&["a30: off", "h200: 1g.18gb@0", "t4"]);
    let file = rig.config(&[
        "devices: all, mig-enabled: false",
        "devices: [0], mig-enabled: true, mig-devices: {1c.2g.12gb: 2, MIG 2G.12GB: 1}",
    ]);
    rig.migdeck(&["apply", "-f", file]).succeeded();
    assert_eq!(
        [rig.shown(0), rig.shown(1)],
        ["2g.12gb@0[1,1] 2g.12gb@2", "off"]
    );
}

#[test]
fn apply_says_why_it_fails_and_what_stands() {
    let rig = Rig::new(&["a100-40gb: 3g.20gb@4!"]);
    let apply = |entry: &str, more: &[&str]| {
        rig.migdeck(&[&["apply", "-f", rig.config(&[entry])], more].concat())
    };
    apply(SEVEN_SMALL, &[]).failed_with(&[
        "GPU 0: 3g.20gb at slices 4–7 is busy with python3 (PID 81407)",
        "Wait until it is idle",
    ]);
    apply(
        "devices: all, mig-enabled: true, mig-devices: {2g.20gb: 1}",
        &[],
    )
    .failed_with(&["config.yaml, line 4, GPU 0", "The nearest is 2g.10gb."]);
    apply(SEVEN_SMALL, &["--read-only"]).failed_with(&["read-only"]);
    rig.migdeck(&["apply", "-f", "absent.yaml"])
        .failed_with(&["absent.yaml can't be read"]);
    rig.migdeck(&["apply"])
        .failed_with(&["Missing required flags 'config-file'"]);
    assert_eq!(
        serde_json::from_str::<Value>(&apply(SEVEN_SMALL, &["--json"]).out).unwrap()["code"],
        "held"
    );
    assert_eq!(rig.calls().len(), 0);

    rig.fault(Fault::at(1, Effect::Fail(code::UNKNOWN)));
    apply(
        "devices: all, mig-enabled: true, mig-devices: {3g.20gb: 2}",
        &[],
    )
    .failed_with(&[
        "\"Create 3g.20gb at slices 0–3\" failed",
        "NVML error 999",
        "The change was undone.",
    ]);
    assert_eq!(rig.shown(0), "3g.20gb@4!");
}

#[test]
fn no_driver_no_gpu_no_mig_and_no_privilege_each_have_their_message_and_remedy() {
    let rig = Rig::new(&[]);
    rig.migdeck(&["status", "--nvml-lib", "absent.so"])
        .failed_with(&[
            "NVIDIA's library could not be loaded (absent.so",
            "Install the NVIDIA driver",
        ]);
    rig.migdeck(&["status"])
        .failed_with(&["it sees no GPU", "lspci"]);
    rig.edit(|machine| machine.driver = DriverState::NotLoaded);
    rig.migdeck(&["status"])
        .failed_with(&["kernel driver is not loaded", "modprobe nvidia"]);

    let rig = Rig::new(&["t4"]);
    assert!(
        rig.migdeck(&["status"])
            .succeeded()
            .contains("The Tesla T4 does not support MIG. Use a GPU that does")
    );
    rig.migdeck(&["apply", "-f", rig.config(&[SEVEN_SMALL])])
        .failed_with(&["does not support MIG"]);

    for privilege in [Privilege::None, Privilege::Monitor] {
        let rig = Rig::new(&["a100-40gb: 3g.20gb@4"]);
        rig.edit(|machine| machine.privilege = privilege);
        let status = rig.migdeck(&["status"]);
        assert!(
            status.err.contains("lacks the privilege for changing MIG")
                && status.out.contains("A100"),
            "{status:?}"
        );
        assert_eq!(
            status
                .out
                .contains("lacks the privilege for listing instances"),
            privilege == Privilege::None
        );
        rig.migdeck(&["apply", "-f", rig.config(&[SEVEN_SMALL])])
            .failed_with(&["lacks the privilege", "Run it as root"]);
        assert_eq!(rig.shown(0), "3g.20gb@4");
    }
}

#[test]
fn an_option_comes_from_its_flag_then_its_variable_then_the_file() {
    let rig = Rig::new(&["a30"]);
    let status = |file: &str, variable: Option<&str>, flag: &[&str]| -> Ran {
        std::fs::write(rig.path("migdeck.toml"), file).unwrap();
        let mut command = rig.command(&[&["status", "--config", "migdeck.toml"], flag].concat());
        command
            .envs(variable.map(|value| ("MIGDECK_READ_ONLY", value)))
            .output()
            .unwrap()
            .into()
    };
    let is_read_only = |ran: Ran| ran.succeeded().contains("read-only");
    assert!(is_read_only(status(
        "\u{feff}read-only = true\r\n",
        None,
        &[]
    )));
    assert!(!is_read_only(status("read_only = true", Some("0"), &[])));
    assert!(is_read_only(status("", Some("0"), &["--read-only"])));
    assert!(!is_read_only(status("", Some("1"), &["--read-only=false"])));
    status("\nreadonly = true", None, &[])
        .failed_with(&["migdeck.toml, line 2: readonly is not a known key"]);
}

#[test]
fn the_demo_takes_boards_a_count_and_a_seed() {
    let rig = Rig::new(&[]);
    let demo = Daemon::spawn(&mut rig.command(&[
        "demo", "--boards", "b200,a30", "--count", "3", "--seed", "5", "--calm",
    ]));
    let state: Value =
        serde_json::from_str(&rig.migdeck(&["status", "--json"]).succeeded()).unwrap();
    let names: Vec<_> = state["nodes"][0]["gpus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gpu| gpu["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["NVIDIA B200", "NVIDIA A30", "NVIDIA B200"]);
    drop(demo);
    rig.migdeck(&["status"])
        .failed_with(&["belongs to a demo that is not running"]);
    rig.migdeck(&["demo", "--boards", "v100"])
        .failed_with(&["There is no board \"v100\"", "rtx-pro-6000"]);
}

/// Linux passes at most 128 KiB in one argument or variable.
fn very_long_value() -> String {
    "x".repeat(130_000)
}

#[track_caller]
fn assert_short_error(ran: &Ran, case: &str, words: &str) {
    let context = format!("{case}: {:.300}", ran.err);
    assert_eq!(ran.code, Some(1), "{context}");
    assert!(
        ran.out.len() + ran.err.len() < MAX_MESSAGE_CHARS,
        "{context}"
    );
    assert!(ran.err.contains(words), "{context}");
}

#[test]
fn a_very_long_bad_argument_gives_a_short_error() {
    let rig = Rig::new(&["a30"]);
    rig.config(&["devices: all, mig-enabled: false"]);
    let long = very_long_value();
    for (case, words) in [
        ("LONG", "unrecognized subcommand"),
        ("status --LONG", "unexpected argument"),
        ("status --read-only=LONG", "write true or false"),
        ("status --manage LONG", "invalid value"),
        ("status --listen LONG", "is not an address"),
        ("status --config LONG --json", "can't be read"),
        ("gpu LONG adopt", "There is no GPU"),
        ("token create ci --role LONG", "invalid value"),
        ("request --memory 1G --until LONG", "is not a time"),
        ("apply -f config.yaml -c LONG", "Error:"),
        ("assert -f config.yaml --board LONG", "There is no board"),
        // The value is in a warning here. The last option keeps the daemon from starting.
        (
            "serve --socket-roles LONG=admin --oidc-client-id x",
            "which this machine does not know",
        ),
    ] {
        let arguments = case.split(' ').map(|word| word.replace("LONG", &long));
        assert_short_error(&run(rig.command(&[]).args(arguments)), case, words);
    }
}

#[test]
fn a_very_long_bad_variable_gives_a_short_error() {
    let rig = Rig::new(&["a30"]);
    for (variable, words) in [
        ("MIGDECK_READ_ONLY", "write true or false"),
        ("MIGDECK_HOOK_TIMEOUT", "invalid value"),
        ("MIGDECK_LOG_LEVEL", "possible values"),
        ("MIGDECK_CONFIG", "can't be read"),
        ("MIGDECK_NVML_LIB", "could not be loaded"),
    ] {
        let ran = run(rig.command(&["status"]).env(variable, very_long_value()));
        assert_short_error(&ran, variable, words);
    }
}

#[test]
fn a_very_long_file_name_before_a_message_is_shortened_too() {
    let rig = Rig::new(&["a30"]);
    std::fs::write(rig.path("users"), "?".repeat(500)).unwrap();
    // As long as a path can be.
    let users = format!("@{}users", "./".repeat(2040));
    let ran = rig.migdeck(&["request", "--memory", "1G", "--for", &users]);
    assert_short_error(&ran, "--for", "users: ");
}

#[test]
fn the_help_is_never_shortened() {
    let rig = Rig::new(&[]);
    let asked_for = rig.migdeck(&["serve", "--help"]).succeeded();
    assert!(asked_for.len() > MAX_MESSAGE_CHARS && !asked_for.contains('…'));
}
