//! Routes that export and apply the site file.

use axum::Json;
use axum::extract::State;
use migdeck_shared::api::{SiteChanged, SiteExport, SiteRequest};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, RequestBody};
use super::reply::{Reply, blocking};
use super::{Api, Routes};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(export_site, apply_site))
}

/// Quotas, limits, presets, schedules, on-demand GPUs and sharing, as a site file
#[utoipa::path(
    get, path = "/api/v1/site", security(("token" = ["viewer"])),
    responses((status = OK, description = "The file's text", body = SiteExport))
)]
async fn export_site(State(api): State<Api>, caller: Caller) -> Reply<Json<SiteExport>> {
    let service = api.services.for_actor(caller.actor);
    Ok(Json(blocking(move || service.export_site()).await?))
}

impl RequestBody for SiteRequest {}

/// Apply a site file
#[utoipa::path(
    post, path = "/api/v1/site", security(("token" = ["admin"])), request_body = SiteRequest,
    responses((status = OK, description = "What has changed, or would change", body = SiteChanged))
)]
async fn apply_site(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<SiteRequest>,
) -> Reply<Json<SiteChanged>> {
    let service = api.services.for_actor(caller.actor);
    Ok(Json(blocking(move || service.apply_site(&request)).await?))
}
