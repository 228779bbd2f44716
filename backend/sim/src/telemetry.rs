//! Sensor readings. They follow the jobs' load, and vary a little over time.

use serde::{Deserialize, Serialize};

use crate::{Gpu, Instance, Job, JobKind, Machine};

/// The memory that an instance reports as used when nothing runs in it.
const IDLE_MIB: u64 = 13;

/// The share of its `load` that a job uses on average.
const MEAN_LOAD_SHARE: f64 = 0.88;

/// A GPU's energy counter, as it stood when the GPU's mean power last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnergyCounter {
    total_mj: u64,
    at_ms: u64,
    /// The mean power since then.
    power_mw: u32,
}

impl EnergyCounter {
    fn total_mj_at(self, now_ms: u64) -> u64 {
        self.total_mj + u64::from(self.power_mw) * now_ms.saturating_sub(self.at_ms) / 1000
    }
}

impl Machine {
    /// Lets each counter go on at its GPU's present power. Loading the driver starts it from zero.
    pub(crate) fn update_energy_counters(&mut self, before: Option<&Self>) {
        let is_same_driver = before.is_some_and(|before| before.driver_loads == self.driver_loads);
        let now_ms = crate::now_ms();
        for gpu in &mut self.gpus {
            if !is_same_driver {
                gpu.energy = EnergyCounter::default();
            }
            let power_mw = gpu.power_mw_with(Job::mean_load);
            if power_mw != gpu.energy.power_mw {
                gpu.energy = EnergyCounter {
                    total_mj: gpu.energy.total_mj_at(now_ms),
                    at_ms: now_ms,
                    power_mw,
                };
            }
        }
    }
}

impl Job {
    fn mean_load(&self) -> f64 {
        if self.kind == JobKind::Attached {
            return 0.0;
        }
        f64::from(self.load) * MEAN_LOAD_SHARE
    }

    fn load_now(&self) -> f64 {
        let seconds = (crate::now_ms() / 1000) as f64 + f64::from(self.pid);
        let variation = 0.08 * (seconds / 9.0).sin() + 0.04 * (seconds / 2.3).sin();
        self.mean_load() * (1.0 + variation / MEAN_LOAD_SHARE)
    }
}

impl Gpu {
    pub fn used_mib(&self) -> u64 {
        self.jobs.iter().map(|job| job.memory_mib).sum::<u64>()
            + IDLE_MIB * self.instances.len() as u64
    }

    pub fn used_mib_in(&self, instance: &Instance) -> u64 {
        IDLE_MIB
            + self
                .jobs_in(instance.id)
                .map(|job| job.memory_mib)
                .sum::<u64>()
    }

    pub fn utilisation_in(&self, instance: &Instance) -> f64 {
        self.utilisation_in_with(instance, Job::load_now)
    }

    fn utilisation_in_with(&self, instance: &Instance, load: fn(&Job) -> f64) -> f64 {
        (self.jobs_in(instance.id).map(load).sum::<f64>() / instance.compute.len().max(1) as f64)
            .clamp(0.0, 100.0)
    }

    /// The whole GPU's utilisation, in percent. The driver reports this only while MIG is off.
    pub fn utilisation(&self) -> f64 {
        self.utilisation_with(Job::load_now)
    }

    fn utilisation_with(&self, load: fn(&Job) -> f64) -> f64 {
        let total_slices = self
            .board()
            .profile(0)
            .map_or(1, |profile| profile.compute_slices);
        let in_instances = self.instances.iter().map(|instance| {
            self.utilisation_in_with(instance, load)
                * f64::from(self.profile_of(instance).compute_slices)
        });
        let on_whole_gpu = self.jobs.iter().filter(|job| job.on.is_none()).map(load);
        (in_instances.sum::<f64>() / f64::from(total_slices) + on_whole_gpu.sum::<f64>())
            .clamp(0.0, 100.0)
    }

    pub fn temperature_c(&self) -> u32 {
        33 + (self.utilisation() * 0.4) as u32
    }

    pub fn power_mw(&self) -> u32 {
        self.power_mw_with(Job::load_now)
    }

    /// The energy used since the driver was loaded.
    pub fn energy_mj(&self) -> u64 {
        self.energy.total_mj_at(crate::now_ms())
    }

    fn power_mw_with(&self, load: fn(&Job) -> f64) -> u32 {
        let limit_w = (self.board().total_mib as f64 / 140.0).min(700.0);
        (limit_w * (120.0 + 8.0 * self.utilisation_with(load))) as u32
    }
}
