//! Sensor readings. They follow the jobs' load, and vary a little over time.

use crate::{Gpu, Instance, Job, JobKind};

/// The memory that an instance reports as used when nothing runs in it.
const IDLE_MIB: u64 = 13;

impl Job {
    fn load_now(&self) -> f64 {
        if self.kind == JobKind::Attached {
            return 0.0;
        }
        let seconds = (crate::now_ms() / 1000) as f64 + f64::from(self.pid);
        f64::from(self.load) * (0.88 + 0.08 * (seconds / 9.0).sin() + 0.04 * (seconds / 2.3).sin())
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
        (self.jobs_in(instance.id).map(Job::load_now).sum::<f64>()
            / instance.compute.len().max(1) as f64)
            .clamp(0.0, 100.0)
    }

    /// The whole GPU's utilisation, in percent. The driver reports this only while MIG is off.
    pub fn utilisation(&self) -> f64 {
        let total_slices = self
            .board()
            .profile(0)
            .map_or(1, |profile| profile.compute_slices);
        let in_instances = self.instances.iter().map(|instance| {
            self.utilisation_in(instance) * f64::from(self.profile_of(instance).compute_slices)
        });
        let on_whole_gpu = self
            .jobs
            .iter()
            .filter(|job| job.on.is_none())
            .map(Job::load_now);
        (in_instances.sum::<f64>() / f64::from(total_slices) + on_whole_gpu.sum::<f64>())
            .clamp(0.0, 100.0)
    }

    pub fn temperature_c(&self) -> u32 {
        33 + (self.utilisation() * 0.4) as u32
    }

    pub fn power_mw(&self) -> u32 {
        let limit_w = (self.board().total_mib as f64 / 140.0).min(700.0);
        (limit_w * (120.0 + 8.0 * self.utilisation())) as u32
    }
}
