//! The console over HTTP.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use migdeck_shared::api::{
    Action, ApplyRequest, AuditPage, AuditQuery, Operation, OperationId, Outcome, Plan, PlanId, PlanRequest, Snapshot,
};
use serde::Deserialize;

use super::Api;
use super::caller::Caller;
use super::reply::{Body, Failure, Options, Reply, Segment, blocking};
use crate::console::Console;

pub async fn state(State(api): State<Api>, Extension(caller): Extension<Caller>) -> Reply<Json<Snapshot>> {
    blocking(move || api.engine.console(caller.actor).state()).await.map(Json)
}

pub async fn plan(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(request): Body<PlanRequest>,
) -> Reply<Json<Plan>> {
    blocking(move || api.engine.console(caller.actor).plan(&request)).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiting {
    /// Answers only when the operation has ended.
    #[serde(default)]
    wait: bool,
}

pub async fn apply(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
    Options(Waiting { wait }): Options<Waiting>,
    Body(request): Body<ApplyRequest>,
) -> Reply<(StatusCode, Json<Operation>)> {
    let operation = blocking(move || {
        let console = api.engine.console(caller.actor);
        let operation = console.apply(&PlanId(id), &request)?;
        if wait { console.wait(&operation.id) } else { Ok(operation) }
    });
    let operation = operation.await?;
    match (operation.outcome, operation.problem().cloned()) {
        (None, _) => Ok((StatusCode::ACCEPTED, Json(operation))),
        (Some(Outcome::Applied), _) | (_, None) => Ok((StatusCode::OK, Json(operation))),
        (_, Some(problem)) => Err(Failure { problem, operation: Some(Box::new(operation)) }),
    }
}

pub async fn operation(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
) -> Reply<Json<Operation>> {
    blocking(move || api.engine.console(caller.actor).operation(&OperationId(id))).await.map(Json)
}

pub async fn audit(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Options(query): Options<AuditQuery>,
) -> Reply<Json<AuditPage>> {
    blocking(move || api.engine.console(caller.actor).audit(&query)).await.map(Json)
}

pub async fn act(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(action): Body<Action>,
) -> Reply<Json<Action>> {
    blocking(move || api.engine.console(caller.actor).act(&action).map(|()| Json(action))).await
}
