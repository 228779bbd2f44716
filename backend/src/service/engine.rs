//! The parts that all the actors in a process share, and what they do unasked.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use migdeck_shared::api::{Actor, Operation, Outcome};
use migdeck_shared::history::History;
use migdeck_shared::{Gpu, GpuUuid, Problem};
use parking_lot::{Condvar, Mutex};

use super::LocalService;
use super::plans::Plans;
use crate::host::{Freshness, Host};
use crate::node::driver::{Card, Driver};
use crate::node::executor::{self, Executor, Guard, OperationObserver};
use crate::node::holds::{HoldResolver, HoldSource};
use crate::node::leases::LeaseManager;
use crate::node::sampler::{Sampler, Suspension};
use crate::store::Store;

pub struct Engine {
    pub executor: Executor,
    pub store: Arc<Store>,
    pub(super) live: Arc<Live>,
    /// Kept by a daemon.
    pub history: Mutex<History>,
    /// Keeps the sampler away from the driver during a pause.
    pause: Mutex<Option<Suspension>>,
    is_daemon: AtomicBool,
}

/// Passes on what the executor reports.
pub(super) struct Live {
    sampler: Sampler,
    pub plans: Mutex<Plans>,
    pub progressed: Condvar,
    /// How many operations have ended in this process, in the order of `Outcome::ALL`.
    ended: Mutex<[u64; 4]>,
}

impl OperationObserver for Live {
    fn suspend(&self, gpu: Option<&GpuUuid>) -> Box<dyn Any> {
        Box::new(self.sampler.suspend(gpu))
    }

    fn gpus(&self) -> Vec<Gpu> {
        self.sampler.latest().snapshot.gpus().cloned().collect()
    }

    fn saw(&self, gpu: &Gpu) {
        self.sampler.show_gpu(gpu);
    }

    fn progressed(&self, operation: &Operation) {
        operation
            .outcome
            .inspect(|&outcome| self.ended.lock()[outcome as usize] += 1);
        self.sampler.show_operation(operation);
        self.plans.lock().put(operation, true);
        self.progressed.notify_all();
    }
}

/// Marks each GPU that the driver would refuse to change.
struct MarkReadOnly(Arc<dyn Driver>);

impl HoldSource for MarkReadOnly {
    fn mark(&self, _: &Host, _: &Card, gpu: &mut Gpu, _: Freshness) -> Result<(), String> {
        gpu.read_only = !self.0.may_change(gpu.id.index, &gpu.id.uuid);
        Ok(())
    }
}

impl Engine {
    /// `build` names the page that this process serves.
    pub fn new(
        driver: Arc<dyn Driver>,
        mut resolver: HoldResolver,
        guards: Vec<Box<dyn Guard>>,
        store: Arc<Store>,
        build: &str,
    ) -> Arc<Self> {
        resolver
            .sources
            .insert(0, Box::new(MarkReadOnly(driver.clone())));
        let resolver = Arc::new(resolver);
        let sampler = Sampler::new(
            driver.clone(),
            resolver.clone(),
            store.clone(),
            build.to_owned(),
        );
        let live = Arc::new(Live {
            sampler,
            plans: Mutex::default(),
            progressed: Condvar::new(),
            ended: Mutex::default(),
        });
        Arc::new(Self {
            executor: Executor::new(driver, resolver, store.clone(), live.clone(), guards),
            store,
            live,
            history: Mutex::default(),
            pause: Mutex::default(),
            is_daemon: AtomicBool::new(false),
        })
    }

    pub fn sampler(&self) -> &Sampler {
        &self.live.sampler
    }

    pub fn broker(&self) -> LeaseManager<'_> {
        LeaseManager {
            executor: &self.executor,
            sampler: self.sampler(),
            store: &self.store,
            is_stopping: Box::new(|| self.is_stopping()),
        }
    }

    /// From now on a thread of this process keeps the broker going.
    pub fn become_daemon(&self) {
        self.is_daemon.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_daemon(&self) -> bool {
        self.is_daemon.load(Ordering::Relaxed)
    }

    pub fn service(self: &Arc<Self>, actor: Actor) -> LocalService {
        LocalService {
            engine: self.clone(),
            actor,
        }
    }

    /// Writes late outcomes, closes what a crash left open, records outside changes, and restores after a reboot.
    /// One failure doesn't keep the rest from being done. Gives the operations that it closed or ran.
    pub fn keep_up(&self, gpus: &[Gpu], timeout: Duration) -> Result<Vec<Operation>, Problem> {
        self.store.refresh_newest_entry()?;
        self.executor.record_late()?;
        if self.pause.lock().is_some() || self.live.plans.lock().closed {
            return Ok(Vec::new());
        }
        let mut results = vec![if self.executor.is_read_only() {
            Ok(Vec::new())
        } else {
            self.executor.recover(timeout)
        }];
        // A recovery has just changed what the samples say.
        let recovered = results[0]
            .as_ref()
            .is_ok_and(|closed| !closed.is_empty())
            .then(|| self.live.gpus());
        let gpus = recovered.as_deref().unwrap_or(gpus);
        results.extend(
            gpus.iter()
                .take_while(|_| !self.live.plans.lock().closed)
                .map(|gpu| {
                    self.executor
                        .keep_baseline(gpu, timeout)
                        .map(Vec::from_iter)
                }),
        );
        Ok(results.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Returns once no session is open, or when resuming, once they may be again.
    /// If `record` fails, nothing has changed.
    pub(super) fn set_paused(
        &self,
        paused: bool,
        record: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut pause = self.pause.lock();
        self.executor.set_paused(paused, record)?;
        if pause.is_some() != paused {
            *pause = paused.then(|| self.sampler().suspend(None));
            self.sampler().show_absence(paused.then(executor::paused));
        }
        Ok(())
    }

    pub fn operations_ended(&self) -> [(Outcome, u64); 4] {
        Outcome::ALL.map(|outcome| (outcome, self.live.ended.lock()[outcome as usize]))
    }

    pub fn is_stopping(&self) -> bool {
        self.live.plans.lock().closed
    }

    pub fn is_applying(&self) -> bool {
        self.live.plans.lock().any_running()
    }

    /// Takes no more operations, and returns when those that run have ended.
    pub fn drain(&self) {
        let mut plans = self.live.plans.lock();
        plans.closed = true;
        if plans.any_running() {
            tracing::info!("Waiting for a running operation to end");
        }
        self.live
            .progressed
            .wait_while(&mut plans, |plans| plans.any_running());
    }
}
