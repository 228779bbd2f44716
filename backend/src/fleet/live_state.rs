//! A hub's live state. A hub has no GPUs, but its page needs the stream for the time, the build and
//! the newest audit entry.

use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::Node;
use migdeck_shared::api::Snapshot;
use tokio::sync::watch;

use crate::clock::Clock;
use crate::node::sampler::{Frame, LiveState};
use crate::service::hub_has_no_gpus;
use crate::store::Store;
use crate::tasks::Tasks;

const FRAME_INTERVAL: Duration = Duration::from_millis(250);

pub struct HubState {
    name: String,
    /// Identifies the page that this process serves.
    build: &'static str,
    store: Arc<Store>,
    clock: Clock,
    frames: watch::Sender<Arc<Frame>>,
}

impl HubState {
    pub fn start(
        name: String,
        build: &'static str,
        store: Arc<Store>,
        clock: Clock,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let state = Arc::new(Self {
            name,
            build,
            store,
            clock,
            frames: watch::Sender::default(),
        });
        state.publish();
        let publisher = state.clone();
        tasks.every("hub state", FRAME_INTERVAL, move || {
            publisher.publish();
            Ok(())
        });
        state
    }

    fn publish(&self) {
        let snapshot = self.snapshot();
        self.frames
            .send_modify(|frame| *frame = Arc::new(Frame::after(frame, snapshot)));
    }
}

impl LiveState for HubState {
    fn snapshot(&self) -> Snapshot {
        let mut problems = vec![hub_has_no_gpus()];
        problems.extend(self.store.health().err());
        Snapshot {
            now_ms: self.clock.now_ms(),
            build: self.build.to_owned(),
            nodes: vec![Node {
                name: self.name.clone(),
                problems,
                ..Node::default()
            }],
            operations: Vec::new(),
            last_entry: self.store.newest_entry(),
        }
    }

    fn latest(&self) -> Arc<Frame> {
        self.frames.borrow().clone()
    }

    fn watch(&self) -> watch::Receiver<Arc<Frame>> {
        self.frames.subscribe()
    }
}
