//! `migdeck doctor`: what could keep migdeck from working on this machine, each with its remedy. It changes no GPU.

mod bundle;
mod findings;
mod machine;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use migdeck_shared::{Code, Node, Problem, text};
use nix::unistd::{AccessFlags, access};

use super::output::{json, remark};
use super::{Done, Failed};
use crate::config::Settings;
use crate::host::{Freshness, Host};
use crate::integrations::Slurm;
use crate::node::driver::Driver;
use crate::service::Service;
use crate::store::Store;
use findings::{Findings, Level};

const MIN_ROOM_MIB: u64 = 64;

pub struct Doctor<'a> {
    pub service: &'a dyn Service,
    pub settings: &'a Settings,
    pub store: &'a Store,
    /// For the driver's own answers in a bundle. A demo has none that another process could ask.
    pub driver: Option<&'a dyn Driver>,
}

impl Doctor<'_> {
    /// The bundle is written whatever the checks find.
    pub fn run(&self, bundle: Option<&Path>, as_json: bool) -> Done {
        let node = self
            .service
            .state()?
            .nodes
            .into_iter()
            .next()
            .unwrap_or_default();
        let findings = check_all(&node, self.settings, self.store);
        if as_json {
            json(&findings.0);
        } else {
            findings.0.iter().for_each(findings::print);
        }
        let failed = |problem| Failed {
            problem,
            json_is_written: true,
        };
        if let Some(path) = bundle {
            bundle::write(path, self, &node, &findings).map_err(failed)?;
            remark(format_args!(
                "Wrote {}. It has no secrets, user names or command lines.",
                path.display()
            ));
        }
        match findings
            .0
            .iter()
            .filter(|finding| finding.level == Level::Error)
            .count()
        {
            0 => Ok(()),
            count => {
                let message = format!("{} failed.", text::count(count, "check"));
                Err(failed(Problem::bad_request(
                    message,
                    "Each has its remedy above.",
                )))
            }
        }
    }
}

fn check_all(node: &Node, settings: &Settings, store: &Store) -> Findings {
    let host = Host::new(&settings.host_root);
    let mut findings = Findings::default();
    machine::check(&mut findings, node, &host);
    findings.check(
        "privileges",
        Level::Warning,
        settings.manage.unmatched(&node.gpus),
        None,
    );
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
        let read = crate::integrations::mig_parted::HooksFile::read(file);
        let doubts = read
            .iter()
            .flat_map(|read| &read.warnings)
            .map(|warning| Problem::bad_request(warning, "Mend the file."));
        findings.check("hooks", Level::Warning, doubts, None);
        findings.check(
            "hooks",
            Level::Error,
            read.err(),
            Some(format!("{} can be read.", file.display())),
        );
    }
    let state = if store.exists() {
        "is sound and writable"
    } else {
        "will be created"
    };
    findings.check(
        "data directory",
        Level::Error,
        data_directory(settings, store).err(),
        Some(format!("{} {state}.", store.path().display())),
    );
    findings.check(
        "operations",
        Level::Warning,
        super::recover::open_operations(store, &[]),
        None,
    );
    findings
}

fn data_directory(settings: &Settings, store: &Store) -> Result<(), Problem> {
    let directory = &settings.data_dir;
    let wrong = |what: &str, remedy: &str| {
        Err(Problem::new(
            Code::Store,
            format!("{} {what}.", directory.display()),
            remedy,
        ))
    };
    if !is_writable(directory) {
        return wrong(
            "can't be written",
            "Run migdeck as root, or choose another place with --data-dir.",
        );
    }
    let disk = directory
        .ancestors()
        .find_map(|above| nix::sys::statvfs::statvfs(above).ok());
    if disk.is_some_and(|disk| {
        (disk.blocks_available() as u128 * disk.fragment_size() as u128) >> 20 < MIN_ROOM_MIB.into()
    }) {
        return wrong(
            &format!("is on a disk with less than {MIN_ROOM_MIB} MiB free"),
            "Make room: a change that can't be recorded is refused.",
        );
    }
    if !store.exists() {
        return Ok(());
    }
    if store
        .path()
        .metadata()
        .is_ok_and(|file| file.permissions().mode() & 0o077 != 0)
    {
        return wrong(
            "has a store that others can open",
            &format!("Run `chmod 600 {}*`.", store.path().display()),
        );
    }
    store
        .check()
        .and_then(|()| store.set_fact("last checked", &crate::clock::now_ms().to_string()))
}

/// Whether a directory can be written, or made.
fn is_writable(directory: &Path) -> bool {
    let absolute = std::path::absolute(directory).unwrap_or_default();
    absolute
        .ancestors()
        .find(|above| above.exists())
        .is_some_and(|nearest| nearest.is_dir() && access(nearest, AccessFlags::W_OK).is_ok())
}
