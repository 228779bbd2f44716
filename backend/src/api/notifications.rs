//! Routes with which an admin checks notifications. No request can name a URL or a command.

use axum::Json;
use axum::extract::State;
use migdeck_shared::api::Notifications;
use utoipa_axum::routes;

use super::caller::Caller;
use super::reply::{Reply, blocking};
use super::{Api, Routes};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(notifications))
        .routes(routes!(send_test_notification))
}

/// Where notifications go, and the latest deliveries
#[utoipa::path(
    get, path = "/api/v1/notifications", security(("token" = ["admin"])),
    responses((status = OK, description = "The targets and the deliveries", body = Notifications))
)]
async fn notifications(State(api): State<Api>, caller: Caller) -> Reply<Json<Notifications>> {
    let listed = blocking(move || api.notifications.list(&caller.actor)).await?;
    Ok(Json(listed))
}

/// Send a test notification to every target
#[utoipa::path(
    post, path = "/api/v1/notifications/test", security(("token" = ["admin"])),
    responses((status = OK, description = "The test is queued", body = Notifications))
)]
async fn send_test_notification(
    State(api): State<Api>,
    caller: Caller,
) -> Reply<Json<Notifications>> {
    let listed = blocking(move || api.notifications.send_test(&caller.actor)).await?;
    Ok(Json(listed))
}
