//! Responses. Every failure has a code, a message and a remedy.

use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use migdeck_shared::api::Operation;
use migdeck_shared::{Code, Problem};
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::runtime::MAX_REQUEST_THREADS;

pub const CSV: &str = "text/csv; charset=utf-8";

/// What a handler returns.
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
        Self {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
            detail: problem.message.clone(),
            problem,
            operation: None,
        }
    }

    pub fn with_operation(problem: Problem, operation: Operation) -> Self {
        Self {
            operation: Some(Box::new(operation)),
            ..problem.into()
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let status = http_status(problem.code);
        Self::with_status(problem, status)
    }
}

fn http_status(code: Code) -> StatusCode {
    use Code::*;
    match code {
        BadRequest => StatusCode::BAD_REQUEST,
        Unauthenticated => StatusCode::UNAUTHORIZED,
        Forbidden | ReadOnly => StatusCode::FORBIDDEN,
        NotFound => StatusCode::NOT_FOUND,
        PlanExpired => StatusCode::GONE,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        TooMany => StatusCode::TOO_MANY_REQUESTS,
        UnknownProfile | IllegalLayout | DoesNotFit | NoMig => StatusCode::UNPROCESSABLE_ENTITY,
        Held | MigOff | Stale | Locked | InUse | NeedsReset | NeedsReboot | NotDrained
        | Cordoned | OtherManager | ReadBackDiffers | Interrupted | Paused | Conflict | Hook
        | NotApplied | NoRoom | OverQuota | NoMps | NoCuda => StatusCode::CONFLICT,
        NoLibrary | DriverNotLoaded | VersionMismatch | DriverTooOld | NoGpu | NoPrivilege
        | NoHostPids | Blocked | GpuLost | Timeout | Driver | Store | Unreachable | Provider => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let headers = [(CONTENT_TYPE, "application/problem+json")];
        let mut response = (status, headers, Json(&self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For `request_log`. Extensions are not sent to the client.
        response.extensions_mut().insert(self.problem);
        response
    }
}

/// A response that a browser saves as a file.
pub fn download(file_name: &str, content_type: &str, body: impl IntoResponse) -> Response {
    let disposition = format!("attachment; filename=\"{file_name}\"");
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_DISPOSITION, disposition.as_str()),
    ];
    (headers, body).into_response()
}

/// Runs work that may wait for the disk, the driver or the network on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Reply<T> {
    static THREADS: Semaphore = Semaphore::const_new(MAX_REQUEST_THREADS);
    let permit = THREADS.acquire().await.map_err(Problem::internal)?;
    let job = tokio::task::spawn_blocking(move || {
        // The work goes on if the client disconnects, so the thread holds the permit.
        let _permit = permit;
        work()
    });
    let result = job.await.map_err(Problem::internal)?;
    Ok(result?)
}
