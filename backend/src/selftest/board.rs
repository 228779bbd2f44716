//! The tested card as a board of the simulator: writing it into a report, and loading it from one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use migdeck_shared::names::Name;
use migdeck_shared::{Problem, Profile};
use migdeck_sim::boards::{self as sim, Architecture, Placements, Product};
use serde::Deserialize;

use super::report::FORMAT;
use crate::input;
use crate::node::driver::{Card, ComputeKind, InstanceReading};

/// Limits for a report that is loaded. Each is beyond any real card, and keeps the planner's search small.
const MAX_PROFILES: usize = 32;
const MAX_UNITS: u32 = 32;
const MAX_SLICES: u32 = 8;
const MAX_COUNT: u32 = 4096;
const MAX_MEMORY_MIB: u64 = 1 << 24;

/// The card with the table that it has now, with MIG on.
pub(super) fn describe(card: &Card, total_mib: Option<u64>) -> Option<sim::Board> {
    let board = card.board.as_ref()?;
    let identity = &card.identity;
    let known = [Architecture::Ampere, Architecture::Hopper];
    let architecture = known
        .into_iter()
        .find(|known| Some(known.nvml_number()) == identity.architecture);
    Some(sim::Board {
        key: "selftest".into(),
        architecture: architecture.unwrap_or(Architecture::Blackwell),
        products: vec![Product {
            name: identity.name.clone(),
            pci_device_id: format!("0x{:04X}", identity.pci_id >> 16),
        }],
        total_mib: total_mib.or(board
            .profiles
            .iter()
            .map(|profile| profile.memory_mib)
            .max())?,
        placement_units: board.width.into(),
        profiles: board.profiles.iter().map(profile).collect(),
        profiles_while_off: None,
    })
}

pub(super) fn profile(profile: &Profile) -> sim::Profile {
    sim::Profile {
        name: profile.name.clone(),
        id: profile.id,
        enum_index: profile.index,
        compute_slices: profile.compute_slices.into(),
        max_instances: profile.max_instances.into(),
        memory_gib: profile.memory_mib as f64 / 1024.0,
        sm: profile.sms,
        ce: profile.engines.copy,
        dec: profile.engines.decode,
        enc: profile.engines.encode,
        jpeg: profile.engines.jpeg,
        ofa: profile.engines.optical_flow,
        placements: placements(&profile.starts, profile.size),
        reported_mib: BTreeMap::new(),
        compute_profiles: BTreeMap::new(),
    }
}

/// Adds what only an existing instance can tell.
pub(super) fn add_instance(board: &mut sim::Board, instance: &InstanceReading) {
    let Some(profile) = board
        .profiles
        .iter_mut()
        .find(|profile| profile.id == instance.profile_id)
    else {
        return;
    };
    let compute_profile = |kind: &ComputeKind| sim::ComputeProfile {
        id: kind.id,
        slices: kind.profile.slices.into(),
        sm: kind.sms,
        max_instances: kind.profile.max_instances.into(),
        placements: placements(&kind.profile.starts, kind.profile.size),
    };
    let start = instance.start.into();
    profile.compute_profiles.insert(
        start,
        instance.compute_kinds.iter().map(compute_profile).collect(),
    );
    if let Some(memory) = instance
        .memory
        .filter(|memory| memory.total_mib != profile.memory_mib())
    {
        profile.reported_mib.insert(start, memory.total_mib);
    }
}

fn placements(starts: &[u8], size: u8) -> Placements {
    Placements {
        starts: starts.iter().map(|&start| start.into()).collect(),
        size: size.into(),
    }
}

/// Whether a file is the report of some self-test.
pub fn is_report(path: &Path) -> bool {
    let saved = input::read_text(path)
        .ok()
        .and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
    saved.is_some_and(|saved| saved["format"] == FORMAT)
}

/// The board in a self-test's report.
pub fn load(path: &Path) -> Result<sim::Board, Problem> {
    #[derive(Deserialize)]
    struct Saved {
        format: String,
        board: Option<sim::Board>,
    }
    let wrong = |what: &str| {
        let remedy = "Give a file that `migdeck selftest --report FILE` has written, unchanged.";
        Problem::bad_request(format!("{} {what}.", input::name(path)), remedy)
    };
    let saved: Saved = serde_json::from_str(&input::read_text(path)?)
        .map_err(|cause| wrong(&format!("is not the report of a self-test: {cause}")))?;
    if saved.format != FORMAT {
        return Err(wrong(&format!(
            "has the format \"{:.40}\", and this migdeck reads \"{FORMAT}\"",
            saved.format
        )));
    }
    let board = saved
        .board
        .ok_or_else(|| wrong("has no board, because the self-test stopped before MIG was on"))?;
    match flaw(&board) {
        Some(flaw) => Err(wrong(&format!(
            "has a board that no card could have: {flaw}"
        ))),
        None => Ok(board),
    }
}

fn flaw(board: &sim::Board) -> Option<String> {
    if !(1..=MAX_UNITS).contains(&board.placement_units) || board.total_mib > MAX_MEMORY_MIB {
        return Some("its placement_units or total_mib is out of range".into());
    }
    if board.profile(0).is_none() {
        return Some("no profile has the id 0 of the whole GPU".into());
    }
    for table in [Some(&board.profiles), board.profiles_while_off.as_ref()]
        .into_iter()
        .flatten()
    {
        let ids: BTreeSet<u32> = table.iter().map(|profile| profile.id).collect();
        let names: BTreeSet<&str> = table.iter().map(|profile| profile.name.as_str()).collect();
        if table.len() > MAX_PROFILES || ids.len() < table.len() || names.len() < table.len() {
            return Some(format!(
                "it has more than {MAX_PROFILES} profiles, or one of them twice"
            ));
        }
        // An A30's table with MIG off is wider than the card.
        let units = if *table == board.profiles {
            board.placement_units
        } else {
            MAX_UNITS
        };
        if let Some(profile) = table.iter().find(|profile| !is_plausible(profile, units)) {
            return Some(format!(
                "the name or a figure of the profile \"{:.40}\" is out of range",
                profile.name
            ));
        }
    }
    None
}

fn is_plausible(profile: &sim::Profile, units: u32) -> bool {
    let is_plausible_compute = |compute: &sim::ComputeProfile| {
        (1..=profile.compute_slices).contains(&compute.slices)
            && compute.max_instances <= MAX_SLICES
            && fits(&compute.placements, MAX_SLICES)
    };
    let counts = [profile.sm, profile.enum_index, profile.id]
        .into_iter()
        .chain(profile.engines());
    let mut compute_lists = profile.compute_profiles.values();
    Name::parse(&profile.name).is_ok()
        && (1..=MAX_SLICES).contains(&profile.compute_slices)
        && profile.max_instances <= MAX_SLICES
        && counts.max() <= Some(MAX_COUNT)
        && (0.0..=MAX_MEMORY_MIB as f64 / 1024.0).contains(&profile.memory_gib)
        && profile
            .reported_mib
            .values()
            .all(|&mib| mib <= MAX_MEMORY_MIB)
        && !profile.placements.starts.is_empty()
        && fits(&profile.placements, units)
        && compute_lists
            .all(|list| list.len() <= MAX_PROFILES && list.iter().all(is_plausible_compute))
}

fn fits(placements: &Placements, units: u32) -> bool {
    (1..=units).contains(&placements.size)
        && placements.starts.len() <= MAX_SLICES as usize
        && placements
            .starts
            .iter()
            .all(|&start| start <= units - placements.size)
}
