//! The list of programs that run on the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::managers::MANAGERS;
use super::{Freshness, Host, process};

pub const PERSISTENCED: &str = "nvidia-persistenced";

/// Services that keep a GPU open: the start of the program's name, and the command that stops it.
const SERVICES: [(&str, &str); 5] = [
    ("nv-hostengine", "systemctl stop nvidia-dcgm"),
    ("dcgm-exporter", "systemctl stop nvidia-dcgm-exporter"),
    ("nvsm", "systemctl stop nvsm"),
    (PERSISTENCED, "systemctl stop nvidia-persistenced"),
    ("migdeck", "migdeck pause"),
];

/// Scanning /proc is slow on a large machine.
const SCAN_CACHE_TIME: Duration = Duration::from_secs(10);
/// The kernel truncates /proc/PID/comm to this length.
const MAX_COMM_BYTES: usize = 15;

/// A process and the name of its program. Any user can give a program any name.
pub struct RunningProgram {
    pub pid: u32,
    pub name: String,
}

/// The result of one scan of /proc.
pub(super) struct Scan {
    started_at: Instant,
    programs: Arc<[RunningProgram]>,
}

impl Scan {
    fn is_fresh(&self, freshness: Freshness) -> bool {
        match freshness {
            Freshness::Recent => self.started_at.elapsed() < SCAN_CACHE_TIME,
            Freshness::Since(since) => self.started_at >= since,
            Freshness::Now => false,
        }
    }
}

/// The command that makes a known service release the GPUs.
pub fn stop_command(program: &str) -> Option<&'static str> {
    let (_, command) = SERVICES
        .iter()
        .find(|(prefix, _)| program.starts_with(prefix))?;
    Some(command)
}

impl Host {
    /// Every process that this process can see.
    pub fn programs(&self, freshness: Freshness) -> Arc<[RunningProgram]> {
        let started_at = Instant::now();
        if let Some(scan) = &*self.last_scan.lock()
            && scan.is_fresh(freshness)
        {
            return scan.programs.clone();
        }
        let programs: Arc<[RunningProgram]> = self
            .entries("proc")
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter_map(|pid| self.running_program(pid))
            .collect();
        *self.last_scan.lock() = Some(Scan {
            started_at,
            programs: programs.clone(),
        });
        programs
    }

    /// `None` if the process has ended.
    fn running_program(&self, pid: u32) -> Option<RunningProgram> {
        let comm = self.read(&format!("proc/{pid}/comm"))?;
        let mut name = comm.trim_end().to_owned();
        // Reading a command line hangs if its process does, so it is read only when it matters.
        if may_be_truncated_known_name(&name)
            && let Some(command_line) = self.command_line(pid)
            && let Some(full_name) = process::program_name(&command_line)
        {
            name = full_name;
        }
        Some(RunningProgram { pid, name })
    }
}

fn may_be_truncated_known_name(comm: &str) -> bool {
    let managers = MANAGERS.iter().map(|manager| manager.program);
    let services = SERVICES.iter().map(|&(prefix, _)| prefix);
    comm.len() == MAX_COMM_BYTES && managers.chain(services).any(|name| name.starts_with(comm))
}
