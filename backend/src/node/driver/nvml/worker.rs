//! The child's side: it opens NVML once and answers each query on a thread of its own, so a hanging GPU holds up no other.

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

/// The first argument that makes the binary a worker. The library follows, then perhaps [`CHANGING`].
pub const COMMAND: &str = "nvml-worker";
pub const CHANGING: &str = "changing";

/// How long a changing call may go on after the parent has died.
const LAST_CALL: Duration = Duration::from_secs(60);

/// Serves the parent until it hangs up, then ends the process.
pub fn run(library: &OsStr, changing: bool) -> io::Result<()> {
    // systemd signals the whole unit. The parent decides when an operation may end, so only it ends this process.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let requests = Message::all_from(socket.try_clone()?)
        .map_while(|message| Some((message.id, message.decode::<Query>().ok()?)));
    // The process ends with the session.
    let (session, socket, change_under_way) = &*Box::leak(Box::new((
        NvmlSession::open(library, changing),
        Mutex::new(socket),
        Mutex::new(()),
    )));
    for (id, query) in requests {
        crate::threads::start(move || {
            let _guard = matches!(query, Query::Change { .. }).then(|| change_under_way.lock());
            let answer = session.as_ref().map_or_else(
                |error| failure(id, error),
                |session| answer(session, id, query, changing),
            );
            let _ = answer.send(&mut *socket.lock());
        });
    }
    let _finished = change_under_way.try_lock_for(LAST_CALL);
    // Reads that hang must not keep the driver attached, so the threads are not joined.
    std::process::exit(0)
}

fn answer(session: &NvmlSession, id: u64, query: Query, changing: bool) -> Message {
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
        } => Message::new(id, &session.sample(gpu, &profiles, with_utilisation)),
        Query::Change { gpu, call } if changing => Message::new(id, &session.change(gpu, &call)),
        Query::Change { .. } => failure(id, &DriverError::ReadOnly),
    }
}

/// It decodes as an `DriverResult` of any type.
fn failure(id: u64, error: &DriverError) -> Message {
    Message::new(id, &Err::<(), _>(error))
}
