//! The section `presets`. Instances are written as `2 x 1g.10gb`, or with positions as `3g.40gb@4`
//! and `4g.40gb@0 split 2c,2c`.

use std::collections::BTreeMap;

use migdeck_shared::preset::{DeviceFilter, Preset, PresetEntry};
use migdeck_shared::{Goal, Mode, Problem, Wanted, names};
use serde::{Deserialize, Serialize};

/// The split of an instance that has no compute instances.
const NO_SPLIT: &str = "none";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FileEntry {
    gpus: Option<Vec<u32>>,
    /// PCI ids, as in mig-parted's `device-filter`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    models: Vec<String>,
    /// True by default.
    mig: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    instances: Vec<String>,
}

pub(super) fn entries_of(preset: &Preset) -> Vec<FileEntry> {
    let write = |entry: &PresetEntry| FileEntry {
        gpus: entry.gpus.clone(),
        models: entry.filters.iter().map(ToString::to_string).collect(),
        mig: Some(entry.mode == Mode::On),
        instances: match &entry.goal {
            Goal::Layout { instances } => instances.iter().map(write_placed).collect(),
            _ => entry
                .counts()
                .iter()
                .map(|(name, count)| format!("{count} x {}", name.trim()))
                .collect(),
        },
    };
    preset.entries.iter().map(write).collect()
}

fn write_placed(wanted: &Wanted) -> String {
    let profile = wanted.profile.trim();
    let placed = format!("{profile}@{}", wanted.start);
    match wanted.split.as_deref() {
        None => placed,
        Some(&[slices]) if names::of_compute(profile, slices) == profile => placed,
        Some([]) => format!("{placed} split {NO_SPLIT}"),
        Some(sizes) => {
            let sizes: Vec<String> = sizes.iter().map(|slices| format!("{slices}c")).collect();
            format!("{placed} split {}", sizes.join(","))
        }
    }
}

pub(super) fn read(name: &str, entries: &[FileEntry]) -> Result<Preset, Problem> {
    Ok(Preset {
        name: name.to_owned(),
        entries: entries.iter().map(read_entry).collect::<Result<_, _>>()?,
        saved: None,
    })
}

fn read_entry(entry: &FileEntry) -> Result<PresetEntry, Problem> {
    let filters = entry.models.iter().map(|model| read_filter(model));
    Ok(PresetEntry {
        gpus: entry.gpus.clone(),
        filters: filters.collect::<Result<_, _>>()?,
        mode: match entry.mig {
            Some(false) => Mode::Off,
            _ => Mode::On,
        },
        goal: read_goal(&entry.instances)?,
    })
}

fn read_filter(written: &str) -> Result<DeviceFilter, Problem> {
    let read_id = |id: &str| {
        let id = id.trim().to_ascii_lowercase();
        u32::from_str_radix(id.trim_start_matches("0x"), 16).map_err(|_| {
            Problem::bad_request(
                format!("The model \"{written:.100}\" is not a PCI id."),
                "Write it like 0x233010DE, as in a mig-parted device-filter.",
            )
        })
    };
    let mut ids = written.splitn(2, ':');
    Ok(DeviceFilter {
        id: read_id(ids.next().unwrap_or_default())?,
        subsystem_id: ids.next().map(read_id).transpose()?,
    })
}

fn read_goal(instances: &[String]) -> Result<Goal, Problem> {
    if instances.iter().any(|written| written.contains('@')) {
        let placed = instances.iter().map(|written| read_placed(written));
        return Ok(Goal::Layout {
            instances: placed.collect::<Result<_, _>>()?,
        });
    }
    let mut counts: BTreeMap<String, u32> = BTreeMap::new();
    for written in instances {
        let (count, name) = read_counted(written).ok_or_else(|| not_an_instance(written))?;
        let total = counts.entry(name.to_owned()).or_default();
        *total = total.saturating_add(count);
    }
    Ok(Goal::Counts { counts })
}

fn read_counted(written: &str) -> Option<(u32, &str)> {
    // A profile's name may have an x too, as in 1g.24gb+gfx.
    if let Some((count, name)) = written.split_once(['x', '×'])
        && let Ok(count) = count.trim().parse()
    {
        return Some((count, name.trim()));
    }
    let name = written.trim();
    (!name.contains(' ')).then_some((1, name))
}

fn read_placed(written: &str) -> Result<Wanted, Problem> {
    let (placed, split) = match written.split_once(" split ") {
        Some((placed, NO_SPLIT)) => (placed, Some(Vec::new())),
        Some((placed, sizes)) => (placed, Some(names::parse_split(sizes)?)),
        None => (written, None),
    };
    let (profile, start) = placed.split_once('@').ok_or_else(|| {
        Problem::bad_request(
            format!("\"{written:.100}\" has no position, but other instances of its entry have."),
            "Give a position to all of them, or to none.",
        )
    })?;
    Ok(Wanted {
        profile: profile.trim().to_owned(),
        start: start.trim().parse().map_err(|_| not_an_instance(written))?,
        split,
    })
}

fn not_an_instance(written: &str) -> Problem {
    Problem::bad_request(
        format!("\"{written:.100}\" is not an instance."),
        "Write it like \"2 x 1g.10gb\", \"3g.40gb@4\" or \"4g.40gb@0 split 2c,2c\".",
    )
}
