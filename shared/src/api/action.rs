//! Actions, which change how migdeck treats a GPU but don't change the GPU itself.

use serde::{Deserialize, Serialize};

use super::GpuSelector;
use crate::{Code, Revision};

/// A change to how migdeck treats a GPU or the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Reserves the instance at `start` until it is unpinned.
    Pin {
        gpu: GpuSelector,
        start: u8,
        note: String,
    },
    Unpin {
        gpu: GpuSelector,
        start: u8,
    },
    /// Makes the GPU's current mode and layout the ones that are restored after a reboot.
    Adopt {
        gpu: GpuSelector,
        /// Refuses unless the GPU is still at this revision.
        #[serde(default)]
        revision: Option<Revision>,
    },
    /// Sets whether the GPU's mode and layout are restored after a reboot.
    SetRestore {
        gpu: GpuSelector,
        on: bool,
    },
    /// Keeps new leases and automatic changes off the GPU until it is uncordoned.
    Cordon {
        gpu: GpuSelector,
        reason: String,
    },
    Uncordon {
        gpu: GpuSelector,
    },
    /// Closes the driver, so that a GPU can be reset or the driver upgraded.
    Pause {},
    Resume {},
    /// Records that the caller abandoned a change before applying it, because a hook failed or a
    /// file did not fit.
    GiveUp {
        code: Code,
        cause: String,
        #[serde(default)]
        reason: Option<String>,
    },
}

impl Action {
    pub fn gpu(&self) -> Option<&GpuSelector> {
        match self {
            Self::Pin { gpu, .. }
            | Self::Unpin { gpu, .. }
            | Self::Adopt { gpu, .. }
            | Self::Cordon { gpu, .. }
            | Self::Uncordon { gpu }
            | Self::SetRestore { gpu, .. } => Some(gpu),
            Self::Pause {} | Self::Resume {} | Self::GiveUp { .. } => None,
        }
    }

    /// A noun phrase for the action, to be followed by "was refused".
    pub fn label(&self) -> &'static str {
        match self {
            Self::Pin { .. } => "A pin",
            Self::Unpin { .. } => "Removing a pin",
            Self::Adopt { .. } => "Adopting the layout",
            Self::SetRestore { .. } => "A change to restoring",
            Self::Cordon { .. } => "A cordon",
            Self::Uncordon { .. } => "Lifting a cordon",
            Self::Pause {} => "Pausing",
            Self::Resume {} => "Resuming",
            Self::GiveUp { .. } => "A change",
        }
    }
}
