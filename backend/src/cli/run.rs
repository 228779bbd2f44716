//! `migdeck run`: runs a command on a lease that lasts as long as the command does.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use clap::Args;
use migdeck_shared::Problem;
use migdeck_shared::api::{CapacityChange, LeaseRequest};
use migdeck_shared::capacity::Lease;
use nix::libc::siginfo_t;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::capacity::{self, LeaseArgs, LeaseEnd};
use super::context::{Access, Context};
use super::{interrupt, time};
use crate::node::driver::nvml::stop_all_workers;
use crate::output::{error, warn};

/// The hidden command by which migdeck starts the user's command. See [`exec`].
pub const EXEC_COMMAND: &str = "__start";

const FORWARDED_SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

// The exit codes that a shell gives in these cases.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

#[derive(Args, Clone, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    lease: LeaseArgs,
    /// When you expect the command to end. It must fit before any booking [default: 8 hours after it starts]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The command and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl RunArgs {
    /// Ends this process with the command's exit code, so it returns only if migdeck itself fails.
    /// If this process is killed instead, the daemon notices and ends the lease.
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        let service = context.service(Access::Write)?;
        let request = LeaseRequest {
            term: self.until.as_deref().map(time::term).transpose()?,
            ..self.lease.to_request(LeaseEnd::WithThisProcess, context)
        };
        let status = capacity::request_and_wait(&*service, &request)?;
        let exit_code = match status.leases.first() {
            Some(lease) => self.run_on(lease, &Lease::environment_of(&status.leases)),
            None => Ok(1),
        };
        let release = CapacityChange::Release {
            id: status.id.to_string(),
        };
        if let Err(problem) = service.change_capacity(&release) {
            warn(format_args!(
                "The lease could not be released now. It ends when this process exits. {}",
                problem.message
            ));
        }
        let exit_code = exit_code.map_err(Problem::internal)?;
        context.store.close();
        stop_all_workers();
        std::process::exit(exit_code)
    }

    /// Runs the command to its end, and forwards signals to it meanwhile.
    fn run_on(&self, lease: &Lease, variables: &BTreeMap<String, String>) -> io::Result<i32> {
        let forwarded = FORWARDED_SIGNALS
            .into_iter()
            .filter(interrupt::is_not_ignored);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(forwarded.chain([SIGCHLD]))?;
        interrupt::stop_listening();
        let mut child = Command::new(std::env::current_exe()?)
            .arg(EXEC_COMMAND)
            .args(&self.command)
            .envs(variables)
            .env("MIGDECK_LEASE", lease.id.as_str())
            .spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(exit_code_of(status));
            }
            for signal in signals.wait().filter(needs_forwarding) {
                forward(signal.si_signo, &child);
            }
        }
    }
}

/// A signal from the terminal, such as Ctrl-C, reaches the command directly and must not arrive
/// twice. A hang-up is the exception, because it may reach only the session's leader.
fn needs_forwarding(signal: &siginfo_t) -> bool {
    let is_from_a_process = signal.si_code <= 0;
    signal.si_signo != SIGCHLD && (is_from_a_process || signal.si_signo == SIGHUP)
}

fn forward(signal: i32, child: &Child) {
    let pid = Pid::from_raw(child.id() as i32);
    if let Err(error) = kill(pid, Signal::try_from(signal).ok()) {
        tracing::debug!(signal, %error, "A signal was not forwarded to the command");
    }
}

fn exit_code_of(status: ExitStatus) -> i32 {
    let by_signal = status.signal().map(interrupt::exit_code_for);
    status.code().or(by_signal).unwrap_or(1)
}

/// Replaces this process with the user's command. The command gets SIGTERM if `migdeck run` is
/// killed, because its lease is then about to go to someone else.
pub fn exec(program: &OsString, arguments: &[OsString]) -> ExitCode {
    // This fails only for an invalid signal.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGTERM);
    let cause = Command::new(program).args(arguments).exec();
    error(&Problem::bad_request(
        format!("{} could not be run: {cause}.", program.display()),
        "Check its name and its permissions.",
    ));
    match cause.kind() {
        ErrorKind::NotFound => ExitCode::from(EXIT_NOT_FOUND),
        _ => ExitCode::from(EXIT_NOT_EXECUTABLE),
    }
}
