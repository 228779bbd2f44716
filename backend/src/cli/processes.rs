//! The list of processes that `migdeck ps` and `migdeck top` show.

use migdeck_shared::lease_status::LeaseStatus;
use migdeck_shared::text::{self, escape_unsafe};
use migdeck_shared::{Gpu, GpuUuid, Hold, HoldAt, Place, Process, names};
use serde::Serialize;

pub const HEADER: [&str; 7] = ["USER", "PID", "GPU", "INSTANCE", "MEMORY", "AGE", "PROGRAM"];

/// One process on one device. A process that uses several devices has a row for each.
#[derive(Serialize)]
pub struct ProcessRow {
    #[serde(flatten)]
    pub process: Process,
    /// The GPU's index.
    pub gpu: u32,
    gpu_uuid: GpuUuid,
    /// Absent while MIG is off.
    instance: Option<Place>,
    mig_uuid: Option<String>,
    pub age_ms: Option<u64>,
    /// Absent where a process needs no lease.
    lease: Option<LeaseStatus>,
    #[serde(skip)]
    device_name: String,
}

/// Ordered by GPU, and then by instance.
pub fn rows(gpus: &[Gpu], now_ms: u64) -> Vec<ProcessRow> {
    let mut rows = Vec::new();
    for gpu in gpus {
        let holds = gpu.all_holds().into_iter();
        rows.extend(holds.filter_map(|held| ProcessRow::of(gpu, held, now_ms)));
    }
    rows
}

impl ProcessRow {
    fn of(gpu: &Gpu, held: HoldAt, now_ms: u64) -> Option<Self> {
        let lease = LeaseStatus::of(gpu, &held);
        let Hold::Process(process) = held.hold else {
            return None;
        };
        let instance = held.place.as_ref().and_then(|place| gpu.instance(place));
        let compute = instance
            .zip(held.compute)
            .and_then(|(instance, geometry)| instance.compute_at(geometry));
        let device_name = match (&held.place, held.compute) {
            (Some(place), Some(compute)) => {
                let name = names::of_compute(&place.profile, compute.slices);
                Place::new(name, place.start).to_string()
            }
            (Some(place), None) => place.to_string(),
            (None, _) => "whole GPU".into(),
        };
        Some(Self {
            gpu: gpu.id.index,
            gpu_uuid: gpu.id.uuid.clone(),
            instance: held.place,
            mig_uuid: compute.and_then(|compute| compute.uuid.clone()),
            age_ms: process
                .started_at_ms
                .map(|start| now_ms.saturating_sub(start)),
            lease,
            device_name,
            process,
        })
    }

    /// Present if it runs without a lease, or on another user's.
    pub fn lease_warning(&self) -> Option<String> {
        match self.lease.as_ref()? {
            LeaseStatus::Own => None,
            other => Some(other.label()),
        }
    }

    /// The text under each column of [`HEADER`]. What is not known is a dash.
    pub fn cells(&self) -> [String; 7] {
        let process = &self.process;
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        let program = text::join_with_dots([
            Some(or_dash(process.program.is_some().then(|| process.title()))),
            process
                .owner
                .as_ref()
                .map(|owner| escape_unsafe(&owner.to_string())),
            self.lease_warning(),
        ]);
        [
            or_dash(process.user_name().as_deref().map(escape_unsafe)),
            process.pid.to_string(),
            self.gpu.to_string(),
            self.device_name.clone(),
            or_dash(process.memory_mib.map(text::memory)),
            or_dash(self.age_ms.map(text::duration)),
            program,
        ]
    }
}
