//! Saving, importing and removing presets.

use serde::{Deserialize, Serialize};

use crate::preset::PresetEntry;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum PresetChange {
    Save {
        name: String,
        entries: Vec<PresetEntry>,
        /// Lets it take the place of a saved preset with the same name.
        #[serde(default)]
        replace: bool,
    },
    /// Saves every config of a mig-parted file, or none.
    Import {
        /// What messages call the file.
        file: String,
        text: String,
        #[serde(default)]
        replace: bool,
    },
    Remove {
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PresetChanged {
    pub summary: String,
    pub warnings: Vec<String>,
}
