use migdeck_shared::draft::Draft;
use migdeck_shared::hints::hints;
use migdeck_shared::history::{History, STEP_MS, STEPS};
use migdeck_shared::{Gpu, Memory};

use crate::support::gpu;

fn watched(gpu: &Gpu, minutes: u64) -> History {
    let mut history = History::default();
    for sample in 1..=minutes * 30 {
        history.record([gpu].into_iter(), sample * 2000, 2000);
    }
    history
}

/// The layout that each hint leads to, once the GPU is idle if it must be.
fn outcomes(gpu: &Gpu, minutes: u64) -> Vec<String> {
    let outcome = |hint: migdeck_shared::hints::Hint| {
        let mut draft = Draft::default();
        draft.push(hint.edit, std::slice::from_ref(gpu));
        draft
            .replay(&[if hint.is_held {
                gpu.without_holds()
            } else {
                gpu.clone()
            }])
            .plans[0]
            .after
            .layout
            .to_string()
    };
    hints(gpu, &watched(gpu, minutes))
        .into_iter()
        .map(outcome)
        .collect()
}

#[test]
fn a_track_keeps_an_hour_of_peaks_with_its_gaps_and_goes_with_its_instance() {
    let mut gpu = gpu("h100-80gb-sxm", "3g.40gb@4!");
    let mut history = watched(&gpu, 180);
    for (seconds, percent) in [(30, 80), (32, 5)] {
        gpu.instances[0].utilisation_percent = Some(percent);
        history.record([&gpu].into_iter(), 180 * 60_000 + seconds * 1000, 2000);
    }
    let activity = &history.tracks[0].activity;
    assert_eq!(
        (activity.len(), activity[STEPS - 2], activity[STEPS - 1]),
        (STEPS, None, Some(80))
    );
    gpu.instances.clear();
    history.record([&gpu].into_iter(), history.step_at_ms + STEP_MS, 2000);
    assert_eq!(history.tracks.len(), 1);
}

#[test]
fn hints_come_for_what_is_long_idle_far_too_large_or_in_the_way() {
    let idle = gpu("h100-80gb-sxm", "4g.40gb@0! 3g.40gb@4");
    assert_eq!(
        [outcomes(&idle, 59), outcomes(&idle, 60)],
        [vec![], vec!["4g.40gb@0"]]
    );

    let mut large = gpu("h100-80gb-sxm", "7g.80gb@0!");
    for (used_mib, activity, minutes, wanted) in [
        (9000, None, 30, Some("1g.20gb@0")),
        // With a quarter to spare, 19% of 132 SMs fits in a 2g's 32, and 20% does not.
        (9000, Some(19), 30, Some("2g.20gb@0")),
        (9000, Some(20), 30, Some("3g.40gb@0")),
        (9000, Some(90), 30, None),
        (35_000, None, 30, None),
        (9000, None, 29, None),
    ] {
        (
            large.instances[0].memory,
            large.instances[0].utilisation_percent,
        ) = (
            Some(Memory {
                used_mib,
                total_mib: 81_152,
            }),
            activity,
        );
        assert_eq!(outcomes(&large, minutes).pop().as_deref(), wanted);
    }

    assert_eq!(
        outcomes(&gpu("h100-80gb-sxm", "1g.10gb@0! 1g.10gb@5"), 0),
        ["1g.10gb@0 1g.10gb@1"]
    );
    assert_eq!(
        outcomes(&gpu("h100-80gb-sxm", "1g.10gb@0! 1g.10gb@5!"), 0).len(),
        0
    );
}
