//! The last hour of each GPU and instance, and what is known of its use beyond that. Its size is
//! fixed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Gpu, GpuUuid, Memory, Place};

pub const STEP_MS: u64 = 10_000;
pub const STEPS: usize = 360;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct History {
    /// When the last point of every track began. A point is the highest reading of 10 s.
    pub step_at_ms: u64,
    pub tracks: Vec<Track>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Track {
    /// Its UUID.
    pub gpu: GpuUuid,
    /// Absent for the GPU itself.
    pub place: Option<Place>,
    /// In percent, oldest first. A reading that was lacking is null.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Option<u8>>))]
    pub activity: VecDeque<Option<u8>>,
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Option<u8>>))]
    pub memory: VecDeque<Option<u8>>,
    /// Since its last hold, or since the daemon first saw it.
    pub idle_for_ms: u64,
    /// In all, for as long as the daemon has seen it. The peaks are of that time.
    pub busy_for_ms: u64,
    pub peak_mib: Option<u64>,
    pub peak_activity: Option<u8>,
}

impl History {
    /// Takes in a sample, which stands for the last `passed_ms`. What has gone is forgotten.
    pub fn take<'a>(&mut self, gpus: impl Iterator<Item = &'a Gpu>, now_ms: u64, passed_ms: u64) {
        let step_at_ms = now_ms - now_ms % STEP_MS;
        let (steps, mut earlier) = (
            step_at_ms.abs_diff(self.step_at_ms) / STEP_MS,
            std::mem::take(&mut self.tracks),
        );
        self.step_at_ms = step_at_ms;
        for gpu in gpus {
            let whole = (
                None,
                gpu.telemetry.utilisation_percent,
                gpu.telemetry.memory,
                crate::State::of(&gpu.holds),
            );
            for (place, activity, memory, state) in gpu
                .instances
                .iter()
                .map(|live| {
                    (
                        Some(&live.place),
                        live.utilisation_percent,
                        live.memory,
                        live.state(),
                    )
                })
                .chain([whole])
            {
                let known = earlier
                    .iter()
                    .position(|track| track.place.as_ref() == place && track.gpu == gpu.id.uuid)
                    .map(|position| earlier.remove(position));
                let mut track = known.unwrap_or_else(|| Track {
                    gpu: gpu.id.uuid.clone(),
                    place: place.cloned(),
                    ..Track::default()
                });
                let (activity, memory) = if gpu.problem.is_none() {
                    (activity, memory)
                } else {
                    (None, None)
                };
                extend(&mut track.activity, steps, activity);
                extend(&mut track.memory, steps, memory.map(Memory::percent));
                track.idle_for_ms = if state.is_held() || gpu.problem.is_some() {
                    0
                } else {
                    track.idle_for_ms + passed_ms
                };
                if state == crate::State::Busy && gpu.problem.is_none() {
                    track.busy_for_ms += passed_ms;
                    (track.peak_mib, track.peak_activity) = (
                        track.peak_mib.max(memory.map(|memory| memory.used_mib)),
                        track.peak_activity.max(activity),
                    );
                }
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

fn extend(points: &mut VecDeque<Option<u8>>, steps: u64, reading: Option<u8>) {
    points.extend(std::iter::repeat_n(
        None,
        if points.is_empty() {
            1
        } else {
            steps.min(STEPS as u64) as usize
        },
    ));
    points.drain(..points.len().saturating_sub(STEPS));
    points
        .back_mut()
        .into_iter()
        .for_each(|last| *last = reading.max(*last));
}
