//! One published state, encoded at most once for all the clients who may see the same things.

use std::sync::{Arc, OnceLock};

use migdeck_shared::api::{Message, Redact, Role, Snapshot, Update};

#[derive(Default)]
pub struct Frame {
    pub sequence: u64,
    pub snapshot: Snapshot,
    /// From the frame before.
    update: Option<Update>,
    /// By whether it is the update, then by whether it has command lines.
    encoded: [[OnceLock<Arc<[u8]>>; 2]; 2],
}

/// `Message`, without the copy.
#[derive(serde::Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Borrowed<'a> {
    Update(&'a Update),
}

impl Frame {
    pub fn after(earlier: &Self, snapshot: Snapshot) -> Self {
        Self {
            sequence: earlier.sequence + 1,
            update: snapshot.update_from(&earlier.snapshot),
            snapshot,
            encoded: Default::default(),
        }
    }

    /// The JSON for a client who last got the frame `seen`. One who has missed any gets the whole snapshot.
    pub fn message_for(&self, role: Role, seen: Option<u64>) -> Arc<[u8]> {
        let update = self
            .update
            .as_ref()
            .filter(|_| seen.is_some_and(|seen| seen + 1 == self.sequence));
        let encode = || {
            if let Some(update) = update.filter(|_| role.sees_command_lines()) {
                return serde_json::to_vec(&Borrowed::Update(update))
                    .unwrap_or_default()
                    .into();
            }
            let message = match update {
                Some(update) => Message::Update(update.clone().seen_by(role)),
                None => Message::Snapshot(self.snapshot.clone().seen_by(role)),
            };
            serde_json::to_vec(&message).unwrap_or_default().into()
        };
        self.encoded[usize::from(update.is_some())][usize::from(role.sees_command_lines())]
            .get_or_init(encode)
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
