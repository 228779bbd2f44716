//! Applies plans. Nothing else in migdeck can reach the driver's changing calls.

mod baseline;
mod change;
mod checks;
mod guard;
mod in_use;
mod lock;
mod locked_gpu;
mod recovery;
mod restore;
mod selftest;
mod steps;

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use migdeck_shared::api::{
    Actor, Channel, EntryKind, GpuProgress, Operation, OperationId, Outcome, Plan, PlanId,
};
use migdeck_shared::{Code, Gpu, GpuId, GpuPlan, GpuUuid, Problem, Step, text};
use parking_lot::{Mutex, RwLock};

pub use checks::stale;
pub use guard::{Guard, GuardContext};
pub use selftest::SelftestGpu;

use crate::clock::now_ms;
use crate::host::{Freshness, Host};
use crate::node::driver::{Card, Driver, DriverError, Session};
use crate::node::holds::{Clients, HoldResolver};
use crate::random;
use crate::store::{JournalRecord, Store, UndoInfo};
use change::Change;
use lock::GpuLock;
use locked_gpu::LockedGpu;

/// Long enough to outwait a look at the GPU, but not another operation, after which the plan would be stale anyway.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const DRIVER_ACCESS_TIMEOUT: Duration = Duration::from_secs(90);

/// Whoever else in this process has the driver open, or wants to know what the executor does.
pub trait OperationObserver: Send + Sync {
    /// Lets go of one GPU, or with `None` of the whole driver, until the answer is dropped.
    fn suspend(&self, gpu: Option<&GpuUuid>) -> Box<dyn Any>;

    /// Every GPU of the node, as last sampled.
    fn gpus(&self) -> Vec<Gpu>;

    fn saw(&self, gpu: &Gpu);

    fn progressed(&self, operation: &Operation);
}

pub struct Executor {
    guards: Vec<Box<dyn Guard>>,
    /// Set while migdeck has let go of the driver.
    paused: AtomicBool,
    driver: Arc<dyn Driver>,
    resolver: Arc<HoldResolver>,
    store: Arc<Store>,
    observer: Arc<dyn OperationObserver>,
    /// Any open session blocks a mode change on Ampere, so a mode change has the driver to itself.
    turns: RwLock<()>,
    /// Outcomes that the store could not take yet.
    unrecorded: Mutex<Vec<(JournalRecord, EntryKind)>>,
    /// When a restore that failed is tried next, by GPU UUID. A new process tries at once.
    restore_retry_at: Mutex<HashMap<GpuUuid, Instant>>,
}

impl Executor {
    pub fn new(
        driver: Arc<dyn Driver>,
        resolver: Arc<HoldResolver>,
        store: Arc<Store>,
        observer: Arc<dyn OperationObserver>,
        guards: Vec<Box<dyn Guard>>,
    ) -> Self {
        Self {
            guards,
            paused: AtomicBool::new(false),
            driver,
            resolver,
            store,
            observer,
            turns: RwLock::default(),
            unrecorded: Mutex::default(),
            restore_retry_at: Mutex::default(),
        }
    }

    /// Reads GPUs in a fresh session.
    pub fn read(&self, gpus: &[&GpuId]) -> Result<Vec<(Card, Gpu)>, Problem> {
        let _turn = self.turn(false)?;
        self.read_in_turn(gpus)
    }

    fn read_in_turn(&self, gpus: &[&GpuId]) -> Result<Vec<(Card, Gpu)>, Problem> {
        let (session, freshness) = (self.driver.open()?, Freshness::Since(Instant::now()));
        let read = |id: &GpuId| {
            let mut card = find(session.as_ref(), id)?;
            let reading = card.read(session.as_ref())?;
            let gpu = self.resolver.resolve(&card, &reading, freshness);
            gpu.problem.clone().map_or(Ok((card, gpu)), Err)
        };
        gpus.iter()
            .map(|id| read(id).map_err(|problem| problem.about(id)))
            .collect()
    }

    pub fn host(&self) -> &Host {
        &self.resolver.host
    }

    pub fn is_read_only(&self) -> bool {
        self.driver.is_read_only()
    }

    /// Fails if `--read-only` or `--manage` keeps migdeck from changing the GPU.
    pub fn may_change(&self, gpu: &GpuId) -> Result<(), Problem> {
        if self.driver.is_read_only() {
            return Err(DriverError::ReadOnly.into());
        }
        if !self.driver.may_change(gpu.index, &gpu.uuid) {
            return Err(DriverError::NotManaged { index: gpu.index }.into());
        }
        Ok(())
    }

    /// Fails if the plans would change a cordoned GPU. Only a plan that a person has just reviewed may do that.
    pub fn none_cordoned(&self, plans: &[GpuPlan]) -> Result<(), Problem> {
        for plan in plans.iter().filter(|plan| !plan.steps.is_empty()) {
            let gpu = Gpu {
                id: plan.gpu.clone(),
                cordon: self.store.cordon(&plan.gpu.uuid)?,
                ..Gpu::default()
            };
            if let Some(notice) = gpu.cordon_notice() {
                return Err(notice.about(&gpu.id));
            }
        }
        Ok(())
    }

    /// Pausing waits for the operations that run. From then on no session is opened.
    pub fn set_paused(
        &self,
        paused: bool,
        record: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let _turn = (paused && !self.paused.load(Ordering::SeqCst))
            .then(|| self.turn(true))
            .transpose()?;
        record()?;
        self.paused.store(paused, Ordering::SeqCst);
        Ok(())
    }

    /// For plans that migdeck makes itself, and applies at once.
    pub fn apply_unreviewed(
        &self,
        gpus: Vec<GpuPlan>,
        actor: Actor,
        reason: Option<String>,
    ) -> Result<Operation, Problem> {
        self.apply_once(PlanId(random::hex::<16>()?), gpus, actor, reason)
    }

    /// The same under an id that the caller chose, by which the journal finds the operation after a crash.
    pub fn apply_once(
        &self,
        id: PlanId,
        gpus: Vec<GpuPlan>,
        actor: Actor,
        reason: Option<String>,
    ) -> Result<Operation, Problem> {
        self.none_cordoned(&gpus)?;
        let plan = Plan {
            id,
            expires_at_ms: now_ms(),
            gpus,
        };
        Ok(self.apply(Operation::new(
            OperationId(random::hex::<8>()?),
            &plan,
            actor,
            reason,
            now_ms(),
        )))
    }

    /// Runs an operation to its end. The witness first hears of it once it is refused, or checked and on record.
    pub fn apply(&self, operation: Operation) -> Operation {
        self.carry_out(
            JournalRecord {
                operation,
                found: UndoInfo::default(),
            },
            |intent, locks| self.change_all(intent, locks),
        )
    }

    /// Everything around an operation's steps: its checks, its locks, its guards and its record.
    fn carry_out(
        &self,
        mut intent: JournalRecord,
        take_steps: impl FnOnce(&mut JournalRecord, &[GpuLock]),
    ) -> Operation {
        let refuse = |operation: &mut Operation, problem: Problem| {
            operation
                .gpus
                .iter_mut()
                .for_each(|gpu| gpu.end(Outcome::Refused, Some(problem.clone())))
        };
        match self.admit(&mut intent) {
            Ok(admitted) => {
                self.observer.progressed(&intent.operation);
                let turns = self.guards_turns();
                match turns
                    .as_ref()
                    .map_err(Problem::clone)
                    .and_then(|_| self.prepare(&mut intent, &admitted))
                {
                    Ok(()) => take_steps(&mut intent, &admitted.locks),
                    Err(problem) => refuse(&mut intent.operation, problem),
                }
                self.guards_after(&mut intent, true);
                self.conclude(&mut intent);
            }
            Err(problem) => {
                refuse(&mut intent.operation, problem);
                self.conclude(&mut intent);
            }
        }
        // Only now, with the locks released, may anyone hear that it has ended and start the next.
        self.observer.progressed(&intent.operation);
        intent.operation
    }

    /// Checks the whole plan under its locks, and commits the intent. No GPU is touched unless all of that works.
    fn admit(&self, intent: &mut JournalRecord) -> Result<Admitted<'_>, Problem> {
        intent
            .operation
            .gpus
            .iter()
            .try_for_each(|gpu| self.may_change(&gpu.plan.gpu))?;
        // Turning MIG off destroys the instances first, so the driver's own refusal would come too late.
        let mut steps = intent.operation.gpus.iter().flat_map(|gpu| &gpu.plan.steps);
        if steps.any(Step::concerns_mode) && !self.host().may_change_mode() {
            return Err(DriverError::no_privilege_for_mode());
        }
        let ids: Vec<GpuId> = intent
            .operation
            .gpus
            .iter()
            .map(|gpu| gpu.plan.gpu.clone())
            .collect();
        let ids: Vec<&GpuId> = ids.iter().collect();
        self.record_late()?;
        let recovered = self.recover(Duration::ZERO);
        let locks = self.lock_all(&ids, LOCK_TIMEOUT)?;
        self.none_unfinished(&ids)
            .map_err(|open| recovered.err().unwrap_or(open))?;

        let turn = self.turn(
            intent
                .operation
                .gpus
                .iter()
                .any(|gpu| gpu.plan.changes_mode()),
        )?;
        // A restore brings back the very devices that schedulers know, so it needs nobody's consent.
        if intent.operation.actor.channel != Channel::Boot {
            self.guard(
                &intent
                    .operation
                    .gpus
                    .iter()
                    .map(|gpu| gpu.plan.clone())
                    .collect::<Vec<_>>(),
            )?;
        }
        let (cards, gpus): (Vec<Card>, Vec<Gpu>) = self.read_in_turn(&ids)?.into_iter().unzip();
        gpus.iter().try_for_each(|gpu| self.note(gpu).map(drop))?;
        for (progress, gpu) in intent.operation.gpus.iter_mut().zip(&gpus) {
            (progress.plan.holds, progress.result) = (gpu.all_holds(), Some(gpu.shape()));
        }
        for (progress, gpu) in intent.operation.gpus.iter_mut().zip(&gpus) {
            checks::plan_stands(gpu, &progress.plan).map_err(|problem| problem.about(&gpu.id))?;
        }
        intent
            .operation
            .gpus
            .iter_mut()
            .for_each(|progress| progress.result = None);
        intent.found.note(self.resolver.host.driver_life(), &gpus);
        self.store.write_journal(intent)?;
        Ok(Admitted {
            _turn: turn,
            locks,
            cards,
            gpus,
        })
    }

    /// Lets the guards do their work, and then checks that no monitor holds an instance that is to go. That comes
    /// last, because a hook may be what stops the monitor.
    fn prepare(&self, intent: &mut JournalRecord, admitted: &Admitted<'_>) -> Result<(), Problem> {
        self.guards_before(intent)?;
        in_use::retry(|| {
            for ((progress, card), gpu) in intent
                .operation
                .gpus
                .iter()
                .zip(&admitted.cards)
                .zip(&admitted.gpus)
            {
                if let Some(problem) = (Clients {
                    host: self.host(),
                    card,
                    gpu,
                })
                .subscribed_to(&progress.plan.steps)
                {
                    return Err(problem.about(&gpu.id));
                }
            }
            Ok(())
        })
    }

    /// A GPU in the middle of an operation is no ground for a plan or a record: a leftover one may yet be undone.
    pub fn none_unfinished(&self, gpus: &[&GpuId]) -> Result<(), Problem> {
        self.record_late()?;
        let is_open = |open: &GpuProgress| {
            open.outcome.is_none() && gpus.iter().any(|id| id.uuid == open.plan.gpu.uuid)
        };
        match self
            .store
            .unfinished()?
            .iter()
            .any(|other| other.operation.gpus.iter().any(is_open))
        {
            true => Err(unfinished()),
            false => Ok(()),
        }
    }

    fn change_all(&self, intent: &mut JournalRecord, locks: &[GpuLock]) {
        for (position, lock) in locks.iter().enumerate() {
            self.change(intent, position, lock);
            if position + 1 < locks.len() {
                // Whatever can't be written now is written with the last outcome.
                let _ = self
                    .store
                    .commit_outcomes(intent, EntryKind::Operation, now_ms());
            }
        }
    }

    fn change(&self, intent: &mut JournalRecord, position: usize, lock: &GpuLock) {
        let shown = RefCell::new(intent.operation.clone());
        let report = |progress: &GpuProgress| {
            shown.borrow_mut().gpus[position].clone_from(progress);
            self.observer.progressed(&shown.borrow());
        };
        let progress = &mut intent.operation.gpus[position];
        let _aside = self.observer.suspend(Some(&progress.plan.gpu.uuid));
        match LockedGpu::open(self, lock, &progress.plan.gpu) {
            Ok(mut locked) => Change {
                locked: &mut locked,
                progress,
                found: &intent.found,
                report: &report,
            }
            .run(),
            Err(problem) => progress.end(Outcome::Refused, Some(problem)),
        }
    }

    fn conclude(&self, intent: &mut JournalRecord) {
        intent.operation.finish(now_ms());
        if let Err(problem) = self
            .store
            .commit_outcomes(intent, EntryKind::Operation, now_ms())
        {
            let (operation, actor) = (&intent.operation, text::plain(&intent.operation.actor.name));
            let outcome = operation.outcome.map_or("", Outcome::label);
            tracing::error!(
                "Operation {} by {actor} is not on record yet. {}: {outcome}. {problem}",
                operation.id,
                operation.summary()
            );
            let mut unrecorded = self.unrecorded.lock();
            // Refusals could pile up without end, and changed nothing.
            if intent.operation.outcome != Some(Outcome::Refused) || unrecorded.len() < 100 {
                unrecorded.push((intent.clone(), EntryKind::Operation));
            }
        }
    }

    /// Writes the outcomes that the store could not take when their operations ended.
    pub fn record_late(&self) -> Result<(), Problem> {
        let mut unrecorded = self.unrecorded.lock();
        while let Some((intent, kind)) = unrecorded.first_mut() {
            let ended_at = intent.operation.finished_at_ms.unwrap_or_else(now_ms);
            self.store.commit_outcomes(intent, *kind, ended_at)?;
            unrecorded.remove(0);
        }
        Ok(())
    }

    /// The locks come in the order of `gpus`. A plan's GPUs are ordered by index, so two operations can't wait on each other.
    fn lock_all(&self, gpus: &[&GpuId], timeout: Duration) -> Result<Vec<GpuLock>, Problem> {
        let directory = self.resolver.host.path("run/migdeck");
        gpus.iter()
            .map(|gpu| {
                GpuLock::take(&directory, gpu, timeout).map_err(|problem| problem.about(gpu))
            })
            .collect()
    }

    fn turn(&self, alone: bool) -> Result<DriverAccess<'_>, Problem> {
        let turn = match alone {
            true => self
                .turns
                .try_write_for(DRIVER_ACCESS_TIMEOUT)
                .map(|guard| DriverAccess {
                    _alone: Some(guard),
                    _shared: None,
                }),
            // A mode change that is still waiting for its turn holds up nobody.
            false => self
                .turns
                .try_read_recursive_for(DRIVER_ACCESS_TIMEOUT)
                .map(|guard| DriverAccess {
                    _alone: None,
                    _shared: Some(guard),
                }),
        };
        let taken = || {
            Problem::new(
                Code::Locked,
                "This needs the driver to itself, and an operation has it.",
                "Try again when that has ended.",
            )
        };
        turn.ok_or_else(taken).and_then(|turn| {
            if self.paused.load(Ordering::SeqCst) {
                Err(paused())
            } else {
                Ok(turn)
            }
        })
    }
}

pub fn unfinished() -> Problem {
    Problem::new(
        Code::Interrupted,
        "Another operation on this GPU is running, or was cut short and is still open.",
        "Try again when it has ended. `migdeck recover` closes one that was cut short.",
    )
}

pub fn paused() -> Problem {
    Problem::new(
        Code::Paused,
        "migdeck is paused, and has let go of the driver.",
        "Run `migdeck resume` when the reset or the upgrade is done.",
    )
}

/// An operation that may begin. The lists are in the order of its GPUs.
struct Admitted<'a> {
    _turn: DriverAccess<'a>,
    locks: Vec<GpuLock>,
    cards: Vec<Card>,
    gpus: Vec<Gpu>,
}

struct DriverAccess<'a> {
    _alone: Option<parking_lot::RwLockWriteGuard<'a, ()>>,
    _shared: Option<parking_lot::RwLockReadGuard<'a, ()>>,
}

fn find(session: &dyn Session, id: &GpuId) -> Result<Card, Problem> {
    let card = Card::find(session, &id.uuid, id.index)?;
    card.ok_or_else(|| {
        Problem::new(
            Code::NotFound,
            format!("The driver no longer has {}.", id.uuid),
            "See `migdeck status` for the GPUs that it has.",
        )
    })
}
