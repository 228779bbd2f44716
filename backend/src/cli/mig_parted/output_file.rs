//! Writing a config or a checkpoint to the file that the user names.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use migdeck_shared::Problem;

use crate::output;

/// The name that stands for standard output.
pub const STDOUT: &str = "-";

/// Paths under these name an open stream. A file behind one must not be replaced.
const STREAM_PATHS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

pub fn write(path: &Path, text: &str) -> Result<(), Problem> {
    if path == Path::new(STDOUT) {
        return output::print(text.as_bytes());
    }
    let result = if is_stream(path) {
        append(path, text)
    } else {
        replace(path, text)
    };
    result.map_err(|cause| {
        Problem::bad_request(
            format!("{} could not be written: {}.", path.display(), cause.kind()),
            "Check that its directory exists, is writable and has room.",
        )
        .caused_by(cause)
    })
}

fn is_stream(path: &Path) -> bool {
    STREAM_PATHS.iter().any(|prefix| path.starts_with(prefix))
        || path.metadata().is_ok_and(|existing| !existing.is_file())
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(text.as_bytes())
}

/// An existing file stays intact until the new one is complete. A symlink to it is followed.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let permissions = match path.metadata() {
        Ok(existing) => existing.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(target.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    Ok(())
}
