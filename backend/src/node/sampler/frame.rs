//! A frame is one published state of the node. Its JSON is made at most once for all the WebSocket
//! clients that may see the same things.

use std::sync::{Arc, OnceLock};

use migdeck_shared::api::{Message, Redact, Role, Snapshot, Update};
use tokio::sync::watch;

/// Where the API gets the live state: the sampler, or on a hub a source without GPUs.
pub trait LiveState: Send + Sync {
    /// The state, read again unless it was read a moment ago.
    fn snapshot(&self) -> Snapshot;

    /// The last frame, however old. It never waits.
    fn latest(&self) -> Arc<Frame>;

    /// Frames come more often for as long as any receiver exists.
    fn watch(&self) -> watch::Receiver<Arc<Frame>>;
}

#[derive(Default)]
pub struct Frame {
    pub sequence: u64,
    pub snapshot: Snapshot,
    /// The difference from the previous frame, if an update can express it.
    update: Option<Update>,
    snapshot_json: JsonCache,
    update_json: JsonCache,
}

#[derive(Default)]
struct JsonCache {
    with_command_lines: OnceLock<Arc<[u8]>>,
    redacted: OnceLock<Arc<[u8]>>,
}

/// Serialises like `Message`, without a copy of its content.
#[derive(serde::Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum MessageRef<'a> {
    Update(&'a Update),
}

impl Frame {
    pub fn after(earlier: &Self, snapshot: Snapshot) -> Self {
        Self {
            sequence: earlier.sequence + 1,
            update: snapshot.update_from(&earlier.snapshot),
            snapshot,
            snapshot_json: JsonCache::default(),
            update_json: JsonCache::default(),
        }
    }

    /// The JSON for a client whose last frame had the sequence number `seen`. A client that has
    /// missed a frame gets the whole snapshot.
    pub fn message_for(&self, role: Role, seen: Option<u64>) -> Arc<[u8]> {
        let has_previous_frame = seen.is_some_and(|seen| seen + 1 == self.sequence);
        match &self.update {
            Some(update) if has_previous_frame => self.update_json.get(role, || {
                if role.sees_command_lines() {
                    serde_json::to_vec(&MessageRef::Update(update))
                } else {
                    serde_json::to_vec(&Message::Update(update.clone().seen_by(role)))
                }
            }),
            _ => self.snapshot_json.get(role, || {
                serde_json::to_vec(&Message::Snapshot(self.snapshot.clone().seen_by(role)))
            }),
        }
    }
}

impl JsonCache {
    fn get(&self, role: Role, encode: impl FnOnce() -> serde_json::Result<Vec<u8>>) -> Arc<[u8]> {
        let cell = if role.sees_command_lines() {
            &self.with_command_lines
        } else {
            &self.redacted
        };
        cell.get_or_init(|| encode().unwrap_or_default().into())
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use migdeck_shared::{Gpu, Node};

    use super::*;

    fn snapshot(watts: [u32; 2]) -> Snapshot {
        let gpu = |index: u32| {
            let mut gpu = Gpu {
                age_ms: watts[0].into(),
                ..Gpu::default()
            };
            (gpu.id.uuid, gpu.telemetry.power_w) =
                (index.to_string().into(), Some(watts[index as usize]));
            gpu
        };
        Snapshot {
            nodes: vec![Node {
                gpus: vec![gpu(0), gpu(1)],
                ..Node::default()
            }],
            ..Snapshot::default()
        }
    }

    #[test]
    fn a_client_in_step_gets_what_changed_and_a_slow_one_skips_to_the_newest() {
        let first = Frame::after(&Frame::default(), snapshot([70, 70]));
        let second = Frame::after(&first, snapshot([90, 70]));
        let message = |seen| {
            serde_json::from_slice::<Message>(&second.message_for(Role::Viewer, seen)).unwrap()
        };
        assert!(
            matches!(message(Some(first.sequence)), Message::Update(update) if update.gpus.len() == 1)
        );
        for seen in [Some(first.sequence), Some(0), None] {
            let mut client = first.snapshot.clone();
            client.receive(message(seen));
            assert_eq!(client, second.snapshot);
        }
        assert!(Arc::ptr_eq(
            &second.message_for(Role::Admin, None),
            &second.message_for(Role::Operator, None)
        ));
    }
}
