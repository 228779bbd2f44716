//! Presets.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use migdeck_shared::api::{PresetChange, PresetChanged};
use migdeck_shared::preset::Preset;
use serde::Deserialize;

use super::Api;
use super::caller::Caller;
use super::reply::{Body, QueryParams, Reply, blocking};
use crate::integrations::mig_parted;

/// The saved presets, and those generated from the node's boards
#[utoipa::path(
    get, path = "/api/v1/presets", operation_id = "presets", security(("token" = ["viewer"])),
    responses((status = OK, description = "The presets", body = Vec<Preset>))
)]
pub async fn list(State(api): State<Api>) -> Reply<Json<Vec<Preset>>> {
    blocking(move || api.services.presets.list())
        .await
        .map(Json)
}

/// Save, import or remove presets
#[utoipa::path(
    post, path = "/api/v1/presets", operation_id = "change_presets", security(("token" = ["operator"])),
    request_body = PresetChange, responses((status = OK, description = "It is done", body = PresetChanged))
)]
pub async fn change(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(change): Body<PresetChange>,
) -> Reply<Json<PresetChanged>> {
    blocking(move || api.services.presets.change(&caller.actor, &change))
        .await
        .map(Json)
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// All by default.
    name: Option<String>,
}

/// Presets as a mig-parted file
#[utoipa::path(
    get, path = "/api/v1/presets/export", operation_id = "export_presets", security(("token" = ["viewer"])), params(Which),
    responses((status = OK, description = "The file", content_type = "application/yaml"))
)]
pub async fn export(
    State(api): State<Api>,
    QueryParams(Which { name }): QueryParams<Which>,
) -> Reply<impl IntoResponse> {
    let presets = blocking(move || {
        name.map_or_else(
            || api.services.presets.list(),
            |name| api.services.presets.get(&name).map(|only| vec![only]),
        )
    })
    .await?;
    Ok((
        [
            (CONTENT_TYPE, "application/yaml"),
            (
                CONTENT_DISPOSITION,
                "attachment; filename=\"mig-config.yaml\"",
            ),
        ],
        mig_parted::to_yaml(&presets),
    ))
}
