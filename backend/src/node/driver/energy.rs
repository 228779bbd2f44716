//! Limits how often a GPU's energy counter is read, because that call is slow on some cards.

use std::time::{Duration, Instant};

const CACHE_TIME: Duration = Duration::from_secs(5);

/// The last reading of one GPU's energy counter.
#[derive(Default)]
pub struct EnergyCache {
    read_at: Option<Instant>,
    joules: Option<u64>,
}

impl EnergyCache {
    /// Returns the cached counter, or calls `read_millijoules` if it is old.
    pub fn joules(&mut self, read_millijoules: impl FnOnce() -> Option<u64>) -> Option<u64> {
        if self.read_at.is_none_or(|at| at.elapsed() >= CACHE_TIME) {
            self.joules = read_millijoules().map(|millijoules| millijoules / 1000);
            self.read_at = Some(Instant::now());
        }
        self.joules
    }
}
