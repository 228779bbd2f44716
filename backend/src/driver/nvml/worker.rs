//! The child's side: it opens NVML once and answers each query on a thread of its own, so a hanging GPU holds up no other.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use parking_lot::Mutex;
use serde::Serialize;

use super::protocol::{self, Query, Request, Value};
use super::session::NvmlSession;
use crate::driver::{Answer, DriverError};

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
    let requests =
        BufReader::new(socket.try_clone()?).lines().map_while(|line| serde_json::from_str::<Request>(&line.ok()?).ok());
    // The process ends with the session.
    let (session, socket, change_under_way) =
        &*Box::leak(Box::new((NvmlSession::open(library, changing), Mutex::new(socket), Mutex::new(()))));
    for (id, query) in requests {
        crate::threads::start(move || {
            let _guard = matches!(query, Query::Change { .. }).then(|| change_under_way.lock());
            let answer = session.as_ref().map_err(Clone::clone).and_then(|session| answer(session, query, changing));
            let _ = socket.lock().write_all(&protocol::line(&(id, answer)));
        });
    }
    let _finished = change_under_way.try_lock_for(LAST_CALL);
    // Reads that hang must not keep the driver attached, so the threads are not joined.
    std::process::exit(0)
}

fn answer(session: &NvmlSession, query: Query, changing: bool) -> Answer<Value> {
    fn encoded(answer: Answer<impl Serialize>) -> Answer<Value> {
        serde_json::value::to_raw_value(&answer?).map_err(|error| DriverError::Gone { cause: error.to_string() })
    }
    match query {
        Query::System => encoded(session.system()),
        Query::Identify { gpu } => encoded(session.identify(gpu)),
        Query::Profiles { gpu } => encoded(session.profiles(gpu)),
        Query::Read { gpu, profiles } => encoded(session.read(gpu, &profiles)),
        Query::Events { gpu } => encoded(session.events(gpu)),
        Query::Sample { gpu, profiles } => encoded(session.sample(gpu, &profiles)),
        Query::Change { gpu, call } if changing => encoded(session.change(gpu, &call)),
        Query::Change { .. } => Err(DriverError::ReadOnly),
    }
}
