//! `migdeck run` and `migdeck probe`.

use migdeck_shared::probe::{Arrangement, Probe};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::leases::listed;
use crate::rig::{Rig, eventually, fake_library, run};

#[test]
fn a_command_gets_its_lease_and_its_exit_code_is_passed_on() {
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    let run = |command: &[&str]| rig.migdeck(&[&["run", "--memory", "5G", "--"], command].concat());
    let ran = run(&["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exit 7"]);
    assert!(
        ran.code == Some(7) && ran.out.starts_with("MIG-") && ran.out.lines().count() == 1,
        "{ran:?}"
    );
    assert_eq!(
        [
            run(&["no-such-program"]).code,
            run(&["sh", "-c", "kill -9 $$"]).code
        ],
        [Some(127), Some(137)]
    );
    assert_eq!(listed(&rig, "leases").len(), 0);
}

#[test]
fn signals_reach_the_command_and_the_lease_ends_even_after_a_kill() {
    let rig = Rig::new(&["a30: 1g.6gb@0"]);
    for (signal, code) in [(Signal::SIGTERM, Some(9)), (Signal::SIGKILL, None)] {
        let script = "trap 'rm up; exit 9' TERM; touch up; while [ -e up ]; do sleep 0.05; done";
        let mut child = rig
            .command(&["run", "--memory", "5G", "--", "sh", "-c", script])
            .spawn()
            .unwrap();
        eventually("the command", || rig.path("up").exists().then_some(()));
        rig.migdeck(&["renew", listed(&rig, "leases")[0]["id"].as_str().unwrap()])
            .failed_with(&["lasts as long as"]);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), code);
        eventually("the release", || {
            (listed(&rig, "leases").is_empty() && !rig.path("up").exists()).then_some(())
        });
    }
}

#[test]
fn a_probe_tries_each_way_that_idle_capacity_allows_and_changes_nothing() {
    let rig = Rig::new(&["h100: 1g.10gb@0 1g.10gb@1 1g.10gb@2 1g.10gb@3! 3g.40gb@4[1,1,1]"]);
    let probe = || {
        let mut command = rig.command(&[
            "probe",
            "--read-only",
            "--gemm",
            "64",
            "--gemv",
            "64,32768",
            "--run-ms",
            "20",
            "--repeats",
            "2",
            "--json",
        ]);
        run(command
            .env("LD_LIBRARY_PATH", rig.directory.path())
            .env("MIGDECK_CUBLAS", rig.path("libcuda.so.1")))
    };
    probe().failed_with(&["No job could be run", "--cublas"]);
    std::os::unix::fs::symlink(fake_library(), rig.path("libcuda.so.1")).unwrap();
    let probe: Probe = serde_json::from_str(&probe().succeeded()).unwrap();
    let jobs = |arrangement| {
        probe
            .measurements
            .iter()
            .filter(|measurement| measurement.arrangement == arrangement)
            .map(|measurement| measurement.jobs)
            .collect::<Vec<_>>()
    };
    let arrangements = [
        Arrangement::TimeSlicing,
        Arrangement::Mps,
        Arrangement::Instances,
        Arrangement::ComputeInstances,
    ];
    assert_eq!(
        arrangements.map(jobs),
        [
            [1, 3, 5, 7].repeat(2),
            [1, 3, 5, 7].repeat(2),
            [1, 3].repeat(2),
            [1, 3].repeat(2)
        ]
    );
    assert!(
        probe
            .measurements
            .iter()
            .all(|measurement| measurement.rates.len() == 2 && measurement.spread()[0] > 0.0)
    );
    assert!(
        probe
            .notes
            .iter()
            .any(|note| note.contains("GEMV 32768²") && note.contains("out of memory"))
    );
    assert_eq!(
        rig.migdeck(&["probe", "--show", "1", "--csv"])
            .succeeded()
            .lines()
            .count(),
        1 + probe.measurements.len()
    );
    assert_eq!(
        (
            rig.calls().len(),
            listed(&rig, "leases").len(),
            listed(&rig, "mps_groups").len()
        ),
        (0, 0, 0)
    );
}
