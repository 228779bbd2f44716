//! The caption of an instance's tile, which also says what is drafted or queued for it.

use migdeck_shared::{Gpu, GpuPlan, Instance, LiveInstance, Place, text};

use super::content::Caption;
use crate::pages::gpus::page_data::PageData;

/// An instance shows how long it has been idle only after this time.
const MIN_SHOWN_IDLE_MS: u64 = 60_000;

/// `drafted` is the instance as the draft leaves it.
pub fn caption(
    gpu: &Gpu,
    drafted: &Instance,
    queued: &[GpuPlan],
    data: PageData,
    now_ms: u64,
) -> Caption {
    let place = &drafted.place;
    let split = text::split_of(gpu.board.as_ref(), drafted);
    let Some(live) = gpu.instance(place) else {
        return Caption {
            symbol: '+',
            who: "Create".into(),
            ..Caption::idle(text::join_with_dots([replaced(gpu, place), split]))
        };
    };
    let holds: Vec<_> = live.all_holds().collect();
    let held = Caption::of_holds(gpu, Some(place), &holds, data);
    let what = match &held {
        Some(held) => Some(held.what.clone()),
        None => idle_time(live, now_ms),
    };
    let compute = match live.compute.len() {
        0 => Some("no compute instance".to_owned()),
        1 => split,
        count => Some(text::count(count, "compute instance")),
    };
    let mut caption = held.unwrap_or_else(|| Caption::idle(""));
    caption.what = text::join_with_dots([what, compute]);

    if live.geometry() != *drafted {
        caption.flag = Some((
            "new",
            format!("split into {}", text::split(&drafted.split())),
        ));
    } else if gpu.xids.iter().any(|xid| xid.place.as_ref() == Some(place)) {
        caption.flag = Some(("gone", "Xid error".into()));
    }
    if let Some(change) = queued_change(queued, place) {
        caption.flag = Some(("unknown", change.into()));
    }
    caption
}

/// "replaces 2g.20gb", for a new instance that takes the slices of existing ones.
fn replaced(gpu: &Gpu, place: &Place) -> Option<String> {
    let profiles: Vec<&str> = gpu
        .instances
        .iter()
        .filter(|live| gpu.mask_of(&live.place) & gpu.mask_of(place) != 0)
        .map(|live| live.place.profile.as_str())
        .collect();
    Some(format!("replaces {}", text::tally(&profiles)?))
}

fn idle_time(live: &LiveInstance, now_ms: u64) -> Option<String> {
    let idle_ms = now_ms.saturating_sub(live.idle_since_ms?);
    (idle_ms > MIN_SHOWN_IDLE_MS).then(|| format!("for {}", text::duration(idle_ms)))
}

fn queued_change(queued: &[GpuPlan], place: &Place) -> Option<&'static str> {
    let plan = queued
        .iter()
        .find(|plan| plan.steps.iter().any(|step| step.place() == Some(place)))?;
    Some(match plan.after.layout.get(place) {
        Some(_) => "queued: split",
        None => "queued: destroy",
    })
}
