//! The GPUs' driver behind one trait: NVML in child processes, the simulator, and forms that limit what may change.

mod built_in;
mod card;
pub mod cuda;
mod error;
mod managed;
pub mod nvml;
mod read_only;
mod reading;
mod simulated;

use std::fs::File;
use std::time::Duration;

use migdeck_shared::{Mig, Mode, Profile};
use serde::{Deserialize, Serialize};

pub use built_in::recorded;
pub use card::Card;
pub use error::{DriverError, code};
pub use managed::{Manage, Managed};
pub use read_only::ReadOnly;
pub use reading::{
    ComputeKind, ComputeReading, Event, Identity, InstanceReading, MIN_DRIVER_VERSION,
    ProcessReading, Reading, System, VmReading,
};
pub use simulated::Simulated;

pub type DriverResult<T> = Result<T, DriverError>;

pub trait Driver: Send + Sync {
    /// A fresh session that can only read.
    fn open(&self) -> DriverResult<Box<dyn Session>>;

    /// A fresh session for the executor. The GPU's `lock` stays held for as long as a call of this session can run.
    fn open_changing(&self, lock: &File) -> DriverResult<Box<dyn ChangingSession>>;

    fn is_read_only(&self) -> bool {
        false
    }

    /// Whether a changing session would take calls on this GPU.
    fn may_change(&self, _index: u32, _uuid: &str) -> bool {
        !self.is_read_only()
    }
}

/// GPUs are addressed by index, which holds for one session. Each call concerns one GPU, so one that is lost or
/// hanging fails alone.
pub trait Session: Send + Sync {
    fn system(&self) -> DriverResult<System>;

    fn identify(&self, gpu: u32) -> DriverResult<Identity>;

    /// `None` for a GPU without MIG.
    fn mig(&self, gpu: u32) -> DriverResult<Option<Mig>>;

    /// Empty for a GPU without MIG, and with a driver that won't list them while MIG is off.
    fn profiles(&self, gpu: u32) -> DriverResult<Vec<Profile>>;

    /// `profiles` has the id and the maximum count of each of the GPU's profiles.
    fn read(&self, gpu: u32, profiles: &[(u32, u8)]) -> DriverResult<Reading>;

    /// What happened since the last such call in this session. The first call starts the listening.
    fn events(&self, gpu: u32) -> DriverResult<Vec<Event>>;

    /// What no call has handed on yet, of every GPU that is listened to, by index. It waits for no GPU.
    fn unread_events(&self) -> Vec<(u32, Event)>;

    /// `events` and `read` in one, for watching. The pending mode may be as it was two seconds ago. Only this call
    /// takes utilisation samples.
    fn sample(
        &self,
        gpu: u32,
        profiles: &[(u32, u8)],
    ) -> DriverResult<(Vec<Event>, DriverResult<Reading>)> {
        Ok((self.events(gpu)?, self.read(gpu, profiles)))
    }

    /// Lets go of the driver, failing any call that is under way. Says whether that was done within `timeout`.
    fn close(&self, timeout: Duration) -> bool;
}

pub trait ChangingSession: Session {
    fn change(&self, gpu: u32, call: &Call) -> DriverResult<()>;
}

/// An existing instance. Ids are reused, so the driver checks that this one still has the profile and the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceRef {
    pub id: u32,
    pub profile_id: u32,
    pub start: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Fails with [`DriverError::ModeNotActive`] if the mode is only armed.
    SetMode(Mode),
    CreateInstance {
        profile_id: u32,
        start: u8,
        size: u8,
    },
    DestroyInstance(InstanceRef),
    CreateCompute {
        instance: InstanceRef,
        profile_id: u32,
        start: u8,
        size: u8,
    },
    /// Creates the one compute instance that fills an instance, without naming a placement.
    CreateFullCompute {
        instance: InstanceRef,
        profile_id: u32,
    },
    DestroyCompute {
        instance: InstanceRef,
        id: u32,
    },
}

impl Call {
    /// Completes "the driver refused …".
    fn action(&self) -> &'static str {
        match self {
            Self::SetMode(_) => "setting MIG mode",
            Self::CreateInstance { .. } => "creating the instance",
            Self::DestroyInstance(_) => "destroying the instance",
            Self::CreateCompute { .. } | Self::CreateFullCompute { .. } => {
                "creating the compute instance"
            }
            Self::DestroyCompute { .. } => "destroying the compute instance",
        }
    }

    fn instance(&self) -> Option<InstanceRef> {
        match self {
            Self::SetMode(_) | Self::CreateInstance { .. } => None,
            Self::DestroyInstance(instance)
            | Self::CreateCompute { instance, .. }
            | Self::CreateFullCompute { instance, .. }
            | Self::DestroyCompute { instance, .. } => Some(*instance),
        }
    }
}
