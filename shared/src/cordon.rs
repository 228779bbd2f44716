//! The two restrictions that can apply to a whole GPU: a cordon, and being read-only.

use serde::{Deserialize, Serialize};

use crate::text::escape_unsafe;
use crate::{Code, Gpu, Mode, Problem, Recovery, Xid};

/// A cordoned GPU keeps running its work, but gets no new leases and no automatic changes. Only a
/// person can lift a cordon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Cordon {
    pub by: String,
    pub reason: String,
    pub at_ms: u64,
    /// What the GPU needs, if it is cordoned because of a hardware error.
    pub recovery: Option<Recovery>,
}

impl Gpu {
    /// Whether migdeck should suggest new instances on it.
    pub fn is_open_to_changes(&self) -> bool {
        self.mode() == Some(Mode::On)
            && self.problem.is_none()
            && self.holds.is_empty()
            && self.cordon.is_none()
            && !self.read_only
    }

    /// If the GPU is cordoned, the reason and how to lift the cordon.
    pub fn cordon_notice(&self) -> Option<Problem> {
        let cordon = self.cordon.as_ref()?;
        let reason = escape_unsafe(cordon.reason.trim_end_matches('.'));
        let command = format!("`migdeck gpu {} uncordon`", self.id.index);
        let remedy = match cordon.recovery {
            Some(recovery) => format!("{} Then run {command}.", recovery.advice(self.id.index)),
            None => format!(
                "It gets no new leases and no automatic changes until someone runs {command}."
            ),
        };
        Some(Problem::new(
            Code::Cordoned,
            format!("Cordoned by {}: {reason}.", escape_unsafe(&cordon.by)),
            remedy,
        ))
    }

    /// What to do about an Xid, unless the cordon's notice already gives the same advice.
    pub fn advice_for(&self, xid: &Xid) -> Option<String> {
        let cordon_says_so = self
            .cordon
            .as_ref()
            .is_some_and(|cordon| cordon.recovery == Some(xid.recovery()));
        (!cordon_says_so).then(|| xid.recovery().advice(self.id.index))
    }

    /// The reset or reboot that the driver asks for, whether or not the GPU is cordoned.
    pub fn needed_recovery(&self) -> Option<Problem> {
        let recovery = self.recovery?;
        Some(Problem::new(
            Code::Driver,
            format!("{}.", recovery_reason(recovery)),
            recovery.advice(self.id.index),
        ))
    }

    /// Like [`Gpu::needed_recovery`], but `None` if the cordon's notice already covers it.
    pub fn recovery_notice(&self) -> Option<Problem> {
        let known = self.cordon.as_ref().and_then(|cordon| cordon.recovery);
        if self.recovery > known {
            self.needed_recovery()
        } else {
            None
        }
    }
}

/// A sentence, without its full stop, that says which recovery the driver asks for.
pub fn recovery_reason(recovery: Recovery) -> String {
    let what = if recovery == Recovery::Reboot {
        "a reboot"
    } else {
        "a reset"
    };
    format!("The driver says that the GPU needs {what}")
}

/// The refusal of a change to a GPU that `--manage` leaves out.
pub fn not_managed(index: u32) -> Problem {
    Problem::new(
        Code::ReadOnly,
        format!("GPU {index} is read-only, because --manage does not name it."),
        format!(
            "Add {index} to --manage, or to the manage setting in migdeck.toml, \
             and restart the daemon if one runs."
        ),
    )
}
