//! Routes that show the GPUs now and over the last hour.

use axum::Json;
use axum::extract::State;
use migdeck_shared::GpuUuid;
use migdeck_shared::api::Snapshot;
use migdeck_shared::history::History;
use serde::Deserialize;
use utoipa_axum::routes;

use super::extract::{CallerService, QueryParams};
use super::reply::Reply;
use super::{Api, Routes};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(health))
        .routes(routes!(state))
        .routes(routes!(history))
}

/// Whether the daemon answers
#[utoipa::path(
    get, path = "/healthz", security(()),
    responses((status = OK, description = "It does", body = String))
)]
async fn health() -> &'static str {
    "ok\n"
}

/// The nodes, their GPUs, and recent operations
#[utoipa::path(
    get, path = "/api/v1/state", security(("token" = ["viewer"])),
    responses((status = OK, description = "The state", body = Snapshot))
)]
async fn state(service: CallerService) -> Reply<Json<Snapshot>> {
    service.json(|service| service.state()).await
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    /// A UUID. Only this GPU's tracks come with their points.
    #[param(value_type = Option<String>)]
    gpu: Option<GpuUuid>,
}

/// The last hour of each GPU and instance, with its peaks
#[utoipa::path(
    get, path = "/api/v1/history", security(("token" = ["viewer"])), params(HistoryQuery),
    responses((status = OK, description = "The history", body = History))
)]
async fn history(
    State(api): State<Api>,
    QueryParams(query): QueryParams<HistoryQuery>,
) -> Json<History> {
    let mut history = api.history.lock().clone();
    for track in &mut history.tracks {
        if query.gpu.as_ref() != Some(&track.gpu) {
            track.activity.clear();
            track.memory.clear();
        }
    }
    Json(history)
}
