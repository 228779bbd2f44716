//! `migdeck run`: a command on a lease that lasts as long as it does.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::Lease;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::interrupt;
use super::output::{error, warn};
use super::request::{Wish, granted};
use crate::service::Service;

#[derive(Args, Clone, Debug)]
pub struct Running {
    #[command(flatten)]
    wish: Wish,
    /// The command and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Running {
    /// Gives the command's exit code as a shell would. If this process is killed outright, its tether ends the lease.
    pub fn run(&self, service: &dyn Service, is_read_only: bool) -> Result<i32, Problem> {
        let answer = granted(service, &self.wish.request(is_read_only, true))?;
        let code = answer
            .leases
            .first()
            .map_or(Ok(1), |lease| self.run_on(lease));
        if let Err(problem) = service.change_capacity(&CapacityChange::Release {
            id: answer.id.to_string(),
        }) {
            warn(format_args!(
                "The lease was not released here, and ends with this process. {}",
                problem.message
            ));
        }
        code.map_err(Problem::internal)
    }

    fn run_on(&self, lease: &Lease) -> std::io::Result<i32> {
        let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
            .into_iter()
            .filter(interrupt::is_heeded);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(passed_on.chain([SIGCHLD]))?;
        interrupt::hand_over();
        let mut starter = Command::new(std::env::current_exe()?);
        let mut child = starter
            .arg(STARTER)
            .args(&self.command)
            .envs(&lease.variables)
            .env("MIGDECK_LEASE", lease.id.as_str())
            .spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status
                    .code()
                    .or(status.signal().map(|signal| 128 + signal))
                    .unwrap_or(1));
            }
            // What a terminal sends, such as Ctrl-C, reaches the command by itself, and must not come twice.
            for signal in signals.wait().filter(|info| {
                info.si_signo != SIGCHLD && (info.si_code <= 0 || info.si_signo == SIGHUP)
            }) {
                let _ = kill(
                    Pid::from_raw(child.id() as i32),
                    Signal::try_from(signal.si_signo).ok(),
                );
            }
        }
    }
}

pub const STARTER: &str = "__start";

/// Becomes the command, which gets SIGTERM if `migdeck run` is killed: its lease is then about to go to someone else.
pub fn start(program: &OsString, arguments: &[OsString]) -> ExitCode {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGTERM);
    let cause = Command::new(program).args(arguments).exec();
    error(&Problem::bad_request(
        format!("{} could not be run: {cause}.", program.display()),
        "Check its name and its permissions.",
    ));
    ExitCode::from(if cause.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    })
}
