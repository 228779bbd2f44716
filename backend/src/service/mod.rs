//! Goal, plan, operation: the one way in for the page, the API and the command line.

mod actions;
mod capacity;
mod cordons;
mod engine;
mod export;
mod local;
mod plans;
mod presets;

use migdeck_shared::Problem;
use migdeck_shared::api::{
    Action, ApplyRequest, AuditPage, AuditQuery, Operation, OperationId, Plan, PlanId, PlanRequest,
    Snapshot,
};

pub use capacity::LeaseService;
pub use engine::Engine;
pub use export::{Export, Format, describe_hold, leases_csv, probe_csv};
pub use local::{LocalService, tidy};

/// The console as one actor sees it, in this process or in a daemon.
pub trait Service: LeaseService {
    fn state(&self) -> Result<Snapshot, Problem>;

    fn plan(&self, request: &PlanRequest) -> Result<Plan, Problem>;

    /// Returns once the operation is refused or under way. Applying one plan twice gives the same operation.
    fn apply(&self, plan: &PlanId, request: &ApplyRequest) -> Result<Operation, Problem>;

    fn operation(&self, id: &OperationId) -> Result<Operation, Problem>;

    fn act(&self, action: &Action) -> Result<(), Problem>;

    fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Problem>;
}
