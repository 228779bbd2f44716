//! What the daemon last said, and how far that can be trusted now.

use leptos::prelude::*;
use migdeck_shared::api::{Message, Operation, Role, Session, Snapshot};
use migdeck_shared::{Gpu, GpuUuid, Hold, Node, Telemetry};

use crate::browser;

/// Frames come four times a second, so this much silence is no longer live.
const STALE_AFTER_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Connecting,
    Live,
    /// The socket is open but silent.
    Stale,
    Disconnected,
    SignedOut,
    NewVersion,
}

#[derive(Clone, Copy)]
pub struct Live {
    pub snapshot: RwSignal<Snapshot>,
    /// The GPUs without their telemetry, so that what depends on geometry and holds alone stays still.
    pub gpus: Memo<Vec<Gpu>>,
    /// Without its GPUs.
    pub node: Memo<Option<Node>>,
    pub operations: Memo<Vec<Operation>>,
    /// Depend on it with `get`: `track` does nothing on a memo that nobody has read.
    pub last_entry: Memo<i64>,
    /// `None` until the daemon has been asked.
    pub session: RwSignal<Option<Session>>,
    pub status: Memo<Status>,
    /// The socket's own part of the status.
    pub(super) socket_status: RwSignal<Status>,
    received_at: RwSignal<Option<u64>>,
    /// The browser's time, advanced twice a second.
    clock: RwSignal<u64>,
}

impl Live {
    pub(super) fn new() -> Self {
        let snapshot = RwSignal::new(Snapshot::default());
        let (socket_status, received_at, clock) = (
            RwSignal::new(Status::Connecting),
            RwSignal::new(None::<u64>),
            RwSignal::new(browser::now_ms()),
        );
        set_interval(
            move || clock.set(browser::now_ms()),
            std::time::Duration::from_millis(500),
        );
        let is_silent = move || {
            received_at
                .get()
                .is_some_and(|at| clock.get() > at + STALE_AFTER_MS)
        };
        Self {
            snapshot,
            gpus: Memo::new(move |_| snapshot.read().gpus().map(still).collect()),
            node: Memo::new(move |_| {
                snapshot.read().nodes.first().map(|node| Node {
                    gpus: Vec::new(),
                    ..node.clone()
                })
            }),
            operations: Memo::new(move |_| snapshot.read().operations.clone()),
            last_entry: Memo::new(move |_| snapshot.read().last_entry),
            session: RwSignal::new(None),
            status: Memo::new(move |_| {
                if socket_status.get() == Status::Live && is_silent() {
                    Status::Stale
                } else {
                    socket_status.get()
                }
            }),
            socket_status,
            received_at,
            clock,
        }
    }

    pub(super) fn receive(self, message: Message) {
        self.snapshot.update(|snapshot| snapshot.receive(message));
        self.received_at.set(Some(browser::now_ms()));
        self.socket_status.set(Status::Live);
    }

    pub fn has_picture(self) -> bool {
        self.node.read().is_some()
    }

    /// How long ago the last frame came.
    pub fn silence_ms(self) -> u64 {
        self.received_at
            .get()
            .map_or(0, |at| self.clock.get().saturating_sub(at))
    }

    /// The daemon's time. The browser's clock may be set differently.
    pub fn now_ms(self) -> u64 {
        self.snapshot.read().now_ms + self.silence_ms()
    }

    pub fn role(self) -> Role {
        self.session
            .read()
            .as_ref()
            .and_then(|session| session.actor.as_ref())
            .map_or(Role::Viewer, |actor| actor.role)
    }

    /// One GPU's geometry and holds.
    pub fn gpu(self, uuid: &GpuUuid) -> Option<Gpu> {
        self.gpus
            .read()
            .iter()
            .find(|gpu| gpu.id.uuid == *uuid)
            .cloned()
    }

    /// Something of one GPU's latest reading, telemetry included.
    pub fn reading<T>(self, uuid: &GpuUuid, read: impl FnOnce(&Gpu) -> Option<T>) -> Option<T> {
        self.snapshot
            .read()
            .gpus()
            .find(|gpu| gpu.id.uuid == *uuid)
            .and_then(read)
    }
}

fn still(gpu: &Gpu) -> Gpu {
    let mut gpu = Gpu {
        telemetry: Telemetry::default(),
        age_ms: 0,
        ..gpu.clone()
    };
    gpu.instances
        .iter_mut()
        .for_each(|instance| (instance.memory, instance.utilisation_percent) = (None, None));
    for hold in gpu.holds_mut() {
        if let Hold::Process(process) = hold {
            process.memory_mib = None;
        }
    }
    gpu
}
