//! The checks of the driver, the GPUs, privileges and holds.

use std::collections::BTreeSet;

use migdeck_shared::{Code, Gpu, Hold, Node, Problem, planner, text};

use super::data_directory::is_writable;
use super::findings::{Findings, Level};
use crate::host::{Host, MIG_MINORS};
use crate::node::driver::DriverError;

/// The node's problems with these codes belong to other checks. All the rest are the driver's.
const OTHER_CHECKS_CODES: [Code; 4] = [
    Code::NoPrivilege,
    Code::NoHostPids,
    Code::OtherManager,
    Code::Store,
];

pub fn check(findings: &mut Findings, node: &Node, host: &Host) {
    let driver_works = check_driver(findings, node);
    for gpu in &node.gpus {
        check_errors(findings, gpu);
    }
    if !driver_works {
        return;
    }
    for gpu in &node.gpus {
        check_gpu(findings, gpu);
    }
    check_privileges(findings, node, host);
    let sees_processes = check_pid_namespace(findings, node, host);
    if node.gpus.iter().any(|gpu| gpu.mig.is_some()) {
        check_capabilities(findings, host);
    }
    if sees_processes {
        check_holds(findings, node);
    }
}

fn problems_where(node: &Node, is_wanted: impl Fn(Code) -> bool) -> Vec<Problem> {
    node.problems
        .iter()
        .filter(|problem| is_wanted(problem.code))
        .cloned()
        .collect()
}

/// Returns whether the check passed.
fn check_driver(findings: &mut Findings, node: &Node) -> bool {
    let problems = problems_where(node, |code| !OTHER_CHECKS_CODES.contains(&code));
    let passed = problems.is_empty();
    match &node.driver_version {
        Some(version) => {
            let gpus = text::count(node.gpus.len(), "GPU");
            let ok_message = format!("Driver {version} answers, with {gpus}.");
            findings.add_or_ok("driver", Level::Error, problems, ok_message);
        }
        None => findings.add("driver", Level::Error, problems),
    }
    passed
}

/// An error that needs a reset or a reboot fails the check until a person has lifted its cordon.
fn check_errors(findings: &mut Findings, gpu: &Gpu) {
    let about_gpu = |problem: Problem| problem.about(&gpu.id);
    let needs_recovery = gpu
        .cordon
        .as_ref()
        .is_some_and(|cordon| cordon.recovery.is_some());
    let level = if needs_recovery {
        Level::Error
    } else {
        Level::Warning
    };
    findings.add("cordons", level, gpu.cordon_notice().map(about_gpu));
    findings.add("GPUs", Level::Error, gpu.recovery_notice().map(about_gpu));
    for xid in &gpu.xids {
        let message = format!("{} within the past day.", xid.describe(gpu.board.as_ref()));
        let problem = Problem::new(Code::Driver, message, xid.recovery().advice(gpu.id.index));
        findings.add("Xid errors", Level::Warning, [about_gpu(problem)]);
    }
}

fn check_gpu(findings: &mut Findings, gpu: &Gpu) {
    if let Some(problem) = &gpu.problem {
        findings.add("GPUs", Level::Error, [problem.clone().about(&gpu.id)]);
    } else if let Some(warning) = gpu_warning(gpu) {
        findings.add("GPUs", Level::Warning, [warning.about(&gpu.id)]);
    }
}

fn gpu_warning(gpu: &Gpu) -> Option<Problem> {
    if gpu.mig.is_none() {
        return Some(planner::no_mig(gpu));
    }
    if let Some(notice) = gpu.pending_notice() {
        return Some(notice);
    }
    if !gpu.unadopted {
        return None;
    }
    let index = gpu.id.index;
    Some(Problem::new(
        Code::Stale,
        "It was changed outside migdeck, and won't be restored after a reboot.",
        format!("Run `migdeck gpu {index} adopt`, or `migdeck gpu {index} return`."),
    ))
}

fn check_privileges(findings: &mut Findings, node: &Node, host: &Host) {
    let mut problems = problems_where(node, |code| code == Code::NoPrivilege);
    let lock_directory = host.path("run/migdeck");
    if !node.read_only && !is_writable(&lock_directory) {
        problems.push(Problem::new(
            Code::NoPrivilege,
            format!("{} can't be written.", lock_directory.display()),
            "Run migdeck as root, or create that directory for its user.",
        ));
    }
    let managed: Vec<u32> = node
        .gpus
        .iter()
        .filter(|gpu| !gpu.read_only)
        .map(|gpu| gpu.id.index)
        .collect();
    let ok_message = if managed.is_empty() {
        "migdeck is read-only, so it needs no privilege to change MIG.".into()
    } else if managed.len() < node.gpus.len() {
        format!("migdeck may change MIG on {} only.", text::gpus(managed))
    } else {
        "migdeck may change MIG.".into()
    };
    findings.add_or_ok("privileges", Level::Error, problems, ok_message);
    if !node.read_only && host.may_change_instances() && !host.may_change_mode() {
        findings.add(
            "privileges",
            Level::Warning,
            [DriverError::no_privilege_for_mode()],
        );
    }
}

/// Returns whether the check passed.
fn check_pid_namespace(findings: &mut Findings, node: &Node, host: &Host) -> bool {
    let problems = problems_where(node, |code| code == Code::NoHostPids);
    let passed = problems.is_empty();
    let ok_message = if host.has_host_pids() {
        "The host's processes can be seen."
    } else {
        "This is not the host's PID namespace, but --trust-process-list is set."
    };
    findings.add_or_ok("PID namespace", Level::Error, problems, ok_message);
    passed
}

fn check_capabilities(findings: &mut Findings, host: &Host) {
    let count = host.capabilities().len();
    let problem = (count == 0).then(|| {
        Problem::new(
            Code::Blocked,
            format!(
                "/{MIG_MINORS} can't be read, so a process that uses several instances is seen on \
                 only one."
            ),
            "The driver still refuses to destroy an instance that is in use. In a container, \
             don't mask /proc/driver.",
        )
    });
    let ok_message =
        format!("/{MIG_MINORS} lists {count} capability files, which show who uses each instance.");
    findings.add_or_ok("capabilities", Level::Warning, problem, ok_message);
}

/// Reports each distinct reason for which instances could not be checked.
fn check_holds(findings: &mut Findings, node: &Node) {
    let causes: BTreeSet<String> = node
        .gpus
        .iter()
        .flat_map(Gpu::all_holds)
        .filter(|held| matches!(held.hold, Hold::Unknown { .. }))
        .map(|held| held.hold.title())
        .collect();
    let remedy = "Run migdeck as root, and check that the runtime's socket answers \
                  (`systemctl start docker`, `systemctl enable --now podman.socket`).";
    for cause in causes {
        let message = format!("Instances count as unknown: {cause}.");
        findings.add(
            "holds",
            Level::Error,
            [Problem::new(Code::Held, message, remedy)],
        );
    }
}
