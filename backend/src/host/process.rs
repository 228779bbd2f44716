//! What /proc knows of a process. It may know nothing: the process is a hold all the same.

use std::time::{Duration, Instant};

use migdeck_shared::Process;

use super::capabilities::Capability;
use super::{Freshness, Host, cgroup};

/// Command lines can run to megabytes, and every sample goes to every browser.
const MAX_COMMAND_CHARS: usize = 1024;
const MAX_PROGRAM_CHARS: usize = 64;

/// Reading /proc for every process in every sample would be most of the daemon's work. A young process may yet change
/// its title, so a description lasts for as long as the process had been known, within these.
const MIN_CACHE_AGE: Duration = Duration::from_secs(2);
const MAX_CACHE_AGE: Duration = Duration::from_secs(30);
/// A PID that the driver has not listed for this long may be another process's by now.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);

/// A process that the driver lists.
#[derive(Clone)]
pub struct Described {
    pub process: Process,
    /// The instances that it has open, on any GPU.
    pub capabilities: Vec<Capability>,
}

pub struct Known {
    described: Described,
    first_seen: Instant,
    last_seen: Instant,
    due: Instant,
}

impl Host {
    pub fn process(&self, pid: u32, freshness: Freshness) -> Described {
        self.process_at(pid, freshness, Instant::now())
    }

    fn process_at(&self, pid: u32, freshness: Freshness, now: Instant) -> Described {
        let is_remembered = |known: &Known| now < known.last_seen + FORGOTTEN_AFTER;
        let first_seen = match self
            .processes
            .lock()
            .get_mut(&pid)
            .filter(|known| is_remembered(known))
        {
            Some(known) if freshness == Freshness::Recent && now < known.due => {
                known.last_seen = now;
                return known.described.clone();
            }
            known => known.map_or(now, |known| known.first_seen),
        };
        let described = Described {
            process: describe(self, pid, None),
            capabilities: self.open_capabilities(pid),
        };
        let mut all = self.processes.lock();
        // Before it would grow, so that the work stays in step with the number of processes.
        if all.len() == all.capacity() {
            all.retain(|_, known| is_remembered(known));
        }
        let due = now + (now - first_seen).clamp(MIN_CACHE_AGE, MAX_CACHE_AGE);
        all.insert(
            pid,
            Known {
                described: described.clone(),
                first_seen,
                last_seen: now,
                due,
            },
        );
        described
    }
}

pub fn describe(host: &Host, pid: u32, memory_mib: Option<u64>) -> Process {
    let file = |name: &str| format!("proc/{pid}/{name}");
    let arguments = host.read(&file("cmdline")).filter(|text| !text.is_empty());
    let uid = host
        .field(&file("status"), "Uid:")
        .and_then(|ids| ids.split_whitespace().next()?.parse().ok());
    Process {
        pid,
        program: arguments
            .as_deref()
            .and_then(program)
            .or_else(|| Some(host.read(&file("comm"))?.trim_end().to_owned())),
        command: arguments.map(|text| {
            text.trim_end_matches('\0')
                .replace('\0', " ")
                .chars()
                .take(MAX_COMMAND_CHARS)
                .collect()
        }),
        uid,
        user: uid.and_then(|uid| host.user_name(uid)),
        started_at_ms: host
            .read(&file("stat"))
            .and_then(|stat| host.time_of_ticks(start_ticks(&stat)?)),
        memory_mib,
        owner: host
            .read(&file("cgroup"))
            .and_then(|text| cgroup::owner(&text)),
        is_stranger: false,
    }
}

/// A process that rewrites its title puts all its arguments in the first, so only the first word is safe to show anyone.
pub fn program(arguments: &str) -> Option<String> {
    let name = arguments.split(['\0', ' ']).next()?.rsplit('/').next()?;
    (!name.is_empty()).then(|| name.chars().take(MAX_PROGRAM_CHARS).collect())
}

/// Field 22. The name before it is in parentheses, and may itself hold spaces and parentheses.
pub fn start_ticks(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_title_does_not_leak_its_arguments_as_the_program() {
        assert_eq!(
            program("/usr/bin/python3\0--key=a/b\0").as_deref(),
            Some("python3")
        );
        assert_eq!(
            program("worker --key=a/secret\0").as_deref(),
            Some("worker")
        );
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn this_very_process_is_described_from_the_real_proc() {
        let found = describe(&Host::new("/".as_ref()), std::process::id(), None);
        assert!(found.program.unwrap().starts_with("migdeck"));
        assert_eq!(found.uid, Some(nix::unistd::getuid().as_raw()));
        assert!(
            found
                .started_at_ms
                .unwrap()
                .abs_diff(crate::clock::now_ms())
                < 86_400_000
        );
    }

    #[test]
    fn a_description_is_read_again_when_it_is_due_after_a_gap_and_for_a_change() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("proc/7")).unwrap();
        let (host, start) = (Host::new(root.path()), Instant::now());
        let read_at = |second: u64, freshness| -> u64 {
            std::fs::write(root.path().join("proc/7/cmdline"), second.to_string()).unwrap();
            host.process_at(7, freshness, start + Duration::from_secs(second))
                .process
                .program
                .unwrap()
                .parse()
                .unwrap()
        };
        let mut reads = Vec::from_iter((0..100).map(|second| read_at(second, Freshness::Recent)));
        reads.dedup();
        assert_eq!(reads, [0, 2, 4, 8, 16, 32, 62, 92]);
        assert_eq!(
            [
                read_at(100, Freshness::Now),
                read_at(105, Freshness::Recent)
            ],
            [100, 105]
        );
    }

    #[test]
    fn a_process_that_proc_does_not_know_keeps_its_pid_and_memory() {
        let found = describe(&Host::new("/nonexistent".as_ref()), 7, Some(512));
        assert_eq!(
            found,
            Process {
                pid: 7,
                memory_mib: Some(512),
                ..Process::default()
            }
        );
    }
}
