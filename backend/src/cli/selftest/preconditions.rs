//! What must be true before a self-test may start.

use migdeck_shared::{Code, Gpu, Mode, Problem, planner, text};

use crate::cli::pause;
use crate::client::DaemonClient;
use crate::node::driver::{Card, DriverError};
use crate::node::executor::Executor;
use crate::node::holds::Clients;
use crate::service::Service;

pub struct Preconditions<'a> {
    pub card: &'a Card,
    pub gpu: &'a Gpu,
    /// Whether `--mode` was given.
    pub changes_mode: bool,
    pub daemon: Option<&'a DaemonClient>,
}

impl Preconditions<'_> {
    pub fn check_gpu(&self, executor: &Executor) -> Result<(), Problem> {
        let gpu = self.gpu;
        let Some(mode) = gpu.mode() else {
            return Err(planner::no_mig(gpu));
        };
        require_idle(gpu)?;
        if let Some(notice) = gpu.needed_recovery().or(gpu.pending_notice()) {
            return Err(notice);
        }
        if self.changes_mode {
            return self.check_mode_can_change(executor);
        }
        if mode == Mode::Off {
            let remedy = "Add --mode to let the self-test turn MIG on and then off again.";
            return Err(Problem::new(Code::MigOff, "MIG is off.", remedy));
        }
        Ok(())
    }

    fn check_mode_can_change(&self, executor: &Executor) -> Result<(), Problem> {
        let Self { card, gpu, .. } = *self;
        let host = executor.host();
        if !host.may_change_mode() {
            return Err(DriverError::no_privilege_for_mode());
        }
        if card.identity.resets_for_mode_change() && !gpu.can_reset {
            return Err(Problem::new(
                Code::NeedsReboot,
                "Each change of its mode needs a reboot.",
                "Turn MIG on with `migdeck gpu N mode on`, reboot, and run the self-test without \
                 --mode.",
            ));
        }
        let clients = Clients { host, card, gpu };
        match clients.expected_to_block_mode() {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }

    /// A running daemon matters in two ways. An agent knows of pods that this process does not see,
    /// and any daemon has the driver open, which blocks a reset.
    pub fn check_daemon(&self) -> Result<(), Problem> {
        let Some(daemon) = self.daemon else {
            return Ok(());
        };
        if pause::is_paused(daemon)? {
            return Ok(());
        }
        let id = &self.gpu.id;
        if let Some(seen) = daemon.state()?.gpus().find(|seen| seen.id.uuid == id.uuid) {
            require_idle(seen).map_err(|problem| problem.about(id))?;
        }
        if self.changes_mode && self.card.identity.resets_for_mode_change() {
            return Err(Problem::new(
                Code::InUse,
                format!("Changing the mode resets {id}, which the running daemon would block."),
                "Run `migdeck pause` before the self-test, and `migdeck resume` after it.",
            ));
        }
        Ok(())
    }
}

fn require_idle(gpu: &Gpu) -> Result<(), Problem> {
    let Some(held) = gpu.all_holds().into_iter().next() else {
        return Ok(());
    };
    let subject = match &held.place {
        Some(place) => text::place(gpu.board.as_ref(), place),
        None => "It".into(),
    };
    Err(Problem::new(
        Code::Held,
        format!("{subject} {}.", held.hold.predicate()),
        "The self-test needs a GPU that nothing holds. Wait until it is idle, or choose another.",
    ))
}
