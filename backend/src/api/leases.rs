//! Requests, leases, queued goals and probes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use migdeck_shared::RequestId;
use migdeck_shared::api::{CapacityChange, CapacityChanged, LeaseRequest, RequestStatus};
use migdeck_shared::capacity::Ledger;
use migdeck_shared::probe::Probe;

use super::Api;
use super::caller::Caller;
use super::reply::{Body, PathParam, Reply, blocking};
use crate::service::{self, Service};

/// Leases, waiting requests, queued goals, shares and quotas
#[utoipa::path(get, path = "/api/v1/capacity", security(("token" = ["viewer"])), responses((status = OK, description = "The ledger", body = Ledger)))]
pub async fn ledger(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Reply<Json<Ledger>> {
    blocking(move || api.services.for_actor(caller.actor).ledger())
        .await
        .map(Json)
}

/// Release or renew; as an operator also queue a goal; as an admin also set what is on-demand, shared or a quota
#[utoipa::path(
    post, path = "/api/v1/capacity", operation_id = "change_capacity", security(("token" = ["member"])),
    request_body = CapacityChange, responses((status = OK, description = "It is done", body = CapacityChanged))
)]
pub async fn change(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(change): Body<CapacityChange>,
) -> Reply<Json<CapacityChanged>> {
    blocking(move || {
        api.services
            .for_actor(caller.actor)
            .change_capacity(&change)
    })
    .await
    .map(Json)
}

/// Ask for one lease or several
#[utoipa::path(
    post, path = "/api/v1/requests", security(("token" = ["member"])), request_body = LeaseRequest,
    responses((status = OK, description = "It is granted", body = RequestStatus), (status = ACCEPTED, description = "It waits", body = RequestStatus))
)]
pub async fn request(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(request): Body<LeaseRequest>,
) -> Reply<(StatusCode, Json<RequestStatus>)> {
    let answer = blocking(move || api.services.for_actor(caller.actor).request(&request)).await?;
    Ok((
        if answer.waiting.is_some() {
            StatusCode::ACCEPTED
        } else {
            StatusCode::OK
        },
        Json(answer),
    ))
}

/// A request's leases, or its place in the queue
#[utoipa::path(
    get, path = "/api/v1/requests/{id}", security(("token" = ["viewer"])), params(("id" = String, Path)),
    responses((status = OK, description = "Where it stands", body = RequestStatus))
)]
pub async fn answer(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam<RequestId>,
) -> Reply<Json<RequestStatus>> {
    blocking(move || api.services.for_actor(caller.actor).request_status(&id))
        .await
        .map(Json)
}

/// A request's users and UUIDs
#[utoipa::path(
    get, path = "/api/v1/requests/{id}/csv", security(("token" = ["viewer"])), params(("id" = String, Path)),
    responses((status = OK, description = "A row for each lease", content_type = "text/csv"))
)]
pub async fn answer_csv(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam<RequestId>,
) -> Reply<impl IntoResponse> {
    blocking(move || {
        service::leases_csv(
            &api.services
                .for_actor(caller.actor)
                .request_status(&id)?
                .leases,
        )
    })
    .await
    .map(|csv| download("leases", csv))
}

/// The 50 newest probes
#[utoipa::path(get, path = "/api/v1/probes", security(("token" = ["viewer"])), responses((status = OK, description = "Newest first", body = Vec<Probe>)))]
pub async fn probes(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Reply<Json<Vec<Probe>>> {
    blocking(move || api.services.for_actor(caller.actor).probes())
        .await
        .map(Json)
}

/// Store what `migdeck probe` measured
#[utoipa::path(
    post, path = "/api/v1/probes", security(("token" = ["operator"])), request_body = Probe,
    responses((status = OK, description = "The probe, with its id", body = Probe))
)]
pub async fn add_probe(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(probe): Body<Probe>,
) -> Reply<Json<Probe>> {
    blocking(move || api.services.for_actor(caller.actor).add_probe(&probe))
        .await
        .map(Json)
}

/// A probe
#[utoipa::path(
    get, path = "/api/v1/probes/{id}", security(("token" = ["viewer"])), params(("id" = i64, Path)),
    responses((status = OK, description = "The probe", body = Probe))
)]
pub async fn probe(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam<i64>,
) -> Reply<Json<Probe>> {
    blocking(move || api.services.for_actor(caller.actor).probe(id))
        .await
        .map(Json)
}

/// A probe as a table
#[utoipa::path(
    get, path = "/api/v1/probes/{id}/csv", security(("token" = ["viewer"])), params(("id" = i64, Path)),
    responses((status = OK, description = "A row for each measurement", content_type = "text/csv"))
)]
pub async fn probe_csv(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(id): PathParam<i64>,
) -> Reply<impl IntoResponse> {
    blocking(move || service::probe_csv(&api.services.for_actor(caller.actor).probe(id)?))
        .await
        .map(|csv| download("probe", csv))
}

fn download(name: &str, csv: Vec<u8>) -> impl IntoResponse + use<> {
    (
        [
            (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
            (
                CONTENT_DISPOSITION,
                format!("attachment; filename=\"migdeck-{name}.csv\""),
            ),
        ],
        csv,
    )
}
