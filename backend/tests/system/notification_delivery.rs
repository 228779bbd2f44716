//! How notifications reach their targets: retries, restarts, limits, and the secrecy of URLs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use migdeck::store::NewDelivery;
use migdeck_shared::api::{Entry, EntryKind, Role};
use serde_json::{Value, json};

use crate::daemon::{Daemon, token};
use crate::editing::migdeck;
use crate::receiver::{Answer, Receiver, SECRET};
use crate::rig::{Rig, actor, eventually, run};

const PATH: &str = "/api/v1/notifications";

fn send_test(daemon: &Daemon, admin: &str) -> (u16, Value) {
    daemon.post(admin, "/api/v1/notifications/test", &json!({}))
}

/// Waits until the newest delivery is as wanted.
#[track_caller]
fn newest(daemon: &Daemon, admin: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    eventually("the delivery", || {
        Some(daemon.get(admin, PATH).1["deliveries"][0].clone()).filter(&is_wanted)
    })
}

fn write_script(rig: &Rig, text: &str) {
    fs::write(rig.path("notify"), format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(rig.path("notify"), fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn the_same_event_is_posted_again_until_it_is_accepted() {
    let rig = Rig::new(&["a30"]);
    let receiver = Receiver::start(Answer::Refuse(500));
    let daemon = Daemon::start(&rig, &["--webhook", &receiver.url]);
    let admin = token(&rig, "admin");
    assert_eq!(send_test(&daemon, &admin).0, 200);
    let pending = newest(&daemon, &admin, |found| {
        found["attempts"].as_u64() >= Some(2)
    });
    assert_eq!(pending["state"], "pending");
    assert_eq!(
        pending["error"],
        "The receiver answered 500 Internal Server Error."
    );

    receiver.answer(Answer::Accept);
    let delivered = newest(&daemon, &admin, |found| found["state"] == "delivered");
    let posts = receiver.posts();
    assert_eq!(delivered["attempts"], posts.len());
    assert_eq!(delivered["error"], Value::Null);
    assert!(posts.iter().all(|post| *post == posts[0]));
}

#[test]
fn a_pending_delivery_survives_a_crash_and_is_given_up_if_its_target_is_removed() {
    let rig = Rig::new(&["a30"]);
    let kept = Receiver::start(Answer::Refuse(503));
    let removed = Receiver::start(Answer::Refuse(503));
    let daemon = Daemon::start(&rig, &["--webhook", &kept.url, "--webhook", &removed.url]);
    let admin = token(&rig, "admin");
    let listed = send_test(&daemon, &admin).1;
    assert_eq!(listed["targets"], json!(["127.0.0.1", "127.0.0.1 (2)"]));
    kept.wait_for_posts(1);
    drop(daemon);

    kept.answer(Answer::Accept);
    let daemon = Daemon::start(&rig, &["--webhook", &kept.url]);
    assert_eq!(kept.wait_for("test", 1), kept.posts()[0]);
    let failed = newest(&daemon, &admin, |found| found["state"] == "failed");
    assert_eq!(failed["error"], "Its target is no longer configured.");
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_an_operation_nor_another_receiver() {
    let rig = Rig::new(&["a30"]);
    let hanging = Receiver::start(Answer::Never);
    let working = Receiver::start(Answer::Accept);
    let both = format!("{},{}", hanging.url, working.url);
    let daemon = Daemon::spawn(rig.command(&["serve"]).env("MIGDECK_WEBHOOK", both));
    let admin = token(&rig, "admin");
    send_test(&daemon, &admin);
    hanging.wait_for_posts(1);

    migdeck(&rig, "gpu 0 create 1g.6gb@0").succeeded();
    send_test(&daemon, &admin);
    working.wait_for("test", 2);
    let first = || rig.store().deliveries().unwrap().pop().unwrap();
    assert_eq!(first().attempts, 0, "the first post is still open");
    let error = eventually("the time-out", || first().error);
    assert_eq!(error, "The receiver did not answer within 10 s.");
    daemon.stop();
}

#[test]
fn a_redirect_is_not_followed() {
    let rig = Rig::new(&["a30"]);
    let receiver = Receiver::start(Answer::Refuse(307));
    let daemon = Daemon::start(&rig, &["--webhook", &receiver.url]);
    let admin = token(&rig, "admin");
    send_test(&daemon, &admin);
    let delivery = newest(&daemon, &admin, |found| found["error"].is_string());
    assert!(
        delivery["error"]
            .to_string()
            .contains("307 Temporary Redirect. Redirects are not")
    );
}

#[test]
fn a_delivery_is_given_up_after_a_day() {
    let rig = Rig::new(&["a30"]);
    let receiver = Receiver::start(Answer::Refuse(404));
    let daemon = Daemon::start(&rig, &["--webhook", &receiver.url]);
    let admin = token(&rig, "admin");
    send_test(&daemon, &admin);
    receiver.wait_for_posts(1);
    let sql = "UPDATE deliveries SET created_at_ms = created_at_ms - 86400000";
    rig.database().execute(sql, []).unwrap();
    let failed = newest(&daemon, &admin, |found| found["state"] == "failed");
    assert_eq!(
        failed["error"],
        "It was not delivered within 24 h. The receiver answered 404 Not Found."
    );
}

#[test]
fn the_outbox_keeps_the_newest_thousand_of_each_target_and_a_few_that_have_ended() {
    let rig = Rig::new(&["a30"]);
    let store = rig.store();
    let delivery = |target: &str, number: u64| NewDelivery {
        target_key: target.into(),
        target_name: target.into(),
        event: "test",
        message: number.to_string(),
        body: "{}".into(),
        created_at_ms: number,
    };
    let mut deliveries = vec![delivery("quiet", 0)];
    deliveries.extend((0..1500).map(|number| delivery("flooded", number)));
    let entry = Entry::new(0, EntryKind::Setting, actor(Role::Admin), "A test".into());
    store.add_deliveries(&deliveries, &entry).unwrap();

    let oldest = |target| {
        store
            .next_delivery(target)
            .unwrap()
            .unwrap()
            .delivery
            .message
    };
    assert_eq!([oldest("quiet"), oldest("flooded")], ["0", "500"]);
    let rows = rig
        .database()
        .query_row("SELECT count(*) FROM deliveries", [], |row| row.get(0));
    assert_eq!(rows, Ok(1 + 1000 + 200));
}

#[test]
fn the_command_gets_the_webhooks_json_and_is_run_again_after_a_failure_or_a_time_out() {
    let rig = Rig::new(&["a30"]);
    let receiver = Receiver::start(Answer::Accept);
    let script = "[ -e failed ] || { touch failed; echo 'no route'; exit 3; }\n\
                  [ -e hung ] || { touch hung; sleep 100; }\n\
                  echo $# >arguments; cat >event";
    write_script(&rig, script);
    let options = [
        "--notify-command",
        "./notify",
        "--hook-timeout",
        "3",
        "--webhook",
        &receiver.url,
    ];
    let daemon = Daemon::start(&rig, &options);
    let admin = token(&rig, "admin");
    rig.migdeck(&["gpu", "0", "cordon", "--reason", "$(touch ran) `touch ran`"])
        .succeeded();

    for error in [
        "The command failed (exit status: 3), saying \"no route\".",
        "The command did not end within 3 s, and was stopped.",
    ] {
        newest(&daemon, &admin, |found| found["error"] == error);
    }
    newest(&daemon, &admin, |found| found["state"] == "delivered");
    let event: Value = serde_json::from_str(&rig.read("event")).unwrap();
    assert_eq!(event, receiver.wait_for("cordon", 1));
    assert_eq!(rig.read("arguments").trim(), "0");
    assert!(!rig.path("ran").exists());
}

#[test]
fn nothing_shows_or_stores_more_of_a_url_than_its_host() {
    let rig = Rig::new(&["a30"]);
    let refusing = Receiver::start(Answer::Refuse(403));
    // This one speaks no TLS, so the connection fails.
    let with_tls = refusing
        .url
        .replace("http://", &format!("https://ana:{SECRET}@"));
    fs::write(
        rig.path("webhooks"),
        format!("\u{FEFF}# Ours\r\n\r\n {with_tls} \r\n"),
    )
    .unwrap();
    let config = format!(
        "webhook = '{}?key={SECRET}'\nwebhook-file = 'webhooks'",
        refusing.url
    );
    fs::write(rig.path("migdeck.toml"), config).unwrap();
    let mut command = rig.command(&["serve", "--config", "migdeck.toml"]);
    let daemon = Daemon::spawn(command.env("RUST_LOG", "trace"));
    let admin = token(&rig, "admin");
    send_test(&daemon, &admin);
    eventually("both errors", || {
        let deliveries = rig.store().deliveries().unwrap();
        deliveries
            .iter()
            .all(|delivery| delivery.error.is_some())
            .then_some(())
    });
    let listed = daemon.get(&admin, PATH).1;
    assert!(
        listed["deliveries"][0]["error"]
            .to_string()
            .contains("could not be reached")
    );
    let log = daemon.log();
    assert!(log.contains("A notification could not be delivered"));
    daemon.stop();

    let help = run(rig
        .command(&["serve", "--help"])
        .env("MIGDECK_WEBHOOK", &refusing.url));
    let store = String::from_utf8_lossy(&fs::read(rig.store().path()).unwrap()).into_owned();
    for text in [listed.to_string(), log, help.succeeded(), store] {
        assert_eq!(text.lines().find(|line| line.contains(SECRET)), None);
    }
}

#[test]
fn a_wrong_option_stops_the_start_with_its_remedy_and_quotes_no_url() {
    let rig = Rig::new(&["a30"]);
    let without_scheme = format!("127.0.0.1/{SECRET}");
    let url = format!("http://{without_scheme}");
    fs::write(rig.path("wrong"), format!("# Ours\n{without_scheme}")).unwrap();
    fs::write(rig.path("empty"), "\n").unwrap();
    for (option, value, words) in [
        (
            "--webhook",
            without_scheme.as_str(),
            "Webhook 1 is not an http or https URL",
        ),
        ("--webhook", &format!("{url},b"), "write a comma as %2C"),
        ("--webhook", &format!("{url} {url}"), "a space as %20"),
        ("--webhook-file", "wrong", "Line 2 of wrong is not"),
        ("--webhook-file", "empty", "empty has no URL"),
        ("--webhook-file", &url, "is a URL, and not a file"),
        ("--notify-command", "echo hello", "without arguments"),
        ("--notify-command", "./empty", "not an executable file"),
        ("--notify-lease-ending", "15", "Write it like 15m"),
        ("--notify-lease-unused", "0s", "or as never"),
    ] {
        let ran = rig.migdeck(&["serve", "--listen", "127.0.0.1:0", option, value]);
        ran.failed_with(&[words]);
        assert!(!ran.err.contains(SECRET), "{ran:?}");
    }
}

#[test]
fn a_test_without_a_target_says_how_to_configure_one() {
    let rig = Rig::new(&["a30"]);
    let daemon = Daemon::start(&rig, &["--notify-lease-unused", "never"]);
    let admin = token(&rig, "admin");
    assert_eq!(
        daemon.get(&admin, PATH).1,
        json!({"targets": [], "deliveries": []})
    );
    let (status, problem) = send_test(&daemon, &admin);
    assert_eq!(status, 400);
    assert!(problem["remedy"].to_string().contains("Set webhook"));
}
