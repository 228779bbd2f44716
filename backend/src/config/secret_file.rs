//! Files that hold a secret, such as a private key.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::output;

const READABLE_BY_OTHERS: u32 = 0o004;

/// Prints a warning if every user may read the file.
pub fn warn_if_world_readable(secret: &Path) {
    if secret
        .metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & READABLE_BY_OTHERS != 0)
    {
        output::warn(format_args!(
            "Anyone on this machine may be able to read {0}. Run `chmod 600 {0}`.",
            secret.display()
        ));
    }
}
