//! Running another program to its end, within a time limit.

use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};

/// Between asking a program to end and ending it.
const GRACE: Duration = Duration::from_secs(2);
/// Of what a program prints, the end is kept.
const MAX_BYTES: u64 = 64 * 1024;

/// By this process's PATH, whatever environment the program is then given.
pub fn find(name: &str) -> Option<PathBuf> {
    let mut candidates = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .collect::<Vec<_>>()
        .into_iter();
    candidates.find(|path| {
        !name.contains('/') && path.is_file() && access(path, AccessFlags::X_OK).is_ok()
    })
}

/// Gives what it printed, or else words that complete "the program …".
pub fn output(command: &mut Command, limit: Duration) -> Result<String, String> {
    answer(command, "", limit)
}

/// The same, with `input` as its standard input.
pub fn answer(command: &mut Command, input: &str, limit: Duration) -> Result<String, String> {
    let mut typed = tempfile::tempfile().map_err(not_run)?;
    typed
        .write_all(input.as_bytes())
        .and_then(|()| typed.rewind())
        .map_err(not_run)?;
    command.stdin(typed);
    // With a pipe, a service that the program leaves running would keep this waiting, or be killed by its closing.
    let mut file = tempfile::tempfile().map_err(not_run)?;
    command
        .stdout(file.try_clone().map_err(not_run)?)
        .stderr(file.try_clone().map_err(not_run)?);
    let (ended, mut bytes) = (run(command, limit), Vec::new());
    let length = file.metadata().map_or(0, |file| file.len());
    let _ = file
        .seek(SeekFrom::Start(length.saturating_sub(MAX_BYTES)))
        .and_then(|_| file.take(MAX_BYTES).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes).into_owned();
    match (ended, text.lines().rfind(|line| !line.trim().is_empty())) {
        (Err(how), Some(last)) => Err(format!("{how}, saying \"{:.200}\"", last.trim())),
        (ended, _) => ended.map(|()| text),
    }
}

/// It gets a process group of its own, which Ctrl-C doesn't reach, and which is ended whole at the limit.
pub fn run(command: &mut Command, limit: Duration) -> Result<(), String> {
    let mut child = command.process_group(0).spawn().map_err(not_run)?;
    match wait(&mut child, limit) {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(format!("failed ({status})")),
        None => {
            for signal in [Signal::SIGTERM, Signal::SIGKILL] {
                let _ = killpg(Pid::from_raw(child.id() as i32), signal);
                wait(&mut child, GRACE);
            }
            Err(format!(
                "did not end within {} s, and was stopped",
                limit.as_secs()
            ))
        }
    }
}

fn wait(child: &mut Child, limit: Duration) -> Option<ExitStatus> {
    let started = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if started.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            status => return status.ok().flatten(),
        }
    }
}

fn not_run(cause: std::io::Error) -> String {
    format!("could not be run ({cause})")
}
