//! Xid errors, which the driver reports as events, and the recovery for each according to NVIDIA's
//! Xid catalogue.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Board, Place, text};

/// An error that the driver reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Xid {
    pub code: u64,
    pub at_ms: u64,
    /// The affected instance, if the driver named one.
    pub place: Option<Place>,
}

/// What has to be done after an error, from the least drastic to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    Nothing,
    RestartProgram,
    /// It depends on details that only the kernel log has.
    Investigate,
    RestartVm,
    Reset,
    Reboot,
}

impl Recovery {
    /// Whether the GPU must take no new work until this has been done.
    pub fn cordons(self) -> bool {
        self >= Self::Reset
    }

    /// What to do for the GPU with this index, in whole sentences.
    pub fn advice(self, index: u32) -> String {
        match self {
            Self::Nothing => "The GPU needs no action.".into(),
            Self::RestartProgram => "Restart the affected program. The GPU needs no action.".into(),
            Self::Investigate => "Read its details in the kernel log (dmesg), \
                 and look them up in NVIDIA's Xid catalogue."
                .into(),
            Self::RestartVm => "Restart the VM.".into(),
            Self::Reset => format!(
                "Reset the GPU once it is idle: `migdeck pause`, `nvidia-smi -i {index} -r`, \
                 `migdeck resume`. If that fails, reboot."
            ),
            Self::Reboot => "Reboot the machine.".into(),
        }
    }
}

impl Xid {
    pub fn meaning(&self) -> &'static str {
        self.catalogue_entry().0
    }

    pub fn recovery(&self) -> Recovery {
        self.catalogue_entry().1
    }

    /// "Xid 94 (contained memory error) in 1g.10gb at slice 2".
    pub fn describe(&self, board: Option<&Board>) -> String {
        match &self.place {
            Some(place) => format!("{self} in {}", text::place(board, place)),
            None => self.to_string(),
        }
    }

    fn catalogue_entry(&self) -> (&'static str, Recovery) {
        use Recovery::*;
        match self.code {
            13 => ("graphics engine exception", RestartProgram),
            31 => ("memory page fault", RestartProgram),
            43 => ("a program's fault stopped its work", Nothing),
            45 => (
                "a program's work was cleaned up, usually after another Xid or a kill",
                Nothing,
            ),
            46 => ("the GPU timed out and stopped working", Reset),
            48 => ("double-bit ECC error", Reset),
            62 => ("an internal microcontroller has halted", Reset),
            63 => ("a faulty memory row is being remapped", Nothing),
            64 => ("a faulty memory row could not be remapped", Reset),
            74 | 144..=150 => ("NVLink error", Investigate),
            79 => ("fallen off the bus", Reboot),
            92 => ("high rate of single-bit ECC errors", Nothing),
            94 => ("contained memory error", RestartProgram),
            95 => ("uncontained memory error", Reset),
            109 => ("a context switch timed out", Reset),
            110 => ("security fault", Reset),
            119 | 120 => ("GSP firmware error", Reset),
            136 => ("an NVLink connection could not be set up", Reset),
            140 => ("unrecovered ECC error", Reset),
            143 => ("the GPU failed to initialise", Reset),
            151 => ("an encryption key could not be rotated", RestartVm),
            // The driver reports the new recovery action separately, in `Gpu::recovery`.
            154 => ("the recovery that the GPU needs has changed", Investigate),
            155 => ("NVLink error, reported by software", Reset),
            156 => ("a hardware resource was retired", Reset),
            158 => ("fatal timeout", Reset),
            _ => ("see NVIDIA's Xid catalogue", Investigate),
        }
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Xid {} ({})", self.code, self.meaning())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_xids_that_need_a_reset_or_a_reboot_cordon_a_gpu() {
        let cordons = |code: &u64| {
            Xid {
                code: *code,
                at_ms: 0,
                place: None,
            }
            .recovery()
            .cordons()
        };
        let codes: Vec<u64> = (0..256).filter(cordons).collect();
        assert_eq!(
            codes,
            [
                46, 48, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158
            ]
        );
    }
}
