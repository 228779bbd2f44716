//! What the advisor says for plain, regular demand.

use std::ops::Range;

use migdeck_shared::advisor::{Demand, ReplayResult, Verdict};
use migdeck_shared::capacity::SharingMode;
use migdeck_shared::{Code, Cordon, Gpu, Hold, Layout, Mig, Mode, Owner, Problem};

use crate::node::{A30, H100, HALVES, SEVENTHS, WHOLE, advise, following, node};
use crate::support::{boards, gpu_with};
use crate::workload::{DAY, HOUR, MINUTE, WEEK};

/// On each of the days, `count` requests for an hour that come together and are refused.
fn refused(days: Range<u64>, count: usize, gib: u64) -> Vec<Demand> {
    let request = |day| Demand {
        arrival_ms: day * DAY,
        duration_ms: HOUR,
        memory_mib: gib * 1024,
        is_peak: false,
        gpu: None,
        instance_mib: None,
    };
    days.flat_map(|day| vec![request(day); count]).collect()
}

/// The same, but they are jobs that ran on `gpu` with this peak.
fn ran(days: Range<u64>, count: usize, gib: u64, gpu: &Gpu) -> Vec<Demand> {
    let job = |request| Demand {
        is_peak: true,
        gpu: Some(gpu.id.uuid.clone()),
        ..request
    };
    refused(days, count, gib).into_iter().map(job).collect()
}

#[test]
fn a_proposal_says_what_would_have_improved_and_what_it_cannot_know() {
    let advice = advise(&node(&[(A30, "4g.24gb@0")]), &refused(0..7, 12, 5), WEEK);
    assert_eq!(
        advice.changes[0].proposed.to_string(),
        "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3"
    );
    let expected = ReplayResult {
        served_at_once: 28,
        waited: 56,
        unserved: 0,
        waited_hours: 84.0,
    };
    assert_eq!(advice.proposed, Some(expected));
    assert_eq!(
        advice.summary,
        "In the replay, another layout on GPU 0 served 28 of 84 jobs and requests at once, instead \
         of 7. The number that were never served fell from 21 to 0, and the total wait was 84.0 \
         hours instead of 252.0."
    );
    assert!(advice.caveats[0].contains("how much slower a job would run on fewer SMs"));
}

#[test]
fn advice_needs_three_days_and_thirty_jobs() {
    let gpus = node(&[(H100, WHOLE)]);
    let verdict = |demand: &[Demand], observed_ms| advise(&gpus, demand, observed_ms).verdict;
    let demand = refused(0..3, 10, 5);
    assert_eq!(verdict(&demand, 3 * DAY), Verdict::BetterLayout);
    assert_eq!(verdict(&demand, 3 * DAY - 1), Verdict::TooLittleData);
    assert_eq!(verdict(&demand[1..], 3 * DAY), Verdict::TooLittleData);
    assert_eq!(
        advise(&gpus, &[], 5 * HOUR).summary,
        "There is too little data for advice. It needs 3 days of history and 30 jobs or requests, \
         and this period has 5 h of history and 0 jobs or requests."
    );
}

#[test]
fn jobs_that_filled_their_instances_are_not_judged_too_large_for_them() {
    let gpus = node(&[(H100, "1g.10gb@0 1g.10gb@1 1g.10gb@2 1g.10gb@3 3g.40gb@4")]);
    let mut demand = ran(0..7, 5, 9, &gpus[0]);
    for job in &mut demand {
        job.instance_mib = Some(9984);
    }
    assert_eq!(
        advise(&gpus, &demand, WEEK).summary,
        "Keep today's layout. In the replay it served all 35 jobs and requests at once."
    );

    // Without a record of the instance, the GPU's largest is the limit.
    let gpus = node(&[(H100, SEVENTHS)]);
    let advice = advise(&gpus, &ran(0..7, 7, 9, &gpus[0]), WEEK);
    assert_eq!(advice.current.unwrap().served_at_once, 49);
}

#[test]
fn a_peak_needs_memory_to_spare_and_a_request_does_not() {
    let gpus = node(&[(A30, "4g.24gb@0")]);
    let instances = |demand: Vec<Demand>| {
        let advice = advise(&gpus, &demand, WEEK);
        following(&advice, &gpus)[0].instances.len()
    };
    assert_eq!(instances(refused(0..7, 8, 5)), 4);
    assert_eq!(instances(ran(0..7, 8, 5, &gpus[0])), 2);
    // A peak of zero was not measured.
    assert_eq!(instances(ran(0..7, 8, 0, &gpus[0])), 1);
}

#[test]
fn a_size_of_job_that_was_served_can_still_run() {
    let gpus = node(&[(H100, WHOLE); 2]);
    let demand = [refused(0..7, 40, 5), ran(3..4, 1, 60, &gpus[0])].concat();
    assert_eq!(advise(&gpus, &demand, WEEK).changes.len(), 1);
    assert_eq!(advise(&gpus[..1], &demand, WEEK).changes, []);
}

#[test]
fn a_gain_in_only_one_half_of_the_period_is_no_advice() {
    let demand = [refused(0..2, 30, 5), refused(2..14, 1, 5)].concat();
    let advice = advise(&node(&[(H100, WHOLE)]), &demand, 2 * WEEK);
    assert_eq!(advice.verdict, Verdict::KeepLayout);
    assert!(advice.current.unwrap().unserved > 0);
}

#[test]
fn short_jobs_do_not_displace_most_of_the_large_ones() {
    let gpus = node(&[(H100, WHOLE); 2]);
    let mut trainings = ran(0..7, 2, 60, &gpus[0]);
    for job in &mut trainings {
        job.duration_ms = 23 * HOUR;
    }
    let advice = advise(&gpus, &[trainings, refused(0..7, 7, 5)].concat(), WEEK);
    assert_eq!(advice.verdict, Verdict::KeepLayout);
}

#[test]
fn no_more_gpus_and_instances_are_changed_than_the_demand_needs() {
    let gpus = node(&[(H100, SEVENTHS), (H100, "1g.10gb@0 1g.10gb@1 2g.20gb@2")]);
    let advice = advise(&gpus, &refused(0..35, 1, 30), 5 * WEEK);
    let [change] = &advice.changes[..] else {
        panic!("{advice:?}");
    };
    assert_eq!(
        change.proposed.to_string(),
        "1g.10gb@0 1g.10gb@1 2g.20gb@2 3g.40gb@4"
    );
}

#[test]
fn pinned_shared_and_split_instances_stay_and_busy_ones_need_not() {
    let mut gpus = node(&[
        (H100, HALVES),
        (H100, HALVES),
        (H100, "4g.40gb@0[2,2] 3g.40gb@4!"),
    ]);
    let pin = Owner::Pin {
        by: "alice".into(),
        note: "a demo".into(),
    };
    let share = Owner::Shared {
        way: SharingMode::Mps,
        seats: 2,
    };
    for (gpu, owner) in gpus.iter_mut().zip([pin, share]) {
        gpu.instances[0].holds.push(Hold::Reservation { owner });
    }
    let advice = advise(&gpus, &refused(0..7, 40, 5), WEEK);
    assert_eq!(advice.changes.len(), 3);
    for change in &advice.changes {
        let instances = change.proposed.instances();
        assert_eq!(instances[0], change.current.instances()[0]);
        assert_eq!(instances.len(), 4);
    }
    let is_said = |caveat: &String| caveat.starts_with("On GPUs 0, 1 and 2, instances that are");
    assert!(advice.caveats.iter().any(is_said));
}

#[test]
fn an_instance_without_a_compute_instance_serves_nothing() {
    let gpus = node(&[(H100, "7g.80gb@0[]")]);
    let advice = advise(&gpus, &refused(0..35, 1, 60), 5 * WEEK);
    assert_eq!(advice.current.unwrap().unserved, 35);
    assert_eq!(advice.changes[0].proposed.to_string(), WHOLE);
}

#[test]
fn gpus_that_cannot_be_judged_are_left_out_with_their_jobs() {
    let mut gpus = node(&[(H100, WHOLE); 7]);
    gpus[0].problem = Some(Problem::new(Code::NoMig, "It is gone.", "Reboot."));
    gpus[1].mig = None;
    gpus[2].mig = Some(Mig::settled(Mode::Off));
    gpus[3].cordon = Some(Cordon {
        by: "alice".into(),
        reason: "a fan".into(),
        at_ms: 0,
        recovery: None,
    });
    gpus[4].on_demand = true;
    gpus[5].on_demand = true;
    let demand = [ran(0..7, 7, 5, &gpus[4]), refused(0..7, 6, 5)].concat();

    let advice = advise(&gpus, &demand, WEEK);
    assert_eq!(advice.replayed, 42);
    assert_eq!(advice.changes.len(), 1);
    assert_eq!(advice.changes[0].gpu.index, 6);
    assert_eq!(
        advice.caveats[advice.caveats.len() - 6..],
        [
            "GPU 0 is left out (can't be read).",
            "GPU 1 is left out (no support for MIG).",
            "GPU 2 is left out (MIG is off).",
            "GPU 3 is left out (cordoned).",
            "GPUs 4 and 5 are left out (reshaped on demand).",
            "The replay leaves out 49 jobs that ran on a GPU that is left out or no longer present.",
        ]
    );
    assert_eq!(advise(&gpus[..6], &demand, WEEK).verdict, Verdict::NoGpus);
}

#[test]
fn every_board_gets_a_legal_layout_in_place_of_an_empty_one() {
    for (key, board) in boards() {
        let gpus = [gpu_with(&board, &Layout::default())];
        let advice = advise(&gpus, &refused(0..7, 6, 4), WEEK);
        // Thor shares the machine's memory, and its profiles have no size.
        let expected = match key.as_str() {
            "thor" => Verdict::NoGpus,
            _ => Verdict::BetterLayout,
        };
        assert_eq!(advice.verdict, expected, "{key}");
    }
}

#[test]
fn of_very_many_jobs_only_the_newest_are_replayed() {
    let mut demand = refused(0..1, 15_000, 5);
    for (minute, request) in (0..).zip(&mut demand) {
        request.arrival_ms = minute * MINUTE;
        request.duration_ms = if minute < 5_000 { HOUR } else { MINUTE };
    }
    let advice = advise(&node(&[(H100, WHOLE)]), &demand, 3 * WEEK);
    assert_eq!(advice.current.unwrap().served_at_once, 10_000);
    let caveat = "Only the newest 10000 of 15000 jobs and requests were replayed.";
    assert!(advice.caveats.contains(&caveat.to_owned()));
}

#[test]
fn a_search_that_reaches_its_limit_says_so_and_still_proposes_a_layout() {
    let whole_gpus = [
        (H100, WHOLE),
        (A30, "4g.24gb@0"),
        ("a100-40gb", "7g.40gb@0"),
        ("h200", "7g.141gb@0"),
        ("b200", "7g.180gb@0"),
    ];
    let gpus = node(&whole_gpus.repeat(3));
    let says_so = |caveat: &String| caveat.starts_with("The search reached its limit");

    let advice = advise(&gpus, &refused(0..70, 140, 4), 10 * WEEK);
    assert_eq!(advice.verdict, Verdict::BetterLayout);
    assert!(advice.caveats.iter().any(says_so));

    let advice = advise(&gpus, &refused(0..7, 20, 4), WEEK);
    assert!(!advice.caveats.iter().any(says_so));
}
