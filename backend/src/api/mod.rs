//! The HTTP API, the WebSocket and the page, served alike over TCP and the Unix socket.

mod access;
mod audit;
mod caller;
mod fleet;
mod leases;
mod listener;
mod metrics;
mod openapi;
mod origin;
mod page;
mod presets;
mod relay;
mod reply;
mod session;
mod state;
mod stream;
mod tls;

use std::sync::Arc;

use axum::Extension;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use migdeck_shared::Problem;
use migdeck_shared::history::History;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use utoipa_axum::routes;

pub use listener::{MAX_CONNECTIONS, Server};
pub use origin::Origins;
pub use page::BUILD;
pub use tls::Tls;

use crate::auth::Auth;
use crate::clock::Clock;
use crate::node::operations::Operations;
use crate::service::Services;
use crate::store::Store;
use crate::tasks::Tasks;
use openapi::ApiDescription;
use reply::Failure;

const MAX_BODY_BYTES: usize = 256 * 1024;
const POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

#[derive(Clone)]
pub struct Api {
    pub services: Arc<Services>,
    /// For the metrics. `None` on a hub.
    pub operations: Option<Arc<Operations>>,
    pub store: Arc<Store>,
    pub tasks: Tasks,
    pub clock: Clock,
    /// The last hour of readings.
    pub history: Arc<Mutex<History>>,
    pub auth: Arc<Auth>,
    pub site: Arc<Origins>,
    /// On a hub.
    pub fleet: Option<Arc<crate::fleet::Fleet>>,
    /// Lets anyone enter as admin.
    pub demo: bool,
    /// Browsers send a host's cookies to all its ports, so each store has a cookie name of its own.
    pub cookie_name: Arc<str>,
    /// Cancelled when the daemon stops, which closes the connections.
    pub stopping: CancellationToken,
}

fn router(api: Api) -> Router {
    let (routes, described) = api
        .fleet
        .clone()
        .map(fleet::routes)
        .unwrap_or_default()
        .routes(routes!(state::health))
        .routes(routes!(openapi::openapi))
        .routes(routes!(state::state))
        .routes(routes!(state::history))
        .routes(routes!(metrics::metrics))
        .routes(routes!(stream::open))
        .routes(routes!(state::plan))
        .routes(routes!(state::apply))
        .routes(routes!(state::operation))
        .routes(routes!(state::act))
        .routes(routes!(presets::list, presets::change))
        .routes(routes!(presets::export))
        .routes(routes!(leases::ledger, leases::change))
        .routes(routes!(leases::request))
        .routes(routes!(leases::answer))
        .routes(routes!(leases::answer_csv))
        .routes(routes!(leases::probes, leases::add_probe))
        .routes(routes!(leases::probe))
        .routes(routes!(leases::probe_csv))
        .routes(routes!(audit::list))
        .routes(routes!(audit::export))
        .routes(routes!(audit::timeline))
        .routes(routes!(access::list, access::change))
        .routes(routes!(
            session::current,
            session::sign_in,
            session::sign_out
        ))
        .routes(routes!(session::change_password))
        .routes(routes!(session::follow_link))
        .routes(routes!(session::leave_for_provider))
        .routes(routes!(session::return_from_provider))
        .split_for_parts();
    let (is_hub, site, description) = (
        api.fleet.is_some(),
        api.site.clone(),
        Arc::new(ApiDescription::new(described, &api)),
    );
    let routes = routes
        .method_not_allowed_fallback(wrong_method)
        .route_layer(from_fn_with_state(api.clone(), caller::guard))
        .fallback(page::serve)
        .layer((
            Extension(description),
            DefaultBodyLimit::max(MAX_BODY_BYTES),
            map_response(harden),
        ))
        .with_state(api);
    let rewrite = move |request: Request| {
        if is_hub {
            relay::claim_own(site.without_base(request))
        } else {
            site.without_base(request)
        }
    };
    Router::new().fallback_service(routes.map_request(rewrite))
}

async fn wrong_method(method: Method) -> Failure {
    let problem = Problem::bad_request(
        format!("This route does not take {method}."),
        "/api/v1/openapi.json lists the routes and their methods.",
    );
    Failure::with_status(problem, StatusCode::METHOD_NOT_ALLOWED)
}

async fn harden(mut response: Response) -> Response {
    let always = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (
            HeaderName::from_static("cross-origin-resource-policy"),
            "same-origin",
        ),
    ];
    for (name, value) in always {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}
