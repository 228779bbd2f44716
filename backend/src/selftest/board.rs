//! Describes the tested GPU as a board of the simulator, for the report.

use std::collections::BTreeMap;

use migdeck_shared::Profile;
use migdeck_sim::boards::{self as sim, Architecture, Placements, Product};

use crate::node::driver::{Card, ComputeKind, InstanceReading};

/// `card` must have been read with MIG on. Without `total_mib`, the largest profile's memory is
/// used.
pub(super) fn from_card(card: &Card, total_mib: Option<u64>) -> Option<sim::Board> {
    let board = card.board.as_ref()?;
    let identity = &card.identity;
    let architecture = [Architecture::Ampere, Architecture::Hopper]
        .into_iter()
        .find(|architecture| Some(architecture.nvml_number()) == identity.architecture);
    let largest_profile_mib = board
        .profiles
        .iter()
        .map(|profile| profile.memory_mib)
        .max();
    Some(sim::Board {
        key: "selftest".into(),
        architecture: architecture.unwrap_or(Architecture::Blackwell),
        products: vec![Product {
            name: identity.name.clone(),
            pci_device_id: format!("0x{:04X}", identity.pci_id >> 16),
        }],
        total_mib: total_mib.or(largest_profile_mib)?,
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

/// Adds what the driver tells only about an existing instance: its compute profiles and its memory.
pub(super) fn add_instance(board: &mut sim::Board, instance: &InstanceReading) {
    let Some(profile) = board
        .profiles
        .iter_mut()
        .find(|profile| profile.id == instance.profile_id)
    else {
        return;
    };
    let start = instance.start.into();
    profile.compute_profiles.insert(
        start,
        instance.compute_kinds.iter().map(compute_profile).collect(),
    );
    if let Some(memory) = instance.memory
        && memory.total_mib != profile.memory_mib()
    {
        profile.reported_mib.insert(start, memory.total_mib);
    }
}

fn compute_profile(kind: &ComputeKind) -> sim::ComputeProfile {
    sim::ComputeProfile {
        id: kind.id,
        slices: kind.profile.slices.into(),
        sm: kind.sms,
        max_instances: kind.profile.max_instances.into(),
        placements: placements(&kind.profile.starts, kind.profile.size),
    }
}

fn placements(starts: &[u8], size: u8) -> Placements {
    Placements {
        starts: starts.iter().map(|&start| start.into()).collect(),
        size: size.into(),
    }
}
