//! The routes that only a hub has: its nodes, its presets and its rollouts.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use migdeck_shared::RolloutId;
use migdeck_shared::fleet::{FleetPage, FleetQuery, Rollout, RolloutRequest};
use migdeck_shared::preset::Preset;
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, PathParam, QueryParams, RequestBody};
use super::reply::{Reply, blocking};
use super::{Api, Routes};
use crate::fleet::Fleet;
use crate::service::Attempt;

/// How long a request for the nodes waits for a change.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(10);

pub fn routes(fleet: Arc<Fleet>) -> Routes {
    Routes::default()
        .routes(routes!(fleet_nodes))
        .routes(routes!(fleet_presets))
        .routes(routes!(rollouts, roll_out))
        .routes(routes!(stop_rollout))
        .layer(Extension(fleet))
}

/// The nodes that match. Each has the daemon's API under `/nodes/{name}`
#[utoipa::path(
    get, path = "/api/v1/fleet", security(("token" = ["viewer"])), params(FleetQuery),
    responses((status = OK, description = "One page of nodes", body = FleetPage))
)]
async fn fleet_nodes(
    Extension(fleet): Extension<Arc<Fleet>>,
    QueryParams(query): QueryParams<FleetQuery>,
) -> Reply<Json<FleetPage>> {
    query.check_limits()?;
    let mut versions = fleet.version.subscribe();
    let changed = versions.wait_for(|version| Some(*version) != query.since);
    // After the timeout, the client gets the unchanged list.
    drop(tokio::time::timeout(LONG_POLL_TIMEOUT, changed).await);
    let page = blocking(move || fleet.search(&query)).await?;
    Ok(Json(page))
}

/// The hub's saved presets, and those generated from its nodes' boards
#[utoipa::path(
    get, path = "/api/v1/fleet/presets", security(("token" = ["viewer"])),
    responses((status = OK, description = "The presets", body = Vec<Preset>))
)]
async fn fleet_presets(Extension(fleet): Extension<Arc<Fleet>>) -> Reply<Json<Vec<Preset>>> {
    let presets = blocking(move || fleet.presets()).await?;
    Ok(Json(presets))
}

/// The five newest rollouts
#[utoipa::path(
    get, path = "/api/v1/rollouts", security(("token" = ["viewer"])),
    responses((status = OK, description = "Newest first", body = Vec<Rollout>))
)]
async fn rollouts(Extension(fleet): Extension<Arc<Fleet>>) -> Json<Vec<Rollout>> {
    Json(fleet.rollouts())
}

impl RequestBody for RolloutRequest {}

/// Roll a preset out to the nodes that match a label selector
#[utoipa::path(
    post, path = "/api/v1/rollouts", security(("token" = ["operator"])),
    request_body = RolloutRequest,
    responses((status = OK, description = "The rollout. It has started, unless it is a dry run", body = Rollout))
)]
async fn roll_out(
    State(api): State<Api>,
    Extension(fleet): Extension<Arc<Fleet>>,
    caller: Caller,
    JsonBody(request): JsonBody<RolloutRequest>,
) -> Reply<Json<Rollout>> {
    let is_dry_run = request.dry_run;
    blocking(move || match fleet.roll_out(&caller.actor, request) {
        Ok(rollout) => Ok(Json(rollout)),
        Err(problem) if is_dry_run => Err(problem),
        Err(problem) => {
            let attempt = Attempt::new(&caller.actor, "A rollout");
            Err(api.services.audit.refuse(attempt, problem))
        }
    })
    .await
}

/// Stop a rollout. Nodes that have started still finish
#[utoipa::path(
    post, path = "/api/v1/rollouts/{id}/stop", security(("token" = ["operator"])),
    params(("id" = String, Path)),
    responses((status = OK, description = "The rollouts", body = Vec<Rollout>))
)]
async fn stop_rollout(
    State(api): State<Api>,
    Extension(fleet): Extension<Arc<Fleet>>,
    caller: Caller,
    PathParam(id): PathParam<RolloutId>,
) -> Reply<Json<Vec<Rollout>>> {
    blocking(move || match fleet.stop_rollout(&caller.actor, &id) {
        Ok(()) => Ok(Json(fleet.rollouts())),
        Err(problem) => {
            let attempt = Attempt::new(&caller.actor, "Stopping a rollout");
            Err(api.services.audit.refuse(attempt, problem))
        }
    })
    .await
}
