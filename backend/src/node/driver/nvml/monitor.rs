//! What a session remembers about one GPU between samples: its status, and the previous GPM
//! (GPU performance monitoring) sample of each instance.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use migdeck_shared::{Mig, Telemetry};
use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use crate::node::driver::{DriverResult, InstanceReading, InstanceRef};

/// GPM needs its two samples to be more than 100 ms apart.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(120);
/// On an H200, reading the MIG mode takes longer than all of a sample's other calls together.
const STATUS_CACHE_TIME: Duration = Duration::from_millis(1900);

#[derive(Default)]
pub struct Monitor {
    /// `None` until the driver has been asked.
    has_gpm: Option<bool>,
    samples: HashMap<InstanceRef, UtilisationSample>,
    status: Option<CachedStatus>,
}

struct UtilisationSample {
    taken_at: Instant,
    sample: GpmSample<'static>,
    /// The utilisation since the previous sample.
    percent: Option<u8>,
}

/// The values that rarely change and are slow to read.
#[derive(Clone, Copy)]
pub struct Status {
    pub mig: Option<Mig>,
    pub recovery_action: Option<u64>,
}

struct CachedStatus {
    read_at: Instant,
    status: Status,
    gauges: ReadableGauges,
}

/// Which gauges could be read. A change here is a sign that the status has changed.
#[derive(PartialEq, Eq)]
struct ReadableGauges {
    /// The whole GPU's utilisation can be read only while MIG is off.
    utilisation: bool,
    /// A GPU that is lost has no gauges at all.
    temperature: bool,
}

impl Monitor {
    /// Returns the cached status, or calls `read` if it is old or there is any sign of a change.
    /// Only a pending mode can change without a sign.
    pub fn status(
        &mut self,
        has_events: bool,
        telemetry: &Telemetry,
        read: impl FnOnce() -> DriverResult<Status>,
    ) -> DriverResult<Status> {
        let gauges = ReadableGauges {
            utilisation: telemetry.utilisation_percent.is_some(),
            temperature: telemetry.temperature_c.is_some(),
        };
        let is_valid = |cached: &CachedStatus| {
            !has_events && cached.gauges == gauges && cached.read_at.elapsed() < STATUS_CACHE_TIME
        };
        let cached = match self.status.take() {
            Some(cached) if is_valid(&cached) => cached,
            _ => CachedStatus {
                read_at: Instant::now(),
                status: read()?,
                gauges,
            },
        };
        Ok(self.status.insert(cached).status)
    }

    /// Fills in the utilisation of each instance that existed at the previous call too. Ampere
    /// has no GPM, and so no such figure.
    pub fn measure(&mut self, device: &Device<'static>, instances: &mut [InstanceReading]) {
        let mut previous_samples = std::mem::take(&mut self.samples);
        if instances.is_empty() || !self.has_gpm(device) {
            return;
        }
        for instance in instances {
            let key = InstanceRef {
                id: instance.id,
                profile_id: instance.profile_id,
                start: instance.start,
            };
            if let Some(sample) = next_sample(device, instance.id, previous_samples.remove(&key)) {
                instance.utilisation_percent = sample.percent;
                self.samples.insert(key, sample);
            }
        }
    }

    fn has_gpm(&mut self, device: &Device<'static>) -> bool {
        *self
            .has_gpm
            .get_or_insert_with(|| device.gpm_support().unwrap_or(false))
    }
}

/// Takes a new sample, or keeps the previous one if it is too recent to compare with.
fn next_sample(
    device: &Device<'static>,
    instance_id: u32,
    previous: Option<UtilisationSample>,
) -> Option<UtilisationSample> {
    let is_too_recent =
        |sample: &UtilisationSample| sample.taken_at.elapsed() < MIN_SAMPLE_INTERVAL;
    if previous.as_ref().is_some_and(is_too_recent) {
        return previous;
    }
    let sample = device.gpm_mig_sample(instance_id).ok()?;
    let percent = previous.and_then(|previous| percent_between(device, &previous.sample, &sample));
    Some(UtilisationSample {
        taken_at: Instant::now(),
        sample,
        percent,
    })
}

/// The utilisation of an instance's SMs between two samples.
fn percent_between(
    device: &Device<'static>,
    first: &GpmSample<'static>,
    second: &GpmSample<'static>,
) -> Option<u8> {
    let metrics = gpm_metrics_get(device.nvml(), first, second, &[GpmMetricId::SmUtil]).ok()?;
    let value = metrics.into_iter().next()?.ok()?.value;
    value.is_finite().then_some(value.clamp(0.0, 100.0) as u8)
}
