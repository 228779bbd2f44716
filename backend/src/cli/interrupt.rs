//! Ctrl-C and its kin, put off until what must not be cut short has ended.

use std::sync::atomic::{AtomicBool, Ordering};

use migdeck_shared::{Code, Problem};
use parking_lot::{Mutex, MutexGuard};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::output::remark;
use crate::host::Host;

static HAS_COME: AtomicBool = AtomicBool::new(false);
static IS_HANDED_OVER: AtomicBool = AtomicBool::new(false);
static PUT_OFF: Mutex<()> = Mutex::new(());

/// At the first signal, runs `finish` and ends the process.
pub fn listen(finish: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
    let mut signals = Signals::new(
        [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
            .into_iter()
            .filter(is_heeded),
    )
    .map_err(Problem::internal)?;
    std::thread::spawn(move || {
        let signal = signals
            .forever()
            .find(|_| !IS_HANDED_OVER.load(Ordering::SeqCst))
            .unwrap_or(SIGTERM);
        HAS_COME.store(true, Ordering::SeqCst);
        if PUT_OFF.is_locked() {
            remark("What has begun ends first, and is tidied up.");
        }
        let _put_off = PUT_OFF.lock();
        finish();
        std::process::exit(128 + signal);
    });
    Ok(())
}

/// Listening for a signal that is being ignored, as under nohup, would undo that.
pub fn is_heeded(signal: &i32) -> bool {
    let ignored = Host::new("/".as_ref())
        .field("proc/self/status", "SigIgn:")
        .and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    ignored.is_none_or(|ignored| ignored >> (signal - 1) & 1 == 0)
}

/// From now on the caller listens for signals itself.
pub fn hand_over() {
    IS_HANDED_OVER.store(true, Ordering::SeqCst);
}

pub fn put_off() -> MutexGuard<'static, ()> {
    PUT_OFF.lock()
}

/// Fails if a signal is waiting, so that nothing new begins.
pub fn check() -> Result<(), Problem> {
    match HAS_COME.load(Ordering::SeqCst) {
        true => Err(Problem::new(
            Code::Interrupted,
            "The command was interrupted.",
            "Run it again.",
        )),
        false => Ok(()),
    }
}
