//! Threads for work that may hang. Each job has one to itself, and starting one anew for each sample would cost more
//! than the sample.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Only its pool of blocking threads is used.
static POOL: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("migdeck")
        .build()
        .ok()
});

/// Says whether it has been started.
pub fn start(job: impl FnOnce() + Send + 'static) -> bool {
    POOL.as_ref().map(|pool| pool.spawn_blocking(job)).is_some()
}
