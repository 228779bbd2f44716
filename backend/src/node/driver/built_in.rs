//! The profile tables of `assets/boards/boards.json`, for when no driver can be asked or its answer is wrong.

use migdeck_shared::{Board, Engines, Gpu, GpuId, Mig, Mode, Profile};
use migdeck_sim::boards;

/// The right table for a card whose driver lists another one while MIG is off, as an A30's does.
pub(super) fn table_for_mig_off(pci_id: u32) -> Option<Vec<Profile>> {
    let is_this_card = |board: &&boards::Board| {
        board
            .products
            .iter()
            .any(|product| product.pci_id() == pci_id)
    };
    let board = boards::all().iter().find(is_this_card)?;
    board
        .profiles_while_off
        .is_some()
        .then(|| board.profiles.iter().map(profile).collect())
}

/// A GPU of a recorded board, empty and with MIG on, for checks without hardware. Of the products that have this board
/// it is the first that `is_meant`.
pub fn recorded(
    key: &str,
    index: u32,
    is_meant: impl Fn(&Gpu) -> bool,
) -> Result<Gpu, migdeck_sim::Error> {
    let board = boards::named(key)?;
    let of = |product: &boards::Product| Gpu {
        id: GpuId {
            node: String::new(),
            uuid: index.to_string().into(),
            index,
            name: product.name.clone(),
        },
        pci_id: product.pci_id(),
        mig: (!board.profiles.is_empty()).then_some(Mig::settled(Mode::On)),
        board: Board::from_profiles(board.profiles.iter().map(profile).collect()),
        ..Default::default()
    };
    Ok(board
        .products
        .iter()
        .map(of)
        .min_by_key(|gpu| !is_meant(gpu))
        .unwrap_or_default())
}

pub(super) fn profile(recorded: &boards::Profile) -> Profile {
    Profile {
        name: recorded.name.clone(),
        id: recorded.id,
        index: recorded.enum_index,
        compute_slices: recorded.compute_slices as u8,
        max_instances: recorded.max_instances as u8,
        memory_mib: recorded.memory_mib(),
        sms: recorded.sm,
        engines: Engines {
            copy: recorded.ce,
            decode: recorded.dec,
            encode: recorded.enc,
            jpeg: recorded.jpeg,
            optical_flow: recorded.ofa,
        },
        size: recorded.placements.size as u8,
        starts: starts(&recorded.placements),
    }
}

pub(super) fn starts(placements: &boards::Placements) -> Vec<u8> {
    placements.starts.iter().map(|&start| start as u8).collect()
}
