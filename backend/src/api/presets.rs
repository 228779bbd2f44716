//! Routes that list, change and export presets.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use migdeck_shared::Problem;
use migdeck_shared::api::{PresetChange, PresetChanged};
use migdeck_shared::preset::Preset;
use serde::Deserialize;
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, QueryParams, RequestBody};
use super::reply::{Reply, blocking, download};
use super::{Api, Routes};
use crate::integrations::mig_parted;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(presets, change_presets))
        .routes(routes!(export_presets))
}

/// The saved presets, and those generated from the node's boards
#[utoipa::path(
    get, path = "/api/v1/presets", security(("token" = ["viewer"])),
    responses((status = OK, description = "The presets", body = Vec<Preset>))
)]
async fn presets(State(api): State<Api>) -> Reply<Json<Vec<Preset>>> {
    let presets = blocking(move || api.services.presets.list()).await?;
    Ok(Json(presets))
}

impl RequestBody for PresetChange {
    fn check_list_lengths(&self) -> Result<(), Problem> {
        self.check_limits()
    }
}

/// Save, import or remove presets
#[utoipa::path(
    post, path = "/api/v1/presets", security(("token" = ["operator"])), request_body = PresetChange,
    responses((status = OK, description = "The change is made", body = PresetChanged))
)]
async fn change_presets(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(change): JsonBody<PresetChange>,
) -> Reply<Json<PresetChanged>> {
    let changed = blocking(move || api.services.presets.change(&caller.actor, &change)).await?;
    Ok(Json(changed))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ExportQuery {
    /// All by default.
    name: Option<String>,
}

/// Presets as a mig-parted file
#[utoipa::path(
    get, path = "/api/v1/presets/export", security(("token" = ["viewer"])), params(ExportQuery),
    responses((status = OK, description = "The file", content_type = "application/yaml"))
)]
async fn export_presets(
    State(api): State<Api>,
    QueryParams(query): QueryParams<ExportQuery>,
) -> Reply<Response> {
    let presets = blocking(move || match &query.name {
        Some(name) => Ok(vec![api.services.presets.get(name)?]),
        None => api.services.presets.list(),
    })
    .await?;
    let yaml = mig_parted::to_yaml(&presets);
    Ok(download("mig-config.yaml", "application/yaml", yaml))
}
