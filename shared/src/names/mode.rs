//! MIG modes.

use super::MAX_QUOTED_CHARS;
use crate::{Mode, Problem};

/// Accepts migdeck's `on`, nvidia-smi's `1` and `Enabled`, mig-parted's `true`, and their opposites.
pub fn parse_mode(written: &str) -> Result<Mode, Problem> {
    match written.trim().to_ascii_lowercase().as_str() {
        "on" | "1" | "enabled" | "enable" | "true" | "yes" => Ok(Mode::On),
        "off" | "0" | "disabled" | "disable" | "false" | "no" => Ok(Mode::Off),
        _ => Err(Problem::bad_request(
            format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a MIG mode."),
            "Write on or off.",
        )),
    }
}
