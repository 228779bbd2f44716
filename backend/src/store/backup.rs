//! Copying the store to a new file.

use std::error::Error;
use std::io;
use std::path::Path;

use migdeck_shared::Problem;
use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::Store;

impl Store {
    /// Writes a consistent copy, even while other processes write.
    pub fn back_up(&self, to: &Path) -> Result<(), Problem> {
        self.check()?;
        let copied = self.database()?.with_reader(|db| Ok(copy_database(db, to)));
        copied.map_err(|cause| not_written(to, cause))?
    }
}

/// Copies a database to a new file, which appears complete or not at all.
pub fn copy_database(db: &Connection, to: &Path) -> Result<(), Problem> {
    if to.symlink_metadata().is_ok() {
        return Err(not_written(to, "it exists already"));
    }
    let directory = std::path::absolute(to)
        .map_err(|cause| not_written(to, cause))?
        .with_file_name("");
    // The full error would name the temporary file, which means nothing to the user.
    let copy = NamedTempFile::new_in(directory)
        .map_err(|cause| not_written(to, io::Error::from(cause.kind())))?;
    db.execute("VACUUM INTO ?", [copy.path().to_string_lossy()])
        .map_err(|cause| not_written(to, cause))?;
    copy.as_file()
        .sync_all()
        .map_err(|cause| not_written(to, cause))?;
    copy.persist_noclobber(to)
        .map_err(|failure| not_written(to, failure.error))?;
    Ok(())
}

fn not_written(path: &Path, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Problem {
    let cause = cause.into();
    Problem::bad_request(
        format!(
            "The backup {} could not be written: {cause}.",
            path.display()
        ),
        "Name a new file, in a directory that you can write and that has room.",
    )
    .caused_by(cause)
}
