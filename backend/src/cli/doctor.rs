//! `migdeck doctor`: what could keep migdeck from working on this machine, each with its remedy. It changes no GPU.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use migdeck_shared::{Code, Hold, Node, Problem, planner, text};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use super::grid::{GOOD, WARNING};
use super::output::{json, say};
use super::{Done, Failed, Settings};
use crate::console::Console;
use crate::driver::DriverError;
use crate::holds::{Freshness, Host, Slurm};
use crate::store::Store;

const LEAST_ROOM_MIB: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    remedy: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// One finding for each problem, or `fine` if there is none and something to say.
    fn check(
        &mut self,
        check: &'static str,
        level: Level,
        problems: impl IntoIterator<Item = Problem>,
        fine: Option<String>,
    ) {
        let before = self.0.len();
        self.0.extend(problems.into_iter().map(|problem| Finding {
            check,
            level,
            message: problem.message,
            remedy: Some(problem.remedy),
        }));
        let is_fine = self.0.len() == before;
        self.0.extend(fine.filter(|_| is_fine).map(|message| Finding {
            check,
            level: Level::Ok,
            message,
            remedy: None,
        }));
    }
}

pub fn run(console: &dyn Console, settings: &Settings, store: &Store, as_json: bool) -> Done {
    let (node, host) = (console.state()?.nodes.into_iter().next().unwrap_or_default(), Host::new(&settings.host_root));
    let mut findings = Findings::default();
    machine(&mut findings, &node, &host);
    findings.check(
        "other managers",
        Level::Warning,
        host.other_managers(Freshness::Now),
        Some("No other tool manages MIG here.".into()),
    );
    let undrained = Slurm::new(settings.slurm_conf.clone()).undrained(&host);
    let undrained = undrained.map(|found| {
        Problem::new(
            Code::NotDrained,
            format!("This Slurm node {}.", found.why),
            format!(
                "Changes are refused until `scontrol update NodeName={} State=DRAIN Reason=MIG` has emptied it.",
                found.node
            ),
        )
    });
    findings.check("Slurm", Level::Warning, undrained, None);
    if let Some(file) = &settings.hooks {
        let read = crate::parted::HooksFile::read(file);
        let doubts =
            read.iter().flat_map(|read| &read.warnings).map(|warning| Problem::bad_request(warning, "Mend the file."));
        findings.check("hooks", Level::Warning, doubts, None);
        findings.check("hooks", Level::Error, read.err(), Some(format!("{} can be read.", file.display())));
    }
    let state = if store.exists() { "is sound and writable" } else { "will be created" };
    findings.check(
        "data directory",
        Level::Error,
        data_directory(settings, store).err(),
        Some(format!("{} {state}.", store.path().display())),
    );

    if as_json {
        json(&findings.0);
    } else {
        findings.0.iter().for_each(print);
    }
    match findings.0.iter().filter(|finding| finding.level == Level::Error).count() {
        0 => Ok(()),
        count => Err(Failed {
            problem: Problem::bad_request(
                format!("{} failed.", text::count(count, "check")),
                "Each has its remedy above.",
            ),
            json_is_written: true,
        }),
    }
}

fn machine(findings: &mut Findings, node: &Node, host: &Host) {
    let of_node = |wanted: &dyn Fn(Code) -> bool| {
        node.problems.iter().filter(|problem| wanted(problem.code)).cloned().collect::<Vec<_>>()
    };
    let about_driver = of_node(&|code| !matches!(code, Code::NoPrivilege | Code::NoHostPids | Code::OtherManager));
    let version = node
        .driver_version
        .as_ref()
        .map(|version| format!("Driver {version} answers, with {}.", text::count(node.gpus.len(), "GPU")));
    let has_driver = about_driver.is_empty();
    findings.check("driver", Level::Error, about_driver, version);
    if !has_driver {
        return;
    }
    findings.check(
        "GPUs",
        Level::Error,
        node.gpus.iter().filter_map(|gpu| Some(gpu.problem.clone()?.about(&gpu.id))),
        None,
    );
    let odd = node.gpus.iter().filter(|gpu| gpu.problem.is_none()).filter_map(|gpu| {
        let unadopted = || {
            Problem::new(
                Code::Stale,
                "It was changed outside migdeck, and won't be restored after a reboot.",
                format!("Run `migdeck gpu {0} adopt`, or `migdeck gpu {0} return`.", gpu.id.index),
            )
        };
        Some(
            gpu.mig
                .is_none()
                .then(|| planner::no_mig(gpu))
                .or(gpu.pending_notice())
                .or(gpu.unadopted.then(unadopted))?
                .about(&gpu.id),
        )
    });
    findings.check("GPUs", Level::Warning, odd, None);

    let locks = host.path("run/migdeck");
    let no_locks = (!node.read_only && !is_writable(&locks)).then(|| {
        Problem::new(
            Code::NoPrivilege,
            format!("{} can't be written.", locks.display()),
            "Run migdeck as root, or create that directory for its user.",
        )
    });
    let fine =
        if node.read_only { "migdeck is read-only, and needs none to change MIG." } else { "migdeck may change MIG." };
    findings.check(
        "privileges",
        Level::Error,
        of_node(&|code| code == Code::NoPrivilege).into_iter().chain(no_locks),
        Some(fine.into()),
    );
    if !node.read_only && host.may_change_instances() && !host.may_change_mode() {
        findings.check("privileges", Level::Warning, [DriverError::no_privilege_for_mode()], None);
    }
    let blind = of_node(&|code| code == Code::NoHostPids);
    let is_blind = !blind.is_empty();
    let fine = if host.has_host_pids() {
        "The host's processes can be seen."
    } else {
        "It is not the host's, and the process list is trusted all the same."
    };
    findings.check("PID namespace", Level::Error, blind, Some(fine.into()));

    let mut doubts: Vec<String> = node
        .gpus
        .iter()
        .flat_map(|gpu| gpu.all_holds())
        .filter(|at| !is_blind && matches!(at.hold, Hold::Unknown { .. }))
        .map(|at| at.hold.title())
        .collect();
    doubts.sort();
    doubts.dedup();
    let remedy = "Run migdeck as root, and see that the runtime's socket answers (`systemctl start docker`, `systemctl enable --now podman.socket`).";
    findings.check(
        "holds",
        Level::Error,
        doubts.iter().map(|cause| Problem::new(Code::Held, format!("Instances count as unknown: {cause}."), remedy)),
        None,
    );
}

fn data_directory(settings: &Settings, store: &Store) -> Result<(), Problem> {
    let directory = &settings.data_dir;
    let wrong =
        |what: &str, remedy: &str| Err(Problem::new(Code::Store, format!("{} {what}.", directory.display()), remedy));
    if !is_writable(directory) {
        return wrong("can't be written", "Run migdeck as root, or choose another place with --data-dir.");
    }
    let disk = directory.ancestors().find_map(|above| nix::sys::statvfs::statvfs(above).ok());
    if disk.is_some_and(|disk| {
        (disk.blocks_available() as u128 * disk.fragment_size() as u128) >> 20 < LEAST_ROOM_MIB.into()
    }) {
        return wrong(
            &format!("is on a disk with less than {LEAST_ROOM_MIB} MiB free"),
            "Make room: a change that can't be recorded is refused.",
        );
    }
    if !store.exists() {
        return Ok(());
    }
    if store.path().metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        return wrong("has a store that others can open", &format!("Run `chmod 600 {}*`.", store.path().display()));
    }
    store.check().and_then(|()| store.set_fact("last checked", &crate::clock::now_ms().to_string()))
}

/// Whether a directory can be written, or made.
fn is_writable(directory: &Path) -> bool {
    let absolute = std::path::absolute(directory).unwrap_or_default();
    absolute
        .ancestors()
        .find(|above| above.exists())
        .is_some_and(|nearest| nearest.is_dir() && access(nearest, AccessFlags::W_OK).is_ok())
}

fn print(finding: &Finding) {
    let (style, word) = match finding.level {
        Level::Ok => (GOOD, "✓ ok"),
        Level::Warning => (WARNING, "! warning"),
        Level::Error => (WARNING.bold(), "✕ error"),
    };
    say(format_args!("{style}{word:9}{style:#}  {:14}  {}", finding.check, text::plain(&finding.message)));
    finding.remedy.iter().for_each(|remedy| say(format_args!("{:27}{}", "", text::plain(remedy))));
}
