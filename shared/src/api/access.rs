//! Who is acting, and what their role lets them do and see.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Action, AuditPage, GpuProgress, Operation, Snapshot, Update};
use crate::{Code, Gpu, Hold, Problem};

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Member,
    Operator,
    Admin,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Viewer, Self::Member, Self::Operator, Self::Admin];

    pub fn word(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Member => "member",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }

    pub fn may_repartition(self) -> Result<(), Problem> {
        self.at_least(Self::Operator, "Changing a layout")
    }

    pub fn may_change_mode(self) -> Result<(), Problem> {
        self.at_least(Self::Admin, "Changing MIG mode")
    }

    pub fn may(self, action: &Action) -> Result<(), Problem> {
        match action {
            Action::Pin { .. } | Action::Unpin { .. } => self.at_least(Self::Operator, "Pinning and unpinning"),
            Action::Adopt { .. } => self.at_least(Self::Operator, "Adopting a layout"),
            Action::SetRestore { .. } => self.at_least(Self::Admin, "Changing what is restored"),
            Action::Pause {} | Action::Resume {} => self.at_least(Self::Admin, "Pausing and resuming"),
        }
    }

    /// Command lines can hold secrets.
    pub fn sees_command_lines(self) -> bool {
        self >= Self::Operator
    }

    fn at_least(self, needed: Self, action: &str) -> Result<(), Problem> {
        if self >= needed {
            return Ok(());
        }
        let message = format!("{action} takes the {needed} role, and yours is {self}.");
        Err(Problem::new(Code::Forbidden, message, format!("Ask an admin for a token with the {needed} role.")))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let role = Self::ALL.into_iter().find(|role| role.word().eq_ignore_ascii_case(word));
        role.ok_or_else(|| "the roles are viewer, member, operator and admin".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Page,
    Cli,
    Api,
    /// migdeck itself, restoring after a reboot or a reload of the driver.
    Boot,
    /// migdeck itself, watching.
    Daemon,
}

impl Channel {
    pub fn word(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::Cli => "CLI",
            Self::Api => "API",
            Self::Boot => "boot",
            Self::Daemon => "daemon",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub role: Role,
    pub channel: Channel,
    /// The peer's IP address, for a request that came over the network.
    pub address: Option<String>,
}

/// The answer of `GET /api/v1/session`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Absent when not signed in.
    pub actor: Option<Actor>,
    /// Whether this is the demo, which lets anyone enter as admin.
    pub demo: bool,
}

/// Something that carries processes, and so has to be cut down for the lower roles.
pub trait Redact: Sized {
    fn drop_command_lines(&mut self);

    fn seen_by(mut self, role: Role) -> Self {
        if !role.sees_command_lines() {
            self.drop_command_lines();
        }
        self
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
        self.holds_mut().for_each(Hold::drop_command_lines);
    }
}

impl Redact for GpuProgress {
    fn drop_command_lines(&mut self) {
        self.plan.holds.iter_mut().for_each(|at| at.hold.drop_command_lines());
    }
}

impl Redact for Operation {
    fn drop_command_lines(&mut self) {
        self.gpus.iter_mut().for_each(GpuProgress::drop_command_lines);
    }
}

impl Redact for Snapshot {
    fn drop_command_lines(&mut self) {
        self.nodes.iter_mut().flat_map(|node| &mut node.gpus).for_each(Gpu::drop_command_lines);
        self.operations.iter_mut().for_each(Operation::drop_command_lines);
    }
}

impl Redact for Update {
    fn drop_command_lines(&mut self) {
        self.gpus.iter_mut().for_each(Gpu::drop_command_lines);
        self.operations.iter_mut().for_each(Operation::drop_command_lines);
    }
}

impl Redact for AuditPage {
    fn drop_command_lines(&mut self) {
        self.entries.iter_mut().flat_map(|entry| &mut entry.change).for_each(GpuProgress::drop_command_lines);
    }
}
