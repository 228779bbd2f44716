//! A GPU's hardware errors: logging them, writing them to the audit log, and cordoning the GPU if
//! it needs a reset or a reboot.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use migdeck_shared::api::{Actor, Channel, Entry, EntryKind};
use migdeck_shared::cordon::recovery_reason;
use migdeck_shared::{Code, Cordon, Gpu, GpuId, Place, Problem, Recovery, Xid};

use crate::error_chain;
use crate::store::Store;

/// A faulty program can raise one Xid thousands of times, so a repeat is recorded at most this
/// often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
/// How many Xids are kept while the store can't be written.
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
            tracing::warn!(xid = xid.code, gpu = gpu.id.index, uuid = %gpu.id.uuid, "{} reported {description}. {}",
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

    /// The driver has begun to ask for a reset or a reboot. This also catches an error from before
    /// the daemon started.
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

/// Writes what it can, and leaves the rest in `records` for the next try. Returns the GPU's cordon
/// if it has written one.
pub fn write(store: &Store, gpu: &GpuId, records: &mut Vec<Record>, now_ms: u64) -> Option<Cordon> {
    // A command that only reads creates no store.
    if !store.exists() {
        return None;
    }
    let mut cordon = None;
    records.retain(|record| match write_record(store, gpu, record, now_ms) {
        Ok(written) => {
            cordon = written.or(cordon.take());
            false
        }
        Err(problem) => {
            tracing::debug!(
                error = error_chain::describe(&problem),
                "A hardware error is not on record yet"
            );
            true
        }
    });
    cordon
}

fn write_record(
    store: &Store,
    gpu: &GpuId,
    record: &Record,
    now_ms: u64,
) -> Result<Option<Cordon>, Problem> {
    let actor = Actor::migdeck(Channel::Daemon);
    match record {
        Record::Xid {
            at_ms,
            description,
            recovery,
        } => {
            let remedy = recovery.advice(gpu.index);
            let summary = format!("{gpu} reported {description}");
            store.append(&Entry {
                gpu: Some(gpu.clone()),
                problem: Some(Problem::new(
                    Code::Driver,
                    format!("{description}."),
                    remedy,
                )),
                ..Entry::new(*at_ms, EntryKind::Xid, actor, summary)
            })?;
            Ok(None)
        }
        Record::Cordon { reason, recovery } => {
            let cordon = Cordon {
                by: actor.name.clone(),
                reason: reason.clone(),
                at_ms: now_ms,
                recovery: Some(*recovery),
            };
            let entry = Entry {
                gpu: Some(gpu.clone()),
                reason: Some(reason.clone()),
                sets_cordon: true,
                ..Entry::new(now_ms, EntryKind::Setting, actor, format!("Cordoned {gpu}"))
            };
            store.put_cordon(&gpu.uuid, cordon, &entry).map(Some)
        }
    }
}
