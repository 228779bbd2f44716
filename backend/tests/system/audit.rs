//! Finding entries, exporting them, and keeping what they quote plain.

use migdeck::store::INDEX_BLOCK_SIZE;
use migdeck_shared::api::{AuditQuery, Entry, EntryKind, Outcome};
use migdeck_shared::text::is_unsafe;
use reqwest::Method;
use serde_json::json;

use crate::daemon::{Daemon, token};
use crate::history::{self, START_MS, STEP_MS};
use crate::rig::{Ran, Rig, run};

fn matches(query: &AuditQuery, entry: &Entry) -> bool {
    let name = entry.actor.name.trim_end_matches(" (sudo)");
    let reason = entry.reason.as_ref().unwrap().to_lowercase();
    let has = |word: &str| {
        reason.split(' ').any(|own| own.starts_with(word))
            || (word == "python" && entry.change.is_some())
    };
    query
        .actor
        .as_ref()
        .is_none_or(|actor| actor.eq_ignore_ascii_case(name))
        && query.gpu.as_ref().is_none_or(|wanted| {
            entry
                .gpu
                .as_ref()
                .is_some_and(|gpu| gpu.uuid == **wanted || gpu.index.to_string() == *wanted)
        })
        && query.kind.is_none_or(|kind| kind == entry.kind)
        && query
            .outcome
            .is_none_or(|outcome| Some(outcome) == entry.outcome)
        && (query.from_ms.unwrap_or(0)..query.to_ms.unwrap_or(u64::MAX)).contains(&entry.at_ms)
        && (query.after.unwrap_or(0) + 1..query.before.unwrap_or(i64::MAX)).contains(&entry.id)
        && query.text.iter().flat_map(|text| text.split(' ')).all(has)
}

#[test]
fn the_index_finds_what_reading_every_entry_finds() {
    let (rig, count, mut rng) = (
        Rig::new(&[]),
        2 * INDEX_BLOCK_SIZE + 300,
        fastrand::Rng::with_seed(7),
    );
    let all: Vec<Entry> = history::entries(2)
        .zip(1..=count)
        .map(|(entry, id)| Entry { id, ..entry })
        .collect();
    let store = rig.store();
    store.append_all(all.clone()).unwrap();
    let mut found = 0;
    for _ in 0..400 {
        let mut some = |texts: &[&str]| {
            rng.choice(texts)
                .filter(|_| rng.u8(..3) == 0)
                .map(|text| text.to_string())
        };
        let (actor, gpu, text) = (
            some(&["ANA", "chen", "an"]),
            some(&["3", "GPU-5", "9"]),
            some(&["class", "classi sweep", "class inference", "python", "t123"]),
        );
        let mut id = || {
            Some(if rng.bool() {
                rng.i64(0..=count)
            } else {
                rng.i64(1..=2) * INDEX_BLOCK_SIZE + rng.i64(-3..3)
            })
            .filter(|_| rng.u8(..3) == 0)
        };
        let [from_ms, to_ms] = [id(), id()].map(|id| id.map(|id| START_MS + id as u64 * STEP_MS));
        let (before, after) = (id(), id());
        let (kind, outcome) = (
            rng.choice(EntryKind::ALL).filter(|_| rng.u8(..4) == 0),
            rng.choice(Outcome::ALL).filter(|_| rng.u8(..4) == 0),
        );
        let query = AuditQuery {
            before,
            after,
            from_ms,
            to_ms,
            actor,
            gpu,
            kind,
            outcome,
            text,
            limit: Some(20),
            node: None,
        };
        let mut wanted: Vec<i64> = all
            .iter()
            .filter(|entry| matches(&query, entry))
            .map(|entry| entry.id)
            .collect();
        if after.is_none() {
            wanted.reverse();
        }
        let (page, next) = (
            store.audit(&query).unwrap(),
            (wanted.len() > 20).then(|| wanted[19]),
        );
        wanted.truncate(20);
        found += usize::from(!wanted.is_empty());
        assert_eq!(
            (
                page.entries
                    .iter()
                    .map(|entry| entry.id)
                    .collect::<Vec<_>>(),
                page.next
            ),
            (wanted, next),
            "{query:?}"
        );
    }
    assert!(found > 150, "only {found} queries found anything");
}

#[test]
fn an_export_has_every_match_once_from_the_terminal_and_from_the_api() {
    let rig = Rig::new(&["a30"]);
    rig.store()
        .append_all(history::entries(5).take(1700))
        .unwrap();
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "operator"));
    let wanted: Vec<Entry> = rig
        .all_entries()
        .into_iter()
        .filter(|entry| entry.kind == EntryKind::Operation)
        .collect();
    let both = |format: &str| {
        let served = daemon
            .request(
                Method::GET,
                &format!("/api/v1/audit/export/{format}?kind=operation"),
            )
            .bearer_auth(&token)
            .send()
            .unwrap();
        assert_eq!(served.content_length(), None, "it is streamed");
        let printed = rig
            .migdeck(&["audit", "export", "--kind", "operation", "--format", format])
            .succeeded();
        assert!(served.text().unwrap() == printed);
        printed
    };
    assert!(
        wanted.len() > 500
            && both("jsonl")
                .lines()
                .map(|line| serde_json::from_str::<Entry>(line).unwrap())
                .eq(wanted.clone())
    );
    let ids = csv::Reader::from_reader(both("csv").as_bytes())
        .records()
        .map(|row| row.unwrap()[0].parse().unwrap())
        .collect::<Vec<i64>>();
    assert!(ids.into_iter().eq(wanted.iter().map(|entry| entry.id)));
}

#[test]
fn the_terminal_tells_who_changed_a_gpu_why_what_it_was_and_what_ran() {
    let rig = Rig::new(&["a30: 2g.12gb@0! 2g.12gb@2", "a30"]);
    let config =
        rig.config(&["devices: all, mig-enabled: true, mig-devices: {2g.12gb: 1, 1g.6gb: 2}"]);
    rig.migdeck(&["audit", "list"])
        .failed_with(&["could not be found", "--data-dir"]);
    rig.migdeck(&["apply", "-f", config, "--reason", "the Friday class"])
        .succeeded();
    let listed = rig
        .migdeck(&[
            "audit", "list", "--gpu", "0", "--since", "1h", "--text", "friday",
        ])
        .succeeded();
    assert!(
        listed.lines().count() == 2
            && listed.contains(r#"Destroy 1, create 2 on GPU 0: "the Friday class""#),
        "{listed}"
    );
    let shown = rig.migdeck(&["audit", "show", "1"]).succeeded();
    for words in [
        "CLI",
        "2g.12gb@0: python3",
        "Before",
        "After",
        "1. Destroy 2g.12gb at slices 2–3: done",
        "Untouched: 2g.12gb at slices 0–1 (busy)",
    ] {
        assert!(shown.contains(words), "{words} is not in {shown}");
    }
    assert_eq!(
        rig.migdeck(&["audit", "list", "--until", "yesterday"])
            .succeeded(),
        "No entry matches.\n"
    );
    rig.migdeck(&["audit", "list", "--since", "03/06/2026"])
        .failed_with(&["is not a time", "2026-03-09"]);
}

#[test]
fn markup_escapes_line_breaks_and_formulas_stay_plain_text() {
    const HOSTILE: &str = "=1+1;@x<b>\u{1b}[2J\u{9b}\u{202e}\naudit entry=9";
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    rig.run_job(0, 0, &format!("/opt/{HOSTILE}"));
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "admin"));
    assert_eq!(
        daemon
            .post(
                &token,
                "/api/v1/access",
                &json!({"kind": "create_token", "name": HOSTILE, "role": "viewer"})
            )
            .0,
        400
    );
    let config = rig.config(&["devices: all, mig-enabled: true, mig-devices: {1g.6gb: 2}"]);
    rig.migdeck(&["apply", "-f", config, "--reason", HOSTILE])
        .succeeded();
    // A provider's users can have any name.
    let real = rig.entries().pop().unwrap();
    let id = rig
        .store()
        .append(&Entry {
            actor: migdeck_shared::api::Actor {
                name: HOSTILE.into(),
                ..real.actor.clone()
            },
            ..real
        })
        .unwrap()
        .to_string();
    let config = rig.config(&["devices: all, mig-enabled: true, mig-devices: {}"]);
    let refusal = rig.migdeck(&["apply", "-f", config]).err;

    let in_colour = |arguments: &[&str]| {
        Ran::from(
            rig.command(arguments)
                .env("CLICOLOR_FORCE", "1")
                .output()
                .unwrap(),
        )
        .succeeded()
    };
    let printed = [
        &["status"][..],
        &["status", "--json"],
        &["audit", "list"],
        &["audit", "show", &id],
        &["audit", "export"],
        &["audit", "export", "--format", "csv"],
    ]
    .map(in_colour);
    for text in printed.iter().chain([&daemon.log(), &refusal]) {
        let own_colours = text
            .split("\u{1b}[")
            .map(|part| part.trim_start_matches(|sign: char| sign.is_ascii_digit()))
            .skip(1)
            .all(|part| part.starts_with('m'));
        assert!(
            own_colours && !text.replace(['\n', '\u{1b}'], "").contains(is_unsafe),
            "{text:?}"
        );
        assert!(
            text.contains("=1+1;") && text.lines().all(|line| !line.starts_with("audit")),
            "{text}"
        );
    }
    let row = csv::Reader::from_reader(printed[5].as_bytes())
        .records()
        .map(Result::unwrap)
        .find(|row| row[0] == id)
        .unwrap();
    assert_eq!(
        [&row[4], &row[13]],
        [r"'=1+1;'@x<b>\u{1b}[2J\u{9b}\u{202e}\naudit entry=9"; 2]
    );
    assert_eq!(
        rig.json(&["audit", "show", &id])["reason"],
        HOSTILE,
        "JSON keeps the text as it was"
    );
}

#[test]
fn an_entry_tells_a_token_from_a_user_keeps_the_plans_reason_and_names_what_was_refused() {
    let rig = Rig::new(&["a30"]);
    let (daemon, token) = (Daemon::start(&rig, &[]), token(&rig, "operator"));
    let plan = |profile: &str| {
        daemon.post(&token, "/api/v1/plans", &json!({"reason": "planned for", "gpus": [{"gpu": 0, "goal": {"kind": "request", "profile": profile}}]})).1
    };
    daemon.post(
        &token,
        &format!(
            "/api/v1/plans/{}/apply?wait=true",
            plan("1g.6gb")["id"].as_str().unwrap()
        ),
        &json!({}),
    );
    daemon.post(
        &token,
        "/api/v1/access",
        &json!({"kind": "set_role", "name": "cy", "role": "admin"}),
    );
    plan(&"x".repeat(200_000));
    let give_up = json!({"kind": "give_up", "code": "hook", "cause": "x".repeat(3000)});
    daemon.post(&token, "/api/v1/actions", &give_up);
    let listed = rig.migdeck(&["audit", "list"]).succeeded();
    for words in [
        "operator (token)",
        r#"Create 1 on GPU 0: "planned for""#,
        "Giving cy the admin role was refused",
    ] {
        assert!(listed.contains(words), "{listed}");
    }
    assert_eq!(
        rig.entries().pop().unwrap().problem.unwrap().message.len(),
        1000
    );
}

#[test]
fn a_pause_that_cannot_be_recorded_is_not_made() {
    let rig = Rig::new(&["a30"]);
    let _daemon = Daemon::start(&rig, &[]);
    rig.database()
        .execute_batch(
            "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'full'); END",
        )
        .unwrap();
    rig.migdeck(&["pause"])
        .failed_with(&["could not be written"]);
    rig.migdeck(&["gpu", "0", "mode", "off", "--dry-run"])
        .succeeded();
}

#[test]
fn a_time_that_the_list_prints_is_accepted_as_a_filter() {
    let rig = Rig::new(&["a30"]);
    rig.store().append_all(history::entries(0).take(3)).unwrap();
    let list = |arguments: &[&str]| {
        let mut command = rig.command(&[&["audit", "list"], arguments].concat());
        run(command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")).succeeded()
    };
    let second_entry_time = "2023-11-14 23:13:50 CET";
    assert!(list(&[]).contains(second_entry_time));
    assert_eq!(list(&["--since", second_entry_time]).lines().count(), 1 + 2);
}
