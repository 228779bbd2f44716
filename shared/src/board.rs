//! What one GPU offers: its profiles, their placements and its engine totals.

use crate::short;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// Counts of the engines that instances take for themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Engines {
    pub copy: u32,
    pub decode: u32,
    pub encode: u32,
    pub jpeg: u32,
    pub optical_flow: u32,
}

impl Engines {
    /// Each count, with the name that messages use for it.
    pub fn named(self) -> [(&'static str, u32); 5] {
        [
            ("copy", self.copy),
            ("decode", self.decode),
            ("encode", self.encode),
            ("JPEG", self.jpeg),
            ("optical-flow", self.optical_flow),
        ]
    }

    pub fn fits_in(self, total: Self) -> bool {
        self.max(total) == total
    }

    /// The larger of each count.
    pub fn max(self, other: Self) -> Self {
        self.zip(other, u32::max)
    }

    fn zip(self, other: Self, join: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            copy: join(self.copy, other.copy),
            decode: join(self.decode, other.decode),
            encode: join(self.encode, other.encode),
            jpeg: join(self.jpeg, other.jpeg),
            optical_flow: join(self.optical_flow, other.optical_flow),
        }
    }
}

impl Add for Engines {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u32::saturating_add)
    }
}

/// A kind of instance, as the driver describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Profile {
    /// The driver's name without its `MIG ` prefix, such as `3g.40gb`.
    pub name: String,
    /// The id that `nvidia-smi mig -lgip` prints.
    pub id: u32,
    /// The position in NVML's list of profiles.
    pub index: u32,
    pub compute_slices: u8,
    pub max_instances: u8,
    pub memory_mib: u64,
    pub sms: u32,
    pub engines: Engines,
    /// How many placement units an instance covers.
    pub size: u8,
    /// Every legal start, free or not, in placement units.
    pub starts: Vec<u8>,
}

impl Profile {
    /// Whether it is no variant, such as `+me`.
    pub fn is_plain(&self) -> bool {
        !self.name.contains(['+', '-'])
    }

    /// The placement units that an instance at `start` covers, one bit each.
    pub fn mask(&self, start: u8) -> u64 {
        span_mask(start, self.size)
    }

    /// The compute profiles to assume for an instance that doesn't exist yet, and so can't be asked.
    pub fn assumed_compute_profiles(&self) -> Vec<ComputeProfile> {
        let whole = self.compute_slices;
        (1..=whole)
            .filter_map(|slices| {
                let starts: Vec<u8> = match (slices, whole) {
                    _ if slices == whole => vec![0],
                    (1, _) => (0..whole).collect(),
                    (2, _) => (0..whole - 1).step_by(2).collect(),
                    (3, 7..) => vec![0, 4],
                    (4, _) => vec![0],
                    _ => return None,
                };
                Some(ComputeProfile { slices, max_instances: starts.len() as u8, size: slices, starts })
            })
            .collect()
    }
}

/// A size of compute instance that an instance offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ComputeProfile {
    pub slices: u8,
    pub max_instances: u8,
    pub size: u8,
    pub starts: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Board {
    /// From the smallest to the largest.
    pub profiles: Vec<Profile>,
    /// The width of the grid in placement units.
    pub width: u8,
    /// How many placement units make one memory slice: 1 on most boards, 3 on an RTX PRO 6000.
    pub units_per_slice: u8,
    pub compute_slices: u8,
    pub engines: Engines,
    /// Drivers before 510 refuse a 4g beside a 3g.
    pub forbids_4g_with_3g: bool,
}

impl Board {
    /// Derives the totals from the profiles. There is no board without a profile.
    pub fn new(mut profiles: Vec<Profile>, driver_version: &str) -> Option<Self> {
        profiles.retain(|profile| profile.size > 0 && !profile.starts.is_empty());
        profiles.iter_mut().for_each(|profile| short::sort(&mut profile.starts));
        short::sort_by_key(&mut profiles, |profile| (profile.compute_slices, profile.size, profile.index));
        let width = profiles.iter().flat_map(|p| p.starts.iter().map(|start| start.saturating_add(p.size))).max()?;
        let edges = profiles.iter().flat_map(|p| p.starts.iter().chain([&p.size]));
        let major = driver_version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        Some(Self {
            width,
            units_per_slice: edges.fold(0, |unit, &edge| gcd(unit, edge)),
            compute_slices: profiles.last()?.compute_slices,
            engines: profiles.iter().fold(Engines::default(), |most, profile| most.max(profile.engines)),
            forbids_4g_with_3g: major.is_some_and(|major| major < 510),
            profiles,
        })
    }

    pub fn profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    pub fn memory_slices(&self) -> u8 {
        self.slice_of(self.width)
    }

    /// The memory slice in which a placement unit lies.
    pub fn slice_of(&self, unit: u8) -> u8 {
        unit / self.units_per_slice.max(1)
    }

    /// The profile with the least memory that still has `mib`, a plain one before its variants.
    pub fn smallest_with_memory(&self, mib: u64) -> Option<&Profile> {
        self.profiles.iter().filter(|profile| profile.memory_mib >= mib).min_by_key(|profile| profile.memory_mib)
    }
}

pub(crate) fn span_mask(start: u8, size: u8) -> u64 {
    let ones = 1u64.checked_shl(size.into()).map_or(u64::MAX, |bit| bit - 1);
    ones.checked_shl(start.into()).unwrap_or(0)
}

fn gcd(a: u8, b: u8) -> u8 {
    if b == 0 { a } else { gcd(b, a % b) }
}
