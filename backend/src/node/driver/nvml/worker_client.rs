//! The parent's side of a session. It starts the worker, puts a time limit on each call, and ends
//! the worker.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use migdeck_shared::{Mig, Profile};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::process::{GRACE_PERIOD, WorkerProcess};
use super::protocol::{Message, Query};
use super::{Nvml, worker};
use crate::node::driver::{
    Call, ChangingSession, DriverError, DriverResult, Event, Identity, Reading, Session, System,
};

/// Unread events are collected just before a session is closed, which must not wait for a driver
/// that hangs.
const UNREAD_EVENTS_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a worker that has not answered yet is resumed, in case a signal has stopped it.
const RESUME_INTERVAL: Duration = Duration::from_millis(500);
/// How long an error waits for a worker that has hung up to exit, so as to report its exit status.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(50);

/// The callers that wait for an answer, by message id. `None` once the worker has hung up.
type PendingCalls = Mutex<Option<HashMap<u64, Sender<Message>>>>;

/// A [`Session`] whose calls are made by a worker process.
pub struct WorkerSession {
    child: Arc<WorkerProcess>,
    socket: Mutex<UnixStream>,
    pending: Arc<PendingCalls>,
    next_id: AtomicU64,
    call_timeout: Duration,
    measures_utilisation: bool,
}

impl WorkerSession {
    /// Starts a worker. It may make changing calls only if it is given a GPU's `lock`.
    pub fn start(nvml: &Nvml, lock: Option<&File>) -> DriverResult<Self> {
        let session = Self::spawn(nvml, lock).map_err(|error| DriverError::Gone {
            cause: format!("it could not be started: {error}"),
        })?;
        session.system()?;
        Ok(session)
    }

    fn spawn(nvml: &Nvml, lock: Option<&File>) -> io::Result<Self> {
        let (socket, worker_socket) = UnixStream::pair()?;
        let mut command = Command::new(&nvml.program);
        command
            .arg0("migdeck")
            .arg(worker::COMMAND)
            .arg(&nvml.library)
            .envs(nvml.environment.iter().cloned());
        // Messages go over standard input in both directions, so standard output can carry the
        // lock. A flock lasts until every copy of its descriptor is closed, so the GPU stays locked
        // while the worker runs, even if the parent is killed.
        command.stdin(OwnedFd::from(worker_socket)).process_group(0);
        match lock {
            Some(lock) => command.arg(worker::CHANGING).stdout(lock.try_clone()?),
            None => command.stdout(Stdio::null()),
        };
        let child = WorkerProcess::start(&mut command, socket.try_clone()?)?;
        let pending = Arc::new(Mutex::new(Some(HashMap::new())));
        let reader_socket = socket.try_clone()?;
        let reader_pending = pending.clone();
        thread::Builder::new().spawn(move || deliver_answers(reader_socket, &reader_pending))?;
        Ok(Self {
            child,
            socket: Mutex::new(socket),
            pending,
            next_id: AtomicU64::new(0),
            call_timeout: nvml.deadline,
            measures_utilisation: nvml.measures_utilisation,
        })
    }

    fn ask<T: DeserializeOwned>(&self, query: Query) -> DriverResult<T> {
        self.ask_within(self.call_timeout, query)
    }

    fn ask_within<T: DeserializeOwned>(&self, timeout: Duration, query: Query) -> DriverResult<T> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel();
        if let Some(pending) = self.pending.lock().as_mut() {
            pending.insert(id, sender);
        } else {
            return Err(self.gone_error());
        }
        let sent = Message::new(id, &query).send(&mut *self.socket.lock());
        if let Err(error) = sent {
            tracing::debug!(%error, "Could not send a query to the NVML worker");
            return Err(self.gone_error());
        }
        match self.wait_for_answer(&receiver, timeout) {
            Ok(answer) => answer.decode()?,
            Err(RecvTimeoutError::Timeout) => Err(DriverError::Timeout {
                seconds: timeout.as_secs(),
            }),
            Err(RecvTimeoutError::Disconnected) => Err(self.gone_error()),
        }
    }

    /// A worker that was stopped by a signal looks like a driver that hangs, and would block its
    /// GPUs for the whole `timeout`. So the worker is resumed while the caller waits. Unlike
    /// killing it, this loses no Xid and interrupts no change.
    fn wait_for_answer(
        &self,
        receiver: &Receiver<Message>,
        timeout: Duration,
    ) -> Result<Message, RecvTimeoutError> {
        let deadline = Instant::now() + timeout;
        loop {
            let remaining = deadline.saturating_duration_since(Instant::now());
            match receiver.recv_timeout(remaining.min(RESUME_INTERVAL)) {
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => self.child.resume(),
                result => return result,
            }
        }
    }

    fn gone_error(&self) -> DriverError {
        self.child.exits_within(EXIT_STATUS_TIMEOUT);
        let cause = match self.child.exit_status() {
            Some(status) => status.to_string(),
            None => "it stopped answering".to_owned(),
        };
        DriverError::Gone { cause }
    }
}

/// Passes each answer to the caller that waits for it. When the worker hangs up, all callers fail.
fn deliver_answers(socket: UnixStream, pending: &PendingCalls) {
    for answer in Message::read_all(socket) {
        if let Some(callers) = pending.lock().as_mut()
            && let Some(caller) = callers.remove(&answer.id)
        {
            // This fails if the caller has timed out already.
            let _ = caller.send(answer);
        }
    }
    *pending.lock() = None;
}

impl Session for WorkerSession {
    fn system(&self) -> DriverResult<System> {
        self.ask(Query::System)
    }

    fn identify(&self, gpu: u32) -> DriverResult<Identity> {
        self.ask(Query::Identify { gpu })
    }

    fn mig(&self, gpu: u32) -> DriverResult<Option<Mig>> {
        self.ask(Query::Mig { gpu })
    }

    fn profiles(&self, gpu: u32) -> DriverResult<Vec<Profile>> {
        self.ask(Query::Profiles { gpu })
    }

    fn read(&self, gpu: u32, profiles: &[(u32, u8)]) -> DriverResult<Reading> {
        self.ask(Query::Read {
            gpu,
            profiles: profiles.to_vec(),
        })
    }

    fn events(&self, gpu: u32) -> DriverResult<Vec<Event>> {
        self.ask(Query::Events { gpu })
    }

    fn unread_events(&self) -> Vec<(u32, Event)> {
        self.ask_within(UNREAD_EVENTS_TIMEOUT, Query::UnreadEvents)
            .unwrap_or_else(|error| {
                tracing::debug!(%error, "Could not collect a session's last events");
                Vec::new()
            })
    }

    fn sample(
        &self,
        gpu: u32,
        profiles: &[(u32, u8)],
    ) -> DriverResult<(Vec<Event>, DriverResult<Reading>)> {
        self.ask(Query::Sample {
            gpu,
            profiles: profiles.to_vec(),
            with_utilisation: self.measures_utilisation,
        })
    }

    fn close(&self, timeout: Duration) -> bool {
        self.child.stop(timeout)
    }
}

impl ChangingSession for WorkerSession {
    fn change(&self, gpu: u32, call: &Call) -> DriverResult<()> {
        self.ask(Query::Change {
            gpu,
            call: call.clone(),
        })
    }
}

impl Drop for WorkerSession {
    fn drop(&mut self) {
        if !self.close(GRACE_PERIOD) {
            self.child.clone().reap_later();
        }
    }
}
