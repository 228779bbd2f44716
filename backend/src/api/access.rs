//! Users, tokens and who is signed in.

use axum::extract::State;
use axum::{Extension, Json};
use migdeck_shared::api::{Access, AccessChange, AccessChanged};

use super::Api;
use super::caller::Caller;
use super::reply::{Body, Reply, blocking};
use crate::auth::{Admin, People};

/// Who has access
#[utoipa::path(
    get, path = "/api/v1/access", operation_id = "access", security(("token" = ["admin"])),
    responses((status = OK, description = "Users, tokens, sign-ins and groups", body = Access))
)]
pub async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Reply<Json<Access>> {
    blocking(move || {
        Admin {
            auth: &api.auth,
            actor: caller.actor,
        }
        .access()
    })
    .await
    .map(Json)
}

/// Change a user or a token, or sign someone out
#[utoipa::path(
    post, path = "/api/v1/access", operation_id = "change_access", security(("token" = ["admin"])),
    request_body = AccessChange, responses((status = OK, description = "It is done", body = AccessChanged))
)]
pub async fn change(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Body(change): Body<AccessChange>,
) -> Reply<Json<AccessChanged>> {
    blocking(move || {
        Admin {
            auth: &api.auth,
            actor: caller.actor,
        }
        .change_access(&change)
    })
    .await
    .map(Json)
}
