//! What a device node was like before migdeck restricted it.

use std::io::{self, ErrorKind};

use migdeck_shared::{GpuUuid, Problem};
use serde::{Deserialize, Serialize};

use crate::host::{DeviceNode, Host, NodePermissions};
use crate::store::Store;

const FACT: &str = "restricted device nodes";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub node: DeviceNode,
    pub gpu: GpuUuid,
    boot_id: String,
    /// What the node gets back. `None` if it did not exist, and the driver would not create it.
    original: Option<NodePermissions>,
    /// Whether `nvidia-modprobe` was allowed to create and reset the node.
    was_managed_by_driver: bool,
}

impl Record {
    /// Reads the node's present state.
    pub fn read(host: &Host, node: &DeviceNode, gpu: &GpuUuid) -> io::Result<Self> {
        let by_driver = node.driver_permissions(host)?;
        Ok(Self {
            node: node.clone(),
            gpu: gpu.clone(),
            boot_id: host.boot_id(),
            was_managed_by_driver: by_driver.is_some(),
            original: node.permissions(host)?.or(by_driver),
        })
    }

    /// A reboot starts with a new /dev, so it has undone the restriction. The exception is a /dev
    /// that is kept on a disk, where the node still has its ACL.
    pub fn is_undone_by_reboot(&self, host: &Host) -> bool {
        let is_restricted = |permissions: NodePermissions| permissions.acl.has_named_entries();
        self.boot_id != host.boot_id()
            && !self
                .node
                .permissions(host)
                .is_ok_and(|found| found.is_some_and(is_restricted))
    }

    pub fn restore(&self, host: &Host) -> io::Result<()> {
        let node = &self.node;
        let restored = match &self.original {
            Some(original) => node.set_permissions(host, original),
            None => node.remove(host),
        };
        ignore_if_gone(restored)?;
        if self.was_managed_by_driver {
            ignore_if_gone(node.let_driver_manage(host, true))?;
        }
        Ok(())
    }
}

/// There is nothing to restore in a file that has gone, or that something else has replaced.
fn ignore_if_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
            Ok(())
        }
        other => other,
    }
}

pub(super) fn load(store: &Store) -> Result<Vec<Record>, Problem> {
    match store.fact(FACT)? {
        Some(text) => serde_json::from_str(&text).map_err(Problem::internal),
        None => Ok(Vec::new()),
    }
}

pub(super) fn save(store: &Store, records: &[Record]) -> Result<(), Problem> {
    let text = serde_json::to_string(records).map_err(Problem::internal)?;
    store.set_fact(FACT, &text)
}
