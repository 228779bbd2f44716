//! Writes the files that Linux would show for the simulated machine, such as /proc, under a
//! directory that serves as the host's root. That way migdeck's real code for reading them is
//! tested.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::machine::uuid;
use crate::{DriverState, Job, Machine, Privilege};

/// The inode that the kernel gives the first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const CONTAINER_PID_NAMESPACE: u64 = HOST_PID_NAMESPACE + 400;
/// The boot time. It is early enough that every job starts after it.
const BOOTED_AT_S: u64 = 1_700_000_000;
const PASSWD: &str = "\
root:x:0:0::/root:/bin/sh
research:x:1204:1204::/:/bin/sh
serving:x:1310:1310::/:/bin/sh
students:x:1422:1422::/:/bin/sh
";
const GROUP: &str = "root:x:0:\nlab:x:900:research,students\n";

/// Linux keeps these major numbers for local use, so a node that has one leads to no real GPU.
const DEVICES: &str = "Character devices:\n 60 nvidia-caps\n 61 nvidia\n\nBlock devices:\n";

/// The driver reserves capability devices for this many instances on each GPU.
const MAX_INSTANCES: u32 = 15;
/// And for this many compute instances in each instance.
const MAX_COMPUTE_INSTANCES: u32 = 8;

/// Writes what differs between two states of the machine, or everything if there is no earlier one.
pub(crate) fn sync(root: &Path, before: Option<&Machine>, now: &Machine) -> io::Result<()> {
    if before.is_none_or(|before| system_differs(before, now)) {
        write_system(root, now)?;
        write_driver(root, now)?;
    }
    sync_capability_files(root, before, now)?;
    let old_jobs = before.map(jobs_by_gpu).unwrap_or_default();
    let new_jobs = jobs_by_gpu(now);
    for (_, job) in old_jobs.iter().filter(|job| !new_jobs.contains(job)) {
        // A test may have removed the directory already.
        let _ = fs::remove_dir_all(root.join(format!("proc/{}", job.pid)));
    }
    for (gpu, job) in new_jobs.iter().filter(|job| !old_jobs.contains(job)) {
        write_job(root, *gpu, job)?;
    }
    Ok(())
}

fn system_differs(a: &Machine, b: &Machine) -> bool {
    a.boots != b.boots
        || a.driver_loads != b.driver_loads
        || a.driver != b.driver
        || a.privilege != b.privilege
        || a.quirks != b.quirks
}

/// Every job, with the index of its GPU.
fn jobs_by_gpu(machine: &Machine) -> Vec<(usize, &Job)> {
    machine
        .gpus
        .iter()
        .enumerate()
        .flat_map(|(index, gpu)| gpu.jobs.iter().map(move |job| (index, job)))
        .collect()
}

/// The accounts, the boot, and the calling process's capabilities and PID namespace.
fn write_system(root: &Path, machine: &Machine) -> io::Result<()> {
    write(&root.join("etc/passwd"), PASSWD)?;
    write(&root.join("etc/group"), GROUP)?;
    write(
        &root.join("proc/stat"),
        &format!("cpu  0 0 0 0\nbtime {BOOTED_AT_S}\n"),
    )?;
    let boot_id = uuid(&format!("boot {}", machine.boots));
    write(
        &root.join("proc/sys/kernel/random/boot_id"),
        &format!("{boot_id}\n"),
    )?;

    let capabilities = if machine.privilege == Privilege::Config {
        "000001ffffffffff"
    } else {
        "0000000000000000"
    };
    write(
        &root.join("proc/self/status"),
        &format!("Name:\tmigdeck\nCapEff:\t{capabilities}\n"),
    )?;
    let namespace = if machine.quirks.hidden_pids {
        CONTAINER_PID_NAMESPACE
    } else {
        HOST_PID_NAMESPACE
    };
    link(
        &root.join("proc/self/ns/pid"),
        &format!("pid:[{namespace}]"),
    )?;
    fs::create_dir_all(root.join("run"))
}

/// The files of NVIDIA's kernel modules and tools.
fn write_driver(root: &Path, machine: &Machine) -> io::Result<()> {
    replace(&root.join("usr/bin/nvidia-cuda-mps-control"), |temporary| {
        fs::write(temporary, include_str!("mps-control"))?;
        fs::set_permissions(temporary, PermissionsExt::from_mode(0o755))
    })?;
    write(
        &root.join("proc/driver/nvidia-caps/mig-minors"),
        &mig_minors(machine.gpus.len() as u32),
    )?;

    write(&root.join("proc/devices"), DEVICES)?;
    write(
        &root.join("proc/driver/nvidia/params"),
        "ModifyDeviceFiles: 1\n",
    )?;

    // The module's directory gets a new inode each time that the module is loaded.
    let module = format!(".load-{}", machine.driver_loads);
    fs::create_dir_all(root.join("sys/module").join(&module))?;
    let target = if machine.driver == DriverState::NotLoaded {
        ".unloaded"
    } else {
        &module
    };
    link(&root.join("sys/module/nvidia"), target)?;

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
    )
}

/// The driver has a file for each instance and compute instance, which is new when that is new.
fn sync_capability_files(root: &Path, before: Option<&Machine>, now: &Machine) -> io::Result<()> {
    let directory = root.join("proc/driver/nvidia/capabilities");
    let old_files = before.map(capability_files).unwrap_or_default();
    let new_files = capability_files(now);
    for path in old_files
        .keys()
        .filter(|path| !new_files.contains_key(*path))
    {
        // A test may have removed it already.
        let _ = fs::remove_file(directory.join(path));
    }
    for (path, file) in &new_files {
        if old_files.get(path) != Some(file) {
            // The mode is 0444, in decimal.
            let text = format!(
                "DeviceFileMinor: {}\nDeviceFileMode: 292\nDeviceFileModify: 1\n",
                file.minor
            );
            write(&directory.join(path), &text)?;
        }
    }
    Ok(())
}

#[derive(PartialEq)]
struct CapabilityFile {
    minor: u32,
    instance_serial: u64,
}

/// By path, relative to /proc/driver/nvidia/capabilities.
fn capability_files(machine: &Machine) -> BTreeMap<String, CapabilityFile> {
    let mut files = BTreeMap::new();
    for (index, gpu) in (0..).zip(&machine.gpus) {
        for instance in &gpu.instances {
            let directory = format!("gpu{index}/mig/gi{}", instance.id);
            let file = |minor| CapabilityFile {
                minor,
                instance_serial: instance.serial,
            };
            let minor = instance_minor(index, instance.id);
            files.insert(format!("{directory}/access"), file(minor));
            for compute in &instance.compute {
                let minor = compute_minor(index, instance.id, compute.id);
                files.insert(format!("{directory}/ci{}/access", compute.id), file(minor));
            }
        }
    }
    files
}

/// The driver's table of the minor number of each capability device.
fn mig_minors(gpus: u32) -> String {
    let mut table = String::from("config 1\nmonitor 2\n");
    for gpu in 0..gpus {
        for instance in 0..MAX_INSTANCES {
            let minor = instance_minor(gpu, instance);
            table += &format!("gpu{gpu}/gi{instance}/access {minor}\n");
            for compute in 0..MAX_COMPUTE_INSTANCES {
                let minor = compute_minor(gpu, instance, compute);
                table += &format!("gpu{gpu}/gi{instance}/ci{compute}/access {minor}\n");
            }
        }
    }
    table
}

/// Writes an empty file, or removes the directory that it is in.
fn set_present(path: &Path, is_present: bool) -> io::Result<()> {
    if is_present {
        return write(path, "");
    }
    match path.parent() {
        Some(directory) if directory.exists() => fs::remove_dir_all(directory),
        _ => Ok(()),
    }
}

/// Writes a job's directory in /proc.
fn write_job(root: &Path, gpu: usize, job: &Job) -> io::Result<()> {
    let directory = root.join(format!("proc/{}", job.pid));
    let program = job
        .command
        .first()
        .and_then(|path| path.rsplit('/').next())
        .unwrap_or_default();
    let name: String = program.chars().take(15).collect();
    let start_ticks = (job.started_at_ms / 10).saturating_sub(BOOTED_AT_S * 100);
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
        &format!(
            "{} ({name}) S 1 {}{start_ticks} 0 0\n",
            job.pid,
            "0 ".repeat(17)
        ),
    )?;
    write(&directory.join("cgroup"), &format!("{}\n", job.cgroup))?;
    let mut devices = vec!["/dev/nvidiactl".to_owned(), format!("/dev/nvidia{gpu}")];
    for (instance, compute) in job.compute_instances() {
        let minors = [
            instance_minor(gpu as u32, instance),
            compute_minor(gpu as u32, instance, compute),
        ];
        devices.extend(minors.map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}")));
    }
    // Descriptors 0 to 2 are the standard streams.
    for (descriptor, device) in (3..).zip(&devices) {
        link(&directory.join(format!("fd/{descriptor}")), device)?;
    }
    Ok(())
}

/// The minor number of an instance's capability device. Those of its compute instances follow it.
fn instance_minor(gpu: u32, instance: u32) -> u32 {
    const FIRST_MINOR: u32 = 3;
    FIRST_MINOR + (gpu * MAX_INSTANCES + instance) * (1 + MAX_COMPUTE_INSTANCES)
}

fn compute_minor(gpu: u32, instance: u32, compute: u32) -> u32 {
    instance_minor(gpu, instance) + 1 + compute % MAX_COMPUTE_INSTANCES
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    replace(path, |temporary| fs::write(temporary, text))
}

fn link(path: &Path, target: &str) -> io::Result<()> {
    replace(path, |temporary| symlink(target, temporary))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    let temporary = path.with_extension("new");
    // A killed process may have left one behind.
    let _ = fs::remove_file(&temporary);
    make(&temporary)?;
    fs::rename(temporary, path)
}
