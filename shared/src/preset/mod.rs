//! Presets: named goals for a node's GPUs. A preset is the same as a mig-parted config, except that
//! it can also give the positions of instances.

mod generated;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

pub use generated::generated;

use crate::limits::{MAX_DEVICE_FILTERS, MAX_PRESET_ENTRIES, MAX_PRESET_GPUS, check_length};
use crate::{Goal, Gpu, GpuPlan, Mode, Problem, Shape, Target, names, planner, text};

/// How many presets can be saved.
pub const MAX_PRESETS: usize = 500;

/// A named goal for the GPUs of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Preset {
    pub name: String,
    /// If several entries select a GPU, the last one applies.
    pub entries: Vec<PresetEntry>,
    /// Absent for a preset that is generated from the node's boards.
    pub saved: Option<Saved>,
}

/// Who saved a preset, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Saved {
    pub by: String,
    pub at_ms: u64,
}

/// The mode and the instances for some of a node's GPUs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PresetEntry {
    /// GPU indices, at most 64 (`MAX_PRESET_GPUS`). If this is left out, any index matches.
    #[serde(default)]
    pub gpus: Option<Vec<u32>>,
    /// A GPU must match one of these, unless there are none. At most 64 (`MAX_DEVICE_FILTERS`).
    #[serde(default)]
    pub filters: Vec<DeviceFilter>,
    pub mode: Mode,
    /// Counts, or an exact layout.
    pub goal: Goal,
}

/// Selects GPUs by PCI id. Each id has the device in its upper 16 bits and the vendor in its lower
/// 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct DeviceFilter {
    pub id: u32,
    #[serde(default)]
    pub subsystem_id: Option<u32>,
}

impl DeviceFilter {
    fn of(gpu: &Gpu) -> Self {
        Self {
            id: gpu.pci_id,
            subsystem_id: None,
        }
    }
}

impl fmt::Display for DeviceFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:08X}", self.id)?;
        if let Some(subsystem_id) = self.subsystem_id {
            write!(f, ":0x{subsystem_id:08X}")?;
        }
        Ok(())
    }
}

impl PresetEntry {
    fn for_all(mode: Mode, counts: BTreeMap<String, u32>) -> Self {
        Self {
            gpus: None,
            filters: Vec::new(),
            mode,
            goal: Goal::Counts { counts },
        }
    }

    /// An entry that gives `shape`, with its positions, to every GPU of the same model as `gpu`.
    pub fn like(gpu: &Gpu, shape: &Shape) -> Self {
        let mode = shape.mig.map_or(Mode::Off, |mig| mig.current);
        Self {
            gpus: None,
            filters: vec![DeviceFilter::of(gpu)],
            mode,
            goal: Goal::exactly(&shape.layout),
        }
    }

    /// The same entry with counts in place of positions.
    pub fn counted(&self) -> Self {
        Self {
            goal: Goal::Counts {
                counts: self.counts(),
            },
            ..self.clone()
        }
    }

    /// The number of compute instances with each name, which is how mig-parted counts.
    pub fn counts(&self) -> BTreeMap<String, u32> {
        match &self.goal {
            Goal::Counts { counts } => counts.clone(),
            Goal::Request { profile, .. } => BTreeMap::from([(profile.clone(), 1)]),
            Goal::Layout { instances } => {
                let mut counts = BTreeMap::new();
                for wanted in instances {
                    let Some(split) = &wanted.split else {
                        *counts.entry(wanted.profile.clone()).or_default() += 1;
                        continue;
                    };
                    for &slices in split {
                        *counts
                            .entry(names::of_compute(&wanted.profile, slices))
                            .or_default() += 1;
                    }
                }
                counts
            }
        }
    }

    /// Refuses an entry with an over-long list.
    pub fn check_limits(&self) -> Result<(), Problem> {
        if let Some(gpus) = &self.gpus {
            check_length("GPUs in a preset's entry", gpus.len(), MAX_PRESET_GPUS)?;
        }
        check_length(
            "filters in a preset's entry",
            self.filters.len(),
            MAX_DEVICE_FILTERS,
        )?;
        self.goal.check_limits()
    }

    /// Whether a GPU matches the filters. A GPU that was lost before its PCI id could be read
    /// matches, because it might be one that the filters mean.
    pub fn passes(&self, gpu: &Gpu) -> bool {
        let matches = |filter: &DeviceFilter| {
            filter.id == gpu.pci_id
                && filter
                    .subsystem_id
                    .is_none_or(|id| id == gpu.pci_subsystem_id)
        };
        self.filters.is_empty() || gpu.pci_id == 0 || self.filters.iter().any(matches)
    }

    /// Whether a GPU matches both the filters and the indices.
    pub fn selects(&self, gpu: &Gpu) -> bool {
        self.passes(gpu)
            && self
                .gpus
                .as_ref()
                .is_none_or(|listed| listed.contains(&gpu.id.index))
    }

    pub fn target(&self) -> Target {
        Target {
            mode: Some(self.mode),
            goal: Some(self.goal.clone()),
        }
    }

    /// Plans this entry for a GPU. If its positions are not available, the same instances are
    /// placed elsewhere, with a warning.
    pub fn plan(&self, gpu: &Gpu) -> Result<GpuPlan, Problem> {
        // Without this check, an over-long layout would get a second try in the form of counts.
        self.goal.check_limits()?;
        let refusal = match planner::plan(gpu, &self.target()) {
            Ok(plan) => return Ok(plan),
            Err(refusal) => refusal,
        };
        let Ok(mut plan) = planner::plan(gpu, &self.counted().target()) else {
            return Err(refusal);
        };
        plan.warnings.push(format!(
            "The positions differ from those in the chosen layout. {}",
            refusal.message
        ));
        Ok(plan)
    }
}

/// For example "2 × 1g.10gb and 3g.40gb".
impl fmt::Display for PresetEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = Vec::new();
        for (name, count) in self.counts() {
            match count {
                0 => {}
                1 => items.push(name),
                _ => items.push(format!("{count} × {name}")),
            }
        }
        match self.mode {
            Mode::Off => f.write_str("MIG off"),
            Mode::On if items.is_empty() => f.write_str("MIG on, no instances"),
            Mode::On => f.write_str(&text::list(items, "and")),
        }
    }
}

/// Refuses a preset that has too many entries, or an entry with an over-long list.
pub fn check_limits(entries: &[PresetEntry]) -> Result<(), Problem> {
    check_length("entries in a preset", entries.len(), MAX_PRESET_ENTRIES)?;
    entries.iter().try_for_each(PresetEntry::check_limits)
}

/// The saved presets, followed by the generated ones whose names are still free.
pub fn with_generated(mut saved: Vec<Preset>, gpus: &[Gpu]) -> Vec<Preset> {
    let mut generated = generated(gpus);
    generated.retain(|preset| saved.iter().all(|other| other.name != preset.name));
    saved.append(&mut generated);
    saved
}

/// The entry that applies to a GPU: the last one that selects it.
pub fn entry_for<'a>(entries: &'a [PresetEntry], gpu: &Gpu) -> Option<&'a PresetEntry> {
    entries.iter().rfind(|entry| entry.selects(gpu))
}

/// Turns one entry for each GPU of a node into one entry for each distinct target. Indices and
/// filters are left out where they are not needed to select the right GPUs.
pub fn merged<'a>(node: impl IntoIterator<Item = (&'a Gpu, PresetEntry)>) -> Vec<PresetEntry> {
    let mut all_gpus: Vec<&Gpu> = Vec::new();
    let mut groups: Vec<(PresetEntry, Vec<&Gpu>)> = Vec::new();
    for (gpu, entry) in node {
        all_gpus.push(gpu);
        match groups
            .iter_mut()
            .find(|(other, _)| other.target() == entry.target())
        {
            Some((_, members)) => members.push(gpu),
            None => groups.push((entry, vec![gpu])),
        }
    }
    let models: BTreeSet<u32> = all_gpus.iter().map(|gpu| gpu.pci_id).collect();
    let needs_filters = groups.len() > 1 && models.len() > 1;

    let mut entries = Vec::new();
    for (entry, members) in groups {
        let filters: BTreeSet<DeviceFilter> =
            members.iter().map(|gpu| DeviceFilter::of(gpu)).collect();
        let matching_gpus = all_gpus
            .iter()
            .filter(|gpu| filters.contains(&DeviceFilter::of(gpu)));
        let needs_indices = matching_gpus.count() != members.len();
        entries.push(PresetEntry {
            gpus: needs_indices.then(|| members.iter().map(|gpu| gpu.id.index).collect()),
            filters: if needs_filters {
                filters.into_iter().collect()
            } else {
                Vec::new()
            },
            ..entry
        });
    }
    entries
}
