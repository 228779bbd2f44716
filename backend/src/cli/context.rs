//! What a command works with, and how it reaches the GPUs: through a running daemon, or else in its
//! own process, on the same store and under the same locks.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use migdeck_shared::{Code, Problem};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use super::{interrupt, recover};
use crate::auth::{Auth, accounts};
use crate::client::DaemonClient;
use crate::clock::Clock;
use crate::config::Settings;
use crate::config::purpose::{self, Purpose};
use crate::node::driver::DriverError;
use crate::node::driver::nvml::{Nvml, stop_all_workers};
use crate::node::holds::HoldSource;
use crate::service::Service;
use crate::store::Store;
use crate::tasks::Tasks;
use crate::wiring::{Node, NodeBuilder};
use crate::{error_chain, output};

/// How long a command waits for the lock of an unfinished operation, which may still be running.
const RECOVERY_LOCK_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Context {
    pub settings: Settings,
    pub store: Arc<Store>,
    pub as_json: bool,
    pub shows_hook_output: bool,
}

/// What a command is going to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It writes to the store but makes no changing driver call, so it also works with
    /// `--read-only`. Examples are cordons, adoptions, and leases on existing instances.
    Write,
    ChangeGpus,
}

impl Context {
    /// Prints a command's result: `value` with `--json`, and otherwise `text`.
    pub fn print_result(&self, value: &impl Serialize, text: impl Display) {
        if self.as_json {
            output::json(value);
        } else {
            output::say(text);
        }
    }

    /// The running daemon, or the services in this process if there is none.
    pub fn service(&self, access: Access) -> Result<Box<dyn Service>, Problem> {
        if access == Access::ChangeGpus && self.settings.read_only {
            return Err(Problem {
                remedy:
                    "Run it without --read-only and --manage none, or use --dry-run to see the plan."
                        .into(),
                ..DriverError::ReadOnly.into()
            });
        }
        match self.daemon() {
            Ok(Some(daemon)) => {
                interrupt::listen(|| ())?;
                return Ok(Box::new(daemon.limited_to(self.settings.manage.clone())));
            }
            Err(problem) if access != Access::Read => return Err(problem),
            // Reading needs no daemon, so a user who may not use its socket can still look.
            Err(problem) => tracing::debug!(
                error = error_chain::describe(&problem),
                "Reading without the daemon"
            ),
            Ok(None) => {}
        }
        if self.is_demo() {
            return Err(Problem::new(
                Code::Unreachable,
                format!(
                    "{} belongs to a demo that is not running.",
                    self.settings.data_dir.display()
                ),
                "Start it with `migdeck demo` and the same --data-dir.",
            ));
        }
        if access == Access::Read {
            return self.local_service();
        }
        let node = self.changing_node(None)?;
        close_interrupted_operations(&node);
        Ok(Box::new(node.services.for_actor(accounts::this_user())))
    }

    /// The services in this process, for a command that only reads.
    pub fn local_service(&self) -> Result<Box<dyn Service>, Problem> {
        let node = self.node(None)?;
        Ok(Box::new(node.services.for_actor(accounts::this_user())))
    }

    /// `None` if no daemon is running.
    pub fn daemon(&self) -> Result<Option<DaemonClient>, Problem> {
        DaemonClient::connect(&self.settings.data_dir)
    }

    /// The daemon, but only for a user who can't write the store. Anyone else works on the store
    /// directly, so that root gets in even if the daemon hangs.
    pub fn daemon_if_store_is_unwritable(&self) -> Result<Option<DaemonClient>, Problem> {
        match access(&self.store.path(), AccessFlags::W_OK) {
            Ok(()) => Ok(None),
            Err(_) => self.daemon(),
        }
    }

    pub fn auth(&self) -> Auth {
        Auth::new(self.store.clone(), Vec::new(), None, Clock::default())
    }

    pub fn is_demo(&self) -> bool {
        purpose::demo_machine_directory(&self.settings.data_dir).exists()
    }

    /// The node, for the commands that change GPUs in their own process even while a daemon runs.
    pub fn node_beside_daemon(&self) -> Result<Node, Problem> {
        let node = self.changing_node(crate::kube::kubelet_holds(&self.settings.host_root)?)?;
        if let Ok(Some(daemon)) = self.daemon() {
            recover::require_pause_for_open_selftest(&node, &daemon)?;
        }
        Ok(node)
    }

    /// A node whose operations run to their end even after Ctrl-C or a hang-up, as a daemon's do.
    fn changing_node(&self, extra_holds: Option<Box<dyn HoldSource>>) -> Result<Node, Problem> {
        purpose::claim(&self.store, Purpose::RealGpus)?;
        let node = self.node(extra_holds)?;
        let operations = node.operations.clone();
        interrupt::listen(move || {
            if operations.is_any_running() {
                output::remark("The running operation ends first, and then migdeck exits.");
            }
            operations.shut_down();
            stop_all_workers();
        })?;
        Ok(node)
    }

    fn node(&self, extra_holds: Option<Box<dyn HoldSource>>) -> Result<Node, Problem> {
        let driver = Nvml {
            measures_utilisation: false,
            ..Nvml::new(self.settings.nvml_lib.clone())
        };
        let builder = NodeBuilder {
            extra_holds,
            ..NodeBuilder::new(&self.settings, Box::new(driver), self.store.clone())
        };
        Ok(builder.build(&Tasks::new()?))
    }
}

/// Recovers what a crash left open, so that no change starts on a half-changed GPU. If this fails,
/// the change is refused later for the same reason.
pub fn close_interrupted_operations(node: &Node) {
    match node.operations.recover(RECOVERY_LOCK_TIMEOUT) {
        Ok(closed) => {
            for operation in &closed {
                output::remark(recover::describe(operation));
            }
        }
        Err(problem) => tracing::debug!(
            error = error_chain::describe(&problem),
            "Nothing was recovered"
        ),
    }
}
