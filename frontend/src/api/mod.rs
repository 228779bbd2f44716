//! Requests to the daemon. None is ever sent again by itself.

use gloo_net::http::Request;
use migdeck_shared::api::{
    Access, AccessChange, AccessChanged, Action, ApplyRequest, AuditPage, CapacityChange,
    CapacityChanged, Credentials, LeaseRequest, NewPassword, Operation, OperationId, Plan, PlanId,
    PlanRequest, PresetChange, PresetChanged, RequestStatus, Session, Timeline,
};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::fleet::{FleetPage, Rollout, RolloutRequest};
use migdeck_shared::history::History;
use migdeck_shared::preset::Preset;
use migdeck_shared::probe::Probe;
use migdeck_shared::{Code, GpuUuid, Problem, RolloutId};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::address;

pub type Options<'a> = &'a [(&'static str, String)];

pub async fn session() -> Result<Session, Problem> {
    get("session", &[]).await
}

pub async fn sign_in(credentials: &Credentials) -> Result<(), Problem> {
    post("session", credentials).await
}

pub async fn sign_out() -> Result<(), Problem> {
    send(Request::delete(&url("session", &[])).build()).await
}

pub async fn change_password(passwords: &NewPassword) -> Result<(), Problem> {
    post("session/password", passwords).await
}

pub async fn access() -> Result<Access, Problem> {
    get("access", &[]).await
}

pub async fn change_access(change: &AccessChange) -> Result<AccessChanged, Problem> {
    post("access", change).await
}

pub async fn plan(request: &PlanRequest) -> Result<Plan, Problem> {
    post("plans", request).await
}

pub async fn apply(plan: &PlanId, reason: String) -> Result<Operation, Problem> {
    post(
        &format!("plans/{plan}/apply"),
        &ApplyRequest {
            reason: Some(reason),
        },
    )
    .await
}

pub async fn act(action: &Action) -> Result<IgnoredAny, Problem> {
    post("actions", action).await
}

pub async fn operation(id: &OperationId) -> Result<Operation, Problem> {
    get(&format!("operations/{id}"), &[]).await
}

pub async fn audit(options: Options<'_>) -> Result<AuditPage, Problem> {
    get("audit", options).await
}

pub async fn timeline(options: Options<'_>) -> Result<Timeline, Problem> {
    get("audit/timeline", options).await
}

pub async fn presets() -> Result<Vec<Preset>, Problem> {
    get("presets", &[]).await
}

pub async fn change_presets(change: &PresetChange) -> Result<PresetChanged, Problem> {
    post("presets", change).await
}

pub async fn ledger() -> Result<Ledger, Problem> {
    get("capacity", &[]).await
}

pub async fn change_capacity(change: &CapacityChange) -> Result<CapacityChanged, Problem> {
    post("capacity", change).await
}

pub async fn request(request: &LeaseRequest) -> Result<RequestStatus, Problem> {
    post("requests", request).await
}

pub async fn probes() -> Result<Vec<Probe>, Problem> {
    get("probes", &[]).await
}

pub async fn fleet(options: Options<'_>) -> Result<FleetPage, Problem> {
    get("fleet", options).await
}

pub async fn fleet_presets() -> Result<Vec<Preset>, Problem> {
    get("fleet/presets", &[]).await
}

pub async fn rollouts() -> Result<Vec<Rollout>, Problem> {
    get("rollouts", &[]).await
}

pub async fn roll_out(request: &RolloutRequest) -> Result<Rollout, Problem> {
    post("rollouts", request).await
}

pub async fn stop_rollout(id: &RolloutId) -> Result<Vec<Rollout>, Problem> {
    post(&format!("rollouts/{id}/stop"), &()).await
}

pub async fn history(gpu: Option<&GpuUuid>) -> Result<History, Problem> {
    let gpu = gpu.map(GpuUuid::to_string).unwrap_or_default();
    get("history", &[("gpu", gpu)]).await
}

pub fn url(route: &str, options: Options<'_>) -> String {
    address::with_base(&format!("/api/v1/{route}")) + &address::updated_query("", options)
}

async fn get<T: DeserializeOwned>(route: &str, options: Options<'_>) -> Result<T, Problem> {
    send(Request::get(&url(route, options)).build()).await
}

async fn post<T: DeserializeOwned>(route: &str, body: &impl Serialize) -> Result<T, Problem> {
    send(Request::post(&url(route, &[])).json(body)).await
}

async fn send<T: DeserializeOwned>(
    request: Result<Request, gloo_net::Error>,
) -> Result<T, Problem> {
    let response = request
        .map_err(no_answer)?
        .send()
        .await
        .map_err(no_answer)?;
    if !response.ok() {
        return Err(response.json().await.unwrap_or_else(no_answer));
    }
    let body = response.text().await.map_err(no_answer)?;
    // An empty body stands for `()`.
    let json = if body.is_empty() { "null" } else { &body };
    serde_json::from_str(json).map_err(no_answer)
}

/// The problem to show when the network fails, or when something other than the daemon answers.
fn no_answer(cause: impl std::error::Error) -> Problem {
    leptos::logging::log!("A request to the daemon failed: {cause}");
    Problem::new(
        Code::Unreachable,
        "The daemon did not answer.",
        "Try again when the page is live.",
    )
}
