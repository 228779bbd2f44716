//! Writing a self-test's report. It replaces only an earlier report or an empty file.

use std::fmt::Display;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use migdeck_shared::Problem;
use tempfile::NamedTempFile;

use crate::selftest::{Report, is_report};

/// The default name. An earlier report is kept, because it may show a failure that does not recur.
pub fn unused_name(index: u32) -> PathBuf {
    let mut path = PathBuf::from(format!("migdeck-selftest-gpu{index}.json"));
    let mut number = 1;
    while path.exists() {
        number += 1;
        path = format!("migdeck-selftest-gpu{index}-{number}.json").into();
    }
    path
}

/// Lets a bad path fail before the test, and not after it.
pub fn check_writable(path: &Path) -> Result<(), Problem> {
    temporary_file_beside(path)?;
    Ok(())
}

pub fn write(report: &Report, path: &Path) -> Result<(), Problem> {
    let mut file = temporary_file_beside(path)?;
    writeln!(file, "{}", crate::json::pretty(report))
        .map_err(|cause| unwritable(path, &cause).caused_by(cause))?;
    file.persist(path)
        .map_err(|failure| unwritable(path, &failure.error).caused_by(failure.error))?;
    Ok(())
}

fn temporary_file_beside(path: &Path) -> Result<NamedTempFile, Problem> {
    if let Ok(existing) = path.symlink_metadata() {
        let may_replace = existing.is_file() && (existing.len() == 0 || is_report(path));
        if !may_replace {
            return Err(unwritable(path, "it exists, and is not an earlier report"));
        }
    }
    let directory = std::path::absolute(path)
        .map_err(|cause| unwritable(path, &cause).caused_by(cause))?
        .with_file_name("");
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(directory)
        .map_err(|cause| unwritable(path, cause.kind()).caused_by(cause))
}

fn unwritable(path: &Path, cause: impl Display) -> Problem {
    let remedy = "With --report, name a new file in a directory that you can write.";
    Problem::bad_request(
        format!("The report {} can't be written: {cause}.", path.display()),
        remedy,
    )
}
