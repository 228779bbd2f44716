//! What alters how migdeck treats a GPU, without a changing call.

use serde::{Deserialize, Serialize};

use super::GpuSelector;
use crate::{Code, Revision};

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
    /// Makes the GPU's present mode and layout the ones to restore.
    Adopt {
        gpu: GpuSelector,
        /// Refuses unless the GPU is still at this revision.
        #[serde(default)]
        revision: Option<Revision>,
    },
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
    /// Lets go of the driver.
    Pause {},
    Resume {},
    /// Puts on record that the caller gave a change up before applying it, because a hook failed or
    /// a file didn't fit.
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

    /// The subject of "… was refused".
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
