//! Ctrl-C and its kin, put off until what must not be cut short has ended.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use migdeck_shared::{Code, Problem};
use parking_lot::{Mutex, MutexGuard};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::output::remark;

static HAS_COME: AtomicBool = AtomicBool::new(false);
static PUT_OFF: Mutex<()> = Mutex::new(());

/// At the first signal, runs `finish` and ends the process.
pub fn listen(finish: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
    // Listening for a hang-up would undo nohup, which takes the terminal away.
    let hang_up = std::io::stderr().is_terminal().then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up)).map_err(Problem::internal)?;
    std::thread::spawn(move || {
        let signal = signals.forever().next().unwrap_or(SIGTERM);
        HAS_COME.store(true, Ordering::SeqCst);
        if PUT_OFF.is_locked() {
            remark("What has begun ends first, and then the apply-exit hooks run.");
        }
        let _put_off = PUT_OFF.lock();
        finish();
        std::process::exit(128 + signal);
    });
    Ok(())
}

pub fn put_off() -> MutexGuard<'static, ()> {
    PUT_OFF.lock()
}

/// Fails if a signal is waiting, so that nothing new begins.
pub fn check() -> Result<(), Problem> {
    match HAS_COME.load(Ordering::SeqCst) {
        true => Err(Problem::new(
            Code::Interrupted,
            "The command was interrupted before it applied its plan.",
            "Run it again.",
        )),
        false => Ok(()),
    }
}
