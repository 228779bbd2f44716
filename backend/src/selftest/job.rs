//! The self-test's CUDA job: a process of this binary that uses some instances until it is told to end.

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
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum Started {
    Running { devices: u32 },
    NoCuda,
    Failed(String),
}

/// The job's side. It says how it has started, and then waits for its parent to hang up or die.
pub fn run() -> ExitCode {
    let mut contexts = Contexts::load();
    let started = match contexts.as_mut().map(Contexts::use_every_device) {
        None => Started::NoCuda,
        Some(Ok(devices)) => Started::Running { devices },
        Some(Err(cause)) => Started::Failed(cause),
    };
    let wait = || -> io::Result<u64> {
        let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        writeln!(parent, "{}", crate::json::line(&started))?;
        io::copy(&mut parent, &mut io::sink())
    };
    wait().map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

/// The self-test's side. Dropping it ends the job.
pub struct Job {
    child: Child,
    socket: UnixStream,
}

impl Job {
    /// The job keeps the GPU's `lock`, so that a recovery after a crash begins only when it has let go of the instances.
    pub fn start(uuids: &[String], lock: &File) -> io::Result<(Self, Started)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let child = Command::new(std::env::current_exe()?)
            .arg(COMMAND)
            .env("CUDA_VISIBLE_DEVICES", uuids.join(","))
            // No MPS daemon of the machine may pick the job up.
            .env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null")
            .stdin(OwnedFd::from(theirs))
            .stdout(lock.try_clone()?)
            .process_group(0)
            .spawn()?;
        let job = Self { child, socket };
        let mut line = String::new();
        BufReader::new(&job.socket).read_line(&mut line)?;
        let started = serde_json::from_str(&line)
            .unwrap_or_else(|_| Started::Failed("the job crashed".into()));
        Ok((job, started))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        // Its end of the socket closes when it exits.
        if io::copy(&mut self.socket, &mut io::sink()).is_err() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
