//! Matching a config's entries to this node's GPUs. Where several select a GPU, the last wins.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset::{DeviceFilter, PresetEntry};
use migdeck_shared::{Goal, Gpu, Mode, Problem, Target, names, planner, text};

use super::entry::Entry;
use super::source::Source;

/// How much of a file counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Modes,
    Everything,
}

impl Scope {
    pub fn of(self, target: Target) -> Target {
        Target {
            goal: target.goal.filter(|_| self == Self::Everything),
            ..target
        }
    }
}

pub fn entries(
    source: &Source,
    written: &[Entry],
    gpus: &[Gpu],
) -> Result<Vec<PresetEntry>, Problem> {
    let read = |entry: &Entry| {
        let filters = entry.filters.iter().map(|(written, line)| {
            filter(written).ok_or_else(|| bad_filter(source, written, *line, gpus))
        });
        Ok(PresetEntry {
            gpus: entry.devices.clone(),
            filters: filters.collect::<Result<_, _>>()?,
            mode: if entry.enabled { Mode::On } else { Mode::Off },
            goal: Goal::Counts {
                counts: entry
                    .counts
                    .iter()
                    .map(|(name, count, _)| (name.clone(), *count))
                    .collect(),
            },
        })
    };
    written.iter().map(read).collect()
}

pub fn requests(
    source: &mut Source,
    written: &[Entry],
    gpus: &[Gpu],
    scope: Scope,
) -> Result<Vec<GpuRequest>, Problem> {
    let entries: Vec<_> = written
        .iter()
        .zip(entries(source, written, gpus)?)
        .collect();
    let (matched, unmatched): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|(_, entry)| gpus.iter().any(|gpu| entry.passes(gpu)));
    for (written, entry) in matched {
        for index in entry
            .gpus
            .iter()
            .flatten()
            .filter(|&&index| gpus.iter().all(|gpu| gpu.id.index != index))
        {
            source.warn(written.line, format_args!("there is no GPU {index} here"));
        }
    }
    if let [(first, _), more @ ..] = &unmatched[..] {
        let more = if more.is_empty() {
            String::new()
        } else {
            format!(", nor do {} more in this config", more.len())
        };
        source.warn(
            first.line,
            format_args!("the device-filter selects no GPU here{more}"),
        );
    }

    let mut requests = Vec::new();
    for gpu in gpus {
        let Some((written, entry)) = entries.iter().rfind(|(_, entry)| entry.selects(gpu)) else {
            continue;
        };
        let at = |line: u64, problem: Problem| {
            problem.about(format_args!("{}, line {line}, {}", source.name, gpu.id))
        };
        if gpu.mig.is_none() && gpu.problem.is_none() {
            if written.enabled && written.devices.is_some() {
                return Err(at(written.line, planner::no_mig(gpu)));
            }
            continue;
        }
        if let Some(board) = gpu.board.as_ref().filter(|_| scope == Scope::Everything) {
            for (name, _, line) in written.counts.iter().filter(|(_, count, _)| *count > 0) {
                names::resolve(board, name).map_err(|problem| at(*line, problem))?;
            }
        }
        requests.push(GpuRequest::new(&gpu.id, scope.of(entry.target())));
    }
    Ok(requests)
}

/// `0x20B010DE` is the device id, then the vendor id. A second such number, after a colon, is the subsystem's.
fn filter(written: &str) -> Option<DeviceFilter> {
    let number = |text: &str| match text.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        // YAML has read an unquoted one as a number already.
        None => text.trim().parse().ok(),
    };
    let (id, subsystem_id) = match written.split_once(':') {
        Some((id, subsystem)) => (number(id)?, Some(number(subsystem)?)),
        None => (number(written)?, None),
    };
    (id > 0xFFFF && id & 0xFFFF == 0x10DE).then_some(DeviceFilter { id, subsystem_id })
}

fn bad_filter(source: &Source, written: &str, line: u64, gpus: &[Gpu]) -> Problem {
    let mut here: Vec<String> = gpus
        .iter()
        .map(|gpu| format!("\"0x{:08X}\" ({})", gpu.pci_id, gpu.id.model()))
        .collect();
    here.sort();
    here.dedup();
    let example = if here.is_empty() {
        "An A100's is \"0x20B010DE\"".into()
    } else {
        format!("This node has {}", text::list(here, "and"))
    };
    source.error(
        line,
        format_args!("{written} is not a device-filter"),
        format!("Give the device id, then the vendor id. {example}."),
    )
}
