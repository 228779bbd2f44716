//! The self-test's CUDA job. It is a process of this binary that uses some instances until its
//! parent hangs up. They talk over a socket on its standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::node::driver::cuda::Contexts;

/// The first argument that makes the binary this job.
pub const COMMAND: &str = "__selftest-job";
/// How long the job has to start, and later to exit.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What the job reports once it has started.
#[derive(Serialize, Deserialize)]
pub enum JobStatus {
    Running { devices: u32 },
    NoCuda,
    Failed(String),
}

/// The job's main function.
pub fn run() -> ExitCode {
    let mut contexts = Contexts::load();
    let status = match contexts.as_mut().map(Contexts::use_every_device) {
        None => JobStatus::NoCuda,
        Some(Ok(devices)) => JobStatus::Running { devices },
        Some(Err(error)) => JobStatus::Failed(error.to_string()),
    };
    match report_and_wait(&status) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

/// Sends the status to the parent, and waits until the parent hangs up or dies.
fn report_and_wait(status: &JobStatus) -> io::Result<()> {
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(parent, "{}", crate::json::line(status))?;
    io::copy(&mut parent, &mut io::sink())?;
    Ok(())
}

/// The self-test's handle on the job's process. Dropping it ends the job.
pub struct Job {
    child: Child,
    socket: UnixStream,
}

impl Job {
    /// Starts a job on the MIG devices with these UUIDs. The job inherits the GPU's `lock`, so that
    /// after a crash of migdeck, recovery waits until the job has released the instances.
    pub fn start(uuids: &[String], lock: &File) -> io::Result<(Self, JobStatus)> {
        let (socket, job_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let child = Command::new(std::env::current_exe()?)
            .arg(COMMAND)
            .env("CUDA_VISIBLE_DEVICES", uuids.join(","))
            // The job must not join an MPS daemon of the machine.
            .env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null")
            .stdin(OwnedFd::from(job_socket))
            .stdout(lock.try_clone()?)
            .process_group(0)
            .spawn()?;
        let job = Self { child, socket };
        let mut line = String::new();
        BufReader::new(&job.socket).read_line(&mut line)?;
        let status = serde_json::from_str(&line)
            .unwrap_or_else(|_| JobStatus::Failed("the job crashed".into()));
        Ok((job, status))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // These calls fail only if the job has exited already.
        let _ = self.socket.shutdown(Shutdown::Write);
        // The job's end of the socket closes when it exits. A time-out means that it hangs.
        if let Err(error) = io::copy(&mut self.socket, &mut io::sink()) {
            tracing::debug!(%error, "Killing the self-test's job, which did not exit");
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
