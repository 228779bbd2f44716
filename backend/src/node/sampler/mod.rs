//! Reads the driver and the holds over and over, and publishes what it finds as frames.

mod frame;
mod gpu_state;
mod polling;
mod xids;

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use migdeck_shared::api::{Operation, Snapshot};
use migdeck_shared::{Code, Cordon, Gpu, GpuUuid, Node, Problem};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

pub use frame::Frame;

use crate::clock::now_ms;
use crate::node::driver::{Driver, Session, System};
use crate::node::holds::HoldResolver;
use crate::store::Store;
use gpu_state::GpuState;

const WATCHED_INTERVAL: Duration = Duration::from_millis(250);
/// How long an operation stays in the frames after it has ended.
const ENDED_STAYS_MS: u64 = 10_000;
/// How long letting go waits for a session that is being opened or closed.
const LETTING_GO: Duration = Duration::from_secs(5);

/// Starts sampling when it is first asked for something.
pub struct Sampler {
    shared: Arc<Shared>,
    started: Once,
}

struct Shared {
    driver: Arc<dyn Driver>,
    resolver: Arc<HoldResolver>,
    store: Arc<Store>,
    build: String,
    state: Mutex<State>,
    changed: Condvar,
    frames: watch::Sender<Arc<Frame>>,
}

/// An open session.
struct OpenSession {
    session: Box<dyn Session>,
    system: System,
}

#[derive(Default)]
struct State {
    link: Option<Arc<OpenSession>>,
    /// Every session that may still be open: a slow GPU keeps an old one alive.
    links: Vec<Weak<OpenSession>>,
    is_opening: bool,
    /// `None` is at once.
    reopen_at: Option<Instant>,
    system: Option<System>,
    /// Why no session could be opened.
    failure: Option<Problem>,
    problems: Vec<Problem>,
    /// By index.
    slots: Vec<GpuState>,
    operations: Vec<Operation>,
    /// The UUIDs of the GPUs that the executor has taken over.
    taken: Vec<GpuUuid>,
    /// How many callers need the sampler away from the driver altogether.
    away: usize,
    /// Whether the first full picture, or the reason that there is none, has been published.
    is_known: bool,
    round_started: Option<Instant>,
    rounds: u64,
    urgent: bool,
    stopped: bool,
}

impl Sampler {
    pub fn new(
        driver: Arc<dyn Driver>,
        resolver: Arc<HoldResolver>,
        store: Arc<Store>,
        build: String,
    ) -> Self {
        let frames = watch::Sender::new(Arc::default());
        let shared = Shared {
            driver,
            resolver,
            store,
            build,
            state: Mutex::default(),
            changed: Condvar::new(),
            frames,
        };
        Self {
            shared: Arc::new(shared),
            started: Once::new(),
        }
    }

    /// The state, read afresh unless it was a moment ago. Only the first call waits for a slow driver.
    pub fn snapshot(&self) -> Snapshot {
        self.started.call_once(|| {
            let shared = self.shared.clone();
            std::thread::spawn(move || polling::keep_time(&shared));
        });
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| !state.is_known);
        if state
            .round_started
            .is_some_and(|started| started.elapsed() > WATCHED_INTERVAL)
        {
            let rounds = state.rounds;
            self.hurry(&mut state);
            self.shared.changed.wait_while_for(
                &mut state,
                |state| state.rounds == rounds,
                Duration::from_secs(1),
            );
        }
        self.latest().snapshot.clone()
    }

    pub fn latest(&self) -> Arc<Frame> {
        self.shared.frames.borrow().clone()
    }

    /// Sampling is quick for as long as any receiver lives.
    pub fn watch(&self) -> watch::Receiver<Arc<Frame>> {
        let is_first = self.shared.frames.receiver_count() == 0;
        let receiver = self.shared.frames.subscribe();
        if is_first {
            self.hurry(&mut self.shared.state.lock());
        }
        receiver
    }

    /// Drops every handle and sample, then leaves one GPU alone, or with `None` the whole driver, until the guard goes.
    pub fn suspend(&self, gpu: Option<&GpuUuid>) -> Suspension {
        let mut state = self.shared.state.lock();
        state.away += 1;
        self.shared
            .changed
            .wait_while_for(&mut state, |state| state.is_opening, LETTING_GO);
        let mut links: Vec<Arc<OpenSession>> =
            state.links.iter().filter_map(Weak::upgrade).collect();
        links.extend(state.link.take());
        state.reopen_at = None;
        state
            .slots
            .iter_mut()
            .filter(|slot| gpu.is_none_or(|uuid| slot.gpu.id.uuid == *uuid))
            .for_each(|slot| slot.turn += 1);
        links
            .iter()
            .for_each(|link| polling::collect_events(&self.shared, &mut state, link));
        // A session that is stuck on another GPU is no reason to hold up a change to this one.
        let timeout = if gpu.is_some() {
            Duration::ZERO
        } else {
            LETTING_GO
        };
        MutexGuard::unlocked(&mut state, || {
            links
                .into_iter()
                .for_each(|link| _ = link.session.close(timeout))
        });
        if let Some(uuid) = gpu {
            state.away -= 1;
            state.taken.push(uuid.clone());
            self.hurry(&mut state);
        }
        Suspension {
            shared: self.shared.clone(),
            gpu: gpu.cloned(),
        }
    }

    /// Puts a problem on the node and all its GPUs for as long as the sampler is kept away, or takes it off.
    pub fn show_absence(&self, why: Option<Problem>) {
        let mut state = self.shared.state.lock();
        if let Some(why) = &why {
            state
                .slots
                .iter_mut()
                .for_each(|slot| slot.fail(why.clone()));
        }
        state.failure = why.or(state
            .failure
            .take()
            .filter(|failure| failure.code != Code::Paused));
        self.shared.publish(&mut state);
    }

    /// Publishes a reading that the executor made.
    pub fn show_gpu(&self, gpu: &Gpu) {
        let mut state = self.shared.state.lock();
        if let Some(slot) = state
            .slots
            .iter_mut()
            .find(|slot| slot.gpu.id.uuid == gpu.id.uuid)
        {
            slot.turn += 1;
            slot.take(gpu.clone());
            self.shared.publish(&mut state);
        }
    }

    /// Publishes a cordon that was just set or lifted. The GPU need not be readable for that.
    pub fn show_cordon(&self, uuid: &GpuUuid, cordon: Option<Cordon>) {
        let mut state = self.shared.state.lock();
        if let Some(slot) = state
            .slots
            .iter_mut()
            .find(|slot| slot.gpu.id.uuid == *uuid)
        {
            slot.turn += 1;
            slot.gpu.cordon = cordon;
            self.shared.publish(&mut state);
        }
    }

    pub fn show_operation(&self, operation: &Operation) {
        let mut state = self.shared.state.lock();
        match state
            .operations
            .iter_mut()
            .find(|known| known.id == operation.id)
        {
            Some(known) => known.clone_from(operation),
            None => state.operations.push(operation.clone()),
        }
        self.shared.publish(&mut state);
    }

    fn hurry(&self, state: &mut State) {
        state.urgent = true;
        self.shared.changed.notify_all();
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.shared.state.lock().stopped = true;
        self.shared.changed.notify_all();
    }
}

/// The sampler comes back when this is dropped.
pub struct Suspension {
    shared: Arc<Shared>,
    gpu: Option<GpuUuid>,
}

impl Drop for Suspension {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        match &self.gpu {
            Some(uuid) => state.taken.retain(|taken| taken != uuid),
            None => state.away -= 1,
        }
        // The session that is open now may have missed the change, and must not bring the old layout back.
        let stale = state.link.take();
        (state.reopen_at, state.urgent) = (None, true);
        self.shared.changed.notify_all();
        drop(state);
        drop(stale);
    }
}

impl Shared {
    fn publish(&self, state: &mut State) {
        let now_ms = now_ms();
        state.operations.retain(|operation| {
            operation
                .finished_at_ms
                .is_none_or(|at| at + ENDED_STAYS_MS > now_ms)
        });
        let node = Node {
            name: self.resolver.node.clone(),
            driver_version: state
                .system
                .as_ref()
                .map(|system| system.driver_version.clone()),
            simulated: state.system.as_ref().is_some_and(|system| system.simulated),
            read_only: self.driver.is_read_only(),
            problems: state
                .failure
                .iter()
                .chain(&state.problems)
                .cloned()
                .collect(),
            gpus: state
                .slots
                .iter()
                .filter(|slot| slot.is_known())
                .map(GpuState::published)
                .collect(),
        };
        let snapshot = Snapshot {
            now_ms,
            build: self.build.clone(),
            nodes: vec![node],
            operations: state.operations.clone(),
            last_entry: self.store.newest_entry(),
        };
        self.frames
            .send_modify(|frame| *frame = Arc::new(Frame::after(frame, snapshot)));
    }
}
