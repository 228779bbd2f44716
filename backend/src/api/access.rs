//! Routes with which an admin manages users, tokens and sign-ins, and with which a Unix account
//! gets a sign-in link.

use axum::Json;
use axum::extract::State;
use migdeck_shared::api::{Access, AccessChange, AccessChanged, LoginLink};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, RequestBody};
use super::reply::{Reply, blocking};
use super::{Api, Routes};
use crate::auth::AccessService;
use crate::config;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(access, change_access))
        .routes(routes!(create_login_link))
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

/// Get a one-time link that signs in as your Unix account. It works only on the Unix socket
#[utoipa::path(
    post, path = "/api/v1/login-link", security(("token" = ["viewer"])),
    responses((status = OK, description = "The link", body = LoginLink))
)]
async fn create_login_link(State(api): State<Api>, caller: Caller) -> Reply<Json<LoginLink>> {
    let link = blocking(move || {
        let page_url = config::running_page_url(&api.store)?;
        let path = api.auth.own_login_link(&caller.proof, &caller.actor)?;
        Ok(LoginLink {
            link: format!("{page_url}{path}"),
            name: caller.actor.name,
            role: caller.actor.role,
        })
    })
    .await?;
    Ok(Json(link))
}
