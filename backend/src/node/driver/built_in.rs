//! The profile tables of `assets/boards/boards.json`. They are used when there is no driver to ask,
//! or when its answer is known to be wrong.

use migdeck_shared::{Board, Engines, Gpu, GpuId, Mig, Mode, Profile};
use migdeck_sim::boards;

/// Some cards, such as the A30, list other profiles while MIG is off than they have once it is on.
/// For such a card, this returns the profiles that it will have.
pub(super) fn corrected_profiles(pci_id: u32) -> Option<Vec<Profile>> {
    let board = boards::all().iter().find(|board| {
        board
            .products
            .iter()
            .any(|product| product.pci_id() == pci_id)
    })?;
    let is_wrong_while_off = board.profiles_while_off.is_some();
    is_wrong_while_off.then(|| board.profiles.iter().map(profile).collect())
}

/// An empty GPU of a recorded board, with MIG on, for checks without hardware. Several products can
/// share a board. This picks the first for which `is_preferred` holds, or else the first of all.
pub fn recorded(
    key: &str,
    index: u32,
    is_preferred: impl Fn(&Gpu) -> bool,
) -> Result<Gpu, migdeck_sim::Error> {
    let board = boards::named(key)?;
    let gpus: Vec<Gpu> = board
        .products
        .iter()
        .map(|product| empty_gpu(board, product, index))
        .collect();
    let chosen = gpus.iter().find(|gpu| is_preferred(gpu)).or(gpus.first());
    Ok(chosen.cloned().unwrap_or_default())
}

fn empty_gpu(board: &boards::Board, product: &boards::Product, index: u32) -> Gpu {
    let has_mig = !board.profiles.is_empty();
    Gpu {
        id: GpuId {
            node: String::new(),
            uuid: index.to_string().into(),
            index,
            name: product.name.clone(),
        },
        pci_id: product.pci_id(),
        mig: has_mig.then_some(Mig::settled(Mode::On)),
        board: Board::from_profiles(board.profiles.iter().map(profile).collect()),
        ..Default::default()
    }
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
