//! What `migdeck probe` measured: how two kernels fare under each way of sharing one GPU.

use serde::{Deserialize, Serialize};

use crate::{GpuId, short};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    /// A product of two square matrices in fp32, which the SMs bound.
    Gemm,
    /// A product of a square matrix and a vector in fp32, which memory bounds.
    Gemv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Work {
    pub kernel: Kernel,
    /// The side of the matrix.
    pub size: u32,
}

impl Work {
    pub fn unit(self) -> &'static str {
        if self.kernel == Kernel::Gemm {
            "TFLOP/s"
        } else {
            "GB/s"
        }
    }

    /// What one call does, in `unit` times a second.
    pub fn amount(self) -> f64 {
        let side = f64::from(self.size);
        if self.kernel == Kernel::Gemm {
            2.0 * side.powi(3) / 1e12
        } else {
            4.0 * side * (side + 2.0) / 1e9
        }
    }
}

impl std::fmt::Display for Work {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}²",
            if self.kernel == Kernel::Gemm {
                "GEMM"
            } else {
                "GEMV"
            },
            self.size
        )
    }
}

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
    /// What one more job did meanwhile.
    pub beside: Option<Work>,
    /// For each repeat, the mean of the jobs' rates in the work's unit.
    pub rates: Vec<f64>,
    /// The lowest that was seen.
    pub sm_clock_mhz: Option<u32>,
    pub was_throttled: Option<bool>,
}

impl Measurement {
    /// The lowest, the median and the highest of its rates.
    pub fn spread(&self) -> [f64; 3] {
        let mut rates = self.rates.clone();
        short::sort_by(&mut rates, f64::total_cmp);
        [0, rates.len() / 2, rates.len().saturating_sub(1)]
            .map(|at| rates.get(at).copied().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// The store gives it.
    #[serde(default)]
    pub id: i64,
    pub at_ms: u64,
    pub gpu: GpuId,
    pub driver_version: Option<String>,
    /// Of one run.
    pub run_ms: u32,
    pub measurements: Vec<Measurement>,
    /// What was left out or disturbed, and why.
    pub notes: Vec<String>,
}

impl Probe {
    /// A job's speed, in percent of the same job's alone on the same device.
    pub fn percent_of_alone(&self, of: &Measurement) -> Option<f64> {
        let is_alone = |other: &&Measurement| {
            (other.work, &other.device, other.jobs, other.beside) == (of.work, &of.device, 1, None)
        };
        let alone = self.measurements.iter().find(is_alone)?.spread()[1];
        (alone > 0.0).then(|| 100.0 * of.spread()[1] / alone)
    }
}
