//! Whether new leases would exceed a quota or a limit at any moment of their time. Bookings count
//! from the moment they are made, so that a later request can't use up their quota.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Grant, Ledger, Person, Request, WaitReason};
use crate::RequestId;
use crate::api::Actor;

impl Ledger {
    /// The first maximum that would be exceeded if the request's owners had `grants` during `time`.
    pub fn excess_during(
        &self,
        request: &Request,
        grants: &[Grant],
        time: &Range<u64>,
    ) -> Option<WaitReason> {
        self.excess_of(&request.owners, grants, time, &request.id)
    }

    /// The same for any owners. The booked time `except` does not count.
    pub fn excess_of(
        &self,
        owners: &[Person],
        grants: &[Grant],
        time: &Range<u64>,
        except: &RequestId,
    ) -> Option<WaitReason> {
        if self.quotas.is_empty() && self.limits.is_empty() {
            return None;
        }
        let booked: Vec<_> = self.booked_during(time, except).collect();
        // The total only rises where a booking starts.
        let starts = booked
            .iter()
            .map(|(_, booked)| booked.from_ms.max(time.start));
        let moments: BTreeSet<u64> = starts.chain([time.start]).collect();
        moments.into_iter().find_map(|ms| {
            let leases = self.leases.iter().filter(|lease| lease.expires_at_ms > ms);
            let mut held: Vec<(&Person, &Grant)> =
                leases.map(|lease| (&lease.owner, &lease.grant)).collect();
            for (booking, booked) in &booked {
                if (booked.from_ms..booked.until_ms).contains(&ms) {
                    held.extend(booking.owners.iter().zip(&booked.grants));
                }
            }
            held.extend(owners.iter().zip(grants));
            let over_quota = self.quota_excess(owners, &held).map(WaitReason::OverQuota);
            over_quota.or_else(|| self.too_many_leases(owners, &held))
        })
    }

    fn too_many_leases(&self, owners: &[Person], held: &[(&Person, &Grant)]) -> Option<WaitReason> {
        owners.iter().find_map(|owner| {
            let max = self.limits_of(owner).max_leases?;
            let name = Actor::person(&owner.name);
            let own = held
                .iter()
                .filter(|(other, _)| Actor::person(&other.name) == name);
            (own.count() > max as usize).then(|| WaitReason::TooManyLeases {
                user: owner.name.clone(),
                max,
            })
        })
    }
}
