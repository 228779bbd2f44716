//! The checks of the driver, the GPUs, privileges and holds.

use migdeck_shared::{Code, Gpu, Hold, Node, Problem, planner, text};

use super::findings::{Findings, Level};
use super::is_writable;
use crate::host::{Host, MIG_MINORS};
use crate::node::driver::DriverError;

pub fn check(findings: &mut Findings, node: &Node, host: &Host) {
    let problems_with = |is_wanted: fn(Code) -> bool| -> Vec<Problem> {
        node.problems
            .iter()
            .filter(|problem| is_wanted(problem.code))
            .cloned()
            .collect()
    };
    let of_driver = problems_with(|code| {
        !matches!(
            code,
            Code::NoPrivilege | Code::NoHostPids | Code::OtherManager
        )
    });
    let has_driver = of_driver.is_empty();
    let gpu_count = text::count(node.gpus.len(), "GPU");
    let answers = node
        .driver_version
        .as_ref()
        .map(|version| format!("Driver {version} answers, with {gpu_count}."));
    findings.check("driver", Level::Error, of_driver, answers);
    node.gpus.iter().for_each(|gpu| check_errors(findings, gpu));
    if !has_driver {
        return;
    }
    node.gpus.iter().for_each(|gpu| check_gpu(findings, gpu));
    check_privileges(
        findings,
        node,
        host,
        problems_with(|code| code == Code::NoPrivilege),
    );

    let blind = problems_with(|code| code == Code::NoHostPids);
    let is_blind = !blind.is_empty();
    let fine = if host.has_host_pids() {
        "The host's processes can be seen."
    } else {
        "It is not the host's, and the process list is trusted all the same."
    };
    findings.check("PID namespace", Level::Error, blind, Some(fine.into()));
    if node.gpus.iter().any(|gpu| gpu.mig.is_some()) {
        check_capabilities(findings, host);
    }
    if !is_blind {
        check_holds(findings, node);
    }
}

/// An error that needs a reset or a reboot fails the check until a person has lifted its cordon.
fn check_errors(findings: &mut Findings, gpu: &Gpu) {
    let about = |problem: Problem| problem.about(&gpu.id);
    let needs_recovery = gpu
        .cordon
        .as_ref()
        .is_some_and(|cordon| cordon.recovery.is_some());
    let level = if needs_recovery {
        Level::Error
    } else {
        Level::Warning
    };
    findings.check("cordons", level, gpu.cordon_notice().map(about), None);
    findings.check("GPUs", Level::Error, gpu.recovery_notice().map(about), None);
    for xid in &gpu.xids {
        let message = format!("{} within the past day.", xid.describe(gpu.board.as_ref()));
        let problem = Problem::new(Code::Driver, message, xid.recovery().advice(gpu.id.index));
        findings.check("Xid errors", Level::Warning, [about(problem)], None);
    }
}

fn check_gpu(findings: &mut Findings, gpu: &Gpu) {
    if let Some(problem) = &gpu.problem {
        return findings.check("GPUs", Level::Error, [problem.clone().about(&gpu.id)], None);
    }
    let unadopted = || {
        Problem::new(
            Code::Stale,
            "It was changed outside migdeck, and won't be restored after a reboot.",
            format!(
                "Run `migdeck gpu {0} adopt`, or `migdeck gpu {0} return`.",
                gpu.id.index
            ),
        )
    };
    let warning = match gpu.mig {
        None => Some(planner::no_mig(gpu)),
        Some(_) => gpu.pending_notice().or(gpu.unadopted.then(unadopted)),
    };
    findings.check(
        "GPUs",
        Level::Warning,
        warning.map(|problem| problem.about(&gpu.id)),
        None,
    );
}

fn check_privileges(findings: &mut Findings, node: &Node, host: &Host, mut missing: Vec<Problem>) {
    let locks = host.path("run/migdeck");
    if !node.read_only && !is_writable(&locks) {
        missing.push(Problem::new(
            Code::NoPrivilege,
            format!("{} can't be written.", locks.display()),
            "Run migdeck as root, or create that directory for its user.",
        ));
    }
    let managed: Vec<u32> = node
        .gpus
        .iter()
        .filter(|gpu| !gpu.read_only)
        .map(|gpu| gpu.id.index)
        .collect();
    let fine = if managed.is_empty() {
        "migdeck is read-only, and needs none to change MIG.".into()
    } else if managed.len() < node.gpus.len() {
        format!("migdeck may change MIG on {} only.", text::gpus(managed))
    } else {
        "migdeck may change MIG.".into()
    };
    findings.check("privileges", Level::Error, missing, Some(fine));
    if !node.read_only && host.may_change_instances() && !host.may_change_mode() {
        findings.check(
            "privileges",
            Level::Warning,
            [DriverError::no_privilege_for_mode()],
            None,
        );
    }
}

fn check_capabilities(findings: &mut Findings, host: &Host) {
    let count = host.capabilities().len();
    let unreadable = (count == 0).then(|| {
        Problem::new(
            Code::Blocked,
            format!("/{MIG_MINORS} can't be read, so a process that uses several instances is seen on only one."),
            "The driver still refuses to destroy an instance that is in use. In a container, don't mask /proc/driver.",
        )
    });
    let fine = format!("/{MIG_MINORS} names {count} capability files, by which holders are found.");
    findings.check("capabilities", Level::Warning, unreadable, Some(fine));
}

fn check_holds(findings: &mut Findings, node: &Node) {
    let holds = node.gpus.iter().flat_map(Gpu::all_holds).map(|at| at.hold);
    let mut causes: Vec<String> = holds
        .filter(|hold| matches!(hold, Hold::Unknown { .. }))
        .map(|hold| hold.title())
        .collect();
    causes.sort();
    causes.dedup();
    let remedy = "Run migdeck as root, and see that the runtime's socket answers (`systemctl start docker`, `systemctl enable --now podman.socket`).";
    let problem = |cause| {
        Problem::new(
            Code::Held,
            format!("Instances count as unknown: {cause}."),
            remedy,
        )
    };
    findings.check("holds", Level::Error, causes.into_iter().map(problem), None);
}
