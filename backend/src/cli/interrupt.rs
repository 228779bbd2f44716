//! Ctrl-C and the other signals that end a command. They are deferred while work runs that must not
//! be cut short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use migdeck_shared::{Code, Problem};
use parking_lot::{Mutex, MutexGuard};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::host::Host;
use crate::output::remark;

const ENDING_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

static SIGNAL_RECEIVED: AtomicBool = AtomicBool::new(false);
static STOPPED_LISTENING: AtomicBool = AtomicBool::new(false);
/// The process does not exit on a signal while this is locked.
static DEFER_EXIT: Mutex<()> = Mutex::new(());

/// At the first signal, runs `before_exit` and ends the process.
pub fn listen(before_exit: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
    let signals = Signals::new(ENDING_SIGNALS.into_iter().filter(is_not_ignored))
        .map_err(Problem::internal)?;
    // This is not a background task: it lasts as long as the process, and outlives their shutdown.
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || exit_on_signal(signals, before_exit))
        .map_err(Problem::internal)?;
    Ok(())
}

fn exit_on_signal(mut signals: Signals, before_exit: impl FnOnce()) {
    for signal in signals.forever() {
        if STOPPED_LISTENING.load(Ordering::SeqCst) {
            continue;
        }
        SIGNAL_RECEIVED.store(true, Ordering::SeqCst);
        if DEFER_EXIT.is_locked() {
            remark("The current work ends first. Then migdeck cleans up and exits.");
        }
        let _nothing_deferred = DEFER_EXIT.lock();
        before_exit();
        std::process::exit(exit_code_for(signal));
    }
}

/// The exit code by which a shell reports that a signal ended a process.
pub fn exit_code_for(signal: i32) -> i32 {
    128 + signal
}

/// False for a signal that this process was started to ignore, as `nohup` does with SIGHUP. A
/// handler for it would undo that.
pub fn is_not_ignored(signal: &i32) -> bool {
    let ignored_mask = Host::new("/".as_ref())
        .field("proc/self/status", "SigIgn:")
        .and_then(|hex| u64::from_str_radix(&hex, 16).ok())
        .unwrap_or(0);
    ignored_mask & (1 << (signal - 1)) == 0
}

/// From now on, signals do not end the process. The caller handles them itself.
pub fn stop_listening() {
    STOPPED_LISTENING.store(true, Ordering::SeqCst);
}

/// From now on, a signal sets the returned flag and does not end the process.
pub fn flag_instead_of_exiting() -> Result<Arc<AtomicBool>, Problem> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in ENDING_SIGNALS.into_iter().filter(is_not_ignored) {
        signal_hook::flag::register(signal, flag.clone()).map_err(Problem::internal)?;
    }
    stop_listening();
    Ok(flag)
}

/// Keeps a signal from ending the process until the guard is dropped.
pub fn defer_exit() -> MutexGuard<'static, ()> {
    DEFER_EXIT.lock()
}

/// Fails if a signal has arrived, so that no new work begins.
pub fn check() -> Result<(), Problem> {
    if SIGNAL_RECEIVED.load(Ordering::SeqCst) {
        return Err(Problem::new(
            Code::Interrupted,
            "The command was interrupted.",
            "Run it again.",
        ));
    }
    Ok(())
}
