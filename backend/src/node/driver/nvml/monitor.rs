//! What a session keeps of one GPU between reads: utilisation samples and its status.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use migdeck_shared::{Mig, Telemetry};
use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use crate::node::driver::{DriverResult, InstanceReading};

/// GPM needs its two samples more than 100 ms apart.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(120);
/// On an H200, asking for the mode takes longer than all of a sample's other calls together.
const MODE_LASTS: Duration = Duration::from_millis(1900);

/// An instance's id, profile and start.
type Key = (u32, u32, u8);

struct Sampled {
    at: Instant,
    sample: GpmSample<'static>,
    percent: Option<u8>,
}

#[derive(Default)]
pub struct Monitor {
    has_gpm: Option<bool>,
    samples: HashMap<Key, Sampled>,
    status: Option<KnownStatus>,
}

/// What rarely changes, and is slow to read.
#[derive(Clone, Copy)]
pub struct Status {
    pub mig: Option<Mig>,
    pub recovery_action: Option<u64>,
}

struct KnownStatus {
    at: Instant,
    status: Status,
    /// Which of the gauges could be read then.
    had: [bool; 2],
}

impl Monitor {
    /// Asks again at any sign of a change. A GPU's utilisation can be read only with MIG off, and a lost one has no
    /// gauges at all, so only a pending mode can change with no sign.
    pub fn status(
        &mut self,
        has_events: bool,
        gauges: &Telemetry,
        ask: impl FnOnce() -> DriverResult<Status>,
    ) -> DriverResult<Status> {
        let had = [
            gauges.utilisation_percent.is_some(),
            gauges.temperature_c.is_some(),
        ];
        let known = match self.status.take() {
            Some(known) if !has_events && known.had == had && known.at.elapsed() < MODE_LASTS => {
                known
            }
            _ => KnownStatus {
                at: Instant::now(),
                status: ask()?,
                had,
            },
        };
        Ok(self.status.insert(known).status)
    }

    /// Fills in the utilisation of the instances that were there at the last read too. Ampere has no such figure.
    pub fn measure(&mut self, device: &Device<'static>, instances: &mut [InstanceReading]) {
        let mut earlier = std::mem::take(&mut self.samples);
        if instances.is_empty()
            || !*self
                .has_gpm
                .get_or_insert_with(|| device.gpm_support().unwrap_or(false))
        {
            return;
        }
        for instance in instances {
            let key = (instance.id, instance.profile_id, instance.start);
            let sampled = match earlier.remove(&key) {
                Some(last) if last.at.elapsed() < SHORTEST_INTERVAL => last,
                last => {
                    let Ok(sample) = device.gpm_mig_sample(instance.id) else {
                        continue;
                    };
                    let metrics = last.and_then(|last| {
                        gpm_metrics_get(
                            device.nvml(),
                            &last.sample,
                            &sample,
                            &[GpmMetricId::SmUtil],
                        )
                        .ok()
                    });
                    let value =
                        metrics.and_then(|metrics| Some(metrics.into_iter().next()?.ok()?.value));
                    Sampled {
                        at: Instant::now(),
                        sample,
                        percent: value
                            .filter(|value| value.is_finite())
                            .map(|value| value.clamp(0.0, 100.0) as u8),
                    }
                }
            };
            instance.utilisation_percent = sampled.percent;
            self.samples.insert(key, sampled);
        }
    }
}
