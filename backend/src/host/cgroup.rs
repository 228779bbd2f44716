//! The Slurm job, pod or container that a process runs in, from its cgroup paths (v1 or v2).

use migdeck_shared::Owner;

/// The length of a container's full id, in hex digits.
const CONTAINER_ID_LENGTH: usize = 64;
/// The shortest form of a pod's UID has no dashes.
const MIN_POD_UID_LENGTH: usize = 32;
const SLUID_LENGTH: usize = 14;

/// Parses /proc/PID/cgroup, whose lines are `id:controllers:path`. A job or a pod says more than
/// the container inside it, so those are looked for first.
pub fn owner(cgroup_file: &str) -> Option<Owner> {
    let paths: Vec<Vec<&str>> = cgroup_file
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2))
        .map(|path| path.split('/').collect())
        .collect();
    paths
        .iter()
        .find_map(|parts| slurm_job(parts))
        .or_else(|| paths.iter().find_map(|parts| pod(parts)))
        .or_else(|| paths.iter().find_map(|parts| container(parts)))
}

fn slurm_job(parts: &[&str]) -> Option<Owner> {
    let slurm = parts.iter().position(|part| {
        *part == "slurm" || part.starts_with("slurm_") || part.ends_with("slurmstepd.scope")
    })?;
    let id = parts[slurm + 1..]
        .iter()
        .find_map(|part| slurm_job_id(part))?;
    Some(Owner::SlurmJob { id: id.to_owned() })
}

/// A job's directory is `job_ID`. From Slurm 26.05 it is the job's SLUID, such as `sEKNKTV3WPV500`.
fn slurm_job_id(directory: &str) -> Option<&str> {
    if let Some(id) = directory.strip_prefix("job_") {
        return Some(id);
    }
    let is_sluid = directory.len() == SLUID_LENGTH
        && directory
            .strip_prefix('s')?
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    is_sluid.then_some(directory)
}

fn pod(parts: &[&str]) -> Option<Owner> {
    let uid = parts
        .iter()
        .skip_while(|part| !part.contains("kubepods"))
        .find_map(|part| pod_uid(part))?;
    Some(Owner::Pod { uid, name: None })
}

/// A pod's directory is `podUID`, or with systemd `kubepods-CLASS-podUID.slice`, where the UID has
/// underscores in place of dashes.
fn pod_uid(directory: &str) -> Option<String> {
    let (_, uid) = directory.split(".slice").next()?.rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    let is_uid = uid.len() >= MIN_POD_UID_LENGTH
        && uid
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uid.then_some(uid)
}

fn container(parts: &[&str]) -> Option<Owner> {
    // conmon monitors a container from outside it.
    let id = parts
        .iter()
        .filter(|part| !part.contains("conmon"))
        .find_map(|part| container_id(part))?;
    Some(Owner::Container {
        id: id.to_owned(),
        name: None,
    })
}

/// A container's directory is `ID`, `RUNTIME-ID` or `RUNTIME-ID.scope`.
fn container_id(directory: &str) -> Option<&str> {
    let id = directory.trim_end_matches(".scope").rsplit('-').next()?;
    let is_id = id.len() == CONTAINER_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_known_form_of_path_names_its_owner() {
        let id = "0123456789abcdef".repeat(4);
        let container = Some("container 0123456789ab");
        let pod = Some("pod 1b2c3d4e");
        for (file, expected) in [
            (
                "9:cpuset:/\n5:devices:/slurm/uid_1204/job_48213/step_0",
                Some("Slurm job 48213"),
            ),
            (
                "0::/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0",
                Some("Slurm job 7"),
            ),
            (
                "0::/system.slice/node1_slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0",
                Some("Slurm job sEKNKTV3WPV500"),
            ),
            ("0::/system.slice/slurmstepd.scope/system", None),
            ("3:memory:/docker/ID", container),
            ("0::/system.slice/docker-ID.scope", container),
            ("0::/machine.slice/libpod-ID.scope/container", container),
            (
                "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope",
                container,
            ),
            ("0::/system.slice/crio-ID", container),
            ("0::/machine.slice/libpod-conmon-ID.scope", None),
            (
                "4:pids:/kubepods/burstable/pod1b2c3d4e-0000-4000-8000-123456789abc/ID",
                pod,
            ),
            (
                "0::/kubepods.slice/kubepods-burstable.slice/\
                 kubepods-burstable-pod1b2c3d4e_0000_4000_8000_123456789abc.slice/\
                 cri-containerd-ID.scope",
                pod,
            ),
            ("0::/user.slice/user-1000.slice/session-3.scope", None),
        ] {
            assert_eq!(
                owner(&file.replace("ID", &id))
                    .map(|owner| owner.to_string())
                    .as_deref(),
                expected,
                "{file}"
            );
        }
    }
}
