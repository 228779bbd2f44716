//! A driver or a host that stops answering.

use std::process::Command;
use std::time::{Duration, Instant};

use migdeck::node::driver::Driver;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::daemon::Daemon;
use crate::rig::{Rig, eventually, run};

/// Keeps a failure from hanging. It is well below the 60 s that one driver call may take.
const APPLY_LIMIT: Duration = Duration::from_secs(40);
/// Longer than the 4 s after which the sampler shows a GPU as not answering.
const SAMPLER_NOTICE_TIME: Duration = Duration::from_secs(7);

/// Sends SIGSTOP to the NVML workers of `parent` whose command line has `word`, and returns them.
fn stop_workers(parent: u32, word: &str) -> Vec<Pid> {
    eventually("a worker to stop", || {
        let listed = run(Command::new("pgrep").args(["-P", &parent.to_string(), "-f", word]));
        let stopped: Vec<Pid> = listed
            .out
            .lines()
            .map(|line| Pid::from_raw(line.parse().unwrap()))
            .filter(|&pid| kill(pid, Signal::SIGSTOP).is_ok())
            .collect();
        (!stopped.is_empty()).then_some(stopped)
    })
}

fn exists(pid: Pid) -> bool {
    kill(pid, None).is_ok()
}

#[test]
fn an_apply_succeeds_after_the_samplers_worker_was_stopped() {
    for delay in [Duration::ZERO, SAMPLER_NOTICE_TIME] {
        let rig = Rig::new(&["a100-40gb: 3g.20gb@4"]);
        let config = rig.config(&["devices: all, mig-enabled: true, mig-devices: {7g.40gb: 1}"]);
        let daemon = Daemon::start(&rig, &[]);
        rig.migdeck(&["status"]).succeeded();

        let workers = stop_workers(daemon.child.id(), "nvml-worker");
        std::thread::sleep(delay);
        let mut apply = rig.command(&["apply", "-f", config]).spawn().unwrap();
        let deadline = Instant::now() + APPLY_LIMIT;
        while apply.try_wait().unwrap().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = apply.kill();
        let status = apply.wait().unwrap();
        // If the test fails, it must not leave a stopped process behind.
        for pid in workers {
            let _ = kill(pid, Signal::SIGCONT);
        }

        assert!(status.success(), "{status} after {delay:?}");
        assert_eq!(rig.shown(0), "7g.40gb@0");
    }
}

#[test]
fn closing_a_session_ends_a_worker_that_was_stopped() {
    let rig = Rig::new(&["a30"]);
    // The library's path tells this worker from those of other tests.
    let mut nvml = rig.nvml();
    let library = rig.path("stopped-worker.so");
    std::os::unix::fs::symlink(&nvml.library, &library).unwrap();
    nvml.library = library.into();
    let session = nvml.open().unwrap();

    let workers = stop_workers(std::process::id(), "stopped-worker.so");

    assert!(session.close(APPLY_LIMIT));
    assert!(!workers.into_iter().any(exists));
    assert_eq!(session.unread_events(), []);
}
