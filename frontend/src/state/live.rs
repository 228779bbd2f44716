//! The daemon's latest snapshot, and the status of the connection that brings it.

use std::time::Duration;

use leptos::prelude::*;
use migdeck_shared::api::{Actor, Message, Operation, Role, Session, Snapshot};
use migdeck_shared::{Gpu, GpuUuid, Hold, Node, Telemetry, cordon};

use super::Explanation;
use crate::browser;

/// The daemon sends four messages a second, so after this much silence the data is stale.
const STALE_AFTER_MS: u64 = 3000;
const CLOCK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Connecting,
    Live,
    /// The socket is open but silent.
    Stale,
    Disconnected,
    SignedOut,
    /// The daemon has been upgraded, and the page must be reloaded.
    NewVersion,
}

#[derive(Clone, Copy)]
pub struct Live {
    pub snapshot: RwSignal<Snapshot>,
    /// The GPUs without their telemetry. Views that need only layouts and holds read this, so that
    /// they are not redrawn for every message.
    pub gpus: Memo<Vec<Gpu>>,
    /// The node without its GPUs.
    pub node: Memo<Option<Node>>,
    pub operations: Memo<Vec<Operation>>,
    /// The id of the newest audit entry. To depend on it, call `get`: `track` does nothing on a
    /// memo that has never been read.
    pub last_entry: Memo<i64>,
    /// `None` until the daemon has been asked.
    pub session: RwSignal<Option<Session>>,
    pub status: Memo<Status>,
    /// The status as far as the socket knows it. It is never `Stale`.
    pub(super) socket_status: RwSignal<Status>,
    received_at_ms: RwSignal<Option<u64>>,
    /// The browser's time, updated every `CLOCK_INTERVAL`.
    clock_ms: RwSignal<u64>,
}

impl Live {
    pub(super) fn new() -> Self {
        let snapshot = RwSignal::new(Snapshot::default());
        let socket_status = RwSignal::new(Status::Connecting);
        let received_at_ms = RwSignal::new(None::<u64>);
        let clock_ms = RwSignal::new(browser::now_ms());
        set_interval(move || clock_ms.set(browser::now_ms()), CLOCK_INTERVAL);

        let is_silent = move || {
            received_at_ms
                .get()
                .is_some_and(|at| clock_ms.get() > at + STALE_AFTER_MS)
        };
        let status = Memo::new(move |_| match socket_status.get() {
            Status::Live if is_silent() => Status::Stale,
            status => status,
        });
        Self {
            snapshot,
            gpus: Memo::new(move |_| snapshot.read().gpus().map(without_telemetry).collect()),
            node: Memo::new(move |_| snapshot.read().nodes.first().map(without_gpus)),
            operations: Memo::new(move |_| snapshot.read().operations.clone()),
            last_entry: Memo::new(move |_| snapshot.read().last_entry),
            session: RwSignal::new(None),
            status,
            socket_status,
            received_at_ms,
            clock_ms,
        }
    }

    pub(super) fn receive(self, message: Message) {
        self.snapshot.update(|snapshot| snapshot.receive(message));
        self.received_at_ms.set(Some(browser::now_ms()));
        self.socket_status.set(Status::Live);
    }

    pub fn has_snapshot(self) -> bool {
        self.node.read().is_some()
    }

    pub fn is_live(self) -> bool {
        self.status.get() == Status::Live
    }

    /// How long ago the last message came.
    pub fn silence_ms(self) -> u64 {
        self.received_at_ms
            .get()
            .map_or(0, |at| self.clock_ms.get().saturating_sub(at))
    }

    /// The daemon's time, which may differ from the browser's.
    pub fn now_ms(self) -> u64 {
        self.snapshot.read().now_ms + self.silence_ms()
    }

    /// A memo that changes once in each period while messages come. Effects read it to poll.
    pub fn ticker(self, period_ms: u64) -> Memo<u64> {
        Memo::new(move |_| self.snapshot.read().now_ms / period_ms)
    }

    /// The signed-in user.
    pub fn actor(self) -> Option<Actor> {
        self.session.read().as_ref()?.actor.clone()
    }

    pub fn role(self) -> Role {
        self.actor().map_or(Role::Viewer, |actor| actor.role)
    }

    /// Whether the user's role allows changes to layouts. Others see no editing tools.
    pub fn can_edit(self) -> bool {
        self.role().may_repartition().is_ok()
    }

    /// One GPU, without its telemetry.
    pub fn gpu(self, uuid: &GpuUuid) -> Option<Gpu> {
        self.gpus
            .read()
            .iter()
            .find(|gpu| gpu.id.uuid == *uuid)
            .cloned()
    }

    /// Follows one GPU. If the GPU disappears, the memo keeps its last state.
    pub fn watch_gpu(self, uuid: GpuUuid) -> Memo<Gpu> {
        Memo::new(move |last: Option<&Gpu>| {
            self.gpu(&uuid)
                .or_else(|| last.cloned())
                .unwrap_or_default()
        })
    }

    /// Reads from one GPU with its telemetry. The caller is rerun for every message.
    pub fn with_telemetry<T>(
        self,
        uuid: &GpuUuid,
        read: impl FnOnce(&Gpu) -> Option<T>,
    ) -> Option<T> {
        self.snapshot
            .read()
            .gpus()
            .find(|gpu| gpu.id.uuid == *uuid)
            .and_then(read)
    }

    /// Says so if the whole daemon is read-only.
    pub fn daemon_read_only(self) -> Option<Explanation> {
        self.node.read().as_ref()?.read_only.then(|| {
            Explanation::new(
                "migdeck is read-only.",
                "To apply changes, restart it without --read-only, and name the GPUs in --manage.",
            )
        })
    }

    /// Why migdeck may not change a GPU, if it is read-only.
    pub fn gpu_read_only(self, gpu: &Gpu) -> Option<Explanation> {
        self.daemon_read_only().or_else(|| {
            gpu.read_only
                .then(|| cordon::not_managed(gpu.id.index).into())
        })
    }
}

fn without_gpus(node: &Node) -> Node {
    Node {
        gpus: Vec::new(),
        ..node.clone()
    }
}

fn without_telemetry(gpu: &Gpu) -> Gpu {
    let mut gpu = Gpu {
        telemetry: Telemetry::default(),
        age_ms: 0,
        ..gpu.clone()
    };
    for instance in &mut gpu.instances {
        instance.memory = None;
        instance.utilisation_percent = None;
    }
    for hold in gpu.holds_mut() {
        if let Hold::Process(process) = hold {
            process.memory_mib = None;
        }
    }
    gpu
}
