//! The parent's side of a session: it starts the child, puts a deadline on each call, and ends it.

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

use super::process::{GRACE, WorkerProcess};
use super::protocol::{Message, Query};
use super::{Nvml, worker};
use crate::node::driver::{
    Call, ChangingSession, DriverError, DriverResult, Event, Identity, Reading, Session, System,
};

/// They are collected just before a session is closed, which must not wait for a driver that hangs.
const UNREAD_EVENTS_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a child that has not answered yet is resumed, in case a signal has stopped it.
const RESUME_INTERVAL: Duration = Duration::from_millis(500);

/// The callers who wait for an answer. `None` once the child has stopped answering.
type Waiting = Arc<Mutex<Option<HashMap<u64, Sender<Message>>>>>;

pub struct ChildSession {
    child: Arc<WorkerProcess>,
    socket: Mutex<UnixStream>,
    waiting: Waiting,
    next_id: AtomicU64,
    deadline: Duration,
    measures_utilisation: bool,
}

impl ChildSession {
    /// With a lock, the child may make changing calls.
    pub fn start(nvml: &Nvml, lock: Option<&File>) -> DriverResult<Self> {
        let session = Self::spawn(nvml, lock).map_err(|error| DriverError::Gone {
            cause: format!("it could not be started: {error}"),
        })?;
        session.system()?;
        Ok(session)
    }

    fn spawn(nvml: &Nvml, lock: Option<&File>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&nvml.program);
        command
            .arg0("migdeck")
            .arg(worker::COMMAND)
            .arg(&nvml.library)
            .envs(nvml.environment.iter().cloned());
        // The talk goes over standard input in both directions, which leaves standard output free to carry the lock:
        // a flock lasts until every copy of its descriptor is closed, so it outlives a parent that is killed.
        command.stdin(OwnedFd::from(theirs)).process_group(0);
        match lock {
            Some(lock) => command.arg(worker::CHANGING).stdout(lock.try_clone()?),
            None => command.stdout(Stdio::null()),
        };
        let child = WorkerProcess::start(&mut command, socket.try_clone()?)?;
        let waiting: Waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let (answers, callers) = (Message::all_from(socket.try_clone()?), waiting.clone());
        thread::Builder::new().spawn(move || {
            for answer in answers {
                if let Some(caller) = callers
                    .lock()
                    .as_mut()
                    .and_then(|callers| callers.remove(&answer.id))
                {
                    let _ = caller.send(answer);
                }
            }
            *callers.lock() = None;
        })?;
        Ok(Self {
            child,
            socket: Mutex::new(socket),
            waiting,
            next_id: AtomicU64::new(0),
            deadline: nvml.deadline,
            measures_utilisation: nvml.measures_utilisation,
        })
    }

    fn ask<T: DeserializeOwned>(&self, query: Query) -> DriverResult<T> {
        self.ask_within(self.deadline, query)
    }

    fn ask_within<T: DeserializeOwned>(&self, deadline: Duration, query: Query) -> DriverResult<T> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel();
        self.waiting
            .lock()
            .as_mut()
            .map(|waiting| waiting.insert(id, sender));
        Message::new(id, &query)
            .send(&mut *self.socket.lock())
            .map_err(|_| self.gone())?;
        match self.wait_for_answer(&receiver, deadline) {
            Ok(answer) => answer.decode()?,
            Err(RecvTimeoutError::Timeout) => Err(DriverError::Timeout {
                seconds: deadline.as_secs(),
            }),
            Err(RecvTimeoutError::Disconnected) => Err(self.gone()),
        }
    }

    /// A child that was stopped by a signal looks like a driver that hangs, and would block its
    /// GPUs for the whole `timeout`. So the child is resumed while the caller waits. Unlike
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

    fn gone(&self) -> DriverError {
        self.child.exits_within(GRACE / 10);
        let status = self.child.exit_status();
        DriverError::Gone {
            cause: status.map_or_else(
                || "it stopped answering".to_owned(),
                |status| status.to_string(),
            ),
        }
    }
}

impl Session for ChildSession {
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
            .unwrap_or_default()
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

impl ChangingSession for ChildSession {
    fn change(&self, gpu: u32, call: &Call) -> DriverResult<()> {
        self.ask(Query::Change {
            gpu,
            call: call.clone(),
        })
    }
}

impl Drop for ChildSession {
    fn drop(&mut self) {
        if !self.close(GRACE) {
            self.child.clone().reap_later();
        }
    }
}
