//! MPS groups. An MPS server takes the clients of one user only, so each group has a control daemon of its own, which
//! runs as that user, sees one device, and has its pipes in a directory that nobody else can enter.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use migdeck_shared::capacity::{Grant, MpsGroup, Person};
use migdeck_shared::{Code, Problem};
use nix::unistd::geteuid;

use super::LeaseManager;
use crate::host::Host;
use crate::host::command;
use crate::random;

const CONTROL: &str = "nvidia-cuda-mps-control";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

pub fn client_variables(
    group: &MpsGroup,
    grant: &Grant,
) -> impl Iterator<Item = (String, String)> + use<> {
    // A probe's lease has no share of the SMs, and no limit either.
    let limits = grant.sm_percent.map(|percent| {
        [
            ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent.to_string()),
            (
                "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
                format!("0={}M", grant.memory_mib),
            ),
        ]
    });
    [("CUDA_MPS_PIPE_DIRECTORY", group.directory.clone())]
        .into_iter()
        .chain(limits.into_iter().flatten())
        .map(|(name, value)| (name.to_owned(), value))
}

pub fn is_installed(host: &Host) -> Result<(), Problem> {
    let remedy = "Install the driver's package that has it (nvidia-compute-utils, or nvidia-driver-cuda), or share by time-slicing.";
    host.program(CONTROL)
        .map(drop)
        .ok_or_else(|| Problem::new(Code::NoMps, format!("{CONTROL} is not installed."), remedy))
}

impl LeaseManager {
    /// The owner's group on a device, running. It is in the ledger before it starts, so none is ever forgotten.
    pub(super) fn join_group(
        &self,
        owner: &Person,
        grant: &Grant,
        uuid: &str,
    ) -> Result<MpsGroup, Problem> {
        let host = self.executor.host();
        is_installed(host)?;
        let uid = owner
            .uid
            .filter(|&uid| geteuid().is_root() || uid == geteuid().as_raw());
        let uid = uid.ok_or_else(|| {
            Problem::new(
                Code::NoMps,
                format!("migdeck can't start MPS as {}.", owner.name),
                "Run the daemon as root.",
            )
        })?;
        let directory = std::path::absolute(
            host.path("run/migdeck")
                .join(format!("mps-{}", random::hex::<4>()?)),
        )
        .map_err(Problem::internal)?;
        let group = self.store.change_ledger(|ledger, _| {
            match ledger
                .mps_groups
                .iter()
                .find(|group| grant.is_on(&group.gpu, group.place.as_ref()))
            {
                Some(group) => Some(group.clone())
                    .filter(|group| group.uid == uid)
                    .ok_or_else(crate::node::executor::stale),
                None => {
                    let (gpu, place, directory) = (
                        grant.gpu.uuid.clone(),
                        grant.place.clone(),
                        directory.to_string_lossy().into(),
                    );
                    let group = MpsGroup {
                        gpu,
                        place,
                        uuid: uuid.into(),
                        owner: owner.name.clone(),
                        uid,
                        directory,
                    };
                    ledger.mps_groups.push(group.clone());
                    Ok(group)
                }
            }
        })?;
        Control {
            host,
            group: &group,
        }
        .start()
        .map(|()| group)
    }
}

pub struct Control<'a> {
    pub host: &'a Host,
    pub group: &'a MpsGroup,
}

impl Control<'_> {
    /// Unless it runs already.
    pub fn start(&self) -> Result<(), Problem> {
        if self.is_running() {
            return Ok(());
        }
        let directory = Path::new(&self.group.directory);
        let _ = fs::remove_dir_all(directory);
        let made = fs::create_dir_all(self.host.path("run/migdeck"))
            .and_then(|()| fs::DirBuilder::new().mode(0o700).create(directory));
        let started = made
            .and_then(|()| chown(directory, Some(self.group.uid), None))
            .map_err(|cause| format!("got no directory ({cause})"));
        let started = started.and_then(|()| self.run(&["-d"], "")).and_then(|_| {
            wait_until(|| self.is_running())
                .then_some(())
                .ok_or("did not stay up".into())
        });
        started.map_err(|how| {
            Problem::new(
                Code::NoMps,
                format!("{CONTROL} {how}."),
                format!(
                    "Check that {} may open the GPU, or share by time-slicing.",
                    self.group.owner
                ),
            )
        })
    }

    /// Says whether it has gone. While it has a client it is left alone.
    pub fn stop(&self) -> bool {
        let numbers = |command: &str| {
            self.run(&[], command).map(|answer| {
                answer
                    .split_whitespace()
                    .filter_map(|word| word.parse().ok())
                    .collect::<Vec<u32>>()
            })
        };
        let is_unused = || {
            numbers("get_server_list\n").is_ok_and(|servers| {
                servers.iter().all(|server| {
                    numbers(&format!("get_client_list {server}\n"))
                        .is_ok_and(|clients| clients.is_empty())
                })
            })
        };
        let has_gone = !self.is_running()
            || (is_unused()
                && self.run(&[], "quit\n").is_ok()
                && wait_until(|| !self.is_running()));
        if has_gone {
            let _ = fs::remove_dir_all(&self.group.directory);
        }
        has_gone
    }

    /// The directory is the user's, so nothing in it is trusted to be a plain file, or to name a process of theirs.
    fn is_running(&self) -> bool {
        use std::io::Read;
        use std::os::unix::fs::OpenOptionsExt;
        let flags = nix::fcntl::OFlag::O_NOFOLLOW | nix::fcntl::OFlag::O_NONBLOCK;
        let (file, mut text) = (
            Path::new(&self.group.directory).join(format!("{CONTROL}.pid")),
            String::new(),
        );
        let _ = fs::File::options()
            .read(true)
            .custom_flags(flags.bits())
            .open(file)
            .and_then(|file| file.take(16).read_to_string(&mut text));
        text.trim()
            .parse()
            .is_ok_and(|pid| Host::new("/".as_ref()).birth(pid).is_some())
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let MpsGroup {
            uuid,
            owner,
            uid,
            directory,
            ..
        } = self.group;
        let control = self.host.program(CONTROL).ok_or("is not installed")?;
        let mut command = Command::new(&control);
        // It finds its server by PATH, and the driver's libraries as this process does.
        let path =
            std::env::join_paths([control.with_file_name(""), "/usr/bin".into(), "/bin".into()])
                .unwrap_or_default();
        command
            .args(arguments)
            .current_dir("/")
            .env_clear()
            .env("PATH", path)
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.envs([
            ("CUDA_VISIBLE_DEVICES", uuid),
            ("CUDA_MPS_PIPE_DIRECTORY", directory),
            ("CUDA_MPS_LOG_DIRECTORY", directory),
        ]);
        if *uid != geteuid().as_raw() {
            command
                .uid(*uid)
                .gid(self.host.account(owner).map_or(*uid, |(_, gid, _)| gid));
        }
        command::answer(&mut command, input, COMMAND_TIMEOUT)
    }
}

fn wait_until(is_so: impl Fn() -> bool) -> bool {
    (0..250).any(|_| {
        is_so() || {
            std::thread::sleep(Duration::from_millis(20));
            false
        }
    })
}
