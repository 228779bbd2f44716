//! Presets: named goals for a node's GPUs. A preset is what a mig-parted config is, and may also fix positions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Board, Goal, Gpu, GpuPlan, Mode, Problem, Profile, Shape, Target, names, planner, text,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Preset {
    pub name: String,
    /// Where several select a GPU, the last wins.
    pub entries: Vec<PresetEntry>,
    /// Absent for one that is generated from the node's boards.
    pub saved: Option<Saved>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Saved {
    pub by: String,
    pub at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct PresetEntry {
    /// Indices. Left out, it is for all.
    #[serde(default)]
    pub gpus: Option<Vec<u32>>,
    /// A GPU must match one of them, if there are any.
    #[serde(default)]
    pub filters: Vec<DeviceFilter>,
    pub mode: Mode,
    /// Counts, or an exact layout.
    pub goal: Goal,
}

/// PCI ids, with the device in the upper half and the vendor in the lower.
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
        self.subsystem_id
            .map_or(Ok(()), |id| write!(f, ":0x{id:08X}"))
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

    /// A shape with its positions, for every GPU of the same model.
    pub fn like(gpu: &Gpu, shape: &Shape) -> Self {
        let mode = shape.mig.map_or(Mode::Off, |mig| mig.current);
        Self {
            gpus: None,
            filters: vec![DeviceFilter::of(gpu)],
            mode,
            goal: Goal::exactly(&shape.layout),
        }
    }

    /// The same, with the positions left open.
    pub fn counted(&self) -> Self {
        Self {
            goal: Goal::Counts {
                counts: self.counts(),
            },
            ..self.clone()
        }
    }

    /// Compute instances by name, as mig-parted counts them.
    pub fn counts(&self) -> BTreeMap<String, u32> {
        let names: Vec<String> = match &self.goal {
            Goal::Counts { counts } => return counts.clone(),
            Goal::Request { profile, .. } => vec![profile.clone()],
            Goal::Layout { instances } => {
                let each = instances.iter().flat_map(|wanted| match &wanted.split {
                    None => vec![wanted.profile.clone()],
                    Some(sizes) => sizes
                        .iter()
                        .map(|&slices| names::of_compute(&wanted.profile, slices))
                        .collect(),
                });
                each.collect()
            }
        };
        let mut counts = BTreeMap::new();
        names
            .into_iter()
            .for_each(|name| *counts.entry(name).or_default() += 1);
        counts
    }

    /// A GPU that was lost before it could be identified may be one that a filter means.
    pub fn passes(&self, gpu: &Gpu) -> bool {
        let matches = |filter: &DeviceFilter| {
            filter.id == gpu.pci_id
                && filter
                    .subsystem_id
                    .is_none_or(|id| id == gpu.pci_subsystem_id)
        };
        self.filters.is_empty() || gpu.pci_id == 0 || self.filters.iter().any(matches)
    }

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

    /// Where its positions can't be had, the same instances elsewhere will do.
    pub fn plan(&self, gpu: &Gpu) -> Result<GpuPlan, Problem> {
        planner::plan(gpu, &self.target()).or_else(|refusal| {
            let mut plan =
                planner::plan(gpu, &self.counted().target()).map_err(|_| refusal.clone())?;
            plan.warnings.push(format!(
                "The positions differ from those asked for. {}",
                refusal.message
            ));
            Ok(plan)
        })
    }
}

/// "2 × 1g.10gb and 3g.40gb".
impl fmt::Display for PresetEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.counts().into_iter().filter(|(_, count)| *count > 0);
        let listed = text::list(
            counts.map(|(name, count)| {
                if count == 1 {
                    name
                } else {
                    format!("{count} × {name}")
                }
            }),
            "and",
        );
        match (self.mode, listed.is_empty()) {
            (Mode::Off, _) => f.write_str("MIG off"),
            (Mode::On, true) => f.write_str("MIG on, no instances"),
            (Mode::On, false) => f.write_str(&listed),
        }
    }
}

pub fn entry_for<'a>(entries: &'a [PresetEntry], gpu: &Gpu) -> Option<&'a PresetEntry> {
    entries.iter().rfind(|entry| entry.selects(gpu))
}

/// Joins the GPUs of a whole node that want the same. Indices and filters are left out where they say nothing.
pub fn merged<'a>(node: impl IntoIterator<Item = (&'a Gpu, PresetEntry)>) -> Vec<PresetEntry> {
    let mut groups: Vec<(PresetEntry, Vec<&Gpu>)> = Vec::new();
    for (gpu, entry) in node {
        match groups
            .iter_mut()
            .find(|(other, _)| other.target() == entry.target())
        {
            Some((_, members)) => members.push(gpu),
            None => groups.push((entry, vec![gpu])),
        }
    }
    let all = || groups.iter().flat_map(|(_, members)| members);
    let needs_filters =
        groups.len() > 1 && all().any(|gpu| all().any(|other| other.pci_id != gpu.pci_id));
    let entry = |(entry, members): &(PresetEntry, Vec<&Gpu>)| {
        let filters: BTreeSet<DeviceFilter> =
            members.iter().map(|gpu| DeviceFilter::of(gpu)).collect();
        let has_them_all = all()
            .filter(|gpu| filters.contains(&DeviceFilter::of(gpu)))
            .count()
            == members.len();
        PresetEntry {
            gpus: (!has_them_all).then(|| members.iter().map(|gpu| gpu.id.index).collect()),
            filters: filters.into_iter().filter(|_| needs_filters).collect(),
            ..entry.clone()
        }
    };
    groups.iter().map(entry).collect()
}

/// `all-disabled`, `all-enabled`, `all-balanced`, and an `all-PROFILE` for each profile of the node's boards.
pub fn generated(gpus: &[Gpu]) -> Vec<Preset> {
    let boards: BTreeMap<DeviceFilter, &Board> = gpus
        .iter()
        .filter_map(|gpu| Some((DeviceFilter::of(gpu), gpu.board.as_ref()?)))
        .collect();
    let mut presets = Vec::from(
        [("all-disabled", Mode::Off), ("all-enabled", Mode::On)].map(|(name, mode)| Preset {
            name: name.into(),
            entries: vec![PresetEntry::for_all(mode, BTreeMap::new())],
            saved: None,
        }),
    );
    let mixes = boards
        .iter()
        .filter_map(|(filter, board)| Some(("all-balanced".to_owned(), filter, balanced(board)?)));
    let uniform = boards.iter().flat_map(|(filter, board)| {
        let all = move |profile: &Profile| {
            (
                format!("all-{}", profile.name.replace('+', ".")),
                filter,
                [(profile.name.clone(), profile.max_instances.into())].into(),
            )
        };
        board.profiles.iter().map(all)
    });
    for (name, filter, counts) in mixes.chain(uniform) {
        let position = presets
            .iter()
            .position(|preset| preset.name == name)
            .unwrap_or_else(|| {
                presets.push(Preset {
                    name,
                    entries: Vec::new(),
                    saved: None,
                });
                presets.len() - 1
            });
        let (entries, new) = (
            &mut presets[position].entries,
            PresetEntry::for_all(Mode::On, counts),
        );
        match entries.iter_mut().find(|entry| entry.goal == new.goal) {
            Some(entry) => entry.filters.push(*filter),
            None => entries.push(PresetEntry {
                filters: Vec::from_iter((boards.len() > 1).then_some(*filter)),
                ..new
            }),
        }
    }
    presets
}

fn balanced(board: &Board) -> Option<BTreeMap<String, u32>> {
    let mix: &[(u8, u32)] = match board.compute_slices {
        7 => &[(1, 2), (2, 1), (3, 1)],
        4 => &[(1, 2), (2, 1)],
        _ => return None,
    };
    let smallest = |slices: u8| {
        board
            .profiles
            .iter()
            .find(|profile| profile.compute_slices == slices && profile.is_plain())
    };
    mix.iter()
        .map(|&(slices, count)| Some((smallest(slices)?.name.clone(), count)))
        .collect()
}
