//! Changes that may be worth making, each as an edit for the draft.

use crate::draft::{Edit, Part};
use crate::history::{History, Track};
use crate::{Board, Goal, Gpu, LiveInstance, Place, Profile, State, Wanted, planner, slices, text};

const LONG_MS: u64 = 60 * 60 * 1000;
/// Of busy time, before its peaks count for anything.
const OBSERVED_MS: u64 = 30 * 60 * 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Hint {
    pub text: String,
    pub edit: Edit,
    /// Whether the edit has to wait until its instance is idle.
    pub is_held: bool,
}

/// An on-demand GPU gets none: requests see to its layout.
pub fn hints(gpu: &Gpu, history: &History) -> Vec<Hint> {
    let is_open = gpu.is_open_to_changes() && !gpu.on_demand;
    let Some(board) = gpu.board.as_ref().filter(|_| is_open) else {
        return Vec::new();
    };
    let of_instance = |live: &LiveInstance| {
        let track = history.track(&gpu.id.uuid, Some(&live.place))?;
        idle(gpu, live, track).or_else(|| oversized(gpu, board, live, track))
    };
    making_room(gpu, board)
        .into_iter()
        .chain(gpu.instances.iter().filter_map(of_instance))
        .collect()
}

fn idle(gpu: &Gpu, live: &LiveInstance, track: &Track) -> Option<Hint> {
    (live.state() == State::Idle && track.idle_for_ms >= LONG_MS).then(|| Hint {
        text: format!(
            "{} has been idle for {}.",
            text::place(gpu.board.as_ref(), &live.place),
            text::duration(track.idle_for_ms)
        ),
        edit: Edit::remove(gpu, &live.place),
        is_held: false,
    })
}

/// At most half its size would hold its peaks with a quarter to spare.
fn oversized(gpu: &Gpu, board: &Board, live: &LiveInstance, track: &Track) -> Option<Hint> {
    let (own, peak_mib) = (
        board.profile(&live.place.profile)?,
        track
            .peak_mib
            .filter(|_| track.busy_for_ms >= OBSERVED_MS && live.compute.len() == 1)?,
    );
    let suffices = |smaller: &&Profile| {
        let has_sms = track
            .peak_activity
            .is_none_or(|percent| 5 * u32::from(percent) * own.sms <= 400 * smaller.sms);
        own.is_plain()
            && smaller.is_plain()
            && 2 * smaller.size <= own.size
            && 5 * peak_mib <= 4 * smaller.memory_mib
            && has_sms
    };
    let smaller = board.profiles.iter().find(suffices)?;
    let start = *smaller
        .starts
        .iter()
        .find(|&&start| smaller.mask(start) & !own.mask(live.place.start) == 0)?;
    let part = Part {
        remove: vec![live.place.clone()],
        add: vec![Wanted::new(Place::new(&smaller.name, start), None)],
        ..Part::default()
    };
    let (name, sms) = (
        text::place(Some(board), &live.place),
        track
            .peak_activity
            .map_or("; its use of SMs is unknown".into(), |percent| {
                format!(" and {percent}% of its SMs")
            }),
    );
    Some(Hint {
        text: format!(
            "In {} of work, {name} used at most {}{sms}. A {} would hold that.",
            text::duration(track.busy_for_ms),
            text::memory(peak_mib),
            smaller.name
        ),
        edit: Edit::on(gpu, format!("Shrink {name} to {}", smaller.name), part),
        is_held: live.state().is_held(),
    })
}

fn making_room(gpu: &Gpu, board: &Board) -> Option<Hint> {
    let (layout, size) = (gpu.layout(), |profile: &Profile| {
        (profile.size, profile.compute_slices)
    });
    let (now, taken) = (
        slices::largest_that_fits(board, &layout).map(size),
        layout
            .places()
            .filter_map(|place| board.profile(&place.profile))
            .map(|profile| profile.size)
            .sum::<u8>(),
    );
    let mut larger = board.profiles.iter().rev().filter(|profile| {
        profile.is_plain() && Some(size(profile)) > now && taken + profile.size <= board.width
    });
    let (profile, plan) = larger.find_map(|profile| {
        Some((
            profile,
            planner::plan(
                gpu,
                &Goal::Request {
                    profile: profile.name.clone(),
                    on_demand: false,
                }
                .into(),
            )
            .ok()?,
        ))
    })?;
    let remove = Vec::from_iter(
        layout
            .places()
            .filter(|&place| plan.untouched().all(|kept| kept != place))
            .cloned(),
    );
    let new = plan.after.layout.instances().iter().filter(|it| {
        Some(&it.place) != plan.granted.as_ref() && plan.untouched().all(|kept| *kept != it.place)
    });
    let moved = text::list(
        remove.iter().map(|place| text::place(Some(board), place)),
        "and",
    );
    (!remove.is_empty()).then(|| Hint {
        text: format!(
            "Moving the idle {moved} would make room for a {}.",
            profile.name
        ),
        edit: Edit::on(
            gpu,
            format!("Make room for a {}", profile.name),
            Part {
                remove,
                add: new.map(Wanted::from).collect(),
                ..Part::default()
            },
        ),
        is_held: false,
    })
}
