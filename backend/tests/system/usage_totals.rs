//! The usage history against workloads whose true totals are known. A manual clock stands in for
//! the hours, and the snapshots are those of a simulated machine with the jobs added.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use migdeck::clock::Clock;
use migdeck::host::Host;
use migdeck::service::{Service, report_query};
use migdeck::usage::{Groups, UsageHistory};
use migdeck_shared::api::*;
use migdeck_shared::*;

use crate::rig::{Rig, actor};

const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;
/// Two hours before a midnight in UTC.
const START_MS: u64 = 20_000 * DAY_MS - 2 * HOUR_MS;
const END_MS: u64 = START_MS + 4 * HOUR_MS;
const USERS: [&str; 3] = ["research", "serving", "students"];

/// Feeds a history as a daemon would.
struct Recording {
    rig: Rig,
    clock: Clock,
    history: UsageHistory,
    groups: Groups,
    gpus: Vec<Gpu>,
}

impl Recording {
    fn new(gpus: &[&str]) -> Self {
        let rig = Rig::new(gpus);
        std::fs::create_dir(rig.path("history")).unwrap();
        let clock = Clock::manual(START_MS);
        Self {
            gpus: rig.service().state().unwrap().gpus().cloned().collect(),
            history: UsageHistory::new(&rig.path("history"), clock.clone()),
            groups: Groups::new(Host::new(&rig.simulator.host_root()), Arc::new(rig.store())),
            clock,
            rig,
        }
    }

    fn advance_to(&self, ms: u64) {
        self.clock
            .advance(Duration::from_millis(ms - self.clock.now_ms()));
    }

    fn try_sample(&mut self, gpus: Vec<Gpu>) -> Result<(), Problem> {
        let snapshot = Snapshot {
            now_ms: self.clock.now_ms(),
            nodes: vec![Node {
                gpus,
                ..Node::default()
            }],
            ..Snapshot::default()
        };
        self.history.record(&snapshot, &mut self.groups)
    }

    /// Samples the same state every 10 s.
    fn hold(&mut self, gpus: &[Gpu], length_ms: u64) {
        for _ in 0..length_ms / 10_000 {
            self.try_sample(gpus.to_vec()).unwrap();
            self.clock.advance(Duration::from_secs(10));
        }
        self.try_sample(self.gpus.clone()).unwrap();
    }

    fn restart(&mut self) {
        self.history.flush().unwrap();
        self.history = UsageHistory::new(&self.rig.path("history"), self.clock.clone());
    }

    fn report(&self, by: UsageGrouping, period: &Range<u64>) -> UsageReport {
        let query = UsageQuery {
            from_ms: Some(period.start),
            to_ms: Some(period.end),
            by: Some(by),
            ..UsageQuery::default()
        };
        let query = report_query(&actor(Role::Admin), &query, self.clock.now_ms()).unwrap();
        self.history.report(&query).unwrap()
    }

    fn by_user(&self) -> UsageReport {
        self.report(UsageGrouping::User, &(0..u64::MAX))
    }
}

fn process(user: &str, owner: Option<Owner>) -> Hold {
    Hold::Process(Process {
        program: Some("python".into()),
        command: Some("python secret.py".into()),
        user: Some(user.into()),
        owner,
        ..Process::default()
    })
}

fn lease(user: &str) -> Hold {
    Hold::Reservation {
        owner: Owner::Lease {
            id: LeaseId("l1".into()),
            of: user.into(),
        },
    }
}

struct Job {
    /// The position in the list of layouts, and of the instance in it.
    layout: usize,
    instance: Option<usize>,
    user: &'static str,
    held: Range<u64>,
    running: Range<u64>,
    is_leased: bool,
    percent: u8,
}

/// A GPU's layout and the time in which it had it. The share of each instance is written out, so
/// that the truth does not depend on migdeck's tables.
struct Stage {
    gpu: usize,
    time: Range<u64>,
    devices: &'static [(&'static str, f64)],
}

fn overlap(left: &Range<u64>, right: &Range<u64>) -> Range<u64> {
    left.start.max(right.start)..left.end.min(right.end)
}

fn hours(time: &Range<u64>) -> f64 {
    time.end.saturating_sub(time.start) as f64 / HOUR_MS as f64
}

fn random_jobs(stages: &[Stage], rng: &mut Rng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (layout, stage) in stages.iter().enumerate() {
        for (instance, (profile, _)) in stage.devices.iter().enumerate() {
            let mut at_ms = stage.time.start;
            while at_ms < stage.time.end {
                let start_ms = at_ms + rng.u64(..8 * MINUTE_MS);
                at_ms = start_ms + rng.u64(5 * MINUTE_MS..40 * MINUTE_MS);
                let is_leased = rng.u8(..3) > 0;
                let unused_ms = if is_leased { (at_ms - start_ms) / 2 } else { 0 };
                jobs.push(Job {
                    layout,
                    instance: (*profile != "whole GPU").then_some(instance),
                    user: rng.choice(USERS).unwrap(),
                    held: overlap(&(start_ms..at_ms), &stage.time),
                    running: overlap(&(start_ms + unused_ms..at_ms), &stage.time),
                    is_leased,
                    percent: rng.u8(20..=100),
                });
            }
        }
    }
    jobs
}

fn gpus_at(ms: u64, layouts: &[Gpu], stages: &[Stage], jobs: &[Job]) -> Vec<Gpu> {
    let mut gpus = layouts.to_vec();
    for job in jobs.iter().filter(|job| job.held.contains(&ms)) {
        let gpu = &mut gpus[job.layout];
        let (holds, percent) = match job.instance {
            Some(position) => {
                let live = &mut gpu.instances[position];
                (&mut live.holds, &mut live.utilisation_percent)
            }
            None => (&mut gpu.holds, &mut gpu.telemetry.utilisation_percent),
        };
        holds.extend(job.is_leased.then(|| lease(job.user)));
        holds.extend(job.running.contains(&ms).then(|| process(job.user, None)));
        *percent = Some(job.percent);
    }
    let current = gpus
        .into_iter()
        .zip(stages)
        .filter(|(_, stage)| stage.time.contains(&ms));
    let with_id = current.map(|(gpu, stage)| Gpu {
        id: layouts[stage.gpu].id.clone(),
        ..gpu
    });
    with_id.collect()
}

/// The allocated, occupied, active and unused GPU-hours of each row.
fn truth(
    stages: &[Stage],
    jobs: &[Job],
    up: &[Range<u64>],
    by: UsageGrouping,
) -> BTreeMap<String, [f64; 4]> {
    let mut rows: BTreeMap<String, [f64; 4]> = BTreeMap::new();
    for job in jobs {
        let stage = &stages[job.layout];
        let (profile, share) = stage.devices[job.instance.unwrap_or(0)];
        let seen = |time| {
            up.iter()
                .map(|up| share * hours(&overlap(time, up)))
                .sum::<f64>()
        };
        let name = match by {
            UsageGrouping::User => job.user.to_owned(),
            UsageGrouping::Group if job.user == "serving" => "(no group)".into(),
            UsageGrouping::Group => "lab".into(),
            UsageGrouping::Gpu => format!("GPU {}", stage.gpu),
            UsageGrouping::Profile => profile.into(),
        };
        let row = rows.entry(name).or_default();
        row[0] += if job.is_leased { seen(&job.held) } else { 0.0 };
        row[1] += seen(&job.running);
        row[2] += seen(&job.running) * f64::from(job.percent) / 100.0;
        row[3] += seen(&job.held) - seen(&job.running);
    }
    rows
}

fn figures(hours: &GpuHours) -> [f64; 4] {
    [
        hours.allocated_gpu_hours,
        hours.occupied_gpu_hours,
        hours.active_gpu_hours.unwrap_or(0.0),
        hours.unused_gpu_hours,
    ]
}

#[track_caller]
fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!(
        (measured - expected).abs() <= tolerance * expected + 1e-9,
        "{measured} is not {expected}"
    );
}

#[test]
fn every_total_is_within_one_percent_of_the_truth_across_restarts_and_repartitions() {
    for seed in 1..=2 {
        let mut rng = Rng::with_seed(seed);
        let mut recording = Recording::new(&[
            "h100: 2g.20gb@0 1g.10gb@2 1g.10gb@3 3g.40gb@4",
            "a30: 2g.12gb@0 1g.6gb@2",
            "h200: off",
            "h100: 4g.40gb@0 1g.20gb@4 1g.10gb@6",
        ]);
        let changed_at_ms = START_MS + rng.u64(90 * MINUTE_MS..150 * MINUTE_MS);
        let stage = |gpu, time, devices| Stage { gpu, time, devices };
        let stages = [
            stage(
                0,
                START_MS..changed_at_ms,
                &[
                    ("2g.20gb", 0.25),
                    ("1g.10gb", 0.125),
                    ("1g.10gb", 0.125),
                    ("3g.40gb", 0.5),
                ][..],
            ),
            stage(1, START_MS..END_MS, &[("2g.12gb", 0.5), ("1g.6gb", 0.25)]),
            stage(2, START_MS..END_MS, &[("whole GPU", 1.0)]),
            stage(
                0,
                changed_at_ms..END_MS,
                &[("4g.40gb", 0.5), ("1g.20gb", 0.25), ("1g.10gb", 0.125)],
            ),
        ];
        let jobs = random_jobs(&stages, &mut rng);
        let up = [0..70, 73..170, 190..240].map(|minutes| {
            START_MS + minutes.start * MINUTE_MS..START_MS + minutes.end * MINUTE_MS
        });
        for time in &up {
            let mut at_ms = time.start;
            while at_ms < time.end {
                recording.advance_to(at_ms);
                recording
                    .try_sample(gpus_at(at_ms, &recording.gpus, &stages, &jobs))
                    .unwrap();
                at_ms += rng.u64(1900..2100);
            }
            recording.restart();
        }

        let check = |recording: &Recording, period: Range<u64>| {
            let up = up.clone().map(|time| overlap(&time, &period));
            let total = recording.report(UsageGrouping::User, &period).total;
            for by in UsageGrouping::ALL {
                let report = recording.report(by, &period);
                let mut expected = truth(&stages, &jobs, &up, by);
                for row in &report.rows {
                    let expected = expected.remove(&row.name).unwrap();
                    for (measured, expected) in figures(&row.hours).into_iter().zip(expected) {
                        assert_near(measured, expected, 0.01);
                    }
                }
                assert!(
                    expected.values().all(|row| *row == [0.0; 4]),
                    "{expected:?}"
                );
                for (column, total) in figures(&total).into_iter().enumerate() {
                    let sum = report
                        .rows
                        .iter()
                        .map(|row| figures(&row.hours)[column])
                        .sum();
                    assert_near(sum, total, 1e-9);
                }
                let in_intervals = report
                    .intervals
                    .iter()
                    .flat_map(|time| time.held_gpu_hours.values());
                assert_near(in_intervals.sum(), total.held(), 1e-9);
                let capacity = report.capacity.unwrap();
                assert_near(
                    capacity.observed_gpu_hours,
                    3.0 * up.iter().map(hours).sum::<f64>(),
                    0.01,
                );
            }
        };
        recording.advance_to(END_MS);
        check(&recording, START_MS..END_MS);
        check(
            &recording,
            START_MS + 11 * MINUTE_MS + 20_000..END_MS - 7 * MINUTE_MS,
        );
        let gaps = recording.by_user().capacity.unwrap().unobserved_gpu_hours;
        assert_near(gaps, 3.0 * 23.0 / 60.0, 0.01);

        // The fine samples are gone now, and the totals of the hours and days answer.
        recording.advance_to(END_MS + 10 * DAY_MS);
        recording.history.prune(397 * DAY_MS).unwrap();
        check(&recording, START_MS..END_MS - HOUR_MS);
        check(&recording, START_MS - 200 * DAY_MS..END_MS + 9 * DAY_MS);
    }
}

#[test]
fn each_kind_of_holder_is_counted_for_the_right_user() {
    let mut recording =
        Recording::new(&["h100: 2g.20gb@0 2g.20gb@2 1g.10gb@4 1g.10gb@5 1g.10gb@6"]);
    let pod = Owner::Pod {
        uid: "1".into(),
        name: Some("vision/train-0".into()),
    };
    let mut gpus = recording.gpus.clone();
    let holds = [
        vec![process("ana", None), process("bo", None)],
        vec![lease("Chen"), process("dara", None)],
        vec![process("erin", Some(Owner::SlurmJob { id: "7".into() }))],
        vec![
            Hold::Reservation { owner: pod.clone() },
            process("root", Some(pod)),
        ],
        vec![lease("Farid"), process("farid", None)],
    ];
    for (live, holds) in gpus[0].instances.iter_mut().zip(holds) {
        live.holds = holds;
        live.utilisation_percent = None;
    }
    gpus[0].instances[4].utilisation_percent = Some(0);
    recording.hold(&gpus, HOUR_MS);

    let report = recording.by_user();
    let rows: BTreeMap<&str, _> = report
        .rows
        .iter()
        .map(|row| {
            let hours = row.hours;
            (
                row.name.as_str(),
                (
                    hours.allocated_gpu_hours,
                    hours.occupied_gpu_hours,
                    hours.active_gpu_hours,
                ),
            )
        })
        .collect();
    let expected = [
        ("ana", (0.0, 0.125, None)),
        ("bo", (0.0, 0.125, None)),
        ("chen", (0.25, 0.0, None)),
        ("dara", (0.0, 0.25, None)),
        ("erin", (0.125, 0.125, None)),
        ("namespace vision", (0.125, 0.125, None)),
        ("farid", (0.125, 0.125, Some(0.0))),
    ];
    assert_eq!(rows, BTreeMap::from(expected));
    assert_eq!(report.total.unused_gpu_hours, 0.0);
    assert_eq!(report.total.inactive_gpu_hours, 0.125);
    assert_eq!(report.capacity.unwrap().stranded_gpu_hours, 0.125);

    let timeline = recording
        .history
        .timeline(&gpus, 0..START_MS + HOUR_MS)
        .unwrap();
    let text = serde_json::to_string(&timeline).unwrap();
    assert!(
        text.contains("Slurm job 7") && !text.contains("secret"),
        "{text}"
    );
}

#[test]
fn an_instance_far_larger_than_its_peak_is_named_with_a_profile_that_is_enough() {
    let mut recording = Recording::new(&["h100: 4g.40gb@0 3g.40gb@4"]);
    let mut gpus = recording.gpus.clone();
    for (live, (user, used_mib)) in gpus[0]
        .instances
        .iter_mut()
        .zip([("ana", 3000), ("bo", 17_000)])
    {
        live.holds = vec![process(user, None)];
        live.memory.as_mut().unwrap().used_mib = used_mib;
    }
    recording.hold(&gpus, HOUR_MS);
    let expected = OversizedUse {
        user: "ana".into(),
        profile: "4g.40gb".into(),
        peak_mib: 3000,
        enough_profile: "1g.10gb".into(),
        occupied_gpu_hours: 0.5,
        excess_gpu_hours: 0.375,
    };
    assert_eq!(recording.by_user().oversized, [expected]);
}

#[test]
fn a_gpu_that_can_not_be_read_is_a_gap_and_a_reset_energy_counter_adds_nothing() {
    let mut recording = Recording::new(&["h100: off"]);
    let mut gpu = recording.gpus[0].clone();
    gpu.holds = vec![process("ana", None)];
    gpu.telemetry.power_w = Some(360);
    let lost = Some(Problem::new(Code::GpuLost, "Lost.", "Reboot."));
    let readings = [
        (None, 0),
        (None, 3600),
        (lost.clone(), 7200),
        (lost, 7200),
        (None, 9000),
        (None, 10),
        (None, 3610),
    ];
    for (problem, energy_j) in readings {
        gpu.problem = problem;
        gpu.telemetry.energy_j = Some(energy_j);
        recording.clock.advance(Duration::from_secs(10));
        recording.try_sample(vec![gpu.clone()]).unwrap();
    }
    let report = recording.report(UsageGrouping::Gpu, &(0..u64::MAX));
    assert_near(report.total.occupied_gpu_hours, 40.0 / 3600.0, 1e-9);
    assert_near(
        report.capacity.unwrap().unobserved_gpu_hours,
        20.0 / 3600.0,
        1e-9,
    );
    assert_eq!(report.rows[0].energy_kwh, Some(0.002));
    assert_eq!(report.rows[0].mean_power_w, Some(360.0));

    let timeline = recording
        .history
        .timeline(&[gpu], START_MS + 10_000..START_MS + 70_000)
        .unwrap();
    let gap = TimeRange {
        from_ms: START_MS + 30_000,
        to_ms: START_MS + 50_000,
    };
    assert_eq!(timeline.gpus[0].gaps, [gap]);
}

#[test]
fn usage_and_names_past_the_retention_are_deleted_but_not_by_a_clock_that_is_far_ahead() {
    let mut recording = Recording::new(&["h100: off"]);
    for (user, days_later) in [("former-user", 20)].into_iter().chain([("ana", 3); 7]) {
        let mut gpus = recording.gpus.clone();
        gpus[0].holds = vec![process(user, None)];
        recording.hold(&gpus, 3 * MINUTE_MS);
        recording.restart();
        recording.advance_to(recording.clock.now_ms() + days_later * DAY_MS);
    }
    let wrong_clock = Clock::manual(START_MS + 3000 * DAY_MS);
    UsageHistory::new(&recording.rig.path("history"), wrong_clock)
        .prune(30 * DAY_MS)
        .unwrap();
    assert_eq!(recording.by_user().rows.len(), 2);

    recording.history.prune(30 * DAY_MS).unwrap();
    let report = recording.by_user();
    assert_eq!(report.rows.len(), 1);
    assert_near(report.rows[0].hours.occupied_gpu_hours, 0.35, 1e-9);
    assert_eq!(
        report.recorded_since_ms,
        Some(START_MS + 20 * DAY_MS + 3 * MINUTE_MS)
    );

    let db = rusqlite::Connection::open(recording.rig.path("history/history.db")).unwrap();
    let count = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(
        count("SELECT count(*) FROM series WHERE user = 'former-user'"),
        0
    );
    assert_eq!(
        count("SELECT count(*) FROM totals WHERE resolution_ms = 60000"),
        0
    );
}

#[test]
fn usage_that_could_not_be_written_is_written_later_and_only_once() {
    let mut recording = Recording::new(&["h100: off"]);
    let mut gpus = recording.gpus.clone();
    gpus[0].holds = vec![process("ana", None)];
    let file = recording.rig.path("history/history.db");
    std::fs::write(&file, "not a database, and long enough to have a header").unwrap();
    recording.try_sample(gpus.clone()).unwrap();
    for _ in 0..18 {
        recording.clock.advance(Duration::from_secs(10));
        let problem = recording.try_sample(gpus.clone()).unwrap_err();
        assert!(problem.remedy.contains("move it away"), "{problem}");
    }
    std::fs::remove_file(file).unwrap();
    recording.hold(&gpus, 3 * MINUTE_MS);
    assert_near(recording.by_user().total.occupied_gpu_hours, 0.1, 1e-9);
}

#[test]
fn a_timeline_with_too_many_jobs_shows_steps_without_overlaps() {
    let mut recording =
        Recording::new(&["h100: 1g.10gb@0 1g.10gb@1 1g.10gb@2 1g.10gb@3 3g.40gb@4"]);
    for turn in 0..1400 {
        let mut gpus = recording.gpus.clone();
        for live in &mut gpus[0].instances {
            live.holds = vec![process(USERS[turn % 2], None)];
        }
        recording.try_sample(gpus).unwrap();
        // The first user has three quarters of the time.
        recording
            .clock
            .advance(Duration::from_millis([1500, 500][turn % 2]));
    }
    let timeline = |to_ms| {
        recording
            .history
            .timeline(&recording.gpus, START_MS..to_ms)
            .unwrap()
    };
    let whole = timeline(START_MS + 23 * MINUTE_MS);
    assert_eq!(whole.step_ms, Some(MINUTE_MS));
    let bars = &whole.gpus[0].bars;
    assert_eq!(bars.len(), 5 * 23);
    assert!(bars.iter().all(|bar| bar.to_ms - bar.from_ms == MINUTE_MS));
    assert!(bars.iter().all(|bar| bar.user.as_deref() == Some(USERS[0])));

    let zoomed = timeline(START_MS + MINUTE_MS);
    assert_eq!((zoomed.step_ms, zoomed.gpus[0].bars.len()), (None, 5 * 60));
}

#[test]
fn a_period_that_starts_beside_a_gap_gets_all_that_was_observed_and_one_inside_it_nothing() {
    let mut recording = Recording::new(&["h100: off"]);
    let mut gpus = recording.gpus.clone();
    gpus[0].holds = vec![process("ana", None)];
    let started_at_ms = START_MS + 45 * MINUTE_MS;
    recording.advance_to(started_at_ms);
    recording.hold(&gpus, 15 * MINUTE_MS);
    recording.restart();
    recording.advance_to(START_MS + 5 * DAY_MS);
    let report = |period| recording.report(UsageGrouping::User, &period);
    assert_eq!(
        report(started_at_ms..u64::MAX).total.occupied_gpu_hours,
        0.25
    );
    assert_eq!(report(START_MS..started_at_ms).rows, []);
}

#[test]
fn a_card_that_was_replaced_is_no_gap() {
    let mut recording = Recording::new(&["h100: off"]);
    recording.hold(&recording.gpus.clone(), MINUTE_MS);
    recording.restart();
    recording.gpus[0].id.uuid = "GPU-new".to_owned().into();
    recording.hold(&recording.gpus.clone(), 2 * MINUTE_MS);
    let names = |from_ms| {
        let report = recording.report(UsageGrouping::Gpu, &(from_ms..u64::MAX));
        assert_eq!(report.capacity.unwrap().unobserved_gpu_hours, 0.0);
        Vec::from_iter(report.rows.into_iter().map(|row| row.name))
    };
    assert_eq!(names(START_MS + MINUTE_MS), ["GPU 0"]);
    assert!(names(START_MS).contains(&"GPU 0 (GPU-new)".to_owned()));
}

#[test]
fn users_who_share_an_instance_across_a_restart_are_one_job_for_the_advisor() {
    let mut recording = Recording::new(&["h100: 3g.40gb@4"]);
    let mut gpus = recording.gpus.clone();
    gpus[0].instances[0].holds = vec![process("ana", None), process("bo", None)];
    for used_mib in [9000, 5000] {
        gpus[0].instances[0].memory.as_mut().unwrap().used_mib = used_mib;
        recording.hold(&gpus, MINUTE_MS);
        recording.restart();
    }
    let demand = recording
        .history
        .demand(0..START_MS + HOUR_MS)
        .unwrap()
        .demand;
    let jobs = Vec::from_iter(demand.iter().map(|job| (job.duration_ms, job.memory_mib)));
    assert_eq!(jobs, [(2 * MINUTE_MS, 9000)]);
}
