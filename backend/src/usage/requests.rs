//! What the history keeps of a request for leases: one record for each lease that was asked for.

use migdeck_shared::capacity::{Lease, Request, SharingMode, Size};
use migdeck_shared::{Gpu, GpuUuid, names};

use super::HOUR_MS;

#[derive(Clone)]
pub struct RequestRecord {
    /// The lease's id, if it was granted. A record replaces an earlier one with the same id.
    pub id: String,
    pub user: String,
    pub asked_at_ms: u64,
    pub granted: Option<Granted>,
    /// For a lease, how long it has been held. Otherwise how long it was wanted for.
    pub duration_ms: u64,
    /// `None` if no layout could serve it, as for a seat on a shared GPU.
    pub memory_mib: Option<u64>,
}

#[derive(Clone)]
pub struct Granted {
    pub at_ms: u64,
    pub gpu: GpuUuid,
}

impl RequestRecord {
    pub fn granted(request: &Request, lease: &Lease) -> Self {
        let memory_mib = match request.size {
            Size::MemoryMib(mib) => mib,
            Size::Profile(_) => lease.grant.memory_mib,
        };
        Self {
            id: lease.id.to_string(),
            user: lease.owner.name.clone(),
            asked_at_ms: request.asked_at_ms,
            granted: Some(Granted {
                at_ms: lease.granted_at_ms,
                gpu: lease.grant.gpu.uuid.clone(),
            }),
            duration_ms: 0,
            memory_mib: (request.way == SharingMode::Instance).then_some(memory_mib),
        }
    }

    /// For a request that was refused for lack of capacity, or that left the queue without a lease.
    /// The same request counts once in each hour, however often a script repeats it.
    pub fn unserved(request: &Request, gpus: &[Gpu]) -> Vec<Self> {
        let asked_at_ms = request.asked_at_ms;
        let hour = asked_at_ms / HOUR_MS;
        let memory_mib = match request.way {
            SharingMode::Instance => memory_of(&request.size, gpus),
            SharingMode::Mps | SharingMode::TimeSlicing => None,
        };
        let owners = request.owners.iter().enumerate();
        let records = owners.map(|(position, owner)| Self {
            id: format!("{hour} {position} {} {}", request.size, owner.name),
            user: owner.name.clone(),
            asked_at_ms,
            granted: None,
            duration_ms: request.term.end(asked_at_ms).saturating_sub(asked_at_ms),
            memory_mib,
        });
        records.collect()
    }
}

fn memory_of(size: &Size, gpus: &[Gpu]) -> Option<u64> {
    match size {
        Size::MemoryMib(mib) => {
            let mut boards = gpus.iter().filter_map(|gpu| gpu.board.as_ref());
            boards
                .any(|board| board.smallest_with_memory(*mib).is_some())
                .then_some(*mib)
        }
        Size::Profile(name) => gpus.iter().find_map(|gpu| {
            let found = names::resolve(gpu.board.as_ref()?, name).ok()?;
            Some(found.profile.memory_mib)
        }),
    }
}
