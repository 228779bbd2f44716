//! Matches a config's entries to this node's GPUs. If several select a GPU, the last one counts.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset::{DeviceFilter, PresetEntry};
use migdeck_shared::{Goal, Gpu, Mode, Problem, Target, names, planner, text};

use super::entry::{Entry, UnparsedFilter};
use super::source::Source;

const NVIDIA_VENDOR_ID: u32 = 0x10DE;

/// Which parts of a file are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Only the MIG modes.
    Modes,
    /// The modes and the instances.
    Everything,
}

impl Scope {
    /// The part of `target` that is in this scope.
    pub fn of(self, target: Target) -> Target {
        match self {
            Self::Modes => Target {
                goal: None,
                ..target
            },
            Self::Everything => target,
        }
    }
}

/// Converts a config's entries to those of a preset. `gpus` are only used in an error's remedy.
pub fn preset_entries(
    source: &Source,
    entries: &[Entry],
    gpus: &[Gpu],
) -> Result<Vec<PresetEntry>, Problem> {
    entries
        .iter()
        .map(|entry| preset_entry(source, entry, gpus))
        .collect()
}

fn preset_entry(source: &Source, entry: &Entry, gpus: &[Gpu]) -> Result<PresetEntry, Problem> {
    let mut filters = Vec::new();
    for filter in &entry.filters {
        filters.push(parse_filter(&filter.text).ok_or_else(|| bad_filter(source, filter, gpus))?);
    }
    let counts = entry
        .counts
        .iter()
        .map(|wanted| (wanted.profile.clone(), wanted.count))
        .collect();
    Ok(PresetEntry {
        gpus: entry.devices.clone(),
        filters,
        mode: if entry.mig_enabled {
            Mode::On
        } else {
            Mode::Off
        },
        goal: Goal::Counts { counts },
    })
}

/// A request for each GPU that an entry selects.
pub fn requests(
    source: &mut Source,
    entries: &[Entry],
    gpus: &[Gpu],
    scope: Scope,
) -> Result<Vec<GpuRequest>, Problem> {
    // A preset entry does the matching. The file's entry has the line numbers.
    let pairs: Vec<(&Entry, PresetEntry)> = entries
        .iter()
        .zip(preset_entries(source, entries, gpus)?)
        .collect();
    warn_of_missing_gpus(source, &pairs, gpus);

    let mut requests = Vec::new();
    for gpu in gpus {
        let Some((entry, preset)) = pairs.iter().rfind(|(_, preset)| preset.selects(gpu)) else {
            continue;
        };
        let at_line = |line: u64, problem: Problem| {
            problem.about(format_args!("{}, line {line}, {}", source.name, gpu.id))
        };
        // A GPU without MIG is skipped, unless the entry names it and wants MIG on.
        if gpu.mig.is_none() && gpu.problem.is_none() {
            if entry.mig_enabled && entry.devices.is_some() {
                return Err(at_line(entry.line, planner::no_mig(gpu)));
            }
            continue;
        }
        if scope == Scope::Everything
            && let Some(board) = &gpu.board
        {
            for wanted in entry.counts.iter().filter(|wanted| wanted.count > 0) {
                names::resolve(board, &wanted.profile)
                    .map_err(|problem| at_line(wanted.line, problem))?;
            }
        }
        requests.push(GpuRequest::new(&gpu.id, scope.of(preset.target())));
    }
    Ok(requests)
}

/// Warns of indices that this node lacks, and once of all filters that match none of its GPUs.
fn warn_of_missing_gpus(source: &mut Source, pairs: &[(&Entry, PresetEntry)], gpus: &[Gpu]) {
    let mut unmatched_lines = Vec::new();
    for (entry, preset) in pairs {
        if !gpus.iter().any(|gpu| preset.passes(gpu)) {
            unmatched_lines.push(entry.line);
            continue;
        }
        for &index in entry.devices.iter().flatten() {
            if !gpus.iter().any(|gpu| gpu.id.index == index) {
                source.warn(entry.line, format_args!("there is no GPU {index} here"));
            }
        }
    }
    if let Some((&line, others)) = unmatched_lines.split_first() {
        let mut warning = "the device-filter selects no GPU here".to_owned();
        if !others.is_empty() {
            warning += &format!(", nor do {} more in this config", others.len());
        }
        source.warn(line, warning);
    }
}

/// Parses `0x20B010DE`, which is the PCI device id followed by the vendor id. It may be followed by
/// a colon and the subsystem's id in the same form.
fn parse_filter(text: &str) -> Option<DeviceFilter> {
    let mut parts = text.splitn(2, ':');
    let id = parse_pci_id(parts.next()?)?;
    let subsystem_id = match parts.next() {
        Some(part) => Some(parse_pci_id(part)?),
        None => None,
    };
    let device_id = id >> 16;
    let vendor_id = id & 0xFFFF;
    (device_id != 0 && vendor_id == NVIDIA_VENDOR_ID).then_some(DeviceFilter { id, subsystem_id })
}

fn parse_pci_id(text: &str) -> Option<u32> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        // Without quotes, YAML reads the id as a number, and the tree has it in decimal.
        None => text.parse().ok(),
    }
}

fn bad_filter(source: &Source, filter: &UnparsedFilter, gpus: &[Gpu]) -> Problem {
    let mut local_ids: Vec<String> = gpus
        .iter()
        .map(|gpu| format!("\"0x{:08X}\" ({})", gpu.pci_id, gpu.id.model()))
        .collect();
    local_ids.sort();
    local_ids.dedup();
    let example = if local_ids.is_empty() {
        "An A100's is \"0x20B010DE\"".into()
    } else {
        format!("This node has {}", text::list(local_ids, "and"))
    };
    source.error(
        filter.line,
        format_args!("{} is not a device-filter", filter.text),
        format!("Give the device id, then the vendor id. {example}."),
    )
}
