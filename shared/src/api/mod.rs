//! The JSON that the daemon takes and gives. Times are milliseconds since 1970, UTC.

mod access;
mod action;
mod audit;
mod operation;
mod stream;

pub use access::{Actor, Channel, Redact, Role, Session};
pub use action::Action;
pub use audit::{AuditPage, AuditQuery, Entry, EntryKind};
pub use operation::{
    ApplyRequest, GpuProgress, GpuRequest, GpuSelector, MAX_REASON_CHARS, Operation, Outcome, Plan, PlanRequest,
    StepReport, StepStatus,
};
pub use stream::{Age, Message, SIGNED_OUT_CLOSE_CODE, Snapshot, Update};

/// Declares a text id that can't be mixed up with another kind.
macro_rules! id {
    ($name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id!(PlanId);
id!(OperationId);
