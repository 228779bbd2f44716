//! `--enforce-leases`: only the owners of a device's leases may open its device nodes.
//!
//! Each pass compares the nodes with the ledger and corrects them, so the same code handles a
//! grant, a release, an expiry, a crash and a reboot. A node's state is stored before it is first
//! changed, and is restored when no lease needs the node any more.

mod record;
mod wanted;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::capacity::Lease;
use migdeck_shared::{Code, LeaseId, Problem};
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::host::{Acl, DeviceNode, Host, NodePermissions};
use crate::node::sampler::{LiveState, Sampler};
use crate::store::Store;
use crate::tasks::{Next, Tasks};
use record::Record;
use wanted::{Restriction, Wanted};

const PASS_INTERVAL: Duration = Duration::from_millis(500);

pub struct LeaseEnforcer {
    /// If it is off, a pass only restores what an earlier daemon has restricted.
    is_on: bool,
    host: Host,
    store: Arc<Store>,
    sampler: Arc<Sampler>,
    clock: Clock,
    /// Only one pass runs at a time.
    pass_lock: Mutex<()>,
}

/// The result of one pass.
#[derive(Default)]
struct Report {
    enforced: BTreeSet<LeaseId>,
    problems: Vec<Problem>,
}

impl LeaseEnforcer {
    pub fn new(
        is_on: bool,
        host: Host,
        store: Arc<Store>,
        sampler: Arc<Sampler>,
        clock: Clock,
    ) -> Self {
        sampler.show_enforcement(is_on, None);
        Self {
            is_on,
            host,
            store,
            sampler,
            clock,
            pass_lock: Mutex::default(),
        }
    }

    /// Makes the first pass, and starts the background task if there is more to do.
    pub fn start(self: &Arc<Self>, tasks: &Tasks) {
        let first = self.run_pass();
        if !self.is_on && first.problems.is_empty() {
            return;
        }
        let enforcer = self.clone();
        tasks.repeat("lease enforcement", Arc::default(), move || {
            if let Some(problem) = enforcer.run_pass().problems.into_iter().next() {
                return Err(problem);
            }
            if enforcer.is_on {
                Ok(Next::RunAfter(PASS_INTERVAL))
            } else {
                Ok(Next::Stop)
            }
        });
    }

    /// Brings the nodes up to date now. Returns the leases that are enforced.
    pub fn update(&self) -> BTreeSet<LeaseId> {
        if !self.is_on {
            return BTreeSet::new();
        }
        self.run_pass().enforced
    }

    fn run_pass(&self) -> Report {
        let _lock = self.pass_lock.lock();
        let report = self.try_pass().unwrap_or_else(|problem| Report {
            problems: vec![problem],
            ..Report::default()
        });
        // The sampler shows a failure of the store by itself.
        let shown = report.problems.iter().find(|one| one.code != Code::Store);
        self.sampler.show_enforcement(self.is_on, shown.cloned());
        report
    }

    /// Fails only if the store can't be read.
    fn try_pass(&self) -> Result<Report, Problem> {
        let wanted = self.wanted()?;
        let stored = record::load(&self.store)?;
        let mut problems = Vec::new();
        let mut records = self.restore_unwanted(&stored, &wanted, &mut problems);
        let recorded_count = records.len();
        self.record_new_nodes(&mut records, &wanted, &mut problems);
        if records != stored
            && let Err(problem) = record::save(&self.store, &records)
        {
            // A node whose state is not on record must not be changed.
            records.truncate(recorded_count);
            problems.push(problem);
        }

        let mut enforced = BTreeSet::new();
        let mut failed = BTreeSet::new();
        for (node, restriction) in &wanted.restrictions {
            let leases = restriction.leases.iter().cloned();
            if records.iter().all(|record| record.node != *node) {
                failed.extend(leases);
            } else if let Err(cause) = self.restrict(node, restriction) {
                problems.push(not_restricted(node, cause));
                failed.extend(leases);
            } else {
                enforced.extend(leases);
            }
        }
        problems.extend(wanted.problems);
        Ok(Report {
            enforced: &enforced - &failed,
            problems,
        })
    }

    fn wanted(&self) -> Result<Wanted, Problem> {
        if !self.is_on {
            return Ok(Wanted::default());
        }
        let ledger = self.store.ledger()?;
        let leases: Vec<&Lease> = ledger.live_leases(self.clock.now_ms()).collect();
        let frame = self.sampler.latest();
        Ok(Wanted::of(&self.host, frame.snapshot.gpus(), &leases))
    }

    /// Restores the nodes that no lease needs. Returns the records of those that stay restricted.
    fn restore_unwanted(
        &self,
        stored: &[Record],
        wanted: &Wanted,
        problems: &mut Vec<Problem>,
    ) -> Vec<Record> {
        let mut kept = Vec::new();
        for record in stored {
            if record.is_undone_by_reboot(&self.host) {
                continue;
            }
            if wanted.restrictions.contains_key(&record.node)
                || wanted.unknown_gpus.contains(&record.gpu)
            {
                kept.push(record.clone());
            } else if let Err(cause) = record.restore(&self.host) {
                problems.push(not_restored(&record.node, cause));
                kept.push(record.clone());
            }
        }
        kept
    }

    fn record_new_nodes(
        &self,
        records: &mut Vec<Record>,
        wanted: &Wanted,
        problems: &mut Vec<Problem>,
    ) {
        for (node, restriction) in &wanted.restrictions {
            if records.iter().any(|record| record.node == *node) {
                continue;
            }
            match Record::read(&self.host, node, &restriction.gpu) {
                Ok(record) => records.push(record),
                Err(cause) => problems.push(not_restricted(node, cause)),
            }
        }
    }

    /// Root stays the node's owner, so that a lease's owner can't open it to others.
    fn restrict(&self, node: &DeviceNode, restriction: &Restriction) -> io::Result<()> {
        if node.driver_permissions(&self.host)?.is_some() {
            node.let_driver_manage(&self.host, false)?;
        }
        let permissions = NodePermissions {
            uid: 0,
            acl: Acl::for_users(&restriction.uids),
        };
        node.set_permissions(&self.host, &permissions)
    }
}

const REMEDY: &str = "The daemon must run as root, with the host's /dev and /proc writable. See \
                      docs/enforcement.md.";

fn not_restricted(node: &DeviceNode, cause: io::Error) -> Problem {
    let message = format!(
        "A lease is not enforced, because /{} could not be restricted: {cause}.",
        node.path
    );
    Problem::new(Code::NoPrivilege, message, REMEDY).caused_by(cause)
}

fn not_restored(node: &DeviceNode, cause: io::Error) -> Problem {
    let message = format!(
        "The permissions of /{} could not be restored after a lease: {cause}.",
        node.path
    );
    Problem::new(Code::NoPrivilege, message, REMEDY).caused_by(cause)
}
