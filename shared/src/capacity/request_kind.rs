//! Which requests the allocator can't tell apart. A long queue has few kinds of request, so one
//! answer of the allocator serves many requests.

use super::{Allocator, Ledger, Person, Request, SharingMode, Size};

/// All that the allocator reads of a request, other than its time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Demand<'a> {
    size: &'a Size,
    way: SharingMode,
    sm_percent: Option<u8>,
    existing_only: bool,
    lease_count: usize,
    /// Empty where it makes no difference who they are.
    owners: &'a [Person],
}

impl<'a> Demand<'a> {
    pub fn of(request: &'a Request) -> Self {
        let owners = &request.owners[..];
        // An MPS group belongs to one user, and each owner's whole GPUs are chosen together.
        let owners_matter = request.way != SharingMode::Instance
            || (request.size.is_whole_gpu() && owners.windows(2).any(|pair| pair[0] != pair[1]));
        Self {
            size: &request.size,
            way: request.way,
            sm_percent: request.sm_percent,
            existing_only: request.existing_only,
            lease_count: owners.len(),
            owners: if owners_matter { owners } else { &[] },
        }
    }
}

/// Requests of one kind get the same places, or wait for the same reason. Quotas and limits are not
/// covered, nor is the request of a booking.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestKind<'a> {
    demand: Demand<'a>,
    /// How many of the [`Deadlines`] its leases would outlast.
    deadlines_passed: usize,
}

/// The times with which the allocator compares the end of a lease, earliest first: where a booking
/// starts, a queued change is due, or a GPU's last lease ends.
pub(super) struct Deadlines(Vec<u64>);

impl Deadlines {
    pub fn new(allocator: &Allocator<'_>, ledger: &Ledger) -> Self {
        let bookings = ledger.booked_times().map(|(_, time)| time.from_ms);
        let changes = ledger.queued.iter().map(|change| change.not_before_ms);
        let leases = allocator
            .mig_gpus
            .iter()
            .map(|mig_gpu| allocator.now_ms.saturating_add(mig_gpu.leased_for_ms));
        let mut times: Vec<u64> = bookings.chain(changes).chain(leases).collect();
        times.sort();
        Self(times)
    }

    pub fn kind_of<'a>(&self, request: &'a Request, now_ms: u64) -> RequestKind<'a> {
        let end_ms = request.term.end(now_ms);
        RequestKind {
            demand: Demand::of(request),
            deadlines_passed: self.0.partition_point(|&ms| ms < end_ms),
        }
    }
}
