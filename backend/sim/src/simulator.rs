//! The machine in its directory, shared between threads and processes, and a client's session with its driver.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::code::{self, Code};
use crate::{Call, Done, Effect, Error, Machine, host};

const POLL: Duration = Duration::from_millis(10);

/// A changing call, as the log has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedCall {
    pub gpu: usize,
    #[serde(flatten)]
    pub call: Call,
    /// The instance concerned, as `profile@start`.
    pub place: Option<String>,
    /// Whether a listed process ran in that instance when the call came.
    pub busy: bool,
    pub result: Code,
}

type Parsed = (File, Arc<Machine>);

#[derive(Clone, Debug)]
pub struct Simulator {
    directory: PathBuf,
    /// The state file as last read, and its machine. Every write replaces the file, so one that is still linked is current.
    parsed: Arc<Mutex<Option<Parsed>>>,
}

impl Simulator {
    /// Puts a machine in a directory, in place of any that was there.
    pub fn create(directory: &Path, machine: &Machine) -> Result<Self, Error> {
        let simulator = Self {
            directory: directory.to_owned(),
            parsed: Arc::default(),
        };
        let _ = fs::remove_dir_all(simulator.host_root().join("proc"));
        let written = simulator
            .store(None, machine)
            .and_then(|()| fs::write(directory.join("calls.jsonl"), ""));
        written.map_err(|cause| simulator.error(cause))?;
        Ok(simulator)
    }

    pub fn open(directory: &Path) -> Result<Self, Error> {
        let simulator = Self {
            directory: directory.to_owned(),
            parsed: Arc::default(),
        };
        simulator.machine()?;
        Ok(simulator)
    }

    /// What to give migdeck as `--host-root`.
    pub fn host_root(&self) -> PathBuf {
        self.directory.join("root")
    }

    pub fn machine(&self) -> Result<Arc<Machine>, Error> {
        let mut parsed = self.parsed.lock();
        if let Some((_, machine)) = parsed
            .as_ref()
            .filter(|(file, _)| file.metadata().is_ok_and(|file| file.nlink() > 0))
        {
            return Ok(machine.clone());
        }
        let read = |file: File| Ok((serde_json::from_str(&io::read_to_string(&file)?)?, file));
        let (machine, file) = File::open(self.directory.join("machine.json"))
            .and_then(read)
            .map_err(|cause| self.error(cause))?;
        Ok(parsed.insert((file, machine)).1.clone())
    }

    /// Changes the machine from outside the driver: as a job, a fault or an operator would.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> Result<T, Error> {
        let lock = self
            .file("machine.lock")
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|cause| self.error(cause))?;
        let before = self.machine()?;
        let mut machine = Machine::clone(&before);
        let answer = change(&mut machine);
        let stored = if machine == *before {
            Ok(())
        } else {
            self.store(Some(&before), &machine)
        };
        // A child that another thread is just starting shares the descriptor, so closing it would not be enough.
        stored
            .and(lock.unlock())
            .map_err(|cause| self.error(cause))?;
        Ok(answer)
    }

    /// Every changing call that a client has made, oldest first.
    pub fn calls(&self) -> Result<Vec<LoggedCall>, Error> {
        let text = fs::read_to_string(self.directory.join("calls.jsonl"))
            .map_err(|cause| self.error(cause))?;
        Ok(text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    /// Opens the driver, as `nvmlInit` does.
    pub fn attach(&self) -> Result<Client, Code> {
        let machine = self.machine().or(Err(code::DRIVER_NOT_LOADED))?;
        machine.driver_answers()?;
        let attachment = self
            .file("clients.lock")
            .and_then(|file| file.lock_shared().map(|()| file))
            .or(Err(code::UNKNOWN))?;
        Ok(Client {
            simulator: self.clone(),
            attachment,
            first_seen: Mutex::new(machine),
        })
    }

    /// Whether any client has the driver open, which would block a reset.
    pub fn has_clients(&self) -> bool {
        self.file("clients.lock")
            .is_ok_and(|file| file.try_lock().is_err() || file.unlock().is_err())
    }

    fn store(&self, before: Option<&Machine>, machine: &Machine) -> io::Result<()> {
        host::sync(&self.host_root(), before, machine)?;
        host::write(
            &self.directory.join("machine.json"),
            &serde_json::to_string(machine)?,
        )
    }

    fn file(&self, name: &str) -> io::Result<File> {
        File::options()
            .create(true)
            .append(true)
            .open(self.directory.join(name))
    }

    fn error(&self, cause: io::Error) -> Error {
        Error::File {
            path: self.directory.clone(),
            cause,
        }
    }
}

/// An open session. It counts as an attached client until it is dropped or its process ends.
#[derive(Debug)]
pub struct Client {
    simulator: Simulator,
    attachment: File,
    first_seen: Mutex<Arc<Machine>>,
}

impl Client {
    /// The machine as this session sees it.
    pub fn machine(&self) -> Result<Arc<Machine>, Code> {
        let mut machine = self.simulator.machine().or(Err(code::DRIVER_NOT_LOADED))?;
        let first_seen = self.first_seen.lock();
        if machine.driver_loads != first_seen.driver_loads {
            return Err(code::UNINITIALIZED);
        }
        if machine.quirks.stale_sessions {
            for (gpu, first) in Arc::make_mut(&mut machine)
                .gpus
                .iter_mut()
                .zip(&first_seen.gpus)
            {
                gpu.instances.clone_from(&first.instances);
            }
        }
        machine.driver_answers().map(|()| machine)
    }

    /// The machine, once a GPU that hangs has stopped doing so.
    pub fn machine_for(&self, gpu: usize) -> Result<Arc<Machine>, Code> {
        loop {
            let machine = self.machine()?;
            if !machine.gpu(gpu)?.hanging {
                return Ok(machine);
            }
            sleep(POLL * 5);
        }
    }

    /// Makes a changing call, with its delay and any fault that is due, and logs it.
    pub fn call(&self, gpu: usize, call: Call) -> Result<Done, Code> {
        let machine = self.simulator.machine().or(Err(code::DRIVER_NOT_LOADED))?;
        sleep(Duration::from_millis(machine.delay_ms));
        let effect = if machine.faults.is_empty() {
            None
        } else {
            self.edit(|machine| machine.strike(gpu, call))?
        };
        if effect == Some(Effect::Stall { after_work: false }) {
            self.stall()?;
        }
        let others_attached = matches!(call, Call::SetMode { .. }) && self.others_attached();
        let result = self.edit(|machine| {
            let mut logged = describe(machine, gpu, call);
            if effect == Some(Effect::ProcessesArrive) {
                machine.fill_with_processes(gpu);
            }
            let result = match effect {
                Some(Effect::Fail(code)) => Err(code),
                Some(Effect::Ignore) => Ok(0),
                _ => machine.call(gpu, call, others_attached),
            };
            logged.result = result.err().unwrap_or(code::SUCCESS);
            let line = serde_json::to_string(&logged).unwrap_or_default() + "\n";
            let _ = self
                .simulator
                .file("calls.jsonl")
                .and_then(|mut log| log.write_all(line.as_bytes()));
            *self.first_seen.lock() = Arc::new(machine.clone());
            result
        })?;
        if effect == Some(Effect::Stall { after_work: true }) {
            self.stall()?;
        }
        result
    }

    /// Stops counting as attached, even while another thread is still inside a call.
    pub fn detach(&self) {
        let _ = self.attachment.unlock();
    }

    /// Changes the machine as a side effect of a call.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> Result<T, Code> {
        self.simulator.edit(change).or(Err(code::UNKNOWN))
    }

    fn stall(&self) -> Result<(), Code> {
        self.edit(|machine| machine.stalled = true)?;
        while self.machine()?.stalled {
            sleep(POLL);
        }
        Ok(())
    }

    fn others_attached(&self) -> bool {
        let others = self.attachment.unlock().is_ok() && self.simulator.has_clients();
        let _ = self.attachment.lock_shared();
        others
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.detach();
    }
}

fn describe(machine: &Machine, index: usize, call: Call) -> LoggedCall {
    let mut logged = LoggedCall {
        gpu: index,
        call,
        place: None,
        busy: false,
        result: code::SUCCESS,
    };
    let Some(gpu) = machine.gpus.get(index) else {
        return logged;
    };
    if let Call::CreateInstance {
        profile_id,
        start: Some(start),
    } = call
    {
        logged.place = gpu
            .board()
            .profile(profile_id)
            .map(|profile| format!("{}@{start}", profile.name));
    } else if let Some(instance) = call.instance().and_then(|id| gpu.instance(id).ok()) {
        logged.place = Some(format!(
            "{}@{}",
            gpu.profile_of(instance).name,
            instance.start
        ));
        logged.busy = gpu.jobs_in(instance.id).any(|job| job.is_listed());
    }
    logged
}
