//! The JSON that the daemon takes and gives. Times are milliseconds since 1970, UTC.

mod access;
mod action;
mod audit;
mod capacity;
mod operation;
mod presets;
mod stream;
mod timeline;
mod users;

pub use access::{Actor, Channel, Method, Redact, Role, Session};
pub use action::Action;
pub use audit::{AuditPage, AuditQuery, Entry, EntryKind, Origin};
pub use capacity::{
    CapacityChange, CapacityChanged, DEFAULT_LEASE_MS, LeaseRequest, RequestStatus,
};
pub use operation::{
    ApplyRequest, GpuProgress, GpuRequest, GpuSelector, MAX_REASON_CHARS, Operation, Outcome, Plan,
    PlanRequest, Stage, StepReport, StepStatus,
};
pub use presets::{PresetChange, PresetChanged};
pub use stream::{Age, Message, SIGNED_OUT_CLOSE_CODE, Snapshot, Update};
pub use timeline::{Cause, Event, Period, Span, Timeline, TimelineQuery};
pub use users::{
    Access, AccessChange, AccessChanged, Credentials, DEFAULT_TOKEN_LIFE_MS, GroupRole,
    MIN_PASSWORD_CHARS, NewPassword, SignedIn, Token, User,
};

pub use crate::id::{OperationId, PlanId};
