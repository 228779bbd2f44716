//! Releasing and renewing. Each is one write to the store, and waits for no operation, hook or lock
//! of the manager.
//!
//! `target` is what the user typed: the id of a lease, a request or a queued change, or the UUID of
//! a device.

use std::time::Duration;

use jiff::SignedDuration;
use migdeck_shared::api::{Actor, Entry};
use migdeck_shared::capacity::{Lease, Ledger, QueuedChange, SharingMode, Term, UnservedOutcome};
use migdeck_shared::{Code, Gpu, LeaseId, Problem, text};

use super::queued_changes::would_destroy;
use super::requests::validate_term;
use super::unserved::record_unserved;
use super::{LeaseManager, describe_lease, in_lock_order, mps, record_end};
use crate::error_chain;

/// An MPS client that has just exited takes a moment to leave its group.
const MPS_STOP_ATTEMPTS: u32 = 10;
const MPS_STOP_INTERVAL: Duration = Duration::from_millis(200);

impl LeaseManager {
    /// Ends leases, or cancels a waiting request or a queued change. Instances stay until their
    /// place is needed, and no process is touched. Returns the summary.
    pub fn release(&self, actor: &Actor, target: &str) -> Result<String, Problem> {
        actor.role.may_lease()?;
        let mut gpus = Vec::new();
        let summary = self.store.change_ledger(|ledger, entries| {
            self.remove_target(ledger, entries, actor, target)?;
            gpus.extend(entries.iter().filter_map(|entry| entry.gpu.clone()));
            Ok(summarise(entries, "Released"))
        })?;
        // An operation may have the driver to itself. Then the next sample shows the release.
        if !gpus.is_empty() && !self.operations.is_any_running() {
            self.executor.publish_fresh_reading(&in_lock_order(&gpus));
        }
        if self.is_daemon {
            self.wake.notify_one();
        } else if let Err(problem) = self.stop_unused_mps_groups() {
            tracing::warn!(
                error = error_chain::describe(&problem),
                "The cleanup after a release failed"
            );
        }
        Ok(summary)
    }

    fn remove_target(
        &self,
        ledger: &mut Ledger,
        entries: &mut Vec<Entry>,
        actor: &Actor,
        target: &str,
    ) -> Result<(), Problem> {
        if let Some(position) = ledger
            .waiting
            .iter()
            .position(|request| request.id == target)
        {
            let request = ledger.waiting.remove(position);
            actor.may_manage_leases_of(&[&request.actor.name])?;
            let summary = format!("Cancelled the request {target} for {request}");
            let entry = self.entry(actor, summary, None);
            let cause = format!("Cancelled by {}.", actor.name);
            self.record_unmet_demand(&request);
            record_unserved(
                ledger,
                entries,
                &request,
                UnservedOutcome::Cancelled,
                cause,
                entry,
            );
            return Ok(());
        }
        if let Some(position) = ledger.queued.iter().position(|change| change.id == target) {
            actor.role.may_repartition()?;
            let change = ledger.queued.remove(position);
            let summary = format!("Cancelled the queued change {target}: {}", change.summary);
            entries.push(self.entry(actor, summary, None));
            return Ok(());
        }
        let ids = self.find_leases(ledger, actor, target)?;
        let released: Vec<Lease> = ledger
            .leases
            .extract_if(.., |lease| ids.contains(&lease.id))
            .collect();
        for lease in released {
            let summary = format!("Released {}", describe_lease(&lease));
            let entry = self.entry(actor, summary, Some(&lease.grant.gpu));
            record_end(ledger, entries, &lease.request, entry);
        }
        Ok(())
    }

    /// Without a daemon, nothing would stop a group later. If another command is working on the
    /// queue, the groups are left to it or to the next command.
    fn stop_unused_mps_groups(&self) -> Result<(), Problem> {
        for _ in 0..MPS_STOP_ATTEMPTS {
            let has_run = self.remove_expired_unless_busy()?;
            let ledger = self.store.ledger()?;
            if !has_run
                || ledger
                    .mps_groups
                    .iter()
                    .all(|group| mps::has_lease(&ledger, group))
            {
                break;
            }
            std::thread::sleep(MPS_STOP_INTERVAL);
        }
        Ok(())
    }

    /// Gives leases a new end. Returns the summary.
    pub fn renew(&self, actor: &Actor, target: &str, term: Term) -> Result<String, Problem> {
        actor.role.may_lease()?;
        let now_ms = self.clock.now_ms();
        validate_term(term, now_ms)?;
        let gpus = self.sampler.latest_gpus();
        self.store.change_ledger(|ledger, entries| {
            let ids = self.find_leases(ledger, actor, target)?;
            for lease in ledger
                .leases
                .iter_mut()
                .filter(|lease| ids.contains(&lease.id))
            {
                // A duration never shortens a lease. Only an end time does.
                let end_ms = match term {
                    Term::ForMs(_) => term.end(now_ms).max(lease.expires_at_ms),
                    Term::UntilMs(end_ms) => end_ms,
                };
                require_renewable(lease, end_ms, &ledger.queued, &gpus)?;
                lease.expires_at_ms = end_ms;
                // A time of day would be in the daemon's time zone, which may not be the reader's.
                let minutes_left = (end_ms - now_ms).div_ceil(60_000);
                let time_left = SignedDuration::from_mins(minutes_left as i64);
                let summary = format!(
                    "Renewed {}: it now ends in {time_left:#}",
                    describe_lease(lease)
                );
                entries.push(self.entry(actor, summary, Some(&lease.grant.gpu)));
            }
            Ok(summarise(entries, "Renewed"))
        })
    }

    /// The leases that `target` names. A shared device's UUID names only the actor's own leases.
    fn find_leases(
        &self,
        ledger: &Ledger,
        actor: &Actor,
        target: &str,
    ) -> Result<Vec<LeaseId>, Problem> {
        let mut ids = Vec::new();
        for lease in ledger.live_leases(self.clock.now_ms()) {
            let matches_device = lease.uuid == target
                && (lease.grant.way == SharingMode::Instance || actor.is_named(&lease.owner.name));
            if lease.id == target || lease.request == target || matches_device {
                actor.may_manage_leases_of(&[&lease.owner.name, &lease.asked_by])?;
                ids.push(lease.id.clone());
            }
        }
        if ids.is_empty() {
            return Err(Problem::new(
                Code::NotFound,
                format!("No lease has the id or the UUID {target:.64}."),
                "It may have expired. `migdeck leases` lists the current leases.",
            ));
        }
        Ok(ids)
    }
}

fn require_renewable(
    lease: &Lease,
    end_ms: u64,
    queued: &[QueuedChange],
    gpus: &[Gpu],
) -> Result<(), Problem> {
    if let Some(process) = &lease.tether {
        return Err(Problem::new(
            Code::Conflict,
            format!(
                "The lease {} lasts as long as PID {} runs.",
                lease.id, process.pid
            ),
            "You don't need to renew it.",
        ));
    }
    let delayed = queued.iter().find(|change| {
        end_ms > lease.expires_at_ms.max(change.not_before_ms)
            && would_destroy(change, &lease.grant.gpu, lease.grant.place.as_ref(), gpus)
    });
    match delayed {
        Some(change) => Err(Problem::new(
            Code::Conflict,
            format!(
                "The queued change {} waits for the lease {}.",
                change.id, lease.id
            ),
            "Request a new lease. Processes on this one keep running when it expires.",
        )),
        None => Ok(()),
    }
}

fn summarise(entries: &[Entry], verb: &str) -> String {
    match entries {
        [only] => only.summary.clone(),
        _ => format!("{verb} {}", text::count(entries.len(), "lease")),
    }
}
