//! Requests to the daemon. None is ever sent again by itself.

use gloo_net::http::{Request, RequestBuilder};
use migdeck_shared::api::{
    Action, ApplyRequest, AuditPage, Operation, OperationId, Plan, PlanId, PlanRequest, Session,
};
use migdeck_shared::{Code, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub async fn session() -> Result<Session, Problem> {
    send(Request::get("/api/v1/session").build()).await
}

/// Only the demo takes no token.
pub async fn sign_in(token: Option<String>) -> Result<(), Problem> {
    post("session", &serde_json::json!({ "token": token })).await
}

pub async fn sign_out() -> Result<(), Problem> {
    send(Request::delete("/api/v1/session").build()).await
}

pub async fn plan(request: &PlanRequest) -> Result<Plan, Problem> {
    post("plans", request).await
}

pub async fn apply(plan: &PlanId, reason: String) -> Result<Operation, Problem> {
    post(&format!("plans/{plan}/apply"), &ApplyRequest { reason: Some(reason) }).await
}

pub async fn act(action: &Action) -> Result<Action, Problem> {
    post("actions", action).await
}

pub async fn operation(id: &OperationId) -> Result<Operation, Problem> {
    send(Request::get(&format!("/api/v1/operations/{id}")).build()).await
}

pub async fn audit(gpu: Option<String>, before: Option<i64>) -> Result<AuditPage, Problem> {
    let options = [("gpu", gpu), ("before", before.map(|id| id.to_string()))];
    let given = options.into_iter().filter_map(|(name, value)| Some((name, value?)));
    send(RequestBuilder::new("/api/v1/audit").query(given).build()).await
}

async fn post<T: DeserializeOwned>(route: &str, body: &impl Serialize) -> Result<T, Problem> {
    send(Request::post(&format!("/api/v1/{route}")).json(body)).await
}

async fn send<T: DeserializeOwned>(request: Result<Request, gloo_net::Error>) -> Result<T, Problem> {
    let silent = || Problem::new(Code::Unreachable, "The daemon did not answer.", "Try again when the page is live.");
    let response = request.map_err(|_| silent())?.send().await.map_err(|_| silent())?;
    let text = response.text().await.map_err(|_| silent())?;
    if response.ok() {
        serde_json::from_str(if text.is_empty() { "null" } else { &text }).map_err(|_| silent())
    } else {
        Err(serde_json::from_str(&text).unwrap_or_else(|_| silent()))
    }
}
