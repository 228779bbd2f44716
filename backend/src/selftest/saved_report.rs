//! Loads the board from a self-test's report, so that the simulator can stand in for that GPU.

use std::collections::BTreeSet;
use std::path::Path;

use migdeck_shared::Problem;
use migdeck_shared::names::Name;
use migdeck_sim::boards::{Board, ComputeProfile, Placements, Profile};
use serde::Deserialize;

use super::report::FORMAT;
use crate::user_files;

// Each of these limits is beyond any real GPU. They keep the planner's search small.
const MAX_PROFILES: usize = 32;
const MAX_PLACEMENT_UNITS: u32 = 32;
const MAX_SLICES: u32 = 8;
/// For ids, SMs and engines.
const MAX_NUMBER: u32 = 4096;
const MAX_MEMORY_MIB: u64 = 1 << 24;

/// The parts of a report that are read back.
#[derive(Deserialize)]
struct SavedReport {
    format: String,
    board: Option<Board>,
}

/// Whether a file is the report of a self-test.
pub fn is_report(path: &Path) -> bool {
    let Ok(text) = user_files::read_text(path) else {
        return false;
    };
    serde_json::from_str::<serde_json::Value>(&text).is_ok_and(|json| json["format"] == FORMAT)
}

/// Reads the board from a self-test's report, and checks that it is plausible.
pub fn load_board(path: &Path) -> Result<Board, Problem> {
    let invalid = |reason: &str| {
        let remedy = "Give a file that `migdeck selftest --report FILE` has written, unchanged.";
        Problem::bad_request(format!("{} {reason}.", user_files::name(path)), remedy)
    };
    let report: SavedReport =
        serde_json::from_str(&user_files::read_text(path)?).map_err(|error| {
            invalid(&format!("is not the report of a self-test: {error}")).caused_by(error)
        })?;
    if report.format != FORMAT {
        return Err(invalid(&format!(
            "has the format \"{:.40}\", and this migdeck reads \"{FORMAT}\"",
            report.format
        )));
    }
    let board = report
        .board
        .ok_or_else(|| invalid("has no board, because the self-test stopped before MIG was on"))?;
    validate_board(&board)
        .map_err(|reason| invalid(&format!("describes an impossible board: {reason}")))?;
    Ok(board)
}

fn validate_board(board: &Board) -> Result<(), String> {
    if !(1..=MAX_PLACEMENT_UNITS).contains(&board.placement_units)
        || board.total_mib > MAX_MEMORY_MIB
    {
        return Err("its placement_units or total_mib is out of range".into());
    }
    if board.profile(0).is_none() {
        return Err("no profile has the id 0 of the whole GPU".into());
    }
    validate_profiles(&board.profiles, board.placement_units)?;
    if let Some(profiles) = &board.profiles_while_off {
        // While MIG is off, an A30 lists placements that are beyond its own width.
        validate_profiles(profiles, MAX_PLACEMENT_UNITS)?;
    }
    Ok(())
}

fn validate_profiles(profiles: &[Profile], units: u32) -> Result<(), String> {
    let ids: BTreeSet<u32> = profiles.iter().map(|profile| profile.id).collect();
    let names: BTreeSet<&String> = profiles.iter().map(|profile| &profile.name).collect();
    let has_duplicates = ids.len() < profiles.len() || names.len() < profiles.len();
    if profiles.len() > MAX_PROFILES || has_duplicates {
        return Err(format!(
            "it has more than {MAX_PROFILES} profiles, or one of them twice"
        ));
    }
    if let Some(profile) = profiles
        .iter()
        .find(|profile| !is_plausible(profile, units))
    {
        return Err(format!(
            "the name or a figure of the profile \"{:.40}\" is out of range",
            profile.name
        ));
    }
    Ok(())
}

fn is_plausible(profile: &Profile, units: u32) -> bool {
    let has_plausible_numbers = [profile.sm, profile.enum_index, profile.id]
        .into_iter()
        .chain(profile.engines())
        .all(|number| number <= MAX_NUMBER);
    let has_plausible_memory = (0.0..=MAX_MEMORY_MIB as f64 / 1024.0).contains(&profile.memory_gib)
        && profile
            .reported_mib
            .values()
            .all(|&mib| mib <= MAX_MEMORY_MIB);
    let has_plausible_compute = profile.compute_profiles.values().all(|list| {
        list.len() <= MAX_PROFILES
            && list
                .iter()
                .all(|compute| is_plausible_compute(compute, profile))
    });
    Name::parse(&profile.name).is_ok()
        && (1..=MAX_SLICES).contains(&profile.compute_slices)
        && profile.max_instances <= MAX_SLICES
        && !profile.placements.starts.is_empty()
        && fits(&profile.placements, units)
        && has_plausible_numbers
        && has_plausible_memory
        && has_plausible_compute
}

fn is_plausible_compute(compute: &ComputeProfile, parent: &Profile) -> bool {
    (1..=parent.compute_slices).contains(&compute.slices)
        && compute.max_instances <= MAX_SLICES
        && fits(&compute.placements, MAX_SLICES)
}

/// Whether every placement lies within `units`.
fn fits(placements: &Placements, units: u32) -> bool {
    (1..=units).contains(&placements.size)
        && placements.starts.len() <= MAX_SLICES as usize
        && placements
            .starts
            .iter()
            .all(|&start| start <= units - placements.size)
}
