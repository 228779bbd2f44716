//! The console over HTTP.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use migdeck_shared::GpuUuid;
use migdeck_shared::api::{
    Action, ApplyRequest, Operation, OperationId, Outcome, Plan, PlanId, PlanRequest, Snapshot,
};
use migdeck_shared::history::History;
use serde::Deserialize;

use super::Api;
use super::caller::Caller;
use super::reply::{Body, Failure, PathParam, QueryParams, Reply, blocking};
use crate::service::Service;

/// Whether the daemon answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, description = "It does", body = String)))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// The nodes, their GPUs, and recent operations
#[utoipa::path(get, path = "/api/v1/state", security(("token" = ["viewer"])), responses((status = OK, description = "The state", body = Snapshot)))]
pub async fn state(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Reply<Json<Snapshot>> {
    blocking(move || api.services.for_actor(caller.actor).state())
        .await
        .map(Json)
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Charted {
    /// A UUID. Only this GPU's tracks come with their points.
    #[param(value_type = Option<String>)]
    gpu: Option<GpuUuid>,
}

/// The last hour of each GPU and instance, with its peaks
#[utoipa::path(get, path = "/api/v1/history", security(("token" = ["viewer"])), params(Charted), responses((status = OK, description = "The history", body = History)))]
pub async fn history(
    State(api): State<Api>,
    QueryParams(Charted { gpu }): QueryParams<Charted>,
) -> Json<History> {
    let mut history = api.history.lock().clone();
    history
        .tracks
        .iter_mut()
        .filter(|track| Some(&track.gpu) != gpu.as_ref())
        .for_each(|track| (track.activity, track.memory) = Default::default());
    Json(history)
}

/// Make a plan, good for 10 minutes. One that changes MIG mode takes an admin
#[utoipa::path(
    post, path = "/api/v1/plans", security(("token" = ["operator"])), request_body = PlanRequest,
    responses((status = OK, description = "The plan", body = Plan))
)]
pub async fn plan(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(request): Body<PlanRequest>,
) -> Reply<Json<Plan>> {
    blocking(move || api.services.for_actor(caller.actor).plan(&request))
        .await
        .map(Json)
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Waiting {
    /// Answers only when the operation has ended.
    #[serde(default)]
    wait: bool,
}

/// Apply a plan. Applying it again gives the same operation
#[utoipa::path(
    post, path = "/api/v1/plans/{id}/apply", security(("token" = ["operator"])),
    params(("id" = String, Path), Waiting), request_body = ApplyRequest,
    responses(
        (status = OK, description = "It is applied", body = Operation),
        (status = ACCEPTED, description = "It is running", body = Operation),
    )
)]
pub async fn apply(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam,
    QueryParams(Waiting { wait }): QueryParams<Waiting>,
    Body(request): Body<ApplyRequest>,
) -> Reply<(StatusCode, Json<Operation>)> {
    let operation = blocking(move || {
        let service = api.services.for_actor(caller.actor);
        let operation = service.apply(&PlanId(id), &request)?;
        if wait {
            service.wait(&operation.id)
        } else {
            Ok(operation)
        }
    });
    let operation = operation.await?;
    match (operation.outcome, operation.problem().cloned()) {
        (None, _) => Ok((StatusCode::ACCEPTED, Json(operation))),
        (Some(Outcome::Applied), _) | (_, None) => Ok((StatusCode::OK, Json(operation))),
        (_, Some(problem)) => Err(Failure::of_operation(problem, operation)),
    }
}

/// An operation
#[utoipa::path(
    get, path = "/api/v1/operations/{id}", security(("token" = ["viewer"])), params(("id" = String, Path)),
    responses((status = OK, description = "The operation", body = Operation))
)]
pub async fn operation(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam,
) -> Reply<Json<Operation>> {
    blocking(move || {
        api.services
            .for_actor(caller.actor)
            .operation(&OperationId(id))
    })
    .await
    .map(Json)
}

/// Pin, unpin or adopt; as an admin also turn restoring on or off, pause or resume
#[utoipa::path(
    post, path = "/api/v1/actions", security(("token" = ["operator"])), request_body = Action,
    responses((status = OK, description = "It is done", body = Action))
)]
pub async fn act(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(action): Body<Action>,
) -> Reply<Json<Action>> {
    blocking(move || {
        api.services
            .for_actor(caller.actor)
            .act(&action)
            .map(|()| Json(action))
    })
    .await
}
