//! Fills a host root with what Linux would show of the simulated machine, so that migdeck's own /proc code runs.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::machine::uuid;
use crate::{DriverState, Job, Machine, Privilege};

/// The inode that the kernel gives the first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Long enough ago for every job to have started since.
const BOOTED_AT_S: u64 = 1_700_000_000;
const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nresearch:x:1204:1204::/:/bin/sh\nserving:x:1310:1310::/:/bin/sh\nstudents:x:1422:1422::/:/bin/sh\n";

const GROUP: &str = "root:x:0:\nlab:x:900:research,students\n";

/// Writes what differs between two states of the machine, or everything if there is no earlier one.
pub(crate) fn sync(root: &Path, before: Option<&Machine>, now: &Machine) -> io::Result<()> {
    let outline = |machine: &Machine| {
        (
            machine.boots,
            machine.driver_loads,
            machine.driver,
            machine.privilege,
            machine.quirks.clone(),
        )
    };
    if before.is_none_or(|before| outline(before) != outline(now)) {
        write_system(root, now)?;
    }
    let jobs = |machine: &Machine| -> Vec<(usize, Job)> {
        machine
            .gpus
            .iter()
            .enumerate()
            .flat_map(|(index, gpu)| gpu.jobs.iter().map(move |job| (index, job.clone())))
            .collect()
    };
    let (old, new) = (before.map(jobs).unwrap_or_default(), jobs(now));
    for (_, job) in old.iter().filter(|job| !new.contains(job)) {
        let _ = fs::remove_dir_all(root.join(format!("proc/{}", job.pid)));
    }
    new.iter()
        .filter(|job| !old.contains(job))
        .try_for_each(|(index, job)| write_job(root, *index, job))
}

fn write_system(root: &Path, machine: &Machine) -> io::Result<()> {
    let capabilities = if machine.privilege == Privilege::Config {
        "000001ffffffffff"
    } else {
        "0000000000000000"
    };
    write(&root.join("etc/passwd"), PASSWD)?;
    write(&root.join("etc/group"), GROUP)?;
    replace(&root.join("usr/bin/nvidia-cuda-mps-control"), |draft| {
        fs::write(draft, include_str!("mps-control"))
            .and_then(|()| fs::set_permissions(draft, PermissionsExt::from_mode(0o755)))
    })?;
    write(
        &root.join("proc/stat"),
        &format!("cpu  0 0 0 0\nbtime {BOOTED_AT_S}\n"),
    )?;
    write(
        &root.join("proc/sys/kernel/random/boot_id"),
        &format!("{}\n", uuid(&format!("boot {}", machine.boots))),
    )?;
    write(
        &root.join("proc/self/status"),
        &format!("Name:\tmigdeck\nCapEff:\t{capabilities}\n"),
    )?;
    link(
        &root.join("proc/self/ns/pid"),
        &format!(
            "pid:[{}]",
            HOST_PID_NAMESPACE + 400 * u64::from(machine.quirks.hidden_pids)
        ),
    )?;
    let minors = (0..machine.gpus.len() as u32)
        .flat_map(|gpu| (0..15).map(move |instance| (gpu, instance)))
        .map(|(gpu, instance)| {
            let first = capability_minor(gpu, instance);
            let computes: String = (0..8)
                .map(|compute| {
                    format!(
                        "gpu{gpu}/gi{instance}/ci{compute}/access {}\n",
                        first + 1 + compute
                    )
                })
                .collect();
            format!("gpu{gpu}/gi{instance}/access {first}\n{computes}")
        });
    write(
        &root.join("proc/driver/nvidia-caps/mig-minors"),
        &format!("config 1\nmonitor 2\n{}", minors.collect::<String>()),
    )?;
    // The module's directory has another inode each time that the module is loaded.
    let load = format!(".load-{}", machine.driver_loads);
    fs::create_dir_all(root.join("sys/module").join(&load))?;
    link(
        &root.join("sys/module/nvidia"),
        if machine.driver == DriverState::NotLoaded {
            ".unloaded"
        } else {
            &load
        },
    )?;
    set_present(
        &root.join("sys/module/nvidia_drm/refcnt"),
        machine.quirks.drm_loaded,
    )?;
    set_present(
        &root.join("var/run/nvidia-persistenced/socket"),
        !machine.quirks.no_persistenced_socket,
    )?;
    set_present(
        &root.join("dev/nvidia-caps/nvidia-cap1"),
        machine.privilege >= Privilege::Instances,
    )?;
    fs::create_dir_all(root.join("run"))
}

/// Writes an empty file, or removes it with its directory.
fn set_present(path: &Path, is_present: bool) -> io::Result<()> {
    match path.parent() {
        _ if is_present => write(path, ""),
        Some(directory) if directory.exists() => fs::remove_dir_all(directory),
        _ => Ok(()),
    }
}

fn write_job(root: &Path, gpu: usize, job: &Job) -> io::Result<()> {
    let directory = root.join(format!("proc/{}", job.pid));
    let program = job
        .command
        .first()
        .and_then(|path| path.rsplit('/').next())
        .unwrap_or_default();
    let name: String = program.chars().take(15).collect();
    let ticks = (job.started_at_ms / 10).saturating_sub(BOOTED_AT_S * 100);
    write(
        &directory.join("cmdline"),
        &format!("{}\0", job.command.join("\0")),
    )?;
    write(&directory.join("comm"), &format!("{name}\n"))?;
    write(
        &directory.join("status"),
        &format!("Name:\t{name}\nUid:\t{0}\t{0}\t{0}\t{0}\n", job.uid),
    )?;
    write(
        &directory.join("stat"),
        &format!("{} ({name}) S 1 {}{ticks} 0 0\n", job.pid, "0 ".repeat(17)),
    )?;
    write(&directory.join("cgroup"), &format!("{}\n", job.cgroup))?;
    let mut devices = vec!["/dev/nvidiactl".to_owned(), format!("/dev/nvidia{gpu}")];
    for (instance, compute) in job.compute_instances() {
        let first = capability_minor(gpu as u32, instance);
        devices.extend(
            [first, first + 1 + compute % 8]
                .map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}")),
        );
    }
    devices
        .iter()
        .enumerate()
        .try_for_each(|(n, device)| link(&directory.join(format!("fd/{}", n + 3)), device))
}

fn capability_minor(gpu: u32, instance: u32) -> u32 {
    3 + gpu * 135 + instance * 9
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    replace(path, |draft| fs::write(draft, text))
}

fn link(path: &Path, target: &str) -> io::Result<()> {
    replace(path, |draft| symlink(target, draft))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_extension("new");
    let _ = fs::remove_file(&draft);
    make(&draft)?;
    fs::rename(draft, path)
}
