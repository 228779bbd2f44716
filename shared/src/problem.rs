//! The one form that every error takes: a stable code, the cause and the way out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ComputeInstance, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Code {
    // The request
    BadRequest,
    NotFound,
    Unauthenticated,
    Forbidden,
    TooLarge,
    TooMany,
    Conflict,
    // The goal
    UnknownProfile,
    IllegalLayout,
    DoesNotFit,
    Held,
    MigOff,
    NotApplied,
    NoRoom,
    OverQuota,
    NoMig,
    // Applying
    Stale,
    PlanExpired,
    Locked,
    ReadOnly,
    InUse,
    ReadBackDiffers,
    Interrupted,
    NeedsReset,
    NeedsReboot,
    NotDrained,
    Cordoned,
    // The machine
    NoLibrary,
    DriverNotLoaded,
    VersionMismatch,
    DriverTooOld,
    NoGpu,
    NoPrivilege,
    NoHostPids,
    Blocked,
    GpuLost,
    Timeout,
    Driver,
    OtherManager,
    Hook,
    NoMps,
    NoCuda,
    // migdeck itself
    Paused,
    Store,
    Unreachable,
    Provider,
    Internal,
}

/// A held instance, or a held compute instance in it, that stands in a goal's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Blocker {
    #[serde(flatten)]
    pub place: Place,
    pub compute: Option<ComputeInstance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub remedy: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            remedy: remedy.into(),
            blockers: Vec::new(),
        }
    }

    pub fn bad_request(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, message, remedy)
    }

    /// A fault of migdeck's own.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(
            Code::Internal,
            format!("migdeck failed: {cause}."),
            "Try again. If it persists, report it with the daemon's log.",
        )
    }

    /// Puts what the problem concerns before its message.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.message, self.remedy)
    }
}

impl std::error::Error for Problem {}
