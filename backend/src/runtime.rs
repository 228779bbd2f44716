//! The process's one tokio runtime. It is built when it is first needed.

use std::io;
use std::sync::LazyLock;

use migdeck_shared::Problem;
use tokio::runtime::{Builder, Handle, Runtime};

const WORKER_THREADS: usize = 2;

/// How many API requests may wait on a thread at once.
pub const MAX_REQUEST_THREADS: usize = 512;

/// The rest are for driver calls, operations and background tasks, so a flood of requests can't
/// starve those.
const MAX_BLOCKING_THREADS: usize = 2 * MAX_REQUEST_THREADS;

/// It is never dropped, so the process can exit while a thread is stuck in the driver.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("migdeck")
        .worker_threads(WORKER_THREADS)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()
});

pub fn handle() -> Result<&'static Handle, Problem> {
    match &*RUNTIME {
        Ok(runtime) => Ok(runtime.handle()),
        Err(cause) => Err(Problem::internal(cause).caused_by(cause)),
    }
}

/// Runs a job that may block or hang on a pooled thread of its own.
pub fn spawn_blocking(job: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
    handle()?.spawn_blocking(job);
    Ok(())
}
