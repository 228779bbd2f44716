//! The OpenAPI description, made from the handlers and the types. It also decides who gets through to a handler, so a
//! route that it leaves out can't be reached.

use std::sync::Arc;

use axum::http::Method;
use axum::{Extension, Json};
use migdeck_shared::api::Message;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::Api;
use super::reply::Failure;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "migdeck",
        description = "Times are milliseconds since 1970, UTC. A route's security names the least role that it takes.",
        license(name = "Apache-2.0"),
    ),
    components(schemas(Failure, Message))
)]
struct Head;

pub struct ApiDescription(Value);

pub enum Audience {
    Anyone,
    SignedIn,
}

impl ApiDescription {
    pub fn new(routes: utoipa::openapi::OpenApi, api: &Api) -> Self {
        let mut document =
            serde_json::to_value(Head::openapi().merge_from(routes)).unwrap_or_default();
        document["servers"] =
            json!([{ "url": if api.site.base().is_empty() { "/" } else { api.site.base() } }]);
        document["components"]["securitySchemes"] =
            json!({ "token": { "type": "http", "scheme": "bearer" } });
        let paths = document["paths"]
            .as_object_mut()
            .into_iter()
            .flat_map(|paths| paths.values_mut());
        for operation in paths
            .filter_map(Value::as_object_mut)
            .flat_map(|methods| methods.values_mut())
        {
            operation["responses"]["default"] = json!({
                "description": "A problem",
                "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Failure" } } },
            });
        }
        Self(document)
    }

    /// A route takes a sign-in unless it says that it doesn't.
    pub fn audience(&self, method: &Method, route: &str) -> Option<Audience> {
        let method = if method == Method::HEAD {
            "get".to_owned()
        } else {
            method.as_str().to_lowercase()
        };
        let is_open = self.0["paths"][route].get(method)?["security"] == json!([{}]);
        Some(if is_open {
            Audience::Anyone
        } else {
            Audience::SignedIn
        })
    }
}

/// This description
#[utoipa::path(get, path = "/api/v1/openapi.json", security(("token" = ["viewer"])), responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
pub async fn openapi(Extension(description): Extension<Arc<ApiDescription>>) -> Json<Value> {
    Json(description.0.clone())
}
