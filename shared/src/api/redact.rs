//! Removes command lines from answers to callers whose role may not see them.

use super::{AuditPage, Event, GpuProgress, Operation, Role, Snapshot, Timeline, Update};
use crate::{Gpu, Hold};

/// Data that contains processes, and so must be redacted for the lower roles.
pub trait Redact: Sized {
    fn drop_command_lines(&mut self);

    /// The data as a caller with this role may see it.
    fn seen_by(mut self, role: Role) -> Self {
        if !role.sees_command_lines() {
            self.drop_command_lines();
        }
        self
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn drop_command_lines(&mut self) {
        for item in self {
            item.drop_command_lines();
        }
    }
}

impl Redact for Hold {
    fn drop_command_lines(&mut self) {
        if let Self::Process(process) = self {
            process.command = None;
        }
    }
}

impl Redact for Gpu {
    fn drop_command_lines(&mut self) {
        for hold in self.holds_mut() {
            hold.drop_command_lines();
        }
    }
}

impl Redact for GpuProgress {
    fn drop_command_lines(&mut self) {
        for at in &mut self.plan.holds {
            at.hold.drop_command_lines();
        }
    }
}

impl Redact for Operation {
    fn drop_command_lines(&mut self) {
        self.gpus.drop_command_lines();
    }
}

impl Redact for Snapshot {
    fn drop_command_lines(&mut self) {
        for node in &mut self.nodes {
            node.gpus.drop_command_lines();
        }
        self.operations.drop_command_lines();
    }
}

impl Redact for Update {
    fn drop_command_lines(&mut self) {
        self.gpus.drop_command_lines();
        self.operations.drop_command_lines();
    }
}

impl Redact for AuditPage {
    fn drop_command_lines(&mut self) {
        for change in self.entries.iter_mut().flat_map(|entry| &mut entry.change) {
            change.drop_command_lines();
        }
    }
}

impl Redact for Timeline {
    fn drop_command_lines(&mut self) {
        for span in &mut self.events {
            if let Event::Hold(at) = &mut span.event {
                at.hold.drop_command_lines();
            }
        }
    }
}
