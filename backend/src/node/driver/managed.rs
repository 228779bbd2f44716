//! The driver of `--manage`: its changing sessions refuse every call on a GPU that is not named.

use std::fs::File;
use std::time::Duration;

use migdeck_shared::api::GpuSelector;
use migdeck_shared::{Code, Gpu, Mig, Problem, Profile, text};
use serde::Deserialize;

use super::{
    Call, ChangingSession, Driver, DriverError, DriverResult, Event, Identity, Reading, Session,
    System,
};

/// The GPUs that migdeck may change. In a file it may also be a number or an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Manage {
    #[default]
    All,
    Only(Vec<GpuSelector>),
}

const FORMS: &str = "write all, none, or GPU indices or UUIDs such as 0,2";

impl Manage {
    pub fn includes(&self, index: u32, uuid: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(gpus) => gpus.iter().any(|gpu| gpu.selects(index, uuid)),
        }
    }

    /// A warning of the entries that name none of `gpus`, which are most likely mistyped.
    pub fn unmatched(&self, gpus: &[Gpu]) -> Option<Problem> {
        let Self::Only(named) = self else { return None };
        let is_unmatched = |entry: &&GpuSelector| {
            gpus.iter()
                .all(|gpu| !entry.selects(gpu.id.index, &gpu.id.uuid))
        };
        let unmatched = text::list(named.iter().filter(is_unmatched), "or");
        if unmatched.is_empty() || gpus.is_empty() {
            return None;
        }
        let message =
            format!("--manage names a GPU that is not here: there is no GPU {unmatched}.");
        Some(Problem::new(
            Code::NotFound,
            message,
            "`nvidia-smi -L` has each GPU's index and its whole UUID.",
        ))
    }

    pub fn is_none(&self) -> bool {
        *self == Self::Only(Vec::new())
    }
}

impl std::fmt::Display for Manage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Only(gpus) if gpus.is_empty() => f.write_str("none"),
            Self::Only(gpus) => f.write_str(
                &gpus
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(","),
            ),
        }
    }
}

impl std::str::FromStr for Manage {
    type Err = &'static str;

    /// Nothing is an error, since it is most likely a variable that a script forgot to set.
    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let words: Vec<&str> = written
            .split([',', ' '])
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .collect();
        let gpu = |word: &&str| match word.parse() {
            Ok(index) => Ok(GpuSelector::Index(index)),
            Err(_) if word.starts_with("GPU-") => Ok(GpuSelector::Uuid((*word).to_owned())),
            Err(_) => Err(FORMS),
        };
        match words[..] {
            [] => Err(FORMS),
            [word] if word.eq_ignore_ascii_case("all") => Ok(Self::All),
            [word] if word.eq_ignore_ascii_case("none") => Ok(Self::Only(Vec::new())),
            _ => words
                .iter()
                .map(gpu)
                .collect::<Result<_, _>>()
                .map(Self::Only),
        }
    }
}

impl TryFrom<toml::Value> for Manage {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let word = |value: &toml::Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        match value.as_array() {
            Some(items) if items.is_empty() => Ok(Self::Only(Vec::new())),
            Some(items) => items.iter().map(word).collect::<Vec<_>>().join(",").parse(),
            None => word(&value).parse(),
        }
    }
}

pub struct Managed {
    pub driver: Box<dyn Driver>,
    pub manage: Manage,
}

impl Driver for Managed {
    fn open(&self) -> DriverResult<Box<dyn Session>> {
        self.driver.open()
    }

    fn open_changing(&self, lock: &File) -> DriverResult<Box<dyn ChangingSession>> {
        Ok(Box::new(ManagedSession {
            session: self.driver.open_changing(lock)?,
            manage: self.manage.clone(),
        }))
    }

    fn may_change(&self, index: u32, uuid: &str) -> bool {
        self.manage.includes(index, uuid)
    }
}

struct ManagedSession {
    session: Box<dyn ChangingSession>,
    manage: Manage,
}

impl ChangingSession for ManagedSession {
    fn change(&self, gpu: u32, call: &Call) -> DriverResult<()> {
        if !self.manage.includes(gpu, &self.session.identify(gpu)?.uuid) {
            return Err(DriverError::NotManaged { index: gpu });
        }
        self.session.change(gpu, call)
    }
}

impl Session for ManagedSession {
    fn system(&self) -> DriverResult<System> {
        self.session.system()
    }

    fn identify(&self, gpu: u32) -> DriverResult<Identity> {
        self.session.identify(gpu)
    }

    fn mig(&self, gpu: u32) -> DriverResult<Option<Mig>> {
        self.session.mig(gpu)
    }

    fn profiles(&self, gpu: u32) -> DriverResult<Vec<Profile>> {
        self.session.profiles(gpu)
    }

    fn read(&self, gpu: u32, profiles: &[(u32, u8)]) -> DriverResult<Reading> {
        self.session.read(gpu, profiles)
    }

    fn events(&self, gpu: u32) -> DriverResult<Vec<Event>> {
        self.session.events(gpu)
    }

    fn unread_events(&self) -> Vec<(u32, Event)> {
        self.session.unread_events()
    }

    fn close(&self, timeout: Duration) -> bool {
        self.session.close(timeout)
    }
}
