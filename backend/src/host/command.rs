//! Runs another program to its end, within a time limit.
//!
//! An error is a phrase that completes "the program …", such as "failed (exit status: 1)".

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// How long a program has to exit after a signal.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Only the end of a longer output is kept.
const MAX_OUTPUT_BYTES: u64 = 64 * 1024;

/// Finds a program on this process's PATH, whatever environment the program will be given.
/// Returns `None` for a path, which may be relative to the program's own working directory.
pub fn find(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return None;
    }
    which::which(name).ok()
}

/// Runs a program, and returns its standard output and standard error together.
pub fn output(command: &mut Command, timeout: Duration) -> Result<String, String> {
    answer(command, "", timeout)
}

/// Like [`output`], with `input` as the program's standard input.
pub fn answer(command: &mut Command, input: &str, timeout: Duration) -> Result<String, String> {
    let output_file = redirect_to_files(command, input).map_err(could_not_run)?;
    let result = run(command, timeout);
    let output = read_tail(output_file).unwrap_or_else(|error| {
        tracing::debug!(%error, "Could not read a program's output");
        String::new()
    });
    let Err(failure) = result else {
        return Ok(output);
    };
    match output.lines().rfind(|line| !line.trim().is_empty()) {
        Some(last_line) => Err(format!("{failure}, saying \"{:.200}\"", last_line.trim())),
        None => Err(failure),
    }
}

/// Returns the file that will get the output. A pipe would not do: if the program left a service
/// running, reading the pipe would never end, and closing it would kill the service.
fn redirect_to_files(command: &mut Command, input: &str) -> io::Result<File> {
    let mut input_file = tempfile::tempfile()?;
    input_file.write_all(input.as_bytes())?;
    input_file.rewind()?;
    let output_file = tempfile::tempfile()?;
    command
        .stdin(input_file)
        .stdout(output_file.try_clone()?)
        .stderr(output_file.try_clone()?);
    Ok(output_file)
}

fn read_tail(mut file: File) -> io::Result<String> {
    let start = file.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Runs a program in a process group of its own, which Ctrl-C does not reach. At the time limit,
/// the whole group is ended.
pub fn run(command: &mut Command, timeout: Duration) -> Result<(), String> {
    let mut child = command.process_group(0).spawn().map_err(could_not_run)?;
    match wait_timeout(&mut child, timeout) {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(format!("failed ({status})")),
        None => {
            for signal in [Signal::SIGTERM, Signal::SIGKILL] {
                // This fails only if the group has no process left.
                let _ = killpg(Pid::from_raw(child.id() as i32), signal);
                wait_timeout(&mut child, EXIT_TIMEOUT);
            }
            Err(format!(
                "did not end within {} s, and was stopped",
                timeout.as_secs()
            ))
        }
    }
}

/// This polls. The wait-timeout crate would install a SIGCHLD handler for the whole process.
fn wait_timeout(child: &mut Child, timeout: Duration) -> Option<ExitStatus> {
    let started = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if started.elapsed() < timeout => std::thread::sleep(POLL_INTERVAL),
            Ok(status) => return status,
            Err(error) => {
                tracing::debug!(pid = child.id(), %error, "Could not wait for a program");
                return None;
            }
        }
    }
}

fn could_not_run(error: io::Error) -> String {
    format!("could not be run ({error})")
}
