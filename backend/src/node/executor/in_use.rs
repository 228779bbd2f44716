//! Retrying while a client has an instance open only for a moment, as a monitoring program's query
//! does.

use std::time::Duration;

use migdeck_shared::{Code, Problem};

/// Three seconds in all.
const RETRY_DELAYS_MS: [u64; 5] = [100, 200, 400, 800, 1500];

/// Repeats `attempt` for as long as it fails with "in use", up to a limit. Each attempt must check
/// the holds again.
pub(super) fn retry(mut attempt: impl FnMut() -> Result<(), Problem>) -> Result<(), Problem> {
    for delay_ms in RETRY_DELAYS_MS {
        match attempt() {
            Err(problem) if problem.code == Code::InUse => {
                std::thread::sleep(Duration::from_millis(delay_ms))
            }
            result => return result,
        }
    }
    attempt()
}
