//! The host's /proc and /run, wherever `--host-root` puts them.

mod capabilities;
mod cgroup;
pub mod command;
pub mod process;
mod programs;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use nix::unistd::{Gid, Group, SysconfVar, Uid, User, sysconf};
use parking_lot::Mutex;

use capabilities::Capabilities;
pub use capabilities::{Capability, MIG_MINORS};
pub use programs::{PERSISTENCED, SERVICES};

/// The kernel gives the first PID namespace this fixed inode.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const CAP_SYS_ADMIN: u64 = 1 << 21;

/// The PID and the program of every process.
pub type Programs = Arc<Vec<(u32, String)>>;

/// How recent an answer must be. Sampling can do with one from a moment ago, and a change can't.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Recent,
    /// For several GPUs that are read together.
    Since(std::time::Instant),
    Now,
}

pub struct Host {
    root: PathBuf,
    /// Looking a user up can mean asking a directory server.
    users: Mutex<HashMap<u32, Option<String>>>,
    booted_at_s: OnceLock<Option<u64>>,
    boot_id: OnceLock<Option<String>>,
    processes: Mutex<HashMap<u32, process::Known>>,
    capabilities: Mutex<Arc<Capabilities>>,
    /// The last walk over /proc, and when it was made.
    census: Mutex<Option<(Instant, Programs)>>,
}

impl Host {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            users: Mutex::default(),
            booted_at_s: OnceLock::new(),
            boot_id: OnceLock::new(),
            processes: Mutex::default(),
            capabilities: Mutex::default(),
            census: Mutex::default(),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// The text of a file, if it can be read.
    pub fn read(&self, relative: &str) -> Option<String> {
        fs::read(self.path(relative))
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// What follows `key` on the line of a file that starts with it.
    pub fn field(&self, relative: &str, key: &str) -> Option<String> {
        self.read(relative)?
            .lines()
            .find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
    }

    /// Waits for a lock that all of the host's migdeck processes share. It lasts as long as the file is open.
    pub fn lock(&self, name: &str) -> std::io::Result<fs::File> {
        fs::create_dir_all(self.path("run/migdeck"))?;
        let file = fs::File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(self.path(&format!("run/migdeck/{name}.lock")))?;
        file.lock().map(|()| file)
    }

    pub fn name() -> String {
        nix::unistd::gethostname().map_or_else(
            |_| "localhost".into(),
            |name| name.to_string_lossy().into_owned(),
        )
    }

    pub fn boot_id(&self) -> String {
        let read = || {
            Some(
                self.read("proc/sys/kernel/random/boot_id")?
                    .trim()
                    .to_owned(),
            )
        };
        // Only a simulated host can reboot under a running process.
        let lasting = self
            .boot_id
            .get_or_init(|| read().filter(|_| self.root == Path::new("/")));
        lasting.clone().or_else(read).unwrap_or_default()
    }

    /// Changes with every reboot and every load of the kernel module, either of which empties every GPU.
    pub fn driver_life(&self) -> String {
        // sysfs numbers its directories as they are made. Their times are of no use: those change when the cache is dropped.
        let module = fs::metadata(self.path("sys/module/nvidia"))
            .map(|module| module.ino())
            .unwrap_or_default();
        format!("{} {module}", self.boot_id())
    }

    pub fn has_host_pids(&self) -> bool {
        fs::read_link(self.path("proc/self/ns/pid"))
            .is_ok_and(|namespace| namespace == Path::new(HOST_PID_NAMESPACE))
    }

    /// Whether the driver should let this process change MIG mode. The driver's own answer has the last word.
    pub fn may_change_mode(&self) -> bool {
        let effective = self
            .field("proc/self/status", "CapEff:")
            .and_then(|bits| u64::from_str_radix(&bits, 16).ok());
        effective.is_none_or(|bits| bits & CAP_SYS_ADMIN != 0)
    }

    /// The same for creating and destroying instances, for which the `mig/config` capability is enough.
    pub fn may_change_instances(&self) -> bool {
        let can_open = |minor: String| {
            fs::File::open(self.path(&format!("dev/nvidia-caps/nvidia-cap{minor}"))).is_ok()
        };
        self.may_change_mode() || self.field(MIG_MINORS, "config ").is_some_and(can_open)
    }

    /// Whether a process runs as root. Anyone can give a program any name.
    pub fn is_roots(&self, pid: u32) -> bool {
        self.field(&format!("proc/{pid}/status"), "Uid:")
            .is_some_and(|ids| ids.split_whitespace().next() == Some("0"))
    }

    pub fn user_name(&self, uid: u32) -> Option<String> {
        if let Some(known) = self.users.lock().get(&uid) {
            return known.clone();
        }
        let name = if self.root == Path::new("/") {
            User::from_uid(Uid::from_raw(uid))
                .ok()
                .flatten()
                .map(|user| user.name)
        } else {
            let passwd = self.read("etc/passwd").unwrap_or_default();
            let line = passwd
                .lines()
                .find(|line| line.split(':').nth(2) == Some(&uid.to_string()));
            line.and_then(|line| line.split(':').next())
                .map(str::to_owned)
        };
        self.users.lock().insert(uid, name.clone());
        name
    }

    /// The user id, the group id and the groups of an account.
    pub fn account(&self, name: &str) -> Option<(u32, u32, Vec<String>)> {
        let rows = |file: &str| {
            self.read(file)
                .unwrap_or_default()
                .lines()
                .map(|line| line.split(':').map(str::to_owned).collect())
                .collect::<Vec<Vec<String>>>()
        };
        if let Some(row) = rows("etc/passwd")
            .into_iter()
            .find(|row| self.root != Path::new("/") && row[0] == name)
        {
            let is_member = |group: &Vec<String>| {
                group.get(2) == row.get(3)
                    || group
                        .get(3)
                        .is_some_and(|members| members.split(',').any(|member| member == name))
            };
            let groups = rows("etc/group")
                .into_iter()
                .filter(is_member)
                .map(|mut group| group.swap_remove(0))
                .collect();
            return Some((row.get(2)?.parse().ok()?, row.get(3)?.parse().ok()?, groups));
        }
        let user = User::from_name(name).ok()??;
        let groups = groups_of(&user)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|id| Some(Group::from_gid(id).ok()??.name))
            .collect();
        Some((user.uid.as_raw(), user.gid.as_raw(), groups))
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.field("etc/group", &format!("{name}:")).is_some()
            || Group::from_name(name).is_ok_and(|group| group.is_some())
    }

    /// One of the host's programs, or else this process's own.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let mut on_host = ["usr/local/bin", "usr/bin"]
            .into_iter()
            .map(|directory| self.path(directory).join(name));
        on_host
            .find(|path| path.is_file())
            .or_else(|| command::find(name))
    }

    /// Tells a living process from any other that has had its PID, or will.
    pub fn birth(&self, pid: u32) -> Option<String> {
        let stat = self.read(&format!("proc/{pid}/stat")).filter(|stat| {
            !stat
                .rsplit(')')
                .next()
                .is_some_and(|rest| rest.starts_with(" Z"))
        })?;
        Some(format!(
            "{} {}",
            self.boot_id(),
            process::start_ticks(&stat)?
        ))
    }

    /// Turns a start time in clock ticks since boot into milliseconds since 1970.
    pub fn time_of_ticks(&self, ticks: u64) -> Option<u64> {
        let booted_at_s = (*self
            .booted_at_s
            .get_or_init(|| self.field("proc/stat", "btime ")?.parse().ok()))?;
        let per_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
        Some(booted_at_s * 1000 + ticks * 1000 / per_second.max(1))
    }
}

#[cfg(target_os = "linux")]
pub fn groups_of(user: &User) -> Option<Vec<Gid>> {
    nix::unistd::getgrouplist(&std::ffi::CString::new(user.name.as_str()).ok()?, user.gid).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn groups_of(user: &User) -> Option<Vec<Gid>> {
    Some(vec![user.gid])
}
