//! What `audit verify` makes of a store that someone with root has worked on.

use migdeck_shared::api::Entry;

use crate::daemon::Daemon;
use crate::history;
use crate::rig::{Rig, eventually};

const UNGUARD: &str = "DROP TRIGGER audit_is_not_updated; DROP TRIGGER audit_is_not_deleted";

fn with_ten_entries() -> Rig {
    let rig = Rig::new(&["a30"]);
    rig.store()
        .append_all(history::entries(100).take(10))
        .unwrap();
    rig
}

#[test]
fn the_first_altered_or_missing_entry_is_named() {
    for (tampering, verdict) in [
        (
            "UPDATE audit SET entry = json_set(entry, '$.actor.name', 'eve') WHERE id IN (4, 7)",
            "Entry 4 has been altered",
        ),
        (
            "UPDATE audit SET entry = 'nonsense' WHERE id = 2",
            "Entry 2 has been altered",
        ),
        (
            "UPDATE audit SET hash = 'x' WHERE id = 10",
            "Entry 10 has been altered",
        ),
        (
            "UPDATE audit SET at_ms = 0 WHERE id = 3",
            "Entry 3 has been altered",
        ),
        ("DELETE FROM audit WHERE id IN (5, 6)", "Entry 5 is missing"),
        ("DELETE FROM audit WHERE id = 1", "Entry 1 is missing"),
        ("DELETE FROM audit WHERE id > 8", "Entry 9 is missing"),
    ] {
        let rig = with_ten_entries();
        assert!(
            rig.database()
                .execute_batch(tampering)
                .unwrap_err()
                .to_string()
                .contains("append-only")
        );
        assert!(
            rig.migdeck(&["audit", "verify"])
                .succeeded()
                .contains("sound from entry 1 to 10")
        );
        rig.database()
            .execute_batch(&format!("{UNGUARD}; {tampering}"))
            .unwrap();
        rig.migdeck(&["audit", "verify"]).failed_with(&[verdict]);
    }
}

#[test]
fn the_process_log_shows_a_tail_that_was_cut_off_or_forged_anew() {
    let rig = Rig::new(&["a30"]);
    let daemon = Daemon::start(&rig, &[]);
    rig.store()
        .append_all(history::entries(100).take(9))
        .unwrap();
    eventually("the last entry in the log", || {
        daemon.log().contains("audit entry=10 ").then_some(())
    });
    daemon.stop();
    let against = || rig.migdeck(&["audit", "verify", "--against", "daemon.log"]);
    assert!(against().succeeded().contains("It agrees with 10 lines"));

    rig.database()
        .execute_batch(&format!(
            "{UNGUARD}; DELETE FROM audit WHERE id > 7; UPDATE sqlite_sequence SET seq = 7"
        ))
        .unwrap();
    rig.migdeck(&["audit", "verify"]).succeeded();
    against().failed_with(&["Entry 8 is missing"]);
    rig.store()
        .append_all(history::entries(100).take(3).map(|entry| Entry {
            reason: None,
            ..entry
        }))
        .unwrap();
    against().failed_with(&["Entry 8 has been altered"]);
}

#[test]
fn a_command_without_a_daemon_sends_its_entries_to_the_system_log() {
    let rig = Rig::new(&["a30"]);
    let path = rig.host_file("dev/log", "");
    std::fs::remove_file(&path).unwrap();
    let log = std::os::unix::net::UnixDatagram::bind(path).unwrap();
    rig.migdeck(&["token", "create", "ci", "--role", "viewer"])
        .succeeded();
    let mut line = [0; 1024];
    log.set_nonblocking(true).unwrap();
    let length = log.recv(&mut line).unwrap();
    assert!(
        String::from_utf8_lossy(&line[..length])
            .contains(&format!("audit entry=1 hash={}", rig.all_entries()[0].hash))
    );
}
