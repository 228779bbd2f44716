//! Checks that a Slurm node is drained before its GPUs change.
//!
//! When a node's GRES records change, Slurm aborts its GPU jobs, even those whose instance was not
//! touched. So no GPU of a Slurm node may change until the whole node is drained.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use migdeck_shared::consumers::gres;
use migdeck_shared::{Code, Gpu, GpuPlan, Problem};

use crate::host::{Freshness, Host, RunningProgram, command};
use crate::node::executor::Guard;

const DEFAULT_CONF_PATHS: [&str; 3] = [
    "etc/slurm/slurm.conf",
    "etc/slurm-llnl/slurm.conf",
    "run/slurm/conf/slurm.conf",
];
const SCONTROL_TIMEOUT: Duration = Duration::from_secs(15);
/// Slurm appends these to a node's state, such as `*` for "not responding".
const STATE_SUFFIXES: [char; 9] = ['*', '~', '#', '!', '%', '$', '@', '^', '-'];

pub struct Slurm {
    /// The slurm.conf of `--slurm-conf`.
    conf: Option<PathBuf>,
}

/// A Slurm node that does not count as drained.
#[derive(Debug, PartialEq, Eq)]
pub struct Undrained {
    /// Its name in Slurm.
    pub node: String,
    /// The reason, which completes "this Slurm node …".
    pub why: String,
}

impl Slurm {
    pub fn new(conf: Option<PathBuf>) -> Self {
        Self { conf }
    }

    /// Returns `None` if this host is drained, or is not a Slurm node.
    pub fn undrained(&self, host: &Host) -> Option<Undrained> {
        let programs = host.programs(Freshness::Now);
        let sees_slurmd = programs.iter().any(|program| program.name == "slurmd");
        let has_steps = programs.iter().any(|program| is_job_step(host, program));
        let conf = self.conf.clone().or_else(|| default_conf(host));
        if conf.is_none() && !sees_slurmd && !has_steps {
            return None;
        }

        // If the host's processes can't be seen, slurmd may be one of them.
        let has_slurmd = sees_slurmd || !host.has_host_pids();
        let scontrol = Scontrol {
            program: scontrol_beside_slurmd(host, &programs).unwrap_or_else(|| "scontrol".into()),
            conf,
        };
        for node in scontrol.node_names() {
            if let Some(why) = scontrol.why_not_drained(&node, has_slurmd) {
                return Some(Undrained { node, why });
            }
            if has_steps {
                let why = "still runs job steps".into();
                return Some(Undrained { node, why });
            }
        }
        None
    }

    /// Refuses unless the node is drained. The remedy has the steps to take, and the `Gres=` line
    /// that the plans lead to.
    pub fn allows(&self, host: &Host, plans: &[GpuPlan], gpus: &[Gpu]) -> Result<(), Problem> {
        let Some(Undrained { node, why }) = self.undrained(host) else {
            return Ok(());
        };
        let message = format!(
            "This Slurm node {why}. Slurm aborts a node's GPU jobs when its devices change."
        );
        let remedy = format!(
            "Run `scontrol update NodeName={node} State=DRAIN Reason=MIG`, wait until `sinfo` \
             says drained, and apply this again. Then put `{}` on the node's line in slurm.conf, \
             restart slurmctld and slurmd, check `slurmd -G`, and run \
             `scontrol update NodeName={node} State=RESUME`.",
            gres(plans, gpus)
        );
        Err(Problem::new(Code::NotDrained, message, remedy))
    }
}

fn default_conf(host: &Host) -> Option<PathBuf> {
    DEFAULT_CONF_PATHS
        .iter()
        .map(|path| host.path(path))
        .find(|path| path.exists())
}

/// With cgroup v2, one `slurmstepd infinity` runs for ever to keep its scope alive. It is no job.
fn is_job_step(host: &Host, program: &RunningProgram) -> bool {
    program.name == "slurmstepd"
        && host
            .command_line(program.pid)
            .is_some_and(|line| !line.contains("infinity"))
}

/// Sites often install Slurm outside a service's PATH, as PREFIX/sbin/slurmd and
/// PREFIX/bin/scontrol.
fn scontrol_beside_slurmd(host: &Host, programs: &[RunningProgram]) -> Option<PathBuf> {
    let slurmd = programs
        .iter()
        .find(|program| program.name == "slurmd" && host.runs_as_root(program.pid))?;
    let executable = std::fs::read_link(host.path(&format!("proc/{}/exe", slurmd.pid))).ok()?;
    let prefix: &Path = executable.parent()?.parent()?;
    let scontrol = prefix.join("bin/scontrol");
    scontrol.exists().then_some(scontrol)
}

/// Runs Slurm's `scontrol`.
struct Scontrol {
    program: PathBuf,
    conf: Option<PathBuf>,
}

impl Scontrol {
    /// The names of this host in Slurm. One host can be several nodes.
    fn node_names(&self) -> Vec<String> {
        let hostname = Host::hostname();
        let short_name = hostname.split('.').next().unwrap_or_default();
        match self.run(&["show", "aliases", short_name]) {
            Ok(aliases) if !aliases.trim().is_empty() => {
                return aliases.split_whitespace().map(str::to_owned).collect();
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "scontrol did not list this host's node names"),
        }
        vec![short_name.to_owned()]
    }

    fn why_not_drained(&self, node: &str, has_slurmd: bool) -> Option<String> {
        match self.run(&["--oneliner", "show", "node", node]) {
            Ok(line) => why_state_is_not_drained(&line, has_slurmd),
            Err(error) if has_slurmd => Some(format!(
                "may not be drained: slurmd runs, and scontrol {error}. \
                 Put scontrol on migdeck's PATH and give --slurm-conf, or stop slurmd"
            )),
            // Without slurmd, no job can start here.
            Err(error) => {
                tracing::debug!(node, %error, "scontrol did not show the node");
                None
            }
        }
    }

    /// Returns the output without scontrol's own warnings.
    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let mut scontrol = Command::new(&self.program);
        scontrol.args(arguments);
        if let Some(conf) = &self.conf {
            scontrol.env("SLURM_CONF", conf);
        }
        let output = command::output(&mut scontrol, SCONTROL_TIMEOUT)?;
        let lines: Vec<&str> = output
            .lines()
            .filter(|line| !line.starts_with("scontrol:"))
            .collect();
        Ok(lines.join("\n"))
    }
}

/// Reads a line of `scontrol show node`. Returns `None` if the node has no jobs and can get none.
fn why_state_is_not_drained(line: &str, has_slurmd: bool) -> Option<String> {
    let field = |key: &str| {
        line.split_whitespace()
            .find_map(|word| word.strip_prefix(key))
    };
    let Some(state) = field("State=") else {
        return Some("may not be drained: scontrol gave no state".into());
    };
    let has_flag = |flag: &str| {
        state
            .split('+')
            .any(|word| word.trim_end_matches(STATE_SUFFIXES) == flag)
    };
    let has_jobs = has_flag("ALLOCATED")
        || has_flag("MIXED")
        || has_flag("COMPLETING")
        || field("CPUAlloc=").is_some_and(|count| count != "0");
    let is_draining = has_flag("DRAIN");
    if has_jobs && is_draining {
        Some(format!(
            "is draining, not drained: it still has jobs ({state})"
        ))
    } else if has_jobs {
        Some(format!("has jobs and is not drained ({state})"))
    } else if has_slurmd && !is_draining {
        Some(format!("is not drained ({state})"))
    } else {
        None
    }
}

impl Guard for Slurm {
    fn consent(&self, host: &Host, plans: &[GpuPlan], gpus: &[Gpu]) -> Result<(), Problem> {
        self.allows(host, plans, gpus)
    }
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
            assert_eq!(
                why_state_is_not_drained(&line, has_slurmd).is_none(),
                is_drained,
                "{state}"
            );
        }
        assert!(why_state_is_not_drained("", false).is_some());
    }
}
