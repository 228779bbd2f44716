//! The broker: it grants requests, ends leases, runs MPS groups and applies queued goals. What it decides comes from
//! `migdeck_shared::capacity`, and what it changes on a GPU goes through the executor.

mod expiry;
mod grants;
mod mps;
mod queued_changes;
mod requests;
mod settings;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::api::{Actor, Entry, EntryKind};
use migdeck_shared::capacity::{Allocator, Ledger, OwningProcess, serve};
use migdeck_shared::{Gpu, Problem};

use crate::clock::{Clock, now_ms};
use crate::host::Host;
use crate::node::executor::Executor;
use crate::node::operations::Operations;
use crate::node::sampler::{LiveState, Sampler};
use crate::store::Store;
use crate::tasks::Tasks;

const ROUND_INTERVAL: Duration = Duration::from_millis(500);

pub struct LeaseManager {
    pub executor: Arc<Executor>,
    pub operations: Arc<Operations>,
    pub sampler: Arc<Sampler>,
    pub store: Arc<Store>,
    pub clock: Clock,
}

/// One broker at a time decides, in all the processes that use a store. Releasing and renewing need no turn.
struct Turn {
    file: File,
}

impl Drop for Turn {
    fn drop(&mut self) {
        // A child that another thread is just starting shares the descriptor, so closing it would not be enough.
        let _ = self.file.unlock();
    }
}

impl LeaseManager {
    /// Starts the background task that keeps the queue moving.
    pub fn start(self: &Arc<Self>, tasks: &Tasks) {
        let manager = self.clone();
        tasks.every("leases", ROUND_INTERVAL, move || manager.keep_up());
    }

    /// The ledger without the leases that have expired.
    pub fn ledger(&self) -> Result<Ledger, Problem> {
        let mut ledger = Ledger::clone(&*self.store.ledger()?);
        ledger
            .leases
            .retain(|lease| lease.is_live(self.clock.now_ms()));
        Ok(ledger)
    }

    /// Ends what is over, and grants and applies what can be.
    pub fn keep_up(&self) -> Result<(), Problem> {
        let ledger = self.store.ledger()?;
        let has_work = !(ledger.leases.is_empty()
            && ledger.waiting.is_empty()
            && ledger.queued.is_empty()
            && ledger.mps_groups.is_empty()
            && ledger.shares.is_empty());
        if has_work {
            self.round(&self.turn()?)
        } else {
            Ok(())
        }
    }

    /// Ends what is over, and grants nothing.
    pub fn tidy(&self) -> Result<(), Problem> {
        let ledger = self.store.ledger()?;
        if ledger.leases.is_empty() && ledger.mps_groups.is_empty() {
            Ok(())
        } else {
            self.turn().and_then(|_turn| self.sweep())
        }
    }

    fn turn(&self) -> Result<Turn, Problem> {
        // This also makes the store, and says so if it can't.
        self.store.refresh_newest_entry()?;
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(self.store.path().with_file_name("leases.lock"));
        Ok(Turn {
            file: file
                .and_then(|file| file.lock().map(|()| file))
                .map_err(Problem::internal)?,
        })
    }

    fn round(&self, _: &Turn) -> Result<(), Problem> {
        self.sweep()?;
        self.apply_queued()?;
        // A grant that fails leaves a fresher reading or a resting GPU behind, so the next try differs.
        let mut failures = 0;
        while !self.operations.is_stopping()
            && failures < 3
            && !self.store.ledger()?.waiting.is_empty()
        {
            let (ledger, gpus) = self.view()?;
            let round = serve(Allocator::now(&gpus, &ledger, now_ms()), &ledger, now_ms());
            let Some((request, grants)) = round.next else {
                let reasons: Vec<_> = round
                    .waiting
                    .iter()
                    .map(|(request, why)| (request.id.as_str(), why.as_str()))
                    .collect();
                return self.note_reasons(&ledger, &reasons);
            };
            if !self.grant(request, &grants)? {
                failures += 1;
                self.sweep()?;
            }
        }
        Ok(())
    }

    /// Also puts the queue in its order.
    fn note_reasons(&self, known: &Ledger, reasons: &[(&str, &str)]) -> Result<(), Problem> {
        if known
            .waiting
            .iter()
            .map(|request| (request.id.as_str(), request.waits_for.as_str()))
            .eq(reasons.iter().copied())
        {
            return Ok(());
        }
        self.store.change_ledger(|ledger, _| {
            ledger
                .waiting
                .sort_by_key(|request| reasons.iter().position(|(id, _)| request.id == *id));
            for request in &mut ledger.waiting {
                reasons
                    .iter()
                    .filter(|(id, _)| request.id == *id)
                    .for_each(|(_, why)| request.waits_for = (*why).into());
            }
            Ok(())
        })
    }

    /// The ledger, and a recent sample that agrees with it.
    fn view(&self) -> Result<(Arc<Ledger>, Vec<Gpu>), Problem> {
        let mut gpus: Vec<Gpu> = self.sampler.snapshot().gpus().cloned().collect();
        let ledger = self.store.ledger()?;
        for gpu in &mut gpus {
            ledger.mark(gpu, now_ms());
            gpu.on_demand &= !gpu.read_only;
        }
        Ok((ledger, gpus))
    }
}

/// Ties a request to this process.
pub fn tether(keeps_lease: bool) -> Option<OwningProcess> {
    let pid = std::process::id();
    Some(OwningProcess {
        pid,
        birth: Host::new("/".as_ref()).birth(pid)?,
        keeps_lease,
    })
}

fn is_alive(tether: &OwningProcess) -> bool {
    Host::new("/".as_ref()).birth(tether.pid).as_ref() == Some(&tether.birth)
}

fn entry(actor: &Actor, summary: String, gpu: Option<&migdeck_shared::GpuId>) -> Entry {
    Entry {
        gpu: gpu.cloned(),
        ..Entry::new(now_ms(), EntryKind::Lease, actor.clone(), summary)
    }
}
