//! Routes for the stored results of `migdeck probe`.

use axum::Json;
use axum::response::Response;
use migdeck_shared::Problem;
use migdeck_shared::probe::Probe;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{CallerService, JsonBody, PathParam, RequestBody};
use super::reply::{CSV, Reply, download};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(probes, add_probe))
        .routes(routes!(probe))
        .routes(routes!(probe_csv))
}

/// The 50 newest probes
#[utoipa::path(
    get, path = "/api/v1/probes", security(("token" = ["viewer"])),
    responses((status = OK, description = "Newest first", body = Vec<Probe>))
)]
async fn probes(service: CallerService) -> Reply<Json<Vec<Probe>>> {
    service.json(|service| service.probes()).await
}

impl RequestBody for Probe {
    fn check_list_lengths(&self) -> Result<(), Problem> {
        self.check_limits()
    }
}

/// Store what `migdeck probe` measured
#[utoipa::path(
    post, path = "/api/v1/probes", security(("token" = ["operator"])), request_body = Probe,
    responses((status = OK, description = "The probe, with its id", body = Probe))
)]
async fn add_probe(service: CallerService, JsonBody(probe): JsonBody<Probe>) -> Reply<Json<Probe>> {
    service.json(move |service| service.add_probe(&probe)).await
}

/// A probe
#[utoipa::path(
    get, path = "/api/v1/probes/{id}", security(("token" = ["viewer"])), params(("id" = i64, Path)),
    responses((status = OK, description = "The probe", body = Probe))
)]
async fn probe(service: CallerService, PathParam(id): PathParam<i64>) -> Reply<Json<Probe>> {
    service.json(move |service| service.probe(id)).await
}

/// A probe as a table
#[utoipa::path(
    get, path = "/api/v1/probes/{id}/csv", security(("token" = ["viewer"])),
    params(("id" = i64, Path)),
    responses((status = OK, description = "A row for each measurement", content_type = "text/csv"))
)]
async fn probe_csv(service: CallerService, PathParam(id): PathParam<i64>) -> Reply<Response> {
    let csv = service
        .run(move |service| crate::service::probe_csv(&service.probe(id)?))
        .await?;
    Ok(download("migdeck-probe.csv", CSV, csv))
}
