//! The check of the data directory and the store in it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use migdeck_shared::{Code, Node, Problem};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use super::findings::{Findings, Level};
use crate::clock::now_ms;
use crate::store::Store;

const MIN_FREE_MIB: u128 = 64;
/// The permission bits of a file's group and of everyone else.
const GROUP_AND_OTHERS: u32 = 0o077;

pub fn check(findings: &mut Findings, node: &Node, directory: &Path, store: &Store) {
    let state = if store.exists() {
        "is sound and writable"
    } else {
        "will be created"
    };
    // The daemon's own problem comes first. Only it can know that its open file was replaced.
    let daemon_problem = node
        .problems
        .iter()
        .find(|problem| problem.code == Code::Store);
    let problem = daemon_problem
        .cloned()
        .or_else(|| check_directory(directory, store).err());
    let ok_message = format!("{} {state}.", store.path().display());
    findings.add_or_ok("data directory", Level::Error, problem, ok_message);
}

fn check_directory(directory: &Path, store: &Store) -> Result<(), Problem> {
    if !is_writable(directory) {
        let remedy = "Run migdeck as root, or choose another place with --data-dir.";
        return Err(problem(directory, "can't be written", remedy));
    }
    if free_mib(directory).is_some_and(|free| free < MIN_FREE_MIB) {
        let what = format!("is on a disk with less than {MIN_FREE_MIB} MiB free");
        let remedy = "Free some disk space. migdeck refuses a change that it can't record.";
        return Err(problem(directory, &what, remedy));
    }
    if !store.exists() {
        return Ok(());
    }
    store.check()?;
    if let Ok(file) = store.path().metadata()
        && file.permissions().mode() & GROUP_AND_OTHERS != 0
    {
        let remedy = format!("Run `chmod 600 {}*`.", store.path().display());
        return Err(problem(
            directory,
            "has a store that others can open",
            &remedy,
        ));
    }
    // Only a write shows that the store can be written.
    store.set_fact("last checked", &now_ms().to_string())
}

fn problem(directory: &Path, what: &str, remedy: &str) -> Problem {
    Problem::new(
        Code::Store,
        format!("{} {what}.", directory.display()),
        remedy,
    )
}

/// The free space on the disk that has the directory, or that would have it once it is created.
fn free_mib(directory: &Path) -> Option<u128> {
    let disk = directory.ancestors().find_map(|path| statvfs(path).ok())?;
    Some((disk.blocks_available() as u128 * disk.fragment_size() as u128) >> 20)
}

/// Whether a directory can be written, or created if it doesn't exist.
pub fn is_writable(directory: &Path) -> bool {
    let absolute = std::path::absolute(directory).unwrap_or_default();
    absolute
        .ancestors()
        .find(|path| path.exists())
        .is_some_and(|nearest| nearest.is_dir() && access(nearest, AccessFlags::W_OK).is_ok())
}
