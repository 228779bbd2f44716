//! The worker processes that this process has started, and how they are ended.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

/// How long a worker gets to shut its session down by itself.
pub(super) const GRACE: Duration = Duration::from_millis(500);
/// How long the end of this process waits for a worker that was killed. The driver can take seconds to let go.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// `None` once this process is ending, and starts no more.
static WORKERS: Mutex<Option<Vec<Weak<WorkerProcess>>>> = Mutex::new(Some(Vec::new()));

pub(super) struct WorkerProcess {
    child: Mutex<Child>,
    /// The worker ends when this is shut down.
    socket: UnixStream,
}

impl WorkerProcess {
    pub fn start(command: &mut Command, socket: UnixStream) -> io::Result<Arc<Self>> {
        let mut workers = WORKERS.lock();
        let workers = workers
            .as_mut()
            .ok_or_else(|| io::Error::other("migdeck is exiting"))?;
        let worker = Arc::new(Self {
            child: Mutex::new(command.spawn()?),
            socket,
        });
        workers.retain(|known| known.strong_count() > 0);
        workers.push(Arc::downgrade(&worker));
        Ok(worker)
    }

    /// Asks the worker to end, and kills it if it doesn't. Says whether it has gone within `timeout` of that.
    pub fn stop(&self, timeout: Duration) -> bool {
        let _ = self.socket.shutdown(Shutdown::Both);
        if self.exits_within(GRACE) {
            return true;
        }
        let _ = self.child.lock().kill();
        self.exits_within(timeout)
    }

    /// Continues a worker that a signal has stopped. A running worker is not affected.
    pub fn resume(&self) {
        // While the lock is held, nobody can reap the child, so its PID can't be reused.
        let mut child = self.child.lock();
        if matches!(child.try_wait(), Ok(None))
            && let Err(error) = kill(Pid::from_raw(child.id() as i32), Signal::SIGCONT)
        {
            tracing::debug!(pid = child.id(), %error, "Could not resume the NVML worker");
        }
    }

    pub fn exits_within(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while matches!(self.child.lock().try_wait(), Ok(None)) {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        true
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Collects a worker that is stuck in the kernel, whenever it comes out.
    pub fn reap_later(self: Arc<Self>) {
        let _ = thread::Builder::new().spawn(move || {
            while self.exit_status().is_none() {
                thread::sleep(GRACE);
            }
        });
    }
}

/// Ends every worker, before this process exits. One that outlived it would still have the driver open for the next
/// command, and systemd would report it as left over from an unclean stop.
pub fn stop_all_workers() {
    let workers = WORKERS.lock().take().unwrap_or_default();
    for worker in workers.iter().filter_map(Weak::upgrade) {
        worker.stop(EXIT_TIMEOUT);
    }
}
