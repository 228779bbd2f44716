//! The compute profiles that an instance offers, following the rules of `kernel_mig_manager.c` in
//! NVIDIA's kernel modules.

use serde::{Deserialize, Serialize};

use crate::boards::{Architecture, Board, Placements, Profile};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComputeProfile {
    /// The profile's id, which is also its index in NVML's list.
    pub id: u32,
    pub slices: u32,
    pub sm: u32,
    pub max_instances: u32,
    /// In slots, counted from the start of the instance.
    pub placements: Placements,
}

/// The id and the slice count of each ordinary compute profile.
const ORDINARY_PROFILES: [(u32, u32); 5] = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 7)];
/// The id of a second 1c profile, which has as many SMs as a 1g with double memory.
const LARGER_1C_ID: u32 = 7;
const LARGER_1C_SLOTS: u32 = 2;

impl Board {
    /// The compute profiles of an instance. With `shifted`, a 2c can't use the first slot of a 3g,
    /// as may happen with some firmware.
    pub fn compute_profiles(&self, parent: &Profile, shifted: bool) -> Vec<ComputeProfile> {
        let parent_slices = parent.compute_slices;
        let sm_per_slice = self.sm_per_slice();
        let is_double_memory_1g = parent_slices == 1 && parent.sm > sm_per_slice;
        let mut profiles = Vec::new();
        for (id, slices) in ORDINARY_PROFILES {
            // No 4g offers a 3c.
            if slices > parent_slices || (slices, parent_slices) == (3, 4) {
                continue;
            }
            let mut placements = self.compute_placements(slices, parent_slices);
            if shifted && parent_slices == 3 && slices < parent_slices {
                self.shift(&mut placements);
            }
            let has_all_sms = slices == parent_slices && !is_double_memory_1g;
            profiles.push(ComputeProfile {
                id,
                slices,
                sm: if has_all_sms {
                    parent.sm
                } else {
                    sm_per_slice * slices
                },
                max_instances: parent_slices / slices,
                placements,
            });
        }
        if let Some(sm) = self.larger_1c_sm()
            && sm <= parent.sm
        {
            let count = (parent_slices / LARGER_1C_SLOTS).max(1);
            let starts = (0..count)
                .map(|position| position * LARGER_1C_SLOTS)
                .collect();
            profiles.push(ComputeProfile {
                id: LARGER_1C_ID,
                slices: 1,
                sm,
                max_instances: count,
                placements: Placements {
                    starts,
                    size: LARGER_1C_SLOTS,
                },
            });
        }
        profiles
    }

    /// Blackwell always aligns a compute instance to its size. Earlier boards do if they have the
    /// larger 1c.
    fn aligns_compute_instances(&self) -> bool {
        self.architecture == Architecture::Blackwell || self.larger_1c_sm().is_some()
    }

    fn compute_placements(&self, slices: u32, parent_slices: u32) -> Placements {
        let last_start = parent_slices - slices;
        if !self.aligns_compute_instances() {
            return Placements {
                starts: (0..=last_start).collect(),
                size: slices,
            };
        }
        let size = slices.next_power_of_two();
        Placements {
            starts: (0..=last_start).step_by(size as usize).collect(),
            size,
        }
    }

    /// Changes the placements inside a 3g for the `shifted_compute` quirk.
    fn shift(&self, placements: &mut Placements) {
        let is_2c = placements.size == 2;
        placements.starts = match (self.aligns_compute_instances(), is_2c) {
            (true, true) => vec![2],
            (true, false) => vec![1, 2, 3],
            (false, true) => vec![1],
            (false, false) => vec![0, 1, 2],
        };
    }

    fn sm_per_slice(&self) -> u32 {
        self.profiles
            .iter()
            .map(|profile| profile.sm)
            .min()
            .unwrap_or(0)
    }

    /// The SMs of the larger 1c, if the board has one.
    fn larger_1c_sm(&self) -> Option<u32> {
        let one_slice_profiles = self
            .profiles
            .iter()
            .filter(|profile| profile.compute_slices == 1);
        one_slice_profiles
            .map(|profile| profile.sm)
            .find(|&sm| sm > self.sm_per_slice())
    }
}
