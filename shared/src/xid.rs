//! The errors that the driver reports as Xid events.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Place;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Xid {
    pub code: u64,
    pub at_ms: u64,
    /// The instance that it struck, if the driver named one.
    pub place: Option<Place>,
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.code {
            13 => "graphics engine exception",
            31 => "memory page fault",
            43 => "a program's fault stopped its work",
            48 => "double-bit ECC error",
            63 | 64 => "memory row remapping",
            74 => "NVLink error",
            79 => "fallen off the bus",
            94 => "contained memory error",
            95 => "uncontained memory error",
            119 | 120 => "GSP firmware error",
            _ => "see NVIDIA's Xid catalogue",
        };
        write!(f, "Xid {} ({meaning})", self.code)
    }
}
