//! One operation at a time per GPU, across all migdeck processes whatever their data directory.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use migdeck_shared::{Code, GpuId, Problem};

/// Held until it is dropped and every child that was given its file has gone. It is never unlocked by hand, since
/// that would unlock the children's copies too.
pub struct GpuLock {
    pub file: File,
}

impl GpuLock {
    pub fn take(directory: &Path, gpu: &GpuId, timeout: Duration) -> Result<Self, Problem> {
        let unusable = |cause: io::Error| {
            let message = format!(
                "The GPU's lock in {} could not be taken: {cause}.",
                directory.display()
            );
            let code = if cause.kind() == io::ErrorKind::PermissionDenied {
                Code::NoPrivilege
            } else {
                Code::Internal
            };
            Problem::new(
                code,
                message,
                "Run migdeck as root, or create that directory for the user who runs it.",
            )
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(directory)
            .map_err(unusable)?;
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(directory.join(format!("{}.lock", gpu.uuid)))
            .map_err(unusable)?;
        let deadline = Instant::now() + timeout;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { file }),
                Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Problem::new(
                        Code::Locked,
                        "Another operation is changing this GPU.",
                        "Wait until it has ended, then plan again.",
                    ));
                }
            }
        }
    }
}
