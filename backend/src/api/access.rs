//! Routes with which an admin manages users, tokens and sign-ins.

use axum::Json;
use axum::extract::State;
use migdeck_shared::api::{Access, AccessChange, AccessChanged};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, RequestBody};
use super::reply::{Reply, blocking};
use super::{Api, Routes};
use crate::auth::AccessService;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(access, change_access))
}

/// Who has access
#[utoipa::path(
    get, path = "/api/v1/access", security(("token" = ["admin"])),
    responses((status = OK, description = "Users, tokens, sign-ins and groups", body = Access))
)]
async fn access(State(api): State<Api>, caller: Caller) -> Reply<Json<Access>> {
    let access = blocking(move || api.auth.for_actor(caller.actor).access()).await?;
    Ok(Json(access))
}

impl RequestBody for AccessChange {}

/// Change a user or a token, or sign someone out
#[utoipa::path(
    post, path = "/api/v1/access", security(("token" = ["admin"])), request_body = AccessChange,
    responses((status = OK, description = "The change is made", body = AccessChanged))
)]
async fn change_access(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(change): JsonBody<AccessChange>,
) -> Reply<Json<AccessChanged>> {
    let changed = blocking(move || api.auth.for_actor(caller.actor).change_access(&change)).await?;
    Ok(Json(changed))
}
