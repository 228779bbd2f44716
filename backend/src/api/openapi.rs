//! The OpenAPI description, which is generated from the handlers and their types. It also says
//! which routes need a sign-in, so a route that is missing from it can't be reached.

use std::sync::Arc;

use axum::http::Method;
use axum::{Extension, Json};
use migdeck_shared::api::Message;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::routes;

use super::Routes;
use super::reply::Failure;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(openapi))
}

/// This description
#[utoipa::path(
    get, path = "/api/v1/openapi.json", security(("token" = ["viewer"])),
    responses((status = OK, description = "OpenAPI 3.1", body = Object))
)]
async fn openapi(Extension(description): Extension<Arc<ApiDescription>>) -> Json<Value> {
    Json(description.0.clone())
}

/// The parts of the description that belong to no route.
#[derive(OpenApi)]
#[openapi(
    info(
        title = "migdeck",
        description = "Times are milliseconds since 1970, UTC. A route's security requirement names the \
             lowest role that may use it.",
        license(name = "Apache-2.0"),
    ),
    components(schemas(Failure, Message))
)]
struct BaseDocument;

pub struct ApiDescription(Value);

/// Who may call a route.
pub enum Audience {
    Anyone,
    SignedIn,
}

impl ApiDescription {
    /// `base` is the sub-path under which the daemon is served, or empty.
    pub fn new(routes: utoipa::openapi::OpenApi, base: &str) -> Self {
        let document = BaseDocument::openapi().merge_from(routes);
        let mut document = serde_json::to_value(document).unwrap_or_default();
        let server_url = if base.is_empty() { "/" } else { base };
        document["servers"] = json!([{ "url": server_url }]);
        document["components"]["securitySchemes"] =
            json!({ "token": { "type": "http", "scheme": "bearer" } });
        add_failure_responses(&mut document["paths"]);
        Self(document)
    }

    /// `None` if the route does not take this method. A route needs a sign-in unless its handler
    /// has `security(())`.
    pub fn audience(&self, method: &Method, route: &str) -> Option<Audience> {
        let method = if method == Method::HEAD {
            "get".to_owned()
        } else {
            method.as_str().to_lowercase()
        };
        let operation = self.0["paths"][route].get(method)?;
        if operation["security"] == json!([{}]) {
            Some(Audience::Anyone)
        } else {
            Some(Audience::SignedIn)
        }
    }
}

/// States that every operation can answer with a `Failure`.
fn add_failure_responses(paths: &mut Value) {
    let Some(paths) = paths.as_object_mut() else {
        return;
    };
    let schema = json!({ "$ref": "#/components/schemas/Failure" });
    for methods in paths.values_mut().filter_map(Value::as_object_mut) {
        for operation in methods.values_mut() {
            operation["responses"]["default"] = json!({
                "description": "A problem",
                "content": { "application/problem+json": { "schema": schema } },
            });
        }
    }
}
