//! Leases and shares as holds.

use super::Ledger;
use crate::{Gpu, Hold, Owner, Place};

impl Hold {
    pub fn is_lease(&self) -> bool {
        matches!(
            self,
            Self::Reservation {
                owner: Owner::Lease { .. }
            }
        )
    }

    pub fn is_share(&self) -> bool {
        matches!(
            self,
            Self::Reservation {
                owner: Owner::Shared { .. }
            }
        )
    }
}

impl Ledger {
    /// Brings a GPU's leases and shares up to date with this ledger, and flags the processes of other users on them.
    pub fn mark(&self, gpu: &mut Gpu, now_ms: u64) {
        let (uuid, is_whole) = (gpu.id.uuid.clone(), gpu.device(None).is_some());
        let mark = |place: Option<&Place>, holds: &mut Vec<Hold>, inside: Vec<&mut Vec<Hold>>| {
            holds.retain(|hold| !hold.is_lease() && !hold.is_share());
            let leases: Vec<_> = self
                .live_leases(now_ms)
                .filter(|lease| lease.grant.is_on(&uuid, place))
                .collect();
            // Of an owner without an account, nobody can tell which processes are theirs.
            let owners: Option<Vec<u32>> = leases.iter().map(|lease| lease.owner.uid).collect();
            for hold in holds.iter_mut().chain(inside.into_iter().flatten()) {
                if let Hold::Process(process) = hold {
                    let is_theirs = |uid| {
                        leases.iter().any(|lease| {
                            lease.owner.uid == Some(uid)
                                || process.user.as_ref() == Some(&lease.owner.name)
                        })
                    };
                    process.is_stranger = owners.as_ref().is_some_and(|owners| !owners.is_empty())
                        && process.uid.is_some_and(|uid| !is_theirs(uid));
                }
            }
            let shares = self
                .shares
                .iter()
                .filter(|share| share.gpu == uuid && share.place.as_ref() == place);
            let owners = leases.iter().map(|lease| Owner::Lease {
                id: lease.id.clone(),
                of: lease.owner.name.clone(),
            });
            holds.extend(
                owners
                    .chain(shares.map(|share| Owner::Shared {
                        way: share.way,
                        seats: share.seats,
                    }))
                    .map(|owner| Hold::Reservation { owner }),
            );
        };
        if is_whole {
            mark(None, &mut gpu.holds, Vec::new());
        }
        for live in &mut gpu.instances {
            mark(
                Some(&live.place),
                &mut live.holds,
                live.compute
                    .iter_mut()
                    .map(|compute| &mut compute.holds)
                    .collect(),
            );
        }
    }
}
