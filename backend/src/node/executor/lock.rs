//! The executor's locks: one for each GPU across all processes, and access to the driver within
//! this process. docs/architecture.md has the order in which they are taken.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use migdeck_shared::{Code, GpuId, Problem};
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};

use super::{Executor, paused, unfinished};

const DRIVER_ACCESS_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Allows one operation at a time on a GPU. It is never unlocked explicitly, because that would
/// unlock the copies that child processes have too.
pub struct GpuLock {
    /// In /run, so that it holds for every migdeck process whatever its data directory. A child
    /// that is given this file keeps the GPU locked until it has exited.
    pub file: File,
    /// In the data directory. Recovery takes an operation without locks for one that has crashed,
    /// so a running operation must keep a lock even if /run/migdeck is removed.
    _beside_store: File,
}

#[derive(Clone, Copy)]
pub(super) enum Access {
    Shared,
    Exclusive,
}

impl Access {
    pub fn for_change(changes_mode: bool) -> Self {
        if changes_mode {
            Self::Exclusive
        } else {
            Self::Shared
        }
    }
}

/// The right to open driver sessions, until it is dropped.
pub(super) enum DriverAccess<'a> {
    Shared { _guard: RwLockReadGuard<'a, ()> },
    Exclusive { _guard: RwLockWriteGuard<'a, ()> },
}

impl Executor {
    /// Locks the GPUs in the order given. Callers order them by index, so that two operations don't
    /// wait for each other.
    pub(super) fn lock_all(
        &self,
        gpus: &[&GpuId],
        timeout: Duration,
    ) -> Result<Vec<GpuLock>, Problem> {
        let run_directory = self.host().path("run/migdeck");
        let store_directory = self.store.directory().join("locks");
        let lock = |gpu: &GpuId| {
            Ok(GpuLock {
                file: lock_file(&run_directory, 0o755, gpu, timeout)?,
                _beside_store: lock_file(&store_directory, 0o700, gpu, timeout)?,
            })
        };
        gpus.iter()
            .map(|gpu| lock(gpu).map_err(|problem: Problem| problem.about(gpu)))
            .collect()
    }

    /// The same, but fails if a crash has left an operation open on one of the GPUs.
    pub(super) fn lock_without_operation(
        &self,
        gpus: &[&GpuId],
        timeout: Duration,
    ) -> Result<Vec<GpuLock>, Problem> {
        let locks = self.lock_all(gpus, timeout)?;
        if self.has_open_operation(gpus)? {
            return Err(unfinished());
        }
        Ok(locks)
    }

    pub(super) fn access_driver(&self, access: Access) -> Result<DriverAccess<'_>, Problem> {
        let lock = &self.driver_access;
        let granted = match access {
            Access::Exclusive => lock
                .try_write_for(DRIVER_ACCESS_TIMEOUT)
                .map(|_guard| DriverAccess::Exclusive { _guard }),
            // With a recursive read, a mode change that is still waiting delays no reader.
            Access::Shared => lock
                .try_read_recursive_for(DRIVER_ACCESS_TIMEOUT)
                .map(|_guard| DriverAccess::Shared { _guard }),
        };
        let Some(granted) = granted else {
            return Err(Problem::new(
                Code::Locked,
                "This needs exclusive access to the driver, and an operation is using it.",
                "Try again when that operation has ended.",
            ));
        };
        if self.is_paused() {
            return Err(paused());
        }
        Ok(granted)
    }
}

fn lock_file(
    directory: &Path,
    directory_mode: u32,
    gpu: &GpuId,
    timeout: Duration,
) -> Result<File, Problem> {
    let unusable = |cause| unusable_directory(directory, cause);
    DirBuilder::new()
        .recursive(true)
        .mode(directory_mode)
        .create(directory)
        .map_err(unusable)?;
    let path = directory.join(format!("{}.lock", gpu.uuid));
    let file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .map_err(unusable)?;
    let deadline = Instant::now() + timeout;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(POLL_INTERVAL)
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

fn unusable_directory(directory: &Path, cause: io::Error) -> Problem {
    let message = format!(
        "The GPU's lock in {} could not be taken: {cause}.",
        directory.display()
    );
    let problem = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Problem::new(Code::Store, message, "Make room on that disk.")
        }
        kind => Problem::new(
            if kind == io::ErrorKind::PermissionDenied {
                Code::NoPrivilege
            } else {
                Code::Internal
            },
            message,
            "Run migdeck as root, or create that directory for the user who runs it.",
        ),
    };
    problem.caused_by(cause)
}
