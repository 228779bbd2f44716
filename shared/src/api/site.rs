//! The site file: a node's quotas, limits, presets, schedules, on-demand GPUs and sharing, as TOML.

use serde::{Deserialize, Serialize};

use crate::GpuId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SiteExport {
    pub text: String,
}

/// Applies all of a site file, or none of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SiteRequest {
    /// The file's name, for use in messages.
    pub file: String,
    pub text: String,
    /// Only checks the file and lists the changes.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SiteChanged {
    /// One line for each setting that is added, changed or removed.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    /// The GPUs of new and changed schedules. The daemon goes on to change their layouts.
    pub scheduled_gpus: Vec<GpuId>,
}
