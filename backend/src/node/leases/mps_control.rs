//! Runs NVIDIA's MPS control daemon for one group. It runs as the group's user, sees one device,
//! and has its pipes in a directory that nobody else can enter.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use migdeck_shared::capacity::MpsGroup;
use migdeck_shared::{Code, Problem};
use nix::fcntl::OFlag;
use nix::unistd::geteuid;

use super::{DEVICE_VARIABLE, process_birth};
use crate::host::{Host, command};

pub(super) const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// The parent of the groups' directories, under the host's root.
pub(super) const RUN_DIRECTORY: &str = "run/migdeck";
const PROGRAM: &str = "nvidia-cuda-mps-control";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);
const START_OR_STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_PID_FILE_BYTES: u64 = 16;

pub(super) fn require_installed(host: &Host) -> Result<(), Problem> {
    if host.program(PROGRAM).is_some() {
        return Ok(());
    }
    Err(Problem::new(
        Code::NoMps,
        format!("{PROGRAM} is not installed."),
        "Install the driver package that contains it (nvidia-compute-utils or \
         nvidia-driver-cuda), or use time-slicing.",
    ))
}

pub(super) struct ControlDaemon<'a> {
    pub host: &'a Host,
    pub group: &'a MpsGroup,
}

impl ControlDaemon<'_> {
    /// Does nothing if it is running already.
    pub fn start(&self) -> Result<(), Problem> {
        if self.is_running() {
            return Ok(());
        }
        self.create_directory().map_err(|cause| {
            self.failure(&format!(
                "could not start, because its directory could not be created ({cause})"
            ))
            .caused_by(cause)
        })?;
        self.run(&["-d"], "")?;
        if !wait_until(|| self.is_running()) {
            return Err(self.failure("exited right after it started"));
        }
        Ok(())
    }

    /// Stops it unless it has a client. Returns whether it has gone.
    pub fn stop_if_unused(&self) -> bool {
        let has_gone = !self.is_running()
            || self.try_to_stop().unwrap_or_else(|problem| {
                tracing::debug!(error = problem.message, "An MPS group was not stopped");
                false
            });
        if has_gone {
            self.remove_directory();
        }
        has_gone
    }

    fn try_to_stop(&self) -> Result<bool, Problem> {
        for server in self.list_pids("get_server_list\n")? {
            if !self
                .list_pids(&format!("get_client_list {server}\n"))?
                .is_empty()
            {
                return Ok(false);
            }
        }
        self.run(&[], "quit\n")?;
        Ok(wait_until(|| !self.is_running()))
    }

    fn list_pids(&self, query: &str) -> Result<Vec<u32>, Problem> {
        let output = self.run(&[], query)?;
        Ok(output
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect())
    }

    fn create_directory(&self) -> io::Result<()> {
        self.remove_directory();
        fs::create_dir_all(self.host.path(RUN_DIRECTORY))?;
        fs::DirBuilder::new()
            .mode(0o700)
            .create(&self.group.directory)?;
        chown(&self.group.directory, Some(self.group.uid), None)
    }

    fn remove_directory(&self) {
        if let Err(error) = fs::remove_dir_all(&self.group.directory)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::debug!(%error, "An MPS group's directory was not removed");
        }
    }

    fn is_running(&self) -> bool {
        self.read_pid().and_then(process_birth).is_some()
    }

    /// The directory belongs to the user, so the file may be a link or a pipe, and may name any
    /// process. The PID must never be used to send a signal.
    fn read_pid(&self) -> Option<u32> {
        let file = fs::File::options()
            .read(true)
            .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
            .open(Path::new(&self.group.directory).join(format!("{PROGRAM}.pid")))
            .ok()?;
        let text = io::read_to_string(file.take(MAX_PID_FILE_BYTES)).ok()?;
        text.trim().parse().ok()
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String, Problem> {
        let group = self.group;
        let program = self
            .host
            .program(PROGRAM)
            .ok_or_else(|| self.failure("is not installed"))?;
        // It finds the MPS server through PATH, and the driver's libraries as this process does.
        let search_path = [program.with_file_name(""), "/usr/bin".into(), "/bin".into()];
        let mut command = Command::new(&program);
        command
            .args(arguments)
            .current_dir("/")
            .env_clear()
            .env(
                "PATH",
                std::env::join_paths(search_path).unwrap_or_default(),
            )
            .env(DEVICE_VARIABLE, &group.uuid)
            .env(PIPE_VARIABLE, &group.directory)
            .env("CUDA_MPS_LOG_DIRECTORY", &group.directory);
        if let Some(path) = std::env::var_os("LD_LIBRARY_PATH") {
            command.env("LD_LIBRARY_PATH", path);
        }
        if group.uid != geteuid().as_raw() {
            let gid = self
                .host
                .account(&group.owner)
                .map_or(group.uid, |(_, gid, _)| gid);
            command.uid(group.uid).gid(gid);
        }
        command::answer(&mut command, input, COMMAND_TIMEOUT)
            .map_err(|error| self.failure(&error.to_string()))
    }

    /// `what_happened` completes a sentence that starts with the program's name.
    fn failure(&self, what_happened: &str) -> Problem {
        let owner = &self.group.owner;
        Problem::new(
            Code::NoMps,
            format!("{PROGRAM} {what_happened}."),
            format!("Check that {owner} has permission to use the GPU, or use time-slicing."),
        )
    }
}

/// Returns whether the condition became true in time.
fn wait_until(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + START_OR_STOP_TIMEOUT;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
