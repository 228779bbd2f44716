//! The live view: one snapshot, then only what changed.

use serde::{Deserialize, Serialize};

use super::Operation;
use crate::{Gpu, GpuUuid, Node};

/// The WebSocket closes with this when its token or cookie no longer holds.
pub const SIGNED_OUT_CLOSE_CODE: u16 = 4401;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Snapshot(Snapshot),
    Update(Update),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Snapshot {
    pub now_ms: u64,
    /// Names the page that the daemon serves, so that an open tab notices an upgrade.
    pub build: String,
    pub nodes: Vec<Node>,
    /// Those that run, and those that ended a moment ago.
    pub operations: Vec<Operation>,
    /// The id of the newest audit entry.
    pub last_entry: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Update {
    pub now_ms: u64,
    /// The GPUs that changed, whole.
    pub gpus: Vec<Gpu>,
    /// The age of every GPU's last good read.
    pub ages: Vec<Age>,
    pub operations: Vec<Operation>,
    pub last_entry: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Age {
    pub node: String,
    pub uuid: GpuUuid,
    pub age_ms: u64,
}

impl Snapshot {
    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.nodes.iter().flat_map(|node| &node.gpus)
    }

    /// What turns `earlier` into this snapshot. There is none if a node changed, or a GPU or an
    /// operation went away.
    pub fn update_from(&self, earlier: &Self) -> Option<Update> {
        fn outline(node: &Node) -> impl PartialEq {
            let Node {
                name,
                driver_version,
                simulated,
                read_only,
                problems,
                gpus,
            } = node;
            (
                name,
                driver_version,
                simulated,
                read_only,
                problems,
                Vec::from_iter(gpus.iter().map(|gpu| &gpu.id)),
            )
        }
        let operations_stay = earlier
            .operations
            .iter()
            .all(|old| self.operations.iter().any(|new| new.id == old.id));
        if !operations_stay
            || !self
                .nodes
                .iter()
                .map(outline)
                .eq(earlier.nodes.iter().map(outline))
        {
            return None;
        }
        let changed = self.gpus().zip(earlier.gpus()).filter(|(new, old)| {
            new.telemetry != old.telemetry
                || **new
                    != Gpu {
                        age_ms: new.age_ms,
                        ..(*old).clone()
                    }
        });
        Some(Update {
            now_ms: self.now_ms,
            gpus: changed.map(|(new, _)| new.clone()).collect(),
            ages: self
                .gpus()
                .map(|gpu| Age {
                    node: gpu.id.node.clone(),
                    uuid: gpu.id.uuid.clone(),
                    age_ms: gpu.age_ms,
                })
                .collect(),
            operations: self
                .operations
                .iter()
                .filter(|new| !earlier.operations.contains(new))
                .cloned()
                .collect(),
            last_entry: self.last_entry,
        })
    }

    pub fn receive(&mut self, message: Message) {
        let update = match message {
            Message::Snapshot(snapshot) => return *self = snapshot,
            Message::Update(update) => update,
        };
        (self.now_ms, self.last_entry) = (update.now_ms, update.last_entry);
        for gpu in self.nodes.iter_mut().flat_map(|node| &mut node.gpus) {
            if let Some(new) = update.gpus.iter().find(|new| new.id == gpu.id) {
                *gpu = new.clone();
            }
            if let Some(age) = update
                .ages
                .iter()
                .find(|age| age.node == gpu.id.node && age.uuid == gpu.id.uuid)
            {
                gpu.age_ms = age.age_ms;
            }
        }
        update
            .operations
            .into_iter()
            .for_each(|operation| self.put_operation(operation));
    }

    pub fn put_operation(&mut self, operation: Operation) {
        match self
            .operations
            .iter_mut()
            .find(|known| known.id == operation.id)
        {
            Some(known) => *known = operation,
            None => self.operations.push(operation),
        }
    }
}
