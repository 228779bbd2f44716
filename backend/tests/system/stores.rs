//! The store as a file: old formats, files that can't be used, and backups.

use std::path::Path;

use migdeck::store::FORMAT_VERSION;
use serde_json::Value;

use crate::daemon::Daemon;
use crate::history;
use crate::rig::Rig;

/// Later formats may add fields.
fn has_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(key, value)| has_all_of(&now[key], value)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len()
                && now
                    .iter()
                    .zip(then)
                    .all(|(now, then)| has_all_of(now, then))
        }
        // jq writes 2.0 as 2.
        (Value::Number(now), Value::Number(then)) => now.as_f64() == then.as_f64(),
        _ => now == then,
    }
}

/// tests/stores/README.md says how each was made.
#[test]
fn a_store_of_each_format_opens_whole() {
    for version in 1..=FORMAT_VERSION {
        let (rig, kept) = (
            Rig::new(&["a30: off", "a30: off"]),
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/v{version}")),
        );
        std::fs::create_dir(rig.path("data")).unwrap();
        std::fs::copy(kept.with_extension("db"), rig.store().path()).unwrap();
        assert_eq!(
            rig.database()
                .query_row("PRAGMA user_version", [], |row| row.get(0)),
            Ok(version as u32)
        );
        let then: Value =
            serde_json::from_slice(&std::fs::read(kept.with_extension("json")).unwrap()).unwrap();
        for (command, answer) in then["answers"].as_object().unwrap() {
            let now = rig.json(&command.split(' ').collect::<Vec<_>>());
            assert!(
                has_all_of(&now, answer),
                "format {version}, {command}: {now:#}"
            );
        }

        rig.edit(|machine| machine.reboot());
        let (daemon, token) = (Daemon::start(&rig, &[]), then["token"].as_str().unwrap());
        assert_eq!(
            rig.shown(0),
            "2g.12gb@0 1g.6gb@2",
            "the layout to restore is in it"
        );
        let status = rig.migdeck(&["status"]).succeeded();
        assert!(status.contains("pin: kept"));
        assert_eq!(
            status.contains("a noisy fan"),
            version >= 4,
            "cordons came with format 4"
        );
        for (route, answer) in then["routes"].as_object().into_iter().flatten() {
            assert!(
                has_all_of(&daemon.get(token, &format!("/api/v1/{route}")).1, answer),
                "format {version}, {route}"
            );
        }
        assert_eq!(daemon.sign_in("ana", "correct horse battery").0, 204);
        assert_eq!(
            daemon
                .get(
                    token,
                    &format!(
                        "/api/v1/operations/{}",
                        rig.entries()[0].operation.clone().unwrap()
                    )
                )
                .1["outcome"],
            "applied"
        );
        assert!(
            daemon
                .get(token, "/api/v1/audit/timeline?gpu=0&from_ms=0")
                .1["events"]
                .to_string()
                .contains("kept")
        );
        rig.migdeck(&["audit", "verify"]).succeeded();
    }
}

#[test]
fn a_newer_damaged_or_foreign_store_is_refused_and_left_as_it_is() {
    fn rewrite(rig: &Rig, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = std::fs::read(rig.store().path()).unwrap();
        change(&mut bytes);
        std::fs::write(rig.store().path(), bytes).unwrap();
    }
    type Spoil = fn(&Rig);
    let cases: [(Spoil, &str); 5] = [
        (
            |rig| {
                rig.database()
                    .execute_batch("PRAGMA user_version = 99")
                    .unwrap()
            },
            "a newer migdeck wrote it, in format 99",
        ),
        (
            |rig| {
                rig.database()
                    .execute_batch("PRAGMA application_id = 7")
                    .unwrap()
            },
            "another program's database",
        ),
        (
            |rig| rewrite(rig, |bytes| bytes[..100].fill(b'x')),
            "damaged",
        ),
        (
            |rig| rewrite(rig, |bytes| bytes.truncate(bytes.len() / 2)),
            "damaged",
        ),
        (
            |rig| {
                rewrite(rig, |bytes| {
                    bytes
                        .iter_mut()
                        .rev()
                        .take(40_000)
                        .for_each(|byte| *byte = 0xFF)
                })
            },
            "damaged",
        ),
    ];
    for (spoil, words) in cases {
        let rig = Rig::new(&["a30"]);
        rig.store()
            .append_all(history::entries(100).take(50))
            .unwrap();
        spoil(&rig);
        let (bytes, config) = (
            std::fs::read(rig.store().path()).unwrap(),
            rig.config(&["devices: all, mig-enabled: true, mig-devices: {1g.6gb: 1}"]),
        );
        for command in [
            &["serve", "--listen", "127.0.0.1:0"][..],
            &["audit", "list"],
            &["apply", "-f", config],
            &["backup", "copy.db"],
            &["login-link"],
        ] {
            rig.migdeck(command).failed_with(&[words, "left as it is"]);
        }
        assert!(
            std::fs::read(rig.store().path()).unwrap() == bytes && rig.calls().is_empty(),
            "{words}"
        );
    }
}

#[test]
fn a_backup_made_while_entries_are_written_is_a_sound_store() {
    let rig = Rig::new(&["a30"]);
    let _daemon = Daemon::start(&rig, &[]);
    std::fs::create_dir(rig.path("restored")).unwrap();
    std::thread::scope(|scope| {
        let (store, mut entries) = (rig.store(), history::entries(100));
        store.append_all(entries.by_ref().take(200)).unwrap();
        let backup = scope.spawn(|| rig.migdeck(&["backup", "restored/migdeck.db"]).succeeded());
        entries
            .take_while(|_| !backup.is_finished())
            .for_each(|entry| _ = store.append(&entry).unwrap());
    });
    let last = rig.json(&["audit", "verify", "--data-dir", "restored"])["last"].clone();
    let id = last["entry"].as_u64().unwrap() as usize;
    assert!(id > 200 && last["hash"] == rig.all_entries()[id - 1].hash);
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&rig.path("restored/migdeck.db").metadata().unwrap())
            & 0o077,
        0
    );
    rig.migdeck(&["backup", "restored/migdeck.db"])
        .failed_with(&["exists already"]);
}
