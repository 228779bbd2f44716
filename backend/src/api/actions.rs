//! The route for changes that leave the layout alone, such as pins and cordons.

use axum::Json;
use migdeck_shared::api::Action;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{CallerService, JsonBody, RequestBody};
use super::reply::Reply;
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(act))
}

impl RequestBody for Action {}

/// Pin, unpin, cordon, uncordon or adopt. Admins can also turn restoring on or off, pause and resume
#[utoipa::path(
    post, path = "/api/v1/actions", security(("token" = ["operator"])), request_body = Action,
    responses((status = OK, description = "The action is done", body = Action))
)]
async fn act(service: CallerService, JsonBody(action): JsonBody<Action>) -> Reply<Json<Action>> {
    service
        .json(move |service| {
            service.act(&action)?;
            Ok(action)
        })
        .await
}
