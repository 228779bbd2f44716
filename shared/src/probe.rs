//! The results of `migdeck probe`: the speed of two kernels under each way of sharing a GPU.

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_MEASUREMENTS, MAX_NOTES, MAX_RATES, check_length};
use crate::{GpuId, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    /// A product of two square fp32 matrices. Its speed is limited by the SMs.
    Gemm,
    /// A product of a square fp32 matrix and a vector. Its speed is limited by memory bandwidth.
    Gemv,
}

/// A kernel and the size of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Work {
    pub kernel: Kernel,
    /// The number of rows and columns of the matrix.
    pub size: u32,
}

impl Work {
    /// The unit in which this work's rate is given.
    pub fn unit(self) -> &'static str {
        match self.kernel {
            Kernel::Gemm => "TFLOP/s",
            Kernel::Gemv => "GB/s",
        }
    }

    /// The work of one call, in TFLOP or GB. Dividing it by the call's seconds gives the rate.
    pub fn amount(self) -> f64 {
        let side = f64::from(self.size);
        match self.kernel {
            Kernel::Gemm => 2.0 * side.powi(3) / 1e12,
            Kernel::Gemv => 4.0 * side * (side + 2.0) / 1e9,
        }
    }
}

impl std::fmt::Display for Work {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kernel {
            Kernel::Gemm => write!(f, "GEMM {}²", self.size),
            Kernel::Gemv => write!(f, "GEMV {}²", self.size),
        }
    }
}

/// How the jobs of a measurement share the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Arrangement {
    TimeSlicing,
    Mps,
    /// Each job has an instance of its own.
    Instances,
    /// Each job has a compute instance of its own, in one instance.
    ComputeInstances,
}

impl Arrangement {
    pub fn label(self) -> &'static str {
        match self {
            Self::TimeSlicing => "time-slicing",
            Self::Mps => "MPS",
            Self::Instances => "instances",
            Self::ComputeInstances => "compute instances",
        }
    }
}

/// The speed of some jobs that did the same work at the same time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Measurement {
    pub arrangement: Arrangement,
    /// What a job ran on: a profile, or the whole GPU.
    pub device: String,
    pub work: Work,
    /// How many jobs did this work at once.
    pub jobs: u8,
    /// The work of one more job that ran at the same time.
    pub beside: Option<Work>,
    /// The mean rate of the jobs in each repeat, in the work's unit. At most 1000 (`MAX_RATES`).
    pub rates: Vec<f64>,
    /// The lowest SM clock that was seen.
    pub sm_clock_mhz: Option<u32>,
    pub was_throttled: Option<bool>,
}

impl Measurement {
    /// The lowest, the median and the highest of its rates.
    pub fn spread(&self) -> [f64; 3] {
        let mut rates = self.rates.clone();
        rates.sort_by(f64::total_cmp);
        match (rates.first(), rates.last()) {
            (Some(&lowest), Some(&highest)) => [lowest, rates[rates.len() / 2], highest],
            _ => [0.0; 3],
        }
    }

    fn median(&self) -> f64 {
        let [_, median, _] = self.spread();
        median
    }
}

/// One run of `migdeck probe` on one GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// Assigned by the store.
    #[serde(default)]
    pub id: i64,
    pub at_ms: u64,
    pub gpu: GpuId,
    pub driver_version: Option<String>,
    /// The duration of each repeat.
    pub run_ms: u32,
    /// At most 1000 (`MAX_MEASUREMENTS`).
    pub measurements: Vec<Measurement>,
    /// Which measurements were skipped or disturbed, and why. At most 1000 (`MAX_NOTES`).
    pub notes: Vec<String>,
}

impl Probe {
    /// Refuses a probe with an over-long list.
    pub fn check_limits(&self) -> Result<(), Problem> {
        check_length(
            "measurements in a probe",
            self.measurements.len(),
            MAX_MEASUREMENTS,
        )?;
        for measurement in &self.measurements {
            check_length("rates in a measurement", measurement.rates.len(), MAX_RATES)?;
        }
        check_length("notes in a probe", self.notes.len(), MAX_NOTES)
    }

    /// A job's speed as a percentage of its speed when it runs alone on the same device.
    pub fn percent_of_alone(&self, measurement: &Measurement) -> Option<f64> {
        let alone = self.measurements.iter().find(|other| {
            other.work == measurement.work
                && other.device == measurement.device
                && other.jobs == 1
                && other.beside.is_none()
        })?;
        let rate_alone = alone.median();
        (rate_alone > 0.0).then(|| 100.0 * measurement.median() / rate_alone)
    }
}
