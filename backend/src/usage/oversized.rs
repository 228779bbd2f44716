//! Finds the users whose instances were far larger than their peak memory use.

use migdeck_shared::api::{Actor, OversizedUse};
use migdeck_shared::hints::{MAX_USE_PERCENT, MIN_BUSY_MS};

use super::records::{Series, Totals};
use super::sample::GpuDetails;
use super::{hours, merge};

/// Each series is one user on one instance, with its totals for the whole period.
pub fn find<'a>(
    series: impl Iterator<Item = (&'a Series, &'a Totals)>,
    gpus: &[GpuDetails],
) -> Vec<OversizedUse> {
    let cases = series.filter_map(|(series, totals)| {
        let gpu = gpus.iter().find(|gpu| gpu.id.uuid == series.gpu)?;
        oversized_use(series, totals, gpu)
    });
    merge::largest_waste_first(cases)
}

fn oversized_use(series: &Series, totals: &Totals, gpu: &GpuDetails) -> Option<OversizedUse> {
    let board = gpu.board.as_ref()?;
    let slices = f64::from(series.device.slices);
    let busy_ms = totals.occupied_ms * f64::from(gpu.slices()) / slices;
    let peak_mib = totals.peak_mib?;
    let has_memory = |mib: u64| 100 * peak_mib <= u64::from(MAX_USE_PERCENT) * mib;
    let enough = board
        .profiles
        .iter()
        .filter(|profile| profile.is_plain() && has_memory(profile.memory_mib))
        .min_by_key(|profile| profile.size)?;
    let needed_share = f64::from(board.slice_of(enough.size)) / slices;
    if busy_ms < MIN_BUSY_MS as f64 || needed_share > 0.5 {
        return None;
    }
    Some(OversizedUse {
        user: Actor::person(series.user.as_ref()?),
        profile: series.device.profile.clone(),
        peak_mib,
        enough_profile: enough.name.clone(),
        occupied_gpu_hours: hours(totals.occupied_ms),
        excess_gpu_hours: hours(totals.occupied_ms) * (1.0 - needed_share),
    })
}
