//! The manager's work in progress. A job runs outside the manager's lock, and this list lets new
//! decisions take it into account.
//!
//! The list only prevents wasted work. Leases are checked again under the GPUs' locks and in the
//! store's transaction, so they are right even if two processes decide at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migdeck_shared::capacity::Grant;
use migdeck_shared::{GpuId, GpuUuid, Problem, QueuedChangeId, RequestId};
use parking_lot::{Condvar, Mutex};

/// A decision waits for a grant that is younger than this. So requests that arrive together are
/// placed one after the other, which packs them best. Nobody waits for a slow grant.
const QUICK_GRANT_TIME: Duration = Duration::from_secs(1);

/// What a job works on.
#[derive(Clone, PartialEq)]
pub(super) enum JobId {
    Request(RequestId),
    QueuedChange(QueuedChangeId),
    Setting(GpuUuid),
    Site,
}

#[derive(Clone)]
pub(super) struct JobState {
    pub id: JobId,
    /// What a request is being granted. It is empty for other jobs.
    pub grants: Vec<Grant>,
    gpus: Vec<GpuUuid>,
    started_at: Instant,
    is_asking_guards: bool,
}

impl JobState {
    pub fn new(id: JobId, gpus: &[&GpuId], grants: Vec<Grant>) -> Self {
        Self {
            id,
            grants,
            gpus: gpus.iter().map(|gpu| gpu.uuid.clone()).collect(),
            started_at: Instant::now(),
            is_asking_guards: false,
        }
    }

    /// The GPUs that other jobs must leave alone now.
    pub fn busy_gpus(&self) -> &[GpuUuid] {
        if self.is_asking_guards {
            &[]
        } else {
            &self.gpus
        }
    }

    fn blocks(&self, other: &Self) -> bool {
        self.id == other.id || self.uses_any(&other.gpus)
    }

    fn uses_any(&self, gpus: &[GpuUuid]) -> bool {
        self.busy_gpus().iter().any(|gpu| gpus.contains(gpu))
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    running: Mutex<Vec<JobState>>,
    changed: Condvar,
}

impl Jobs {
    pub fn list(&self) -> Vec<JobState> {
        self.running.lock().clone()
    }

    pub fn is_running(&self, id: &JobId) -> bool {
        self.running.lock().iter().any(|job| job.id == *id)
    }

    /// Returns `None` if the same job is running, or another job uses one of its GPUs.
    pub fn try_start(self: &Arc<Self>, state: JobState) -> Option<Job> {
        let mut running = self.running.lock();
        if running.iter().any(|job| job.blocks(&state)) {
            return None;
        }
        Some(self.add(&mut running, state))
    }

    /// Waits until the job can start.
    pub fn start(self: &Arc<Self>, state: JobState) -> Job {
        let mut running = self.running.lock();
        self.changed.wait_while(&mut running, |running| {
            running.iter().any(|job| job.blocks(&state))
        });
        self.add(&mut running, state)
    }

    fn add(self: &Arc<Self>, running: &mut Vec<JobState>, state: JobState) -> Job {
        let job = Job {
            jobs: self.clone(),
            id: state.id.clone(),
            gpus: state.gpus.clone(),
        };
        running.push(state);
        job
    }

    pub fn wait_until_ended(&self, id: &JobId) {
        let mut running = self.running.lock();
        self.changed.wait_while(&mut running, |running| {
            running.iter().any(|job| job.id == *id)
        });
    }

    /// Waits until every grant has either ended or turned out to be slow.
    pub fn wait_for_quick_grants(&self) {
        let mut running = self.running.lock();
        loop {
            let grants = running.iter().filter(|job| !job.grants.is_empty());
            let Some(newest) = grants.map(|job| job.started_at).max() else {
                return;
            };
            if self
                .changed
                .wait_until(&mut running, newest + QUICK_GRANT_TIME)
                .timed_out()
            {
                return;
            }
        }
    }

    pub fn wait_for_any_change(&self, timeout: Duration) {
        self.changed.wait_for(&mut self.running.lock(), timeout);
    }
}

/// A running job. It ends when this is dropped.
pub(super) struct Job {
    jobs: Arc<Jobs>,
    id: JobId,
    gpus: Vec<GpuUuid>,
}

impl Job {
    /// Lets other jobs use the GPUs while `ask` runs, because a guard such as Slurm can be slow. If
    /// the guards agree, this waits to get the GPUs back, and they may have changed. If they
    /// refuse, the job must not touch the GPUs any more.
    pub fn ask_guards(&self, ask: impl FnOnce() -> Result<(), Problem>) -> Result<(), Problem> {
        let Jobs { running, changed } = &*self.jobs;
        self.set_asking(&mut running.lock(), true);
        changed.notify_all();
        ask()?;
        let mut running = running.lock();
        changed.wait_while(&mut running, |running| {
            running.iter().any(|job| job.uses_any(&self.gpus))
        });
        self.set_asking(&mut running, false);
        Ok(())
    }

    fn set_asking(&self, running: &mut [JobState], is_asking: bool) {
        if let Some(state) = running.iter_mut().find(|job| job.id == self.id) {
            state.is_asking_guards = is_asking;
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.jobs.running.lock().retain(|job| job.id != self.id);
        self.jobs.changed.notify_all();
    }
}
