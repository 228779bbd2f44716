//! The driver's errors, and the message and remedy that users see for each.

use migdeck_shared::{Code, Problem};
use serde::{Deserialize, Serialize};

use super::MIN_DRIVER_VERSION;

/// The NVML return codes that migdeck tells apart.
pub mod code {
    pub const UNINITIALIZED: u32 = 1;
    pub const INVALID_ARGUMENT: u32 = 2;
    pub const NOT_SUPPORTED: u32 = 3;
    pub const NO_PERMISSION: u32 = 4;
    pub const NOT_FOUND: u32 = 6;
    pub const INSUFFICIENT_SIZE: u32 = 7;
    pub const DRIVER_NOT_LOADED: u32 = 9;
    pub const TIMEOUT: u32 = 10;
    pub const FUNCTION_NOT_FOUND: u32 = 13;
    pub const GPU_IS_LOST: u32 = 15;
    pub const RESET_REQUIRED: u32 = 16;
    pub const OPERATING_SYSTEM: u32 = 17;
    pub const VERSION_MISMATCH: u32 = 18;
    pub const IN_USE: u32 = 19;
    pub const INSUFFICIENT_RESOURCES: u32 = 23;
}

/// Causes are kept as text, because these errors are sent from the worker process to its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DriverError {
    #[error("NVIDIA's library could not be loaded ({cause})")]
    NoLibrary { cause: String },
    #[error(
        "driver {version} is too old: migdeck needs {}.{} or later",
        MIN_DRIVER_VERSION[0],
        MIN_DRIVER_VERSION[1]
    )]
    TooOld { version: String },
    #[error("{action} failed with NVML error {code}")]
    Nvml { action: String, code: u32 },
    /// The driver accepted the mode, but only as the pending one.
    #[error("the mode is set but not active (NVML status {status})")]
    ModeNotActive { status: u32 },
    #[error("the driver did not answer within {seconds} s")]
    Timeout { seconds: u64 },
    #[error("the process that talks to the driver ended ({cause})")]
    Gone { cause: String },
    #[error("migdeck is read-only")]
    ReadOnly,
    #[error("GPU {index} is read-only")]
    NotManaged { index: u32 },
}

impl DriverError {
    /// `action` is a phrase such as "listing profiles".
    pub fn nvml(action: &str, code: u32) -> Self {
        Self::Nvml {
            action: action.to_owned(),
            code,
        }
    }

    /// Whether this is the NVML error with this [`code`].
    pub fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Nvml { code, .. } if *code == wanted)
    }

    /// Whether the session can no longer be used. If so, a changing call may or may not have taken
    /// effect.
    pub fn ends_session(&self) -> bool {
        matches!(self, Self::Timeout { .. } | Self::Gone { .. }) || self.is(code::UNINITIALIZED)
    }

    pub fn no_privilege_for_mode() -> Problem {
        Problem::new(
            Code::NoPrivilege,
            "Changing MIG mode needs CAP_SYS_ADMIN, which migdeck lacks. The mig/config \
             capability covers instances only.",
            "Run migdeck as root, or in a privileged container.",
        )
    }

    /// `action` is a phrase such as "changing MIG".
    pub fn no_privilege(action: &str) -> Problem {
        Problem::new(
            Code::NoPrivilege,
            format!("migdeck lacks the privilege for {action}."),
            "Run it as root, or give it read access to the mig/config and mig/monitor capabilities \
             in /dev/nvidia-caps. A container needs to be privileged, with \
             NVIDIA_MIG_CONFIG_DEVICES=all and NVIDIA_MIG_MONITOR_DEVICES=all.",
        )
    }
}

const KERNEL_LOG_REMEDY: &str =
    "Look for NVRM and Xid lines in the kernel log (dmesg), and try again.";

impl From<DriverError> for Problem {
    fn from(error: DriverError) -> Self {
        let message = format!("{}.", migdeck_shared::text::capitalised(&error.to_string()));
        let problem = match &error {
            DriverError::Nvml { action, code } => known_nvml_problem(action, *code)
                .unwrap_or_else(|| Self::new(Code::Driver, message, KERNEL_LOG_REMEDY)),
            DriverError::NoLibrary { .. } => Self::new(
                Code::NoLibrary,
                message,
                "Install the NVIDIA driver, or name its libnvidia-ml.so.1 with --nvml-lib. \
                 To try migdeck without a GPU, run `migdeck demo`.",
            ),
            DriverError::TooOld { .. } => Self::new(
                Code::DriverTooOld,
                message,
                "Upgrade the NVIDIA driver. With an earlier one, migdeck can't tell which \
                 instances are busy.",
            ),
            DriverError::ModeNotActive { .. } => {
                Self::new(Code::NeedsReset, message, "Reset the GPU, or reboot.")
            }
            DriverError::Timeout { .. } => Self::new(Code::Timeout, message, KERNEL_LOG_REMEDY),
            DriverError::Gone { .. } => Self::new(Code::Driver, message, KERNEL_LOG_REMEDY),
            DriverError::NotManaged { index } => migdeck_shared::cordon::not_managed(*index),
            DriverError::ReadOnly => Self::new(
                Code::ReadOnly,
                "migdeck is read-only.",
                "To apply changes, restart it without --read-only, and name the GPUs in --manage.",
            ),
        };
        problem.caused_by(error)
    }
}

/// The problem for an NVML return code that has advice of its own.
fn known_nvml_problem(action: &str, nvml_code: u32) -> Option<Problem> {
    let problem = match nvml_code {
        code::NO_PERMISSION => DriverError::no_privilege(action),
        code::DRIVER_NOT_LOADED => Problem::new(
            Code::DriverNotLoaded,
            "The NVIDIA kernel driver is not loaded.",
            "Load it with `modprobe nvidia`, and check that `nvidia-smi` works.",
        ),
        code::VERSION_MISMATCH => Problem::new(
            Code::VersionMismatch,
            "NVIDIA's library and the loaded kernel driver have different versions.",
            "This follows a driver upgrade: reload the kernel modules, or reboot.",
        ),
        code::GPU_IS_LOST => Problem::new(
            Code::GpuLost,
            "The GPU has fallen off the bus.",
            "Look for Xid 79 in the kernel log (dmesg). The GPU needs a reset or a reboot.",
        ),
        code::RESET_REQUIRED => Problem::new(
            Code::Driver,
            "The GPU needs a reset before it can be used.",
            "Reset it once it is idle, or reboot.",
        ),
        code::OPERATING_SYSTEM => Problem::new(
            Code::Blocked,
            "The operating system blocks migdeck's access to the GPU.",
            "Allow /dev/nvidia* in migdeck's cgroup: DeviceAllow= in a systemd unit, or the \
             container's device list.",
        ),
        code::IN_USE => Problem::new(
            Code::InUse,
            format!("The driver refused {action}: it is in use, although no process was listed."),
            "A monitor such as DCGM can hold it. Stop that and try again.",
        ),
        code::INSUFFICIENT_RESOURCES => Problem::new(
            Code::DoesNotFit,
            format!("The driver refused {action}: the GPU has no room for it."),
            "Another tool may have changed the GPU. Look at its layout and plan again.",
        ),
        code::FUNCTION_NOT_FOUND => Problem::new(
            Code::Driver,
            format!("This driver is too old for {action}."),
            "Upgrade the NVIDIA driver.",
        ),
        _ => return None,
    };
    Some(problem)
}
