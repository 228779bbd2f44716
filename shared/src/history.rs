//! The last hour of readings for each GPU and instance, and totals over a longer time. The memory
//! used for each of them is fixed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Gpu, GpuUuid, Hold, Memory, Place, State};

/// The time that one point covers.
pub const STEP_MS: u64 = 10_000;
/// The number of points that are kept.
pub const STEPS: usize = 360;

/// Recent readings of every GPU and instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct History {
    /// The start time of every track's last point. A point is the highest reading within 10 s.
    pub step_at_ms: u64,
    pub tracks: Vec<Track>,
}

/// The readings of one GPU or one instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Track {
    /// The GPU's UUID.
    pub gpu: GpuUuid,
    /// Absent for the GPU itself.
    pub place: Option<Place>,
    /// Utilisation in percent, oldest first. A missing reading is null.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Option<u8>>))]
    pub activity: VecDeque<Option<u8>>,
    /// Memory use in percent, oldest first. A missing reading is null.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Option<u8>>))]
    pub memory: VecDeque<Option<u8>>,
    /// The time since its last hold ended, or since the daemon first saw it.
    pub idle_for_ms: u64,
    /// How long it has been leased without a process, or has had processes that use no SM.
    #[serde(default)]
    pub unused_for_ms: u64,
    /// The total busy time since the daemon first saw it. The peaks were measured during that time.
    pub busy_for_ms: u64,
    pub peak_mib: Option<u64>,
    pub peak_activity: Option<u8>,
}

impl History {
    /// Records a sample of the GPUs, which covers the last `passed_ms`. The tracks of GPUs and
    /// instances that no longer exist are dropped.
    pub fn record<'a>(&mut self, gpus: impl Iterator<Item = &'a Gpu>, now_ms: u64, passed_ms: u64) {
        let step_at_ms = now_ms - now_ms % STEP_MS;
        let new_steps = step_at_ms.abs_diff(self.step_at_ms) / STEP_MS;
        self.step_at_ms = step_at_ms;
        let mut old_tracks = std::mem::take(&mut self.tracks);
        for gpu in gpus {
            for (place, reading) in readings(gpu) {
                let known = old_tracks
                    .iter()
                    .position(|track| track.place.as_ref() == place && track.gpu == gpu.id.uuid);
                let mut track = match known {
                    Some(index) => old_tracks.remove(index),
                    None => Track {
                        gpu: gpu.id.uuid.clone(),
                        place: place.cloned(),
                        ..Track::default()
                    },
                };
                let reading = if gpu.problem.is_none() {
                    reading
                } else {
                    Reading::UNKNOWN
                };
                track.record(reading, new_steps, passed_ms);
                self.tracks.push(track);
            }
        }
    }

    pub fn track(&self, gpu: &GpuUuid, place: Option<&Place>) -> Option<&Track> {
        self.tracks
            .iter()
            .find(|track| track.gpu == *gpu && track.place.as_ref() == place)
    }
}

/// One sample of an instance or of a whole GPU.
#[derive(Clone, Copy)]
struct Reading {
    activity: Option<u8>,
    memory: Option<Memory>,
    state: State,
    is_leased: bool,
}

impl Reading {
    /// Stands in for the stale values of a GPU that could not be read.
    const UNKNOWN: Self = Self {
        activity: None,
        memory: None,
        state: State::Unknown,
        is_leased: false,
    };

    /// A process whose SM use is unknown never counts as unused.
    fn is_held_but_unused(self) -> bool {
        match self.state {
            State::Busy => self.activity == Some(0),
            State::Reserved => self.is_leased,
            State::Unknown | State::Idle => false,
        }
    }
}

/// The reading of each instance with its place, followed by that of the GPU itself.
fn readings(gpu: &Gpu) -> impl Iterator<Item = (Option<&Place>, Reading)> {
    let instances = gpu.instances.iter().map(|live| {
        let reading = Reading {
            activity: live.utilisation_percent,
            memory: live.memory,
            state: live.state(),
            is_leased: live.holds.iter().any(Hold::is_lease),
        };
        (Some(&live.place), reading)
    });
    let whole_gpu = Reading {
        activity: gpu.telemetry.utilisation_percent,
        memory: gpu.telemetry.memory,
        state: State::of(&gpu.holds),
        is_leased: gpu.holds.iter().any(Hold::is_lease),
    };
    instances.chain([(None, whole_gpu)])
}

impl Track {
    fn record(&mut self, reading: Reading, new_steps: u64, passed_ms: u64) {
        record_point(&mut self.activity, new_steps, reading.activity);
        record_point(
            &mut self.memory,
            new_steps,
            reading.memory.map(Memory::percent),
        );
        if reading.state.is_held() {
            self.idle_for_ms = 0;
        } else {
            self.idle_for_ms += passed_ms;
        }
        if reading.is_held_but_unused() {
            self.unused_for_ms += passed_ms;
        } else {
            self.unused_for_ms = 0;
        }
        if reading.state == State::Busy {
            self.busy_for_ms += passed_ms;
            self.peak_mib = self
                .peak_mib
                .max(reading.memory.map(|memory| memory.used_mib));
            self.peak_activity = self.peak_activity.max(reading.activity);
        }
    }
}

/// Adds an empty point for each new step, then raises the last point to `percent`.
fn record_point(points: &mut VecDeque<Option<u8>>, new_steps: u64, percent: Option<u8>) {
    let new_points = if points.is_empty() {
        1
    } else {
        new_steps.min(STEPS as u64) as usize
    };
    points.extend(std::iter::repeat_n(None, new_points));
    points.drain(..points.len().saturating_sub(STEPS));
    if let Some(last) = points.back_mut() {
        *last = percent.max(*last);
    }
}
