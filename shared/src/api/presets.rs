//! Saving, importing and removing presets.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::limits::check_length;
use crate::preset::{self, PresetEntry};

/// A change to the saved presets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum PresetChange {
    Save {
        name: String,
        /// At most 64 (`MAX_PRESET_ENTRIES`).
        entries: Vec<PresetEntry>,
        /// Whether it may replace a saved preset with the same name.
        #[serde(default)]
        replace: bool,
    },
    /// Saves every config of a mig-parted file. If one of them is refused, none is saved.
    Import {
        /// The file's name, for use in messages.
        file: String,
        text: String,
        #[serde(default)]
        replace: bool,
    },
    Remove {
        name: String,
    },
    /// Removes several saved presets. If one of them does not exist, none is removed.
    RemoveMany {
        /// At most 500 (`MAX_PRESETS`).
        names: Vec<String>,
    },
}

impl PresetChange {
    /// Refuses a preset with an over-long list. An imported file is checked after it is parsed.
    pub fn check_limits(&self) -> Result<(), Problem> {
        match self {
            Self::Save { entries, .. } => preset::check_limits(entries),
            Self::RemoveMany { names } => check_length("presets", names.len(), preset::MAX_PRESETS),
            Self::Import { .. } | Self::Remove { .. } => Ok(()),
        }
    }
}

/// The result of a `PresetChange`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PresetChanged {
    pub summary: String,
    pub warnings: Vec<String>,
}
