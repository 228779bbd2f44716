//! The seats of one shared device.

use super::{Grant, Person, Request, Share, SharingMode, Size};
use crate::Gpu;

/// A shared device.
#[derive(Clone)]
pub(super) struct Pool<'a> {
    pub gpu: &'a Gpu,
    pub share: &'a Share,
    pub total_mib: u64,
    pub free_mib: u64,
    pub free_seats: usize,
    pub free_sm_percent: u8,
    /// Whose MPS group has it.
    pub uid: Option<u32>,
    pub is_barred: bool,
}

impl Pool<'_> {
    /// The seat that the request would get here, if the device is of its kind and size.
    pub fn grant(&self, request: &Request) -> Option<Grant> {
        let Size::MemoryMib(memory_mib) = request.size else {
            return None;
        };
        let sm_percent = (request.way == SharingMode::Mps).then(|| {
            request
                .sm_percent
                .unwrap_or((100 / self.share.seats.max(1)).max(1))
        });
        let grant = || Grant {
            gpu: self.gpu.id.clone(),
            place: self.share.place.clone(),
            way: request.way,
            memory_mib,
            sm_percent,
        };
        (self.share.way == request.way && memory_mib <= self.total_mib).then(grant)
    }

    pub fn has_room(&self, grant: &Grant, owner: &Person) -> bool {
        let is_theirs = self.uid.is_none_or(|uid| owner.uid == Some(uid));
        !self.is_barred
            && is_theirs
            && self.free_seats > 0
            && grant.memory_mib <= self.free_mib
            && grant.sm_percent.unwrap_or(0) <= self.free_sm_percent
    }

    pub fn seat(&mut self, grant: &Grant) {
        self.free_seats = self.free_seats.saturating_sub(1);
        self.free_mib = self.free_mib.saturating_sub(grant.memory_mib);
        self.free_sm_percent = self
            .free_sm_percent
            .saturating_sub(grant.sm_percent.unwrap_or(0));
    }
}
