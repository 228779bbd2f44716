//! Routes that make a plan, apply it, and follow the operation.

use axum::Json;
use axum::http::StatusCode;
use migdeck_shared::Problem;
use migdeck_shared::api::{
    ApplyRequest, Operation, OperationId, Outcome, Plan, PlanId, PlanRequest,
};
use serde::Deserialize;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{CallerService, JsonBody, PathParam, QueryParams, RequestBody};
use super::reply::{Failure, Reply};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(plan))
        .routes(routes!(apply))
        .routes(routes!(operation))
}

impl RequestBody for PlanRequest {
    fn check_list_lengths(&self) -> Result<(), Problem> {
        self.check_limits()
    }
}

/// Make a plan, which is valid for 10 minutes. Changing MIG mode needs the admin role
#[utoipa::path(
    post, path = "/api/v1/plans", security(("token" = ["operator"])), request_body = PlanRequest,
    responses((status = OK, description = "The plan", body = Plan))
)]
async fn plan(
    service: CallerService,
    JsonBody(request): JsonBody<PlanRequest>,
) -> Reply<Json<Plan>> {
    service.json(move |service| service.plan(&request)).await
}

impl RequestBody for ApplyRequest {}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ApplyQuery {
    /// Answers only when the operation has ended.
    #[serde(default)]
    wait: bool,
}

/// Apply a plan. Applying it again gives the same operation
#[utoipa::path(
    post, path = "/api/v1/plans/{id}/apply", security(("token" = ["operator"])),
    params(("id" = String, Path), ApplyQuery), request_body = ApplyRequest,
    responses(
        (status = OK, description = "The plan is applied", body = Operation),
        (status = ACCEPTED, description = "The operation is running", body = Operation),
    )
)]
async fn apply(
    service: CallerService,
    PathParam(id): PathParam,
    QueryParams(query): QueryParams<ApplyQuery>,
    JsonBody(request): JsonBody<ApplyRequest>,
) -> Reply<(StatusCode, Json<Operation>)> {
    let operation = service
        .run(move |service| {
            let operation = service.apply(&PlanId(id), &request)?;
            if query.wait {
                return service.wait(&operation.id);
            }
            Ok(operation)
        })
        .await?;
    let Some(outcome) = operation.outcome else {
        return Ok((StatusCode::ACCEPTED, Json(operation)));
    };
    if outcome != Outcome::Applied
        && let Some(problem) = operation.problem().cloned()
    {
        return Err(Failure::with_operation(problem, operation));
    }
    Ok((StatusCode::OK, Json(operation)))
}

/// An operation
#[utoipa::path(
    get, path = "/api/v1/operations/{id}", security(("token" = ["viewer"])),
    params(("id" = String, Path)),
    responses((status = OK, description = "The operation", body = Operation))
)]
async fn operation(service: CallerService, PathParam(id): PathParam) -> Reply<Json<Operation>> {
    let id = OperationId(id);
    service.json(move |service| service.operation(&id)).await
}
