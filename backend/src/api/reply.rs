//! Reading requests and writing errors, so that every failure has a code, a message and a remedy.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use migdeck_shared::api::Operation;
use migdeck_shared::{Code, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use tokio::sync::Semaphore;

use super::listener::REQUEST_TIMEOUT;
use crate::runtime::MAX_REQUEST_THREADS;

pub type Reply<T> = Result<T, Failure>;

/// An error as RFC 9457 has it, with migdeck's code and remedy.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Failure {
    status: u16,
    title: &'static str,
    /// The same as `message`.
    detail: String,
    #[serde(flatten)]
    pub problem: Problem,
    /// The operation, if that is what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    operation: Option<Box<Operation>>,
}

impl Failure {
    pub fn with_status(problem: Problem, status: StatusCode) -> Self {
        let (title, detail) = (
            status.canonical_reason().unwrap_or_default(),
            problem.message.clone(),
        );
        Self {
            status: status.as_u16(),
            title,
            detail,
            problem,
            operation: None,
        }
    }

    pub fn of_operation(problem: Problem, operation: Operation) -> Self {
        Self {
            operation: Some(Box::new(operation)),
            ..problem.into()
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        use Code::*;
        let status = match problem.code {
            BadRequest => StatusCode::BAD_REQUEST,
            Unauthenticated => StatusCode::UNAUTHORIZED,
            Forbidden | ReadOnly => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            PlanExpired => StatusCode::GONE,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            TooMany => StatusCode::TOO_MANY_REQUESTS,
            UnknownProfile | IllegalLayout | DoesNotFit | NoMig => StatusCode::UNPROCESSABLE_ENTITY,
            Held | MigOff | Stale | Locked | InUse | NeedsReset | NeedsReboot | NotDrained
            | Cordoned | OtherManager | ReadBackDiffers | Interrupted | Paused | Conflict
            | Hook | NotApplied | NoRoom | OverQuota | NoMps | NoCuda => StatusCode::CONFLICT,
            NoLibrary | DriverNotLoaded | VersionMismatch | DriverTooOld | NoGpu | NoPrivilege
            | NoHostPids | Blocked | GpuLost | Timeout | Driver | Store | Unreachable
            | Provider => StatusCode::SERVICE_UNAVAILABLE,
            Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::with_status(problem, status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (
            status,
            [(CONTENT_TYPE, "application/problem+json")],
            axum::Json(self),
        )
            .into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Runs work that waits for the disk or the driver.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Reply<T> {
    static THREADS: Semaphore = Semaphore::const_new(MAX_REQUEST_THREADS);
    let permit = THREADS.acquire().await.map_err(Problem::internal)?;
    let job = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    Ok(job.await.map_err(Problem::internal)??)
}

const SEE_DOCS: &str = "/api/v1/openapi.json has the form of each request.";

/// A JSON body. An empty one counts as `{}`.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let limit = format!(
            "Keep it under {} KiB, and send it within {} s.",
            super::MAX_BODY_BYTES / 1024,
            REQUEST_TIMEOUT.as_secs()
        );
        let bytes = match tokio::time::timeout(REQUEST_TIMEOUT, Bytes::from_request(request, state))
            .await
        {
            Ok(Ok(bytes)) => bytes,
            Ok(Err(cause)) if cause.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(
                Problem::new(Code::TooLarge, "The request's body is too long.", limit),
            )?,
            _ => Err(Problem::bad_request(
                "The request's body was cut off.",
                limit,
            ))?,
        };
        let mut json =
            serde_json::Deserializer::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
        let body = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
        let body =
            body.and_then(|body| json.end().map(|()| body).map_err(|error| error.to_string()));
        Ok(Self(body.map_err(|cause| {
            Problem::bad_request(format!("The request can't be read: {cause}."), SEE_DOCS)
        })?))
    }
}

/// The query string.
pub struct QueryParams<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for QueryParams<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let Query(options) = Query::try_from_uri(&parts.uri)
            .map_err(|cause| Problem::bad_request(format!("{}.", cause.body_text()), SEE_DOCS))?;
        Ok(Self(options))
    }
}

/// The one variable part of the path.
pub struct PathParam<T = String>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for PathParam<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let Path(segment) = Path::from_request_parts(parts, state)
            .await
            .map_err(|cause| Problem::bad_request(format!("{}.", cause.body_text()), SEE_DOCS))?;
        Ok(Self(segment))
    }
}
