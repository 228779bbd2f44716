//! What the history is made of: series, their totals and their runs.

use std::ops::Range;

use migdeck_shared::GpuUuid;
use migdeck_shared::api::BarState;

use super::sample::{Device, Use};

/// One user on one device. Totals and runs belong to a series.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Series {
    pub gpu: GpuUuid,
    pub device: Device,
    /// `None` for the time in which the device was idle.
    pub user: Option<String>,
    pub group: Option<String>,
}

/// A minute, an hour or a day.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub resolution_ms: u64,
    pub start_ms: u64,
}

/// The usage of a series. Each time is weighted by the user's share of the GPU. `GpuHours` has the
/// meaning of each.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub allocated_ms: f64,
    pub occupied_ms: f64,
    pub active_ms: f64,
    pub measured_ms: f64,
    pub unused_ms: f64,
    pub inactive_ms: f64,
    pub peak_mib: Option<u64>,
}

impl Totals {
    /// What one millisecond of this use adds.
    pub fn rate_of(usage: &Use) -> Self {
        let occupied = usage.occupied_share;
        let share_if = |condition: bool| if condition { occupied } else { 0.0 };
        let percent = usage.utilisation_percent;
        Self {
            allocated_ms: usage.allocated_share,
            occupied_ms: occupied,
            active_ms: occupied * f64::from(percent.unwrap_or(0).min(100)) / 100.0,
            measured_ms: share_if(percent.is_some()),
            unused_ms: usage.unused_share,
            inactive_ms: share_if(percent == Some(0)),
            peak_mib: usage.used_mib,
        }
    }

    /// Adds `other`, with its times multiplied by `weight`.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.allocated_ms += other.allocated_ms * weight;
        self.occupied_ms += other.occupied_ms * weight;
        self.active_ms += other.active_ms * weight;
        self.measured_ms += other.measured_ms * weight;
        self.unused_ms += other.unused_ms * weight;
        self.inactive_ms += other.inactive_ms * weight;
        self.peak_mib = self.peak_mib.max(other.peak_mib);
    }

    pub fn held_ms(&self) -> f64 {
        self.occupied_ms + self.unused_ms
    }

    /// The mean SM utilisation.
    pub fn active_percent(&self) -> Option<u8> {
        (self.measured_ms > 0.0).then(|| (100.0 * self.active_ms / self.measured_ms).round() as u8)
    }
}

/// What is counted for a GPU as a whole.
#[derive(Clone, Copy, Default)]
pub struct GpuTotals {
    /// Weighted by the stranded share of the GPU.
    pub stranded_ms: f64,
    /// The time for which the power is known, and the power summed over that time.
    pub power_ms: f64,
    pub power_w_ms: f64,
    pub energy_j: Option<f64>,
}

impl GpuTotals {
    /// Adds `other`, multiplied by `weight`.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.stranded_ms += other.stranded_ms * weight;
        self.power_ms += other.power_ms * weight;
        self.power_w_ms += other.power_w_ms * weight;
        if let Some(joules) = other.energy_j {
            *self.energy_j.get_or_insert(0.0) += joules * weight;
        }
    }
}

/// An unbroken time in which a series had one state and one job.
#[derive(Clone)]
pub struct Run {
    pub time: Range<u64>,
    pub state: BarState,
    pub job: Option<String>,
    pub is_leased: bool,
    pub totals: Totals,
}
