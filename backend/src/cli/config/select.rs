//! Matching a config's entries to this node's GPUs. Where several select a GPU, the last wins.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::{Goal, Gpu, Mode, Problem, Target, names, planner, text};

use super::Source;
use super::entry::Entry;

/// A PCI id, and perhaps a subsystem id.
type Filter = (u32, Option<u32>);

pub fn requests(source: &mut Source, entries: &[Entry], gpus: &[Gpu]) -> Result<Vec<GpuRequest>, Problem> {
    let mut winners: Vec<Option<&Entry>> = vec![None; gpus.len()];
    let mut unmatched = Vec::new();
    for entry in entries {
        let filters: Vec<Filter> = entry
            .filters
            .iter()
            .map(|(written, line)| filter(written).ok_or_else(|| bad_filter(source, written, *line, gpus)))
            .collect::<Result<_, _>>()?;
        // A GPU that was lost before it could be identified may be one that a filter means.
        let passes = |gpu: &Gpu| {
            filters.is_empty()
                || gpu.pci_id == 0
                || filters
                    .iter()
                    .any(|&(id, subsystem)| id == gpu.pci_id && subsystem.is_none_or(|id| id == gpu.pci_subsystem_id))
        };
        if !gpus.iter().any(passes) {
            unmatched.push(entry.line);
            continue;
        }
        for index in entry.devices.iter().flatten().filter(|&&index| gpus.iter().all(|gpu| gpu.id.index != index)) {
            source.warn(entry.line, format_args!("there is no GPU {index} here"));
        }
        let is_listed = |gpu: &Gpu| entry.devices.as_ref().is_none_or(|listed| listed.contains(&gpu.id.index));
        for (winner, _) in winners.iter_mut().zip(gpus).filter(|(_, gpu)| is_listed(gpu) && passes(gpu)) {
            *winner = Some(entry);
        }
    }
    match &unmatched[..] {
        [] => {}
        [line] => source.warn(*line, "the device-filter selects no GPU here"),
        [line, more @ ..] => source.warn(
            *line,
            format_args!("the device-filter selects no GPU here, nor do {} more in this config", more.len()),
        ),
    }

    let mut requests = Vec::new();
    for (entry, gpu) in winners.into_iter().zip(gpus) {
        let Some(entry) = entry else { continue };
        let at = |line: u64, problem: Problem| problem.about(format_args!("{}, line {line}, {}", source.name, gpu.id));
        if gpu.mig.is_none() && gpu.problem.is_none() {
            if entry.enabled && entry.devices.is_some() {
                return Err(at(entry.line, planner::no_mig(gpu)));
            }
            continue;
        }
        for (board, (name, _, line)) in gpu
            .board
            .iter()
            .flat_map(|board| entry.counts.iter().filter(|(_, count, _)| *count > 0).map(move |count| (board, count)))
        {
            names::resolve(board, name).map_err(|problem| at(*line, problem))?;
        }
        let goal =
            Goal::Counts { counts: entry.counts.iter().map(|(name, count, _)| (name.clone(), *count)).collect() };
        requests.push(GpuRequest::new(
            &gpu.id,
            Target { mode: Some(if entry.enabled { Mode::On } else { Mode::Off }), goal: Some(goal) },
        ));
    }
    Ok(requests)
}

/// `0x20B010DE` is the device id, then the vendor id. A second such number, after a colon, is the subsystem's.
fn filter(written: &str) -> Option<Filter> {
    let number = |text: &str| match text.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        // YAML has read an unquoted one as a number already.
        None => text.trim().parse().ok(),
    };
    let (id, subsystem) = match written.split_once(':') {
        Some((id, subsystem)) => (number(id)?, Some(number(subsystem)?)),
        None => (number(written)?, None),
    };
    (id > 0xFFFF && id & 0xFFFF == 0x10DE).then_some((id, subsystem))
}

fn bad_filter(source: &Source, written: &str, line: u64, gpus: &[Gpu]) -> Problem {
    let mut here: Vec<String> =
        gpus.iter().map(|gpu| format!("\"0x{:08X}\" ({})", gpu.pci_id, gpu.id.model())).collect();
    here.sort();
    here.dedup();
    source.error(
        line,
        format_args!("{written} is not a device-filter"),
        format!("Give the device id, then the vendor id. This node has {}.", text::list(here, "and")),
    )
}
