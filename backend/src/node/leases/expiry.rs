//! Ending what is over: leases, waiting requests, shares of instances that have gone, and MPS groups. No process is touched.

use std::time::Duration;

use migdeck_shared::api::{Actor, Channel, Entry};
use migdeck_shared::capacity::{Lease, Ledger, MpsGroup};
use migdeck_shared::{Gpu, GpuUuid, Place, Problem, text};

use super::mps::Control;
use super::requests::describe;
use super::{LeaseManager, entry, is_alive};
use crate::clock::now_ms;
use crate::node::sampler::LiveState;

/// A lease that a process keeps always has between one and two of these left.
const KEPT_AHEAD_MS: u64 = 4 * 60 * 60 * 1000;

impl LeaseManager {
    pub(super) fn sweep(&self) -> Result<(), Problem> {
        let (known, gpus) = (
            self.store.ledger()?,
            Vec::from_iter(self.sampler.latest().snapshot.gpus().cloned()),
        );
        let devices = known
            .leases
            .iter()
            .map(|lease| (&lease.grant.gpu.uuid, &lease.grant.place))
            .chain(known.shares.iter().map(|share| (&share.gpu, &share.place)));
        let gone: Vec<_> = devices
            .filter(|(gpu, place)| self.has_gone(&gpus, gpu, place.as_ref()))
            .collect();
        // Most rounds find nothing, and must not write.
        let mut swept = Ledger::clone(&known);
        sweep(&mut swept, &mut Vec::new(), &gpus, &gone);
        if swept != *known {
            self.store.change_ledger(|ledger, entries| {
                sweep(ledger, entries, &gpus, &gone);
                Ok(())
            })?;
        }
        self.keep_groups()
    }

    /// An instance that is yet to be restored has not gone. The baseline says that, since a sample can be older than a lease.
    fn has_gone(&self, gpus: &[Gpu], uuid: &GpuUuid, place: Option<&Place>) -> bool {
        let is_missing = gpus.iter().any(|gpu| {
            gpu.id.uuid == *uuid
                && gpu.problem.is_none()
                && place.map_or(gpu.device(None).is_none(), |place| {
                    gpu.instance(place).is_none()
                })
        });
        is_missing
            && self
                .store
                .baseline(uuid)
                .ok()
                .flatten()
                .is_some_and(|baseline| {
                    let is_there = place.map_or(
                        baseline
                            .seen
                            .mig
                            .is_none_or(|mig| mig.current == migdeck_shared::Mode::Off),
                        |place| baseline.seen.layout.get(place).is_some(),
                    );
                    !is_there && !baseline.restore_due
                })
    }

    /// Starts again a group that a reboot or a crash has ended, and stops one that has no lease left.
    fn keep_groups(&self) -> Result<(), Problem> {
        let ledger = self.store.ledger()?;
        for group in &ledger.mps_groups {
            let control = Control {
                host: self.executor.host(),
                group,
            };
            if has_lease(&ledger, group) {
                control
                    .start()
                    .unwrap_or_else(|problem| tracing::warn!("{}", text::plain(&problem.message)));
            } else if control.stop() {
                self.store.change_ledger(|ledger, _| {
                    ledger
                        .mps_groups
                        .retain(|other| other.directory != group.directory);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// With no daemon nobody would come back for a group, and a client that has just ended takes a moment to leave it.
    pub(super) fn settle_after_release(&self) -> Result<(), Problem> {
        for _ in 0..10 {
            self.keep_up()?;
            let ledger = self.store.ledger()?;
            if ledger
                .mps_groups
                .iter()
                .all(|group| has_lease(&ledger, group))
            {
                break;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }
}

fn has_lease(ledger: &Ledger, group: &MpsGroup) -> bool {
    ledger.leases.iter().any(|lease| {
        lease
            .variables
            .values()
            .any(|value| *value == group.directory)
    })
}

fn sweep(
    ledger: &mut Ledger,
    entries: &mut Vec<Entry>,
    gpus: &[Gpu],
    gone: &[(&GpuUuid, &Option<Place>)],
) {
    let (now, migdeck) = (now_ms(), Actor::migdeck(Channel::Daemon));
    let ending = |lease: &Lease| match &lease.tether {
        _ if gone.contains(&(&lease.grant.gpu.uuid, &lease.grant.place)) => {
            Some("its device has gone")
        }
        Some(tether) => (!is_alive(tether)).then_some("its process has ended"),
        None => (lease.expires_at_ms <= now).then_some("it has run out"),
    };
    ledger.leases.retain(|lease| {
        let why = ending(lease);
        entries.extend(why.map(|why| {
            entry(
                &migdeck,
                format!("Ended {}: {why}", describe(lease)),
                Some(&lease.grant.gpu),
            )
        }));
        why.is_none()
    });
    // After a reboot a restored instance may have another UUID.
    let uuid_now = |gpu: &GpuUuid, place: Option<&Place>| {
        Some(
            gpus.iter()
                .find(|other| other.id.uuid == *gpu)?
                .device(place)?
                .to_owned(),
        )
    };
    for lease in &mut ledger.leases {
        if lease.tether.is_some() && lease.expires_at_ms < now + KEPT_AHEAD_MS {
            lease.expires_at_ms = now + 2 * KEPT_AHEAD_MS;
        }
        if let Some(uuid) = uuid_now(&lease.grant.gpu.uuid, lease.grant.place.as_ref()) {
            lease
                .variables
                .insert("CUDA_VISIBLE_DEVICES".into(), uuid.clone());
            lease.uuid = uuid;
        }
    }
    for group in &mut ledger.mps_groups {
        group.uuid = uuid_now(&group.gpu, group.place.as_ref()).unwrap_or(group.uuid.clone());
    }
    ledger.waiting.retain(|request| {
        let is_orphan = request
            .tether
            .as_ref()
            .is_some_and(|tether| !is_alive(tether));
        let why = is_orphan
            .then_some("its process has ended")
            .or((request.gives_up_at_ms <= now).then_some("its time has run out"));
        entries.extend(why.map(|why| {
            entry(
                &migdeck,
                format!(
                    "Dropped {}'s request {} for {request}: {why}",
                    request.actor.name, request.id
                ),
                None,
            )
        }));
        why.is_none()
    });
    for share in ledger
        .shares
        .extract_if(.., |share| gone.contains(&(&share.gpu, &share.place)))
    {
        let gpu = gpus
            .iter()
            .map(|gpu| &gpu.id)
            .find(|gpu| gpu.uuid == share.gpu);
        entries.push(entry(
            &migdeck,
            format!(
                "Ended the sharing by {}: its device has gone",
                share.way.label()
            ),
            gpu,
        ));
    }
}
