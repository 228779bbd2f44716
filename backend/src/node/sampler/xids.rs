//! Putting a GPU's hardware errors in the log and the audit log, and cordoning it if it needs a reset or a reboot.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind};
use migdeck_shared::cordon::recovery_reason;
use migdeck_shared::{Code, Cordon, Gpu, GpuId, Place, Problem, Recovery, Xid};

use crate::clock::now_ms;
use crate::store::Store;

/// A faulty program can raise one Xid thousands of times, so a repeat is recorded at most this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
/// The most that wait while the store can't be written.
const MAX_UNRECORDED: usize = 64;

/// Something that has yet to be written to the store.
#[derive(Clone, PartialEq)]
pub enum Record {
    Xid {
        at_ms: u64,
        description: String,
        recovery: Recovery,
    },
    Cordon {
        reason: String,
        recovery: Recovery,
    },
}

/// The errors of one GPU.
#[derive(Default)]
pub struct ErrorLog {
    pub unrecorded: Vec<Record>,
    last_recorded: HashMap<(u64, Option<Place>), Instant>,
}

impl ErrorLog {
    pub fn add_xid(&mut self, gpu: &Gpu, xid: &Xid) {
        let description = xid.describe(gpu.board.as_ref());
        let recovery = xid.recovery();
        let key = (xid.code, xid.place.clone());
        if self
            .last_recorded
            .get(&key)
            .is_none_or(|at| at.elapsed() > REPEAT_INTERVAL)
        {
            self.last_recorded.insert(key, Instant::now());
            tracing::warn!(
                "{} reported {description}. {}",
                gpu.id,
                recovery.advice(gpu.id.index)
            );
            if self.unrecorded.len() < MAX_UNRECORDED {
                self.unrecorded.push(Record::Xid {
                    at_ms: xid.at_ms,
                    description: description.clone(),
                    recovery,
                });
            }
        }
        if recovery.cordons() {
            self.add_cordon(description, recovery);
        }
    }

    /// For a recovery that the driver has begun to ask for. This also catches an error from before the daemon started.
    pub fn add_recovery(&mut self, recovery: Recovery) {
        self.add_cordon(recovery_reason(recovery), recovery);
    }

    fn add_cordon(&mut self, reason: String, recovery: Recovery) {
        let record = Record::Cordon { reason, recovery };
        if !self.unrecorded.contains(&record) {
            self.unrecorded.push(record);
        }
    }
}

/// Writes what it can, and leaves the rest in `records` for the next try. Gives the cordon, if it has set one.
pub fn write(store: &Store, gpu: &GpuId, records: &mut Vec<Record>) -> Option<Cordon> {
    // A command that only looks creates no store.
    if !store.exists() {
        return None;
    }
    let actor = Actor::migdeck(Channel::Daemon);
    let entry = |at_ms, kind, summary| Entry {
        gpu: Some(gpu.clone()),
        ..Entry::new(at_ms, kind, actor.clone(), summary)
    };
    let mut standing = None;
    records.retain(|record| match record {
        Record::Xid {
            at_ms,
            description,
            recovery,
        } => {
            let problem = Problem::new(
                Code::Driver,
                format!("{description}."),
                recovery.advice(gpu.index),
            );
            let entry = entry(
                *at_ms,
                EntryKind::Xid,
                format!("{gpu} reported {description}"),
            );
            store
                .append(&Entry {
                    problem: Some(problem),
                    ..entry
                })
                .is_err()
        }
        Record::Cordon { reason, recovery } => {
            let at_ms = now_ms();
            let cordon = Cordon {
                by: actor.name.clone(),
                reason: reason.clone(),
                at_ms,
                recovery: Some(*recovery),
            };
            let entry = entry(at_ms, EntryKind::Setting, format!("Cordoned {gpu}"));
            match store.put_cordon(
                &gpu.uuid,
                cordon,
                &Entry {
                    reason: Some(reason.clone()),
                    ..entry
                },
            ) {
                Ok(cordon) => {
                    standing = Some(cordon);
                    false
                }
                Err(_) => true,
            }
        }
    });
    standing
}
