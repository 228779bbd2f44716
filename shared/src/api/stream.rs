//! The messages of the live stream: one snapshot, then updates with only what changed.

use serde::{Deserialize, Serialize};

use super::Operation;
use crate::{Gpu, GpuUuid, Node};

/// The WebSocket closes with this code when its token or cookie is no longer valid.
pub const SIGNED_OUT_CLOSE_CODE: u16 = 4401;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Snapshot(Snapshot),
    Update(Update),
}

/// The complete state that the daemon shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Snapshot {
    pub now_ms: u64,
    /// Identifies the build of the page that the daemon serves, so that an open tab notices an
    /// upgrade.
    pub build: String,
    pub nodes: Vec<Node>,
    /// The operations that are running or have just ended.
    pub operations: Vec<Operation>,
    /// The id of the newest audit entry.
    pub last_entry: i64,
}

/// What has changed since the previous message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Update {
    pub now_ms: u64,
    /// The complete state of each GPU that changed.
    pub gpus: Vec<Gpu>,
    /// The age of every GPU's last good read.
    pub ages: Vec<Age>,
    pub operations: Vec<Operation>,
    pub last_entry: i64,
}

/// The time since a GPU was last read successfully.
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

    /// The update that turns `earlier` into this snapshot. Returns `None` if an update can't
    /// express the difference: a node changed, a GPU came or went, or an operation was dropped.
    pub fn update_from(&self, earlier: &Self) -> Option<Update> {
        let has_all_operations = earlier
            .operations
            .iter()
            .all(|old| self.operations.iter().any(|new| new.id == old.id));
        let has_same_nodes = self.nodes.len() == earlier.nodes.len()
            && self
                .nodes
                .iter()
                .zip(&earlier.nodes)
                .all(|(new, old)| is_same_node(new, old));
        if !has_all_operations || !has_same_nodes {
            return None;
        }
        let gpus = self
            .gpus()
            .zip(earlier.gpus())
            .filter(|(new, old)| has_changed(new, old))
            .map(|(new, _)| new.clone());
        let ages = self.gpus().map(|gpu| Age {
            node: gpu.id.node.clone(),
            uuid: gpu.id.uuid.clone(),
            age_ms: gpu.age_ms,
        });
        let operations = self
            .operations
            .iter()
            .filter(|new| !earlier.operations.contains(new));
        Some(Update {
            now_ms: self.now_ms,
            gpus: gpus.collect(),
            ages: ages.collect(),
            operations: operations.cloned().collect(),
            last_entry: self.last_entry,
        })
    }

    /// Brings this snapshot up to date with a message from the stream.
    pub fn receive(&mut self, message: Message) {
        match message {
            Message::Snapshot(snapshot) => *self = snapshot,
            Message::Update(update) => self.apply(update),
        }
    }

    fn apply(&mut self, update: Update) {
        self.now_ms = update.now_ms;
        self.last_entry = update.last_entry;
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
        for operation in update.operations {
            self.put_operation(operation);
        }
    }

    /// Adds an operation, or replaces the one that has the same id.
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

/// Whether two nodes are equal, apart from the state of their GPUs.
fn is_same_node(new: &Node, old: &Node) -> bool {
    // Listing every field makes the compiler point here when one is added.
    let Node {
        name,
        driver_version,
        simulated,
        read_only,
        enforces_leases,
        problems,
        gpus,
    } = new;
    let old_ids = old.gpus.iter().map(|gpu| &gpu.id);
    *name == old.name
        && *driver_version == old.driver_version
        && *simulated == old.simulated
        && *read_only == old.read_only
        && *enforces_leases == old.enforces_leases
        && *problems == old.problems
        && gpus.iter().map(|gpu| &gpu.id).eq(old_ids)
}

/// Whether a GPU differs in more than the age of its reading.
fn has_changed(new: &Gpu, old: &Gpu) -> bool {
    // Telemetry changes most often, and comparing it first saves the clone.
    if new.telemetry != old.telemetry {
        return true;
    }
    *new != Gpu {
        age_ms: new.age_ms,
        ..old.clone()
    }
}
