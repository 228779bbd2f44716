//! Measures the CPU time that this library uses, so that the benchmark can subtract it.
//!
//! If `MIGDECK_SIM_METER` names a file, one byte is appended to it for each millisecond.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::time::ClockId;

const NS_PER_MS: u64 = 1_000_000;

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    File::options()
        .create(true)
        .append(true)
        .open(std::env::var_os("MIGDECK_SIM_METER")?)
        .ok()
});
static SPENT_NS: AtomicU64 = AtomicU64::new(0);

/// Runs `call`, and records its CPU time.
pub fn measure<T>(call: impl FnOnce() -> T) -> T {
    let Some(mut file) = FILE.as_ref() else {
        return call();
    };
    let now = || {
        ClockId::CLOCK_THREAD_CPUTIME_ID
            .now()
            .map_or(0, |time| Duration::from(time).as_nanos() as u64)
    };
    let start = now();
    let result = call();
    let end = now();
    // Reading the clock is a system call. Of the three readings here, only one is included in the
    // measured time, so the other two are added.
    let clock_cost = now() - end;
    let spent = end - start + 2 * clock_cost;
    let spent_before = SPENT_NS.fetch_add(spent, Ordering::Relaxed);
    let new_ms = (spent_before + spent) / NS_PER_MS - spent_before / NS_PER_MS;
    // A failed write must not change the call's result.
    let _ = file.write_all(&vec![0; new_ms as usize]);
    result
}
