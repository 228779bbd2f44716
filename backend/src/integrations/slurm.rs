//! Slurm aborts the jobs on a node whose GRES records change, even those whose instance is untouched. So a Slurm
//! node is held as a whole until it is drained.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use migdeck_shared::consumers::gres;
use migdeck_shared::{Code, Gpu, GpuPlan, Problem};

use crate::host::{Freshness, Host};

const USUAL_FILES: [&str; 3] = [
    "etc/slurm/slurm.conf",
    "etc/slurm-llnl/slurm.conf",
    "run/slurm/conf/slurm.conf",
];
const SCONTROL_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Slurm {
    conf: Option<PathBuf>,
}

/// What keeps a Slurm node from counting as drained.
#[derive(Debug, PartialEq, Eq)]
pub struct Undrained {
    /// Its name in Slurm.
    pub node: String,
    /// Completes "this Slurm node …".
    pub why: String,
}

impl Slurm {
    pub fn new(conf: Option<PathBuf>) -> Self {
        Self { conf }
    }

    /// `None` if this is no Slurm node, or a drained one.
    pub fn undrained(&self, host: &Host) -> Option<Undrained> {
        let programs = host.programs(Freshness::Now);
        let runs = |program: &str| programs.iter().any(|(_, name)| name == program);
        // With cgroup v2 one slurmstepd stays for ever, to keep its scope alive.
        let is_step = |pid: u32| {
            host.read(&format!("proc/{pid}/cmdline"))
                .is_some_and(|line| !line.contains("infinity"))
        };
        let (has_slurmd, has_steps) = (
            runs("slurmd"),
            programs
                .iter()
                .any(|(pid, name)| name == "slurmstepd" && is_step(*pid)),
        );
        let conf = self.conf.clone().or_else(|| {
            USUAL_FILES
                .iter()
                .map(|file| host.path(file))
                .find(|file| file.exists())
        });
        if conf.is_none() && !has_slurmd && !has_steps {
            return None;
        }

        // Where the host's processes can't be seen, slurmd may be one of them.
        let has_slurmd = has_slurmd || !host.has_host_pids();
        let hostname = Host::name();
        let short = hostname.split('.').next().unwrap_or_default();
        // Sites often keep Slurm outside a service's PATH, with scontrol in the bin beside slurmd's sbin.
        let slurmd = programs
            .iter()
            .find(|(pid, name)| name == "slurmd" && host.is_roots(*pid))
            .and_then(|(pid, _)| std::fs::read_link(host.path(&format!("proc/{pid}/exe"))).ok());
        let beside = slurmd
            .and_then(|slurmd| Some(slurmd.parent()?.parent()?.join("bin/scontrol")))
            .filter(|path| path.exists());
        let scontrol = |arguments: &[&str]| {
            scontrol(
                beside.as_deref().unwrap_or(Path::new("scontrol")),
                conf.as_deref(),
                arguments,
            )
        };
        let aliases = scontrol(&["show", "aliases", short]).unwrap_or_default();
        let nodes: Vec<&str> = if aliases.trim().is_empty() {
            vec![short]
        } else {
            aliases.split_whitespace().collect()
        };
        nodes.into_iter().find_map(|node| {
            let why = match scontrol(&["--oneliner", "show", "node", node]) {
                Ok(line) => judge(&line, has_slurmd),
                Err(cause) => {
                    has_slurmd.then(|| format!("may not be drained: slurmd runs, and scontrol {cause}. Put scontrol on migdeck's PATH and give --slurm-conf, or stop slurmd"))
                }
            };
            Some(Undrained {
                node: node.to_owned(),
                why: why.or_else(|| has_steps.then(|| "still runs job steps".into()))?,
            })
        })
    }

    /// Refuses unless the node is drained, with the steps to take and the `Gres=` line that the plans lead to.
    pub fn allows(&self, host: &Host, plans: &[GpuPlan], gpus: &[Gpu]) -> Result<(), Problem> {
        let Some(Undrained { node, why }) = self.undrained(host) else {
            return Ok(());
        };
        Err(Problem::new(
            Code::NotDrained,
            format!(
                "This Slurm node {why}. Slurm aborts a node's GPU jobs when its devices change."
            ),
            format!(
                "Run `scontrol update NodeName={node} State=DRAIN Reason=MIG`, wait until `sinfo` says drained, and apply this again. \
                 Then put `{}` on the node's line in slurm.conf, restart slurmctld and slurmd, check `slurmd -G`, \
                 and run `scontrol update NodeName={node} State=RESUME`.",
                gres(plans, gpus)
            ),
        ))
    }
}

/// Why a line of `scontrol show node` is not that of a drained node.
fn judge(line: &str, has_slurmd: bool) -> Option<String> {
    let field = |key: &str| {
        line.split_whitespace()
            .find_map(|word| word.strip_prefix(key))
    };
    let Some(state) = field("State=") else {
        return Some("may not be drained: scontrol gave no state".into());
    };
    let has = |flag: &str| {
        state.split('+').any(|word| {
            word.trim_end_matches(['*', '~', '#', '!', '%', '$', '@', '^', '-']) == flag
        })
    };
    let has_jobs = has("ALLOCATED")
        || has("MIXED")
        || has("COMPLETING")
        || field("CPUAlloc=").is_some_and(|count| count != "0");
    match (has("DRAIN"), has_jobs) {
        (true, true) => Some(format!(
            "is draining, not drained: it still has jobs ({state})"
        )),
        (false, true) => Some(format!("has jobs and is not drained ({state})")),
        (false, false) if has_slurmd => Some(format!("is not drained ({state})")),
        (_, false) => None,
    }
}

fn scontrol(program: &Path, conf: Option<&Path>, arguments: &[&str]) -> Result<String, String> {
    let text = crate::host::command::output(
        Command::new(program)
            .args(arguments)
            .envs(conf.map(|conf| ("SLURM_CONF", conf))),
        SCONTROL_TIMEOUT,
    )?;
    Ok(text
        .lines()
        .filter(|line| !line.starts_with("scontrol:"))
        .collect::<Vec<_>>()
        .join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_without_jobs_that_can_get_none_is_drained() {
        for (state, cpus, has_slurmd, is_drained) in [
            ("IDLE+DRAIN", 0, true, true),
            ("DOWN*+DRAIN", 0, true, true),
            ("IDLE", 0, false, true),
            ("IDLE", 0, true, false),
            ("DOWN+NOT_RESPONDING", 0, true, false),
            ("MIXED+DRAIN", 4, true, false),
            ("IDLE+COMPLETING+DRAIN", 0, true, false),
            ("ALLOCATED*", 8, false, false),
        ] {
            let line = format!(
                "NodeName=a CPUAlloc={cpus} State={state} NextState=RESUME Reason=State=IDLE+DRAIN"
            );
            assert_eq!(judge(&line, has_slurmd).is_none(), is_drained, "{state}");
        }
        assert!(judge("", false).is_some());
    }
}
