//! An admin's settings: which GPUs are on-demand, what is shared, and the quotas.

use migdeck_shared::api::{Actor, Entry, EntryKind};
use migdeck_shared::capacity::{Ledger, Quota, Share, SharingMode, Subject};
use migdeck_shared::{Code, GpuId, Problem, text};

use super::{LeaseManager, entry, mps};
use crate::clock::now_ms;

/// One MPS server takes no more clients.
const MAX_SEATS: u8 = 48;
const MAX_QUOTAS: usize = 1000;

/// Each gives its summary.
impl LeaseManager {
    pub fn set_on_demand(&self, actor: &Actor, id: &GpuId, on: bool) -> Result<String, Problem> {
        let _turn = self.turn()?;
        let summary = self.executor.with_locked_gpu(id, |gpu| {
            self.set(actor, Some(id), |ledger| {
                if !on && gpu.on_demand && !ledger.on_demand.contains(&id.uuid) {
                    return Err(Problem::new(
                        Code::Conflict,
                        format!("{id} is on-demand by the daemon's options."),
                        "Take it out of on-demand there, and restart the daemon.",
                    ));
                }
                if !on
                    && ledger
                        .shares
                        .iter()
                        .any(|share| share.gpu == id.uuid && share.place.is_none())
                {
                    return Err(Problem::new(
                        Code::Conflict,
                        format!("{id} is shared."),
                        "End the sharing first.",
                    ));
                }
                ledger.on_demand.retain(|uuid| *uuid != id.uuid);
                ledger.on_demand.extend(on.then(|| id.uuid.clone()));
                Ok(format!(
                    "{id} is {} on-demand",
                    if on { "now" } else { "no longer" }
                ))
            })
        })?;
        self.executor.publish_fresh_reading(&[id]);
        Ok(summary)
    }

    pub fn share(
        &self,
        actor: &Actor,
        id: &GpuId,
        start: Option<u8>,
        way: SharingMode,
        seats: u8,
    ) -> Result<String, Problem> {
        if way != SharingMode::Instance && !(1..=MAX_SEATS).contains(&seats) {
            return Err(Problem::bad_request(
                format!("A device can have 1 to {MAX_SEATS} seats."),
                "Choose a number in that range.",
            ));
        }
        if way == SharingMode::Mps {
            mps::is_installed(self.executor.host())?;
        }
        let _turn = self.turn()?;
        let summary = self.executor.with_locked_gpu(id, |gpu| {
            let absent = |start| {
                Problem::new(
                    Code::NotFound,
                    format!("No instance of {id} starts at {start}."),
                    format!("It has {}.", gpu.layout()),
                )
            };
            let place = start
                .map(|start| {
                    gpu.instances
                        .iter()
                        .map(|live| &live.place)
                        .find(|place| place.start == start)
                        .ok_or_else(|| absent(start))
                })
                .transpose()?;
            let name = place.map_or(id.to_string(), |place| {
                format!("{} on {id}", text::place(gpu.board.as_ref(), place))
            });
            let refuse = |what: &str, remedy: &str| {
                Err(Problem::new(
                    Code::Conflict,
                    format!("{name} {what}."),
                    remedy,
                ))
            };
            self.set(actor, Some(id), |ledger| {
                let earlier = ledger
                    .shares
                    .extract_if(.., |share| {
                        share.gpu == id.uuid && share.place.as_ref() == place
                    })
                    .next();
                let leases = ledger
                    .live_leases(now_ms())
                    .filter(|lease| lease.grant.is_on(&id.uuid, place))
                    .count();
                match (way, gpu.device(place), place) {
                    _ if leases > 0
                        && (earlier.as_ref().is_none_or(|earlier| earlier.way != way)
                            || leases > seats.into()) =>
                    {
                        refuse(
                            &format!("has {}", text::count(leases, "lease")),
                            "Wait until they have ended, or release them.",
                        )
                    }
                    (SharingMode::Instance, ..) if earlier.is_none() => {
                        refuse("is not shared", "There is nothing to end.")
                    }
                    (SharingMode::Instance, ..) => Ok(format!("Ended the sharing of {name}")),
                    (_, None, None) => {
                        refuse("has MIG on", "Share one of its instances, or turn MIG off.")
                    }
                    (_, None, Some(_)) => {
                        refuse("is split", "Give it one whole compute instance first.")
                    }
                    (_, _, None) if !gpu.on_demand => refuse(
                        "is not on-demand",
                        &format!(
                            "Mark it first, with `migdeck gpu {} on-demand on`.",
                            id.index
                        ),
                    ),
                    _ => {
                        ledger.shares.push(Share {
                            gpu: id.uuid.clone(),
                            place: place.cloned(),
                            way,
                            seats,
                        });
                        Ok(format!(
                            "Shared {name} by {}, with {}",
                            way.label(),
                            text::count(seats.into(), "seat")
                        ))
                    }
                }
            })
        })?;
        self.executor.publish_fresh_reading(&[id]);
        Ok(summary)
    }

    /// Leases that are past a new maximum stay.
    pub fn set_quota(&self, actor: &Actor, quota: &Quota) -> Result<String, Problem> {
        let Quota {
            subject,
            share_mib,
            max_mib,
        } = quota;
        if matches!(subject, Subject::User { name } | Subject::Group { name } if !(1..=64).contains(&name.len()) || name.contains(text::is_unsafe))
        {
            return Err(Problem::bad_request(
                "A quota needs the name of its user or group.",
                "Give one of up to 64 characters.",
            ));
        }
        if share_mib
            .zip(*max_mib)
            .is_some_and(|(share, max)| share > max)
        {
            return Err(Problem::bad_request(
                "The fair share is larger than the maximum.",
                "Lower the share, or raise the maximum.",
            ));
        }
        // Not refused: a directory server may be down, or the group may be yet to come.
        let is_unknown =
            matches!(subject, Subject::Group { name } if !self.executor.host().has_group(name));
        self.set(actor, None, |ledger| {
            let had_one = ledger
                .quotas
                .extract_if(.., |other| {
                    other
                        .subject
                        .to_string()
                        .eq_ignore_ascii_case(&subject.to_string())
                })
                .count()
                > 0;
            let parts = [("a fair share", share_mib), ("a maximum", max_mib)]
                .map(|(what, mib)| Some(format!("{what} of {} GiB", text::gib((*mib)?))));
            match parts.iter().flatten().count() {
                0 if had_one => Ok(format!("Removed the quota of {subject}")),
                0 => Err(Problem::new(
                    Code::NotFound,
                    format!("There is no quota for {subject}."),
                    "Give a share, a maximum or both to set one.",
                )),
                _ if ledger.quotas.len() >= MAX_QUOTAS => Err(Problem::bad_request(
                    format!("There are {MAX_QUOTAS} quotas."),
                    "Use groups, or the default quota.",
                )),
                _ => {
                    ledger.quotas.push(quota.clone());
                    Ok(format!(
                        "Gave {subject} {}{}{}",
                        text::list(parts.iter().flatten(), "and"),
                        if max_mib.is_none() {
                            ", and no maximum"
                        } else {
                            ""
                        },
                        if is_unknown {
                            ". This machine has no such group, so that covers nobody yet"
                        } else {
                            ""
                        }
                    ))
                }
            }
        })
    }

    fn set(
        &self,
        actor: &Actor,
        gpu: Option<&GpuId>,
        change: impl FnOnce(&mut Ledger) -> Result<String, Problem>,
    ) -> Result<String, Problem> {
        self.store.change_ledger(|ledger, entries| {
            let summary = change(ledger)?;
            entries.push(Entry {
                kind: EntryKind::Setting,
                ..entry(actor, summary.clone(), gpu)
            });
            Ok(summary)
        })
    }
}
