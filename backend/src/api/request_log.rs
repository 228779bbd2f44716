//! Logs each request, and the causes of each failure that is the server's fault.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use migdeck_shared::Problem;

use crate::error_chain;

/// Logged in place of a route for the page's files, relayed requests and unknown paths.
const NO_ROUTE: &str = "(other)";
/// A client can make up a method of any length.
const MAX_METHOD_CHARS: usize = 16;

/// Logs the route's pattern and never the URL or a header, because those can hold secrets.
pub async fn log_request(request: Request, next: Next) -> Response {
    let method = format!("{:.MAX_METHOD_CHARS$}", request.method().as_str());
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or(NO_ROUTE, MatchedPath::as_str);
    let started = Instant::now();

    let response = next.run(request).await;

    let status = response.status().as_u16();
    let duration_ms = started.elapsed().as_millis() as u64;
    if response.status().is_server_error()
        && let Some(problem) = response.extensions().get::<Problem>()
    {
        tracing::warn!(
            method,
            route,
            status,
            code = ?problem.code,
            error = error_chain::describe(problem),
            "A request failed"
        );
    }
    tracing::debug!(method, route, status, duration_ms, "Answered a request");
    response
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::body::Body;
    use axum::middleware::from_fn;
    use axum::routing::get;
    use tower::ServiceExt;

    use super::*;
    use crate::api::reply::Failure;

    async fn fail() -> Failure {
        Problem::internal("a test")
            .caused_by("the root cause")
            .into()
    }

    async fn refuse() -> Failure {
        Problem::bad_request("No.", "Try again.").into()
    }

    #[tokio::test]
    async fn requests_and_server_errors_are_logged_without_secrets() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_ansi(false)
            .with_writer(log.reopen().unwrap());
        let _guard = tracing::subscriber::set_default(subscriber.finish());
        let router = Router::new()
            .route("/fail/{id}", get(fail))
            .route("/refuse", get(refuse))
            .layer(from_fn(log_request));

        for path in ["/fail/secret", "/refuse", "/secret"] {
            let request = Request::get(format!("{path}?code=secret"))
                .header("authorization", "Bearer secret")
                .header("cookie", "migdeck=secret");
            let request = request.body(Body::empty()).unwrap();
            router.clone().oneshot(request).await.unwrap();
        }

        let log = std::fs::read_to_string(log.path()).unwrap();
        let expected = [
            ["WARN", r#"route="/fail/{id}""#, "Caused by: the root cause"],
            ["DEBUG", r#"route="/fail/{id}" status=500"#, "duration_ms="],
            ["DEBUG", r#"route="/refuse" status=400"#, r#"method="GET""#],
            ["DEBUG", r#"route="(other)" status=404"#, "duration_ms="],
        ];
        assert_eq!(log.lines().count(), expected.len(), "{log}");
        for (line, parts) in log.lines().zip(expected) {
            assert!(parts.iter().all(|part| line.contains(part)), "{line}");
        }
        assert!(!log.contains("secret"), "{log}");
    }
}
