//! For the benchmark, which sets the driver's own time aside. While `MIGDECK_SIM_METER` names a file, each millisecond
//! of CPU time in this library adds a byte to it.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::time::ClockId;

const MILLISECOND: u64 = 1_000_000;

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    File::options()
        .create(true)
        .append(true)
        .open(std::env::var_os("MIGDECK_SIM_METER")?)
        .ok()
});
static SPENT_NS: AtomicU64 = AtomicU64::new(0);

pub fn counted<T>(call: impl FnOnce() -> T) -> T {
    let Some(mut file) = FILE.as_ref() else {
        return call();
    };
    let now = || {
        ClockId::CLOCK_THREAD_CPUTIME_ID
            .now()
            .map_or(0, |time| Duration::from(time).as_nanos() as u64)
    };
    let (began, answer, ended) = (now(), call(), now());
    // Reading the clock is a system call, and of the three here only one lies inside what was timed.
    let spent = ended - began + (now() - ended) * 2;
    let before = SPENT_NS.fetch_add(spent, Ordering::Relaxed);
    let _ = file.write_all(&vec![
        0;
        ((before + spent) / MILLISECOND - before / MILLISECOND)
            as usize
    ]);
    answer
}
