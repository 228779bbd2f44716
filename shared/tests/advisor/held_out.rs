//! The advisor sees the history of three weeks. Its layout is then judged on the next three.

use migdeck_shared::Gpu;
use migdeck_shared::advisor::{Advice, Verdict};

use crate::node::{A30, H100, HALVES, SEVENTHS, WHOLE, advise, following, node, run};
use crate::workload::{Job, Random, Stream, WEEK, generate};

const WEEKS: u64 = 3;
const SEEDS: [u64; 5] = [1, 2, 3, 4, 5];
const WORKING_DAYS: &[u64] = &[0, 1, 2, 3, 4];

/// The advice, and the jobs of the later weeks.
fn advise_on_first_weeks(gpus: &[Gpu], streams: &[Stream], seed: u64) -> (Advice, Vec<Job>) {
    let (recorded, held_out): (Vec<_>, Vec<_>) = generate(streams, 2 * WEEKS, seed)
        .into_iter()
        .partition(|job| job.arrival_ms < WEEKS * WEEK);
    let advice = advise(gpus, &run(gpus, &recorded).history, WEEKS * WEEK);
    (advice, held_out)
}

/// Checks each seed by itself, and prints the sums that docs/advisor.md has.
fn assert_advice_serves_more(name: &str, gpus: &[Gpu], streams: &[Stream]) {
    let mut jobs = 0;
    let mut served = [0, 0];
    let mut gib_hours = [0.0, 0.0];
    for seed in SEEDS {
        let (advice, held_out) = advise_on_first_weeks(gpus, streams, seed);
        let context = format!("seed {seed}: {}", advice.summary);
        assert_eq!(advice.verdict, Verdict::BetterLayout, "{context}");

        let before = run(gpus, &held_out);
        let after = run(&following(&advice, gpus), &held_out);
        assert!(after.served > before.served, "{context}");
        jobs += held_out.len();
        for (index, run) in [before, after].iter().enumerate() {
            served[index] += run.served;
            gib_hours[index] += run.served_gib_hours;
        }
    }
    let [before, after] = served.map(|count| 100.0 * count as f64 / jobs as f64);
    let memory_ratio = gib_hours[1] / gib_hours[0];
    println!("{name}: {jobs} jobs, {before:.1} % → {after:.1} %, memory-hours × {memory_ratio:.2}");
    // The advisor may give up this much to serve more jobs.
    assert!(memory_ratio >= 0.95);
}

#[test]
fn many_small_notebooks_are_served_better() {
    let notebooks = Stream::steady(70.0, (1.0, 7.5), (0.5, 4.0));
    assert_advice_serves_more("notebooks", &node(&[(H100, HALVES); 2]), &[notebooks]);
}

#[test]
fn jobs_of_mixed_sizes_are_served_better() {
    let streams = [
        Stream::steady(60.0, (1.0, 7.5), (0.5, 4.0)),
        Stream::steady(20.0, (9.0, 15.0), (1.0, 6.0)),
        Stream::steady(6.0, (20.0, 31.0), (2.0, 10.0)),
        Stream::steady(1.0, (45.0, 62.0), (4.0, 16.0)),
    ];
    assert_advice_serves_more("mixed", &node(&[(H100, WHOLE); 4]), &streams);
}

#[test]
fn a_few_large_trainings_are_served_better() {
    let streams = [
        Stream::steady(2.0, (45.0, 62.0), (6.0, 20.0)),
        Stream::steady(2.0, (20.0, 31.0), (4.0, 12.0)),
        Stream::steady(8.0, (1.0, 7.5), (0.5, 3.0)),
    ];
    assert_advice_serves_more("trainings", &node(&[(H100, SEVENTHS); 4]), &streams);
}

#[test]
fn bursts_for_a_class_are_served_better() {
    let streams = [
        Stream::steady(24.0, (1.0, 4.5), (1.5, 2.0)).during(&[1, 3], (10.0, 10.25)),
        Stream::steady(2.0, (12.0, 18.0), (2.0, 8.0)),
    ];
    assert_advice_serves_more("class", &node(&[(A30, "4g.24gb@0"); 4]), &streams);
}

#[test]
fn a_daily_cycle_on_mixed_boards_is_served_better() {
    let streams = [
        Stream::steady(50.0, (1.0, 4.5), (0.5, 3.0)).during(WORKING_DAYS, (8.0, 18.0)),
        Stream::steady(12.0, (9.0, 15.0), (1.0, 4.0)).during(WORKING_DAYS, (8.0, 18.0)),
        Stream::steady(2.0, (20.0, 31.0), (6.0, 12.0)).during(WORKING_DAYS, (18.0, 22.0)),
    ];
    let a30 = (A30, "4g.24gb@0");
    let gpus = node(&[(H100, WHOLE), (H100, HALVES), a30, a30]);
    assert_advice_serves_more("daily cycle", &gpus, &streams);
}

#[test]
fn a_layout_that_suits_the_workload_is_kept() {
    let gpus = node(&[(H100, SEVENTHS), (H100, HALVES)]);
    let streams = [
        Stream::steady(40.0, (1.0, 7.5), (0.5, 4.0)),
        Stream::steady(4.0, (20.0, 31.0), (2.0, 8.0)),
    ];
    for seed in SEEDS {
        let history = run(&gpus, &generate(&streams, WEEKS, seed)).history;
        let advice = advise(&gpus, &history, WEEKS * WEEK);
        assert_eq!(advice.verdict, Verdict::KeepLayout, "{}", advice.summary);
        assert!(advice.current.unwrap().waited > 0);
        assert_eq!((advice.changes, advice.proposed), (Vec::new(), None));
    }
}

/// Two to five H100s with common layouts, and any mix of four sizes of job.
fn random_case(random: &mut Random) -> (Vec<Gpu>, [Stream; 4]) {
    let balanced = "1g.10gb@0 1g.10gb@1 2g.20gb@2 3g.40gb@4";
    let layouts = [WHOLE, HALVES, SEVENTHS, balanced];
    let count = random.between((2.0, 6.0)) as usize;
    let gpus: Vec<(&str, &str)> = (0..count)
        .map(|_| (H100, layouts[random.between((0.0, 4.0)) as usize]))
        .collect();
    let mut rate = |max_per_gpu: f64| count as f64 * random.between((0.0, max_per_gpu));
    let streams = [
        Stream::steady(rate(25.0), (1.0, 8.0), (0.5, 4.0)),
        Stream::steady(rate(8.0), (8.0, 16.0), (1.0, 6.0)),
        Stream::steady(rate(3.0), (16.0, 32.0), (2.0, 10.0)),
        Stream::steady(rate(0.8), (35.0, 64.0), (4.0, 16.0)),
    ];
    (node(&gpus), streams)
}

#[test]
fn advice_for_random_nodes_and_workloads_rarely_serves_less() {
    const CASES: u64 = 100;
    let mut random = Random(14);
    let mut gains_percent = Vec::new();
    for seed in 0..CASES {
        let (gpus, streams) = random_case(&mut random);
        let (advice, held_out) = advise_on_first_weeks(&gpus, &streams, seed);
        if advice.verdict == Verdict::BetterLayout {
            let before = run(&gpus, &held_out).served as f64;
            let after = run(&following(&advice, &gpus), &held_out).served as f64;
            gains_percent.push(100.0 * (after - before) / held_out.len() as f64);
        }
    }
    gains_percent.sort_by(f64::total_cmp);
    let proposals = gains_percent.len();
    let better = gains_percent.iter().filter(|&&gain| gain > 0.0).count();
    let (worst, median) = (gains_percent[0], gains_percent[proposals / 2]);
    println!(
        "random: {proposals} proposals in {CASES} cases, {better} better, \
         median {median:+.1} points, worst {worst:+.1}"
    );
    assert!(100 * better >= 95 * proposals);
}
