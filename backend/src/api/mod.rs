//! The HTTP API, the WebSocket and the page, served alike over TCP and the Unix socket.

mod caller;
mod page;
mod reply;
mod routes;
mod session;
mod stream;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{any, get, post};
use migdeck_shared::{Code, Problem};
use tokio::sync::watch;

pub use caller::Peer;
pub use page::BUILD;

use crate::auth::Auth;
use crate::console::Engine;
use reply::Failure;

const MOST_BODY_BYTES: usize = 256 * 1024;
const POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

#[derive(Clone)]
pub struct Api {
    pub engine: Arc<Engine>,
    pub auth: Arc<Auth>,
    /// Lets anyone enter as admin.
    pub demo: bool,
    /// Browsers send a host's cookies to all its ports, so each store has a cookie name of its own.
    pub cookie_name: Arc<str>,
    /// Turns true when the daemon stops, which closes the WebSockets.
    pub stopping: watch::Receiver<bool>,
}

pub fn router(api: Api) -> Router {
    // Whatever is added here is authenticated, without its handler having to ask.
    let guarded = Router::new()
        .route("/api/v1/state", get(routes::state))
        .route("/api/v1/stream", get(stream::open))
        .route("/api/v1/plans", post(routes::plan))
        .route("/api/v1/plans/{id}/apply", post(routes::apply))
        .route("/api/v1/operations/{id}", get(routes::operation))
        .route("/api/v1/actions", post(routes::act))
        .route("/api/v1/audit", get(routes::audit))
        .route("/api/{*rest}", any(no_route))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(api.clone(), caller::authenticate));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/login", get(session::follow_link))
        .route("/api/v1/session", get(session::current).post(session::sign_in).delete(session::sign_out))
        .route("/", get(page::index))
        .route("/audit", get(page::index))
        .route("/assets/{name}", get(page::asset))
        .method_not_allowed_fallback(wrong_method)
        .merge(guarded)
        .fallback(no_route)
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(map_response(harden))
        .with_state(api)
}

async fn no_route() -> Failure {
    Problem::new(
        Code::NotFound,
        "There is nothing at this address.",
        "The page is at /, and docs/api.md lists the routes.",
    )
    .into()
}

async fn wrong_method(method: Method) -> (axum::http::StatusCode, Failure) {
    let problem = Problem::bad_request(
        format!("This route does not take {method}."),
        "docs/api.md lists the routes and their methods.",
    );
    (axum::http::StatusCode::METHOD_NOT_ALLOWED, problem.into())
}

async fn harden(mut response: Response) -> Response {
    let always = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in always {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
