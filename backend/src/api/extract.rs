//! Extractors: the arguments that a handler can take. Unlike axum's own, they reject a request
//! with a `Failure`.

use std::error::Error;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use migdeck_shared::{Code, Problem};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::Api;
use super::caller::Caller;
use super::listener::REQUEST_TIMEOUT;
use super::reply::{Failure, Reply, blocking};
use crate::service::LocalService;

pub const MAX_BODY_BYTES: usize = 256 * 1024;
const SEE_DESCRIPTION: &str = "/api/v1/openapi.json has the form of each request.";

/// The services, as the signed-in caller may use them.
pub struct CallerService(LocalService);

impl CallerService {
    /// Runs `work` on a thread that may block.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&LocalService) -> Result<T, Problem> + Send + 'static,
    ) -> Reply<T> {
        blocking(move || work(&self.0)).await
    }

    /// Like `run`, with the result as a JSON response.
    pub async fn json<T: Send + 'static>(
        self,
        work: impl FnOnce(&LocalService) -> Result<T, Problem> + Send + 'static,
    ) -> Reply<Json<T>> {
        self.run(work).await.map(Json)
    }
}

impl FromRequestParts<Api> for CallerService {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, api).await?;
        Ok(Self(api.services.for_actor(caller.actor)))
    }
}

/// A type that a route accepts as its JSON body.
pub trait RequestBody: DeserializeOwned {
    /// Refuses a body with an over-long list. A type that has lists calls its `check_limits` here.
    fn check_list_lengths(&self) -> Result<(), Problem> {
        Ok(())
    }
}

/// A JSON body whose lists are within their limits. An empty body counts as `{}`.
pub struct JsonBody<T>(pub T);

impl<S: Send + Sync, T: RequestBody> FromRequest<S> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let bytes = read_body(request).await?;
        let body: T = parse_json(&bytes)?;
        body.check_list_lengths()?;
        Ok(Self(body))
    }
}

async fn read_body(request: Request) -> Result<Bytes, Problem> {
    let result = timeout(REQUEST_TIMEOUT, Bytes::from_request(request, &())).await;
    let remedy = format!(
        "Keep it under {} KiB, and send it within {} s.",
        MAX_BODY_BYTES / 1024,
        REQUEST_TIMEOUT.as_secs()
    );
    match result {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(cause)) if cause.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(Problem::new(
            Code::TooLarge,
            "The request's body is too long.",
            remedy,
        )),
        Ok(Err(_)) | Err(_) => Err(Problem::bad_request(
            "The request's body was cut off.",
            remedy,
        )),
    }
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let body = serde_path_to_error::deserialize(&mut json).map_err(unreadable)?;
    json.end().map_err(unreadable)?;
    Ok(body)
}

fn unreadable(cause: impl std::fmt::Display) -> Problem {
    Problem::bad_request(
        format!("The request can't be read: {cause}."),
        SEE_DESCRIPTION,
    )
}

/// The query string.
pub struct QueryParams<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for QueryParams<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(params)) => Ok(Self(params)),
            Err(rejection) => {
                let cause = rejection.source().unwrap_or(&rejection);
                Err(bad_url(&format!(
                    "The URL has an invalid parameter: {cause}"
                )))
            }
        }
    }
}

/// The one variable part of the path.
pub struct PathParam<T = String>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for PathParam<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(param)) => Ok(Self(param)),
            Err(rejection) => Err(bad_url(&rejection.body_text())),
        }
    }
}

fn bad_url(reason: &str) -> Failure {
    Problem::bad_request(format!("{reason}."), SEE_DESCRIPTION).into()
}

#[cfg(test)]
mod tests {
    use migdeck_shared::api::{CapacityChange, PlanRequest, PresetChange};
    use migdeck_shared::limits::{MAX_GPUS, MAX_NOTES, MAX_PRESET_ENTRIES};
    use migdeck_shared::probe::Probe;
    use serde_json::{Value, json};

    use super::*;

    async fn extract<T: RequestBody>(body: Value) -> Result<(), Problem> {
        let request = Request::new(body.to_string().into());
        match JsonBody::<T>::from_request(request, &()).await {
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.problem),
        }
    }

    /// `body` makes a body whose list has the given length.
    async fn assert_limit<T: RequestBody>(limit: usize, body: impl Fn(usize) -> Value) {
        assert_eq!(extract::<T>(body(limit)).await, Ok(()));
        let problem = extract::<T>(body(limit + 1)).await.unwrap_err();
        let expected = format!("the limit is {limit}");
        assert!(problem.message.contains(&expected), "{problem}");
    }

    #[tokio::test]
    async fn a_body_with_an_over_long_list_is_refused() {
        let gpus = |count| vec![json!({"gpu": 0}); count];
        assert_limit::<PlanRequest>(MAX_GPUS, |count| json!({"gpus": gpus(count)})).await;

        let queue = |count| json!({"kind": "queue", "gpus": gpus(count)});
        assert_limit::<CapacityChange>(MAX_GPUS, queue).await;

        let entry = json!({"mode": "on", "goal": {"kind": "counts", "counts": {}}});
        let save = |count| json!({"kind": "save", "name": "a", "entries": vec![&entry; count]});
        assert_limit::<PresetChange>(MAX_PRESET_ENTRIES, save).await;

        let gpu = json!({"node": "a", "index": 0, "uuid": "GPU-0", "name": "A30"});
        let probe = |count| {
            let notes = vec![""; count];
            json!({"at_ms": 1, "gpu": gpu, "run_ms": 1, "measurements": [], "notes": notes})
        };
        assert_limit::<Probe>(MAX_NOTES, probe).await;
    }
}
