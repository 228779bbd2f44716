//! The routes that only a hub has.

use migdeck_shared::RolloutId;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use migdeck_shared::fleet::{FleetPage, FleetQuery, Rollout, RolloutRequest};
use migdeck_shared::preset::Preset;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Api;
use super::caller::Caller;
use super::reply::{Body, PathParam, QueryParams, Reply, blocking};
use crate::fleet::Fleet;
use crate::service::Attempt;

const MAX_WAIT: Duration = Duration::from_secs(10);

type Hub = Extension<Arc<Fleet>>;

pub fn routes(fleet: Arc<Fleet>) -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(fleet_nodes))
        .routes(routes!(fleet_presets))
        .routes(routes!(rollouts, roll_out))
        .routes(routes!(stop_rollout))
        .layer(Extension(fleet))
}

/// The nodes that match. Each has the daemon's API under `/nodes/{name}`
#[utoipa::path(get, path = "/api/v1/fleet", security(("token" = ["viewer"])), params(FleetQuery), responses((status = OK, description = "A page of them", body = FleetPage)))]
async fn fleet_nodes(
    Extension(fleet): Hub,
    QueryParams(query): QueryParams<FleetQuery>,
) -> Reply<Json<FleetPage>> {
    let mut version = fleet.version.subscribe();
    let _ = tokio::time::timeout(
        MAX_WAIT,
        version.wait_for(|version| Some(*version) != query.since),
    )
    .await
    .map(drop);
    blocking(move || fleet.search(&query)).await.map(Json)
}

/// The hub's saved presets, and those generated from its nodes' boards
#[utoipa::path(get, path = "/api/v1/fleet/presets", security(("token" = ["viewer"])), responses((status = OK, description = "The presets", body = Vec<Preset>)))]
async fn fleet_presets(Extension(fleet): Hub) -> Reply<Json<Vec<Preset>>> {
    blocking(move || fleet.presets()).await.map(Json)
}

/// The five newest rollouts
#[utoipa::path(get, path = "/api/v1/rollouts", security(("token" = ["viewer"])), responses((status = OK, description = "Newest first", body = Vec<Rollout>)))]
async fn rollouts(Extension(fleet): Hub) -> Json<Vec<Rollout>> {
    Json(fleet.rollouts())
}

/// Roll a preset out over a label selector
#[utoipa::path(post, path = "/api/v1/rollouts", security(("token" = ["operator"])), request_body = RolloutRequest, responses((status = OK, description = "It has begun, unless it is a dry run", body = Rollout)))]
async fn roll_out(
    State(api): State<Api>,
    Extension(fleet): Hub,
    Extension(Caller { actor, .. }): Extension<Caller>,
    Body(request): Body<RolloutRequest>,
) -> Reply<Json<Rollout>> {
    let is_dry_run = request.dry_run;
    blocking(move || {
        fleet.roll_out(&actor, request).map_err(|problem| {
            if is_dry_run {
                problem
            } else {
                api.services
                    .audit
                    .refuse(Attempt::new(&actor, "A rollout"), problem)
            }
        })
    })
    .await
    .map(Json)
}

/// Have a rollout begin no more nodes
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/stop", security(("token" = ["operator"])), params(("id" = String, Path)), responses((status = OK, description = "The rollouts", body = Vec<Rollout>)))]
async fn stop_rollout(
    State(api): State<Api>,
    Extension(fleet): Hub,
    Extension(Caller { actor, .. }): Extension<Caller>,
    PathParam(id): PathParam<RolloutId>,
) -> Reply<Json<Vec<Rollout>>> {
    blocking(move || {
        fleet
            .stop_rollout(&actor, &id)
            .map(|()| fleet.rollouts())
            .map_err(|problem| {
                api.services
                    .audit
                    .refuse(Attempt::new(&actor, "Stopping a rollout"), problem)
            })
    })
    .await
    .map(Json)
}
