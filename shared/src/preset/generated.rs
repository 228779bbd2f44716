//! The presets that every node has, derived from its boards.

use std::collections::BTreeMap;

use super::{DeviceFilter, Preset, PresetEntry};
use crate::{Board, Gpu, Mode};

/// `all-disabled`, `all-enabled`, `all-balanced`, and an `all-PROFILE` for each profile of the
/// node's boards.
pub fn generated(gpus: &[Gpu]) -> Vec<Preset> {
    let boards: BTreeMap<DeviceFilter, &Board> = gpus
        .iter()
        .filter_map(|gpu| Some((DeviceFilter::of(gpu), gpu.board.as_ref()?)))
        .collect();
    let entry_for_model = |filter: DeviceFilter, counts| {
        let mut entry = PresetEntry::for_all(Mode::On, counts);
        if boards.len() > 1 {
            entry.filters.push(filter);
        }
        entry
    };

    let mut presets = Vec::new();
    for (name, mode) in [("all-disabled", Mode::Off), ("all-enabled", Mode::On)] {
        add_entry(
            &mut presets,
            name,
            PresetEntry::for_all(mode, BTreeMap::new()),
        );
    }
    for (&filter, board) in &boards {
        if let Some(counts) = balanced_counts(board) {
            add_entry(
                &mut presets,
                "all-balanced",
                entry_for_model(filter, counts),
            );
        }
    }
    for (&filter, board) in &boards {
        for profile in &board.profiles {
            let name = format!("all-{}", profile.name.replace('+', "."));
            let counts = BTreeMap::from([(profile.name.clone(), profile.max_instances.into())]);
            add_entry(&mut presets, &name, entry_for_model(filter, counts));
        }
    }
    presets
}

/// Adds an entry to the named preset, which is created if necessary. Models with the same goal
/// share one entry.
fn add_entry(presets: &mut Vec<Preset>, name: &str, new: PresetEntry) {
    let Some(preset) = presets.iter_mut().find(|preset| preset.name == name) else {
        presets.push(Preset {
            name: name.into(),
            entries: vec![new],
            saved: None,
        });
        return;
    };
    match preset
        .entries
        .iter_mut()
        .find(|entry| entry.goal == new.goal)
    {
        Some(entry) => entry.filters.extend(new.filters),
        None => preset.entries.push(new),
    }
}

/// The mix of small and medium instances that `all-balanced` asks for.
fn balanced_counts(board: &Board) -> Option<BTreeMap<String, u32>> {
    let counts_by_slices: &[(u8, u32)] = match board.compute_slices {
        7 => &[(1, 2), (2, 1), (3, 1)],
        4 => &[(1, 2), (2, 1)],
        _ => return None,
    };
    let mut counts = BTreeMap::new();
    for &(slices, count) in counts_by_slices {
        let smallest = board
            .profiles
            .iter()
            .find(|profile| profile.compute_slices == slices && profile.is_plain())?;
        counts.insert(smallest.name.clone(), count);
    }
    Some(counts)
}
