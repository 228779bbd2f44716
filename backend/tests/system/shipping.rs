//! What the packages count on: the units, the example configuration, and the health check.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use crate::daemon::Daemon;
use crate::rig::Rig;

#[test]
fn systemd_hears_that_the_daemon_is_ready_and_then_that_it_is_well() {
    let rig = Rig::new(&["a30"]);
    rig.migdeck(&["health"]).failed_with(&["No daemon answers"]);
    let (systemd, mut notice) = (UnixDatagram::bind(rig.path("notify")).unwrap(), [0; 64]);
    systemd
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let _daemon = Daemon::spawn(
        rig.command(&["serve"])
            .env("NOTIFY_SOCKET", rig.path("notify")),
    );
    for wanted in ["READY=1", "WATCHDOG=1"] {
        assert!(
            (0..30).any(|_| systemd
                .recv(&mut notice)
                .is_ok_and(|length| notice[..length].starts_with(wanted.as_bytes()))),
            "{wanted}"
        );
    }
    rig.migdeck(&["health"]).succeeded();
}

#[test]
fn the_example_configuration_has_every_option_in_a_form_that_is_read() {
    let (rig, example) = (
        Rig::new(&["a30"]),
        include_str!("../../../deploy/migdeck.toml"),
    );
    let lines = Vec::from_iter(
        example
            .lines()
            .filter_map(|line| line.strip_prefix('#'))
            .filter(|line| line.starts_with(char::is_alphabetic)),
    );
    std::fs::write(rig.path("all.toml"), lines.join("\n")).unwrap();
    rig.migdeck(&["status", "--config", "all.toml"]).succeeded();
    let help = rig.migdeck(&["serve", "--help"]).succeeded();
    let options = help.split("MIGDECK_").skip(1).map(|rest| {
        rest.split(['=', ']'])
            .next()
            .unwrap()
            .to_lowercase()
            .replace('_', "-")
    });
    assert_eq!(
        Vec::from_iter(options.filter(|name| {
            lines
                .iter()
                .all(|line| !line.starts_with(&format!("{name} = ")))
        })),
        ["config"]
    );
}
