//! The Slurm job, pod or container that a process runs in, from its cgroup paths (v1 or v2).

use migdeck_shared::Owner;

/// A job or a pod says more than the container inside it, so it is looked for first.
pub fn owner(cgroup_file: &str) -> Option<Owner> {
    let paths: Vec<Vec<&str>> = cgroup_file
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2))
        .map(|path| path.split('/').collect())
        .collect();
    [slurm_job, pod, container]
        .iter()
        .find_map(|find| paths.iter().find_map(|parts| find(parts)))
}

fn slurm_job(parts: &[&str]) -> Option<Owner> {
    let slurm = parts.iter().position(|part| {
        *part == "slurm" || part.starts_with("slurm_") || part.ends_with("slurmstepd.scope")
    })?;
    // From Slurm 26.05 the directory is named by the job's SLUID.
    let is_sluid = |part: &str| {
        part.len() == 14
            && part.starts_with('s')
            && part[1..]
                .bytes()
                .all(|b| b.is_ascii_digit() || b.is_ascii_uppercase())
    };
    let id = parts[slurm + 1..]
        .iter()
        .find_map(|part| part.strip_prefix("job_").or(is_sluid(part).then_some(part)))?;
    Some(Owner::SlurmJob { id: id.to_owned() })
}

fn pod(parts: &[&str]) -> Option<Owner> {
    let mut inside = parts.iter().skip_while(|part| !part.contains("kubepods"));
    let uid = inside.find_map(|part| {
        let uid = part
            .split(".slice")
            .next()?
            .rsplit_once("pod")?
            .1
            .replace('_', "-");
        (uid.len() >= 32 && uid.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-')).then_some(uid)
    })?;
    Some(Owner::Pod { uid, name: None })
}

fn container(parts: &[&str]) -> Option<Owner> {
    let id = parts
        .iter()
        .filter(|part| !part.contains("conmon"))
        .find_map(|part| {
            let id = part.trim_end_matches(".scope").rsplit('-').next()?;
            (id.len() == 64 && id.bytes().all(|b| b.is_ascii_hexdigit())).then_some(id)
        })?;
    Some(Owner::Container {
        id: id.to_owned(),
        name: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_known_form_of_path_names_its_owner() {
        let id = "0123456789abcdef".repeat(4);
        let (container, pod) = (Some("container 0123456789ab"), Some("pod 1b2c3d4e"));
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
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1b2c3d4e_0000_4000_8000_123456789abc.slice/cri-containerd-ID.scope",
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
