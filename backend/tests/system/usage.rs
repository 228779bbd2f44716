//! Usage reports, the timeline and the advice, from the real binary.

use std::path::Path;

use migdeck::clock::Clock;
use migdeck::service::report_query;
use migdeck::usage::UsageHistory;
use migdeck_shared::api::{Role, UsageQuery};
use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::{Daemon, token};
use crate::hub::Hub;
use crate::rig::{Rig, actor, eventually};
use crate::stores::{has_all_of, install_sample};

/// Starts a job as a user of this name.
fn run_as(rig: &Rig, user: &str, uid: u32, start: u32) {
    let passwd = std::fs::read_to_string(rig.simulator.host_root().join("etc/passwd")).unwrap();
    rig.edit(|machine| {
        let device = migdeck_sim::scene::locate(machine, 0, start, 0).unwrap();
        machine.start_job(0, Some(device), "python train.py").uid = uid;
    });
    rig.host_file(
        "etc/passwd",
        &format!("{passwd}{user}:x:{uid}:{uid}::/:/bin/sh\n"),
    );
}

fn names(report: &Value) -> Vec<&str> {
    let rows = report["rows"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"))
        .iter();
    let mut names: Vec<&str> = rows.map(|row| row["name"].as_str().unwrap()).collect();
    names.sort();
    names
}

fn until_rows(report: impl Fn() -> Value, expected: &[&str]) -> Value {
    eventually("the usage", || {
        Some(report()).filter(|report| names(report) == expected)
    })
}

#[test]
fn usage_survives_a_restart_and_a_repartition_and_matches_the_timeline() {
    let rig = Rig::new(&["h100: 2g.20gb@0 3g.40gb@4"]);
    run_as(&rig, "ana", 2001, 4);
    let admin = token(&rig, "admin");
    let daemon = Daemon::start(&rig, &[]);
    let first = until_rows(|| rig.json(&["usage"]), &["ana"]);
    daemon.stop();
    let stopped = rig.json(&["usage"]);
    let occupied = |report: &Value| report["total"]["occupied_gpu_hours"].as_f64().unwrap();
    assert!(occupied(&stopped) >= occupied(&first) && occupied(&first) > 0.0);

    let daemon = Daemon::start(&rig, &[]);
    rig.migdeck(&["gpu", "0", "destroy", "0"]).succeeded();
    rig.migdeck(&["gpu", "0", "create", "1g.10gb@1"])
        .succeeded();
    rig.migdeck(&["gpu", "0", "cordon", "--reason", "a fan"])
        .succeeded();
    rig.run_job(0, 1, "python small.py");
    until_rows(
        || rig.json(&["usage", "--by", "profile"]),
        &["1g.10gb", "3g.40gb"],
    );
    rig.edit(|machine| machine.gpus[0].jobs.clear());
    let timeline = eventually("the jobs to end", || {
        let timeline = daemon
            .get(
                &admin,
                &format!("/api/v1/timeline?from_ms={}", first["recorded_since_ms"]),
            )
            .1["gpus"][0]
            .clone();
        let bars = timeline["bars"].as_array().unwrap();
        let is_idle_again = |bar: &Value| bar["state"] == "idle" && bar["profile"] == "3g.40gb";
        bars.iter().any(is_idle_again).then_some(timeline.clone())
    });

    let mut gpu_ms = 0.0;
    for bar in timeline["bars"].as_array().unwrap() {
        let number = |field: &str| bar[field].as_f64().unwrap();
        if bar["state"] == "running" {
            gpu_ms += (number("to_ms") - number("from_ms")) * number("slices") / 8.0;
        }
    }
    assert!((occupied(&rig.json(&["usage"])) * 3.6e6 - gpu_ms).abs() < 0.01 * gpu_ms);
    assert_eq!(timeline["gaps"].as_array().unwrap().len(), 1, "the restart");
    let marks = timeline["marks"].as_array().unwrap();
    let kinds: Vec<&Value> = marks.iter().map(|mark| &mark["kind"]).collect();
    assert_eq!(kinds, ["change", "change", "cordon"]);
    let entry = rig.json(&["audit", "show", &marks[0]["entry"].to_string()]);
    assert_eq!(entry["summary"], marks[0]["summary"]);
}

#[test]
fn a_member_sees_only_their_own_usage() {
    let rig = Rig::new(&["h100: 2g.20gb@0 3g.40gb@4"]);
    run_as(&rig, "member", 2001, 0);
    run_as(&rig, "bo", 2002, 4);
    let (member, operator) = (token(&rig, "member"), token(&rig, "operator"));
    let daemon = Daemon::start(&rig, &[]);
    until_rows(
        || daemon.get(&operator, "/api/v1/usage").1,
        &["bo", "member"],
    );

    for by in ["user", "group", "gpu", "profile"] {
        let own = daemon.get(&member, &format!("/api/v1/usage?by={by}")).1;
        assert_eq!(
            (&own["user"], &own["capacity"]),
            (&json!("member"), &Value::Null)
        );
        assert_eq!(names(&own).len(), 1);
        assert!(!own.to_string().contains("\"bo\"") && !own.to_string().contains("3g.40gb"));
    }
    assert_eq!(daemon.get(&member, "/api/v1/usage?user=bo").0, 403);
    assert_eq!(daemon.get(&member, "/api/v1/usage/export?user=bo").0, 403);
    assert_eq!(
        names(&daemon.get(&operator, "/api/v1/usage?user=Bo").1),
        ["bo"]
    );
}

#[test]
fn a_store_of_the_first_release_gains_a_history_and_a_formula_stays_text_in_the_csv() {
    let rig = Rig::new(&["a30: 2g.12gb@0 1g.6gb@2", "a30: off"]);
    install_sample(&rig, 3);
    let operator = token(&rig, "operator");
    run_as(&rig, "=1+1", 2001, 0);
    let daemon = Daemon::start(&rig, &[]);
    eventually("the usage", || {
        names(&rig.json(&["usage"])).contains(&"=1+1").then_some(())
    });

    let export = daemon.request(Method::GET, "/api/v1/usage/export");
    let export = export.bearer_auth(operator).send().unwrap();
    for csv in [
        export.text().unwrap(),
        rig.migdeck(&["usage", "--csv"]).succeeded(),
    ] {
        assert!(
            csv.starts_with("name,group,allocated_gpu_hours,occupied_gpu_hours,active_gpu_hours,")
        );
        assert!(csv.contains("\n'=1+1,"), "{csv}");
    }
}

#[test]
fn granted_refused_and_cancelled_requests_are_counted() {
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    let (member, operator) = (token(&rig, "member"), token(&rig, "operator"));
    let daemon = Daemon::start(&rig, &[]);
    let request = |token, body| daemon.post(token, "/api/v1/requests", &body);
    assert_eq!(request(&member, json!({"memory": "4G"})).0, 200);
    assert_eq!(request(&member, json!({"memory": "20G"})).0, 422);
    assert_eq!(
        request(&member, json!({"memory": "3G", "no_wait": true})).0,
        409
    );
    let waiting = request(&operator, json!({"profile": "1g.6gb"})).1;
    rig.migdeck(&["cancel", waiting["id"].as_str().unwrap()])
        .succeeded();

    let report = until_rows(|| daemon.get(&operator, "/api/v1/usage").1, &["member"]);
    assert_eq!(report["requests"]["unserved"], 3);
    assert_eq!(
        report["requests"]["granted_by_wait_s"]
            .as_object()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        report["rows"][0]["unused_gpu_hours"],
        report["rows"][0]["allocated_gpu_hours"]
    );
    assert_eq!(
        daemon.get(&member, "/api/v1/usage").1["requests"]["unserved"],
        2
    );
    assert_eq!(
        rig.json(&["usage", "--advice"])["verdict"],
        "too_little_data"
    );
}

#[test]
fn a_hub_adds_its_nodes_up_and_names_one_that_does_not_answer() {
    let mut hub = Hub::over(&["h100: 3g.40gb@4!", "a30: 2g.12gb@0!"]);
    until_rows(
        || hub.get("/api/v1/usage?by=gpu"),
        &["n0 GPU 0", "n1 GPU 0"],
    );
    until_rows(
        || hub.get("/api/v1/usage?by=profile"),
        &["2g.12gb", "3g.40gb"],
    );
    let member = token(&hub.rig, "member");
    assert_eq!(names(&hub.daemon.get(&member, "/api/v1/usage").1), [""; 0]);
    assert_eq!(names(&hub.rig.json(&["usage", "--by", "gpu"])).len(), 2);

    for node in &hub.nodes {
        node.rig.edit(|machine| machine.gpus[0].jobs.clear());
    }
    let occupied = |path: &str| {
        hub.get(path)["total"]["occupied_gpu_hours"]
            .as_f64()
            .unwrap()
    };
    eventually("the sums to agree", || {
        let sum = occupied("/nodes/n0/api/v1/usage") + occupied("/nodes/n1/api/v1/usage");
        ((occupied("/api/v1/usage") - sum).abs() < 1e-12).then_some(())
    });

    drop(hub.nodes.pop());
    let report = hub.get("/api/v1/usage?by=gpu");
    assert_eq!(names(&report), ["n0 GPU 0"]);
    assert_eq!(report["missing_nodes"][0]["name"], "n1");
    let csv = hub.rig.migdeck(&["usage", "--csv"]).succeeded();
    assert!(csv.contains("(the node n1 is missing),,"), "{csv}");
}

#[test]
fn a_damaged_history_blocks_no_change_and_the_report_names_the_cause() {
    let rig = Rig::new(&["h100: 3g.40gb@4!"]);
    std::fs::create_dir(rig.path("data")).unwrap();
    std::fs::write(rig.path("data/history.db"), [7; 4096]).unwrap();
    let _daemon = Daemon::start(&rig, &[]);
    rig.migdeck(&["gpu", "0", "create", "2g.20gb"]).succeeded();
    rig.migdeck(&["usage"])
        .failed_with(&["history.db could not be read", "move it away"]);

    std::fs::rename(rig.path("data/history.db"), rig.path("damaged.db")).unwrap();
    until_rows(|| rig.json(&["usage", "--by", "profile"]), &["3g.40gb"]);
}

#[test]
fn bad_queries_are_refused_with_their_cause() {
    let rig = Rig::new(&["h100"]);
    rig.migdeck(&["usage"]).failed_with(&["could not be found"]);
    let admin = token(&rig, "admin");
    assert!(
        rig.migdeck(&["usage"])
            .succeeded()
            .contains("No usage is on record")
    );
    assert!(!rig.path("data/history.db").exists());
    rig.migdeck(&["usage", "--since", "1d", "--until", "2d"])
        .failed_with(&["is not before --until"]);
    rig.migdeck(&["usage", "--csv", "--json"]).failed_with(&[]);

    let daemon = Daemon::start(&rig, &[]);
    for (query, words) in [
        ("from_ms=9&to_ms=1", "after its end"),
        ("time_zone=Mars/Olympus", "no time zone"),
        ("by=colour", "expected one of"),
    ] {
        let (status, problem) = daemon.get(&admin, &format!("/api/v1/usage?{query}"));
        assert_eq!(status, 400);
        assert!(
            problem["message"].as_str().unwrap().contains(words),
            "{problem}"
        );
    }
    for route in ["usage", "usage/advice", "timeline"] {
        for query in [
            "from_ms=0",
            "to_ms=0",
            "from_ms=18446744073709551615",
            "to_ms=18446744073709551615",
        ] {
            assert_eq!(
                daemon.get(&admin, &format!("/api/v1/{route}?{query}")).0,
                200
            );
        }
    }
}

#[test]
fn a_backup_of_the_history_gives_the_same_report() {
    let rig = Rig::new(&["h100: 3g.40gb@4!"]);
    let daemon = Daemon::start(&rig, &[]);
    until_rows(|| rig.json(&["usage", "--by", "profile"]), &["3g.40gb"]);
    daemon.stop();
    std::fs::create_dir(rig.path("restored")).unwrap();
    rig.migdeck(&[
        "backup",
        "restored/migdeck.db",
        "--history",
        "restored/history.db",
    ])
    .succeeded();
    assert_eq!(
        rig.json(&["usage", "--data-dir", "restored"])["rows"],
        rig.json(&["usage"])["rows"]
    );
}

/// tests/stores/README.md says how it was made.
#[test]
fn a_stored_history_of_format_1_gives_the_report_that_it_gave() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/history-v1");
    let directory = tempfile::tempdir().unwrap();
    std::fs::copy(
        sample.with_extension("db"),
        directory.path().join("history.db"),
    )
    .unwrap();
    let recorded = std::fs::read(sample.with_extension("json")).unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();

    let now_ms = recorded["to_ms"].as_u64().unwrap();
    let history = UsageHistory::new(directory.path(), Clock::manual(now_ms));
    let query = report_query(&actor(Role::Admin), &UsageQuery::default(), now_ms).unwrap();
    // Reading a number from text can change its last digit, so both sides are read from text.
    let text = serde_json::to_string(&history.report(&query).unwrap()).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(names(&report), ["ana", "research"]);
    assert!(has_all_of(&report, &recorded), "{report:#}");
}

#[test]
fn the_demo_starts_with_weeks_of_history_and_advice() {
    let rig = Rig::new(&[]);
    let _demo = Daemon::spawn(&mut rig.command(&["demo"]));
    let report = rig.json(&["usage", "--since", "28d"]);
    assert!(names(&report).len() >= 6);
    assert!(report["total"]["occupied_gpu_hours"].as_f64().unwrap() > 500.0);
    assert!(report["capacity"]["unobserved_gpu_hours"].as_f64().unwrap() > 50.0);
    assert_eq!(rig.json(&["usage", "--advice"])["verdict"], "better_layout");
    rig.migdeck(&["audit", "verify"]).succeeded();
}
