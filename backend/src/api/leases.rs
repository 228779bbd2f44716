//! Routes for lease requests, leases, queued changes, sharing and quotas.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use migdeck_shared::api::DEFAULT_LEASE_MS;
use migdeck_shared::api::{
    CapacityChange, CapacityChanged, GpuRequest, LeaseRequest, RequestStatus,
};
use migdeck_shared::capacity::FreeSize;
use migdeck_shared::capacity::{LeaseLimits, Ledger};
use migdeck_shared::draft::GpuEdit;
use migdeck_shared::limits::{MAX_GPUS, check_length};
use migdeck_shared::{Problem, RequestId};
use serde::Deserialize;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{CallerService, JsonBody, PathParam, QueryParams, RequestBody};
use super::reply::{CSV, Reply, download};
use crate::node::leases::MAX_LEASES_PER_REQUEST;
use crate::service::{Service, leases_csv};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(ledger, change_capacity))
        .routes(routes!(free_sizes))
        .routes(routes!(own_limits))
        .routes(routes!(request))
        .routes(routes!(request_status))
        .routes(routes!(request_csv))
}

/// Leases, waiting requests, queued changes, shares and quotas
#[utoipa::path(
    get, path = "/api/v1/capacity", security(("token" = ["viewer"])),
    responses((status = OK, description = "The ledger", body = Ledger))
)]
async fn ledger(service: CallerService) -> Reply<Json<Ledger>> {
    service.json(|service| service.ledger()).await
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FreeQuery {
    /// How long the lease would last. 8 hours by default.
    duration_ms: Option<u64>,
}

/// The sizes that can be requested, and how many of each are free now
#[utoipa::path(
    get, path = "/api/v1/capacity/free", security(("token" = ["viewer"])), params(FreeQuery),
    responses((status = OK, description = "The sizes, smallest first", body = Vec<FreeSize>))
)]
async fn free_sizes(
    service: CallerService,
    QueryParams(query): QueryParams<FreeQuery>,
) -> Reply<Json<Vec<FreeSize>>> {
    let duration_ms = query.duration_ms.unwrap_or(DEFAULT_LEASE_MS);
    service
        .json(move |service| service.free_sizes(duration_ms))
        .await
}

impl RequestBody for CapacityChange {
    fn check_list_lengths(&self) -> Result<(), Problem> {
        match self {
            Self::Queue {
                gpus, edits, moves, ..
            } => {
                check_length("edits in a request", edits.len(), MAX_GPUS)?;
                check_length("moves in a request", moves.len(), MAX_GPUS)?;
                edits.iter().try_for_each(GpuEdit::check_limits)?;
                GpuRequest::check_limits(gpus)
            }
            Self::ReleaseAll { users } => {
                check_length("users in a request", users.len(), MAX_LEASES_PER_REQUEST)
            }
            _ => Ok(()),
        }
    }
}

/// Release or renew a lease. Operators can also queue a change, and admins can set on-demand GPUs, sharing and quotas
#[utoipa::path(
    post, path = "/api/v1/capacity", security(("token" = ["member"])),
    request_body = CapacityChange,
    responses((status = OK, description = "The change is made", body = CapacityChanged))
)]
async fn change_capacity(
    service: CallerService,
    JsonBody(change): JsonBody<CapacityChange>,
) -> Reply<Json<CapacityChanged>> {
    service
        .json(move |service| service.change_capacity(&change))
        .await
}

impl RequestBody for LeaseRequest {}

/// Request one or more leases
#[utoipa::path(
    post, path = "/api/v1/requests", security(("token" = ["member"])), request_body = LeaseRequest,
    responses(
        (status = OK, description = "The request is granted, or booked", body = RequestStatus),
        (status = ACCEPTED, description = "The request waits in the queue", body = RequestStatus),
    )
)]
async fn request(
    service: CallerService,
    JsonBody(request): JsonBody<LeaseRequest>,
) -> Reply<(StatusCode, Json<RequestStatus>)> {
    let status = service
        .run(move |service| service.request(&request))
        .await?;
    if status.waiting.is_some() {
        return Ok((StatusCode::ACCEPTED, Json(status)));
    }
    Ok((StatusCode::OK, Json(status)))
}

/// A request's leases, or its place in the queue
#[utoipa::path(
    get, path = "/api/v1/requests/{id}", operation_id = "answer",
    security(("token" = ["viewer"])), params(("id" = String, Path)),
    responses((status = OK, description = "The request's status", body = RequestStatus))
)]
async fn request_status(
    service: CallerService,
    PathParam(id): PathParam<RequestId>,
) -> Reply<Json<RequestStatus>> {
    service
        .json(move |service| service.request_status(&id))
        .await
}

/// The limits that apply to the caller, including those of their groups and the default ones
#[utoipa::path(
    get, path = "/api/v1/capacity/limits", security(("token" = ["viewer"])),
    responses((status = OK, description = "The limits", body = LeaseLimits))
)]
async fn own_limits(service: CallerService) -> Reply<Json<LeaseLimits>> {
    service.json(|service| service.own_limits()).await
}

/// A request's users and UUIDs
#[utoipa::path(
    get, path = "/api/v1/requests/{id}/csv", operation_id = "answer_csv",
    security(("token" = ["viewer"])), params(("id" = String, Path)),
    responses((status = OK, description = "A row for each lease", content_type = "text/csv"))
)]
async fn request_csv(
    service: CallerService,
    PathParam(id): PathParam<RequestId>,
) -> Reply<Response> {
    let csv = service
        .run(move |service| leases_csv(&service.request_status(&id)?.leases))
        .await?;
    Ok(download("migdeck-leases.csv", CSV, csv))
}
