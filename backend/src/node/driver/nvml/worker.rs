//! The worker process. It opens NVML once, and answers each query on a thread of its own, so that
//! a GPU that hangs does not delay the others.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use parking_lot::Mutex;

use super::protocol::{Message, Query};
use super::session::NvmlSession;
use crate::node::driver::{DriverError, DriverResult};
use crate::runtime;

/// The first argument that makes the binary a worker. The second is the library's path.
pub const COMMAND: &str = "nvml-worker";
/// The optional third argument, which allows changing calls.
pub const CHANGING: &str = "changing";

/// How long a changing call may continue after the parent has died.
const LAST_CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The state that the worker's threads share.
struct Worker {
    /// If NVML could not be opened, that error is the answer to every query.
    session: DriverResult<NvmlSession>,
    allows_changes: bool,
    socket: Mutex<UnixStream>,
    /// Held while a changing call is made and answered.
    change_lock: Mutex<()>,
}

/// Serves the parent until it hangs up, then ends the process.
pub fn run(library: &OsStr, allows_changes: bool) -> io::Result<()> {
    // systemd signals every process of the unit. But the parent decides when an operation may end,
    // so only the parent may end this process.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let messages = Message::read_all(socket.try_clone()?);
    // It is needed until the process exits.
    let worker: &'static Worker = Box::leak(Box::new(Worker {
        session: NvmlSession::open(library, allows_changes),
        allows_changes,
        socket: Mutex::new(socket),
        change_lock: Mutex::new(()),
    }));
    for message in messages {
        let Ok(query) = message.decode() else { break };
        let id = message.id;
        runtime::spawn_blocking(move || worker.serve(id, query)).map_err(io::Error::other)?;
    }
    let _no_change_is_running = worker.change_lock.try_lock_for(LAST_CHANGE_TIMEOUT);
    // The threads are not joined, because a read that hangs must not keep the driver open.
    std::process::exit(0)
}

impl Worker {
    fn serve(&self, id: u64, query: Query) {
        let is_change = matches!(query, Query::Change { .. });
        let _change_guard = is_change.then(|| self.change_lock.lock());
        let message = match &self.session {
            Ok(session) => answer(session, id, query, self.allows_changes),
            Err(error) => failure(id, error),
        };
        // This fails only if the parent has hung up, and then the process is about to exit.
        let _ = message.send(&mut *self.socket.lock());
    }
}

fn answer(session: &NvmlSession, id: u64, query: Query, allows_changes: bool) -> Message {
    match query {
        Query::System => Message::new(id, &session.system()),
        Query::Identify { gpu } => Message::new(id, &session.identify(gpu)),
        Query::Mig { gpu } => Message::new(id, &session.mig(gpu)),
        Query::Profiles { gpu } => Message::new(id, &session.profiles(gpu)),
        Query::Read { gpu, profiles } => Message::new(id, &session.read(gpu, &profiles)),
        Query::Events { gpu } => Message::new(id, &session.events(gpu)),
        Query::UnreadEvents => Message::new(id, &DriverResult::Ok(session.events.take_all())),
        Query::Sample {
            gpu,
            profiles,
            with_utilisation,
        } => {
            let sample = session.sample(gpu, &profiles, with_utilisation);
            Message::new(id, &DriverResult::Ok(sample))
        }
        Query::Change { gpu, call } if allows_changes => {
            Message::new(id, &session.change(gpu, &call))
        }
        Query::Change { .. } => failure(id, &DriverError::ReadOnly),
    }
}

/// An error that the parent can decode as a [`DriverResult`] of any type.
fn failure(id: u64, error: &DriverError) -> Message {
    Message::new(id, &Err::<(), _>(error))
}
