//! Sends one JSON request, and turns a failure into a `Problem`. Nothing is retried.

use gloo_net::http::Request;
use migdeck_shared::{Code, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::address;

/// The name and the value of a query parameter. One with an empty value is not sent.
pub type Param = (&'static str, String);

/// The address of an API route.
pub fn url(route: &str, params: &[Param]) -> String {
    address::with_base(&format!("/api/v1/{route}")) + &address::updated_query("", params)
}

pub async fn get<T: DeserializeOwned>(route: &str, params: &[Param]) -> Result<T, Problem> {
    send(Request::get(&url(route, params)).build()).await
}

pub async fn post<T: DeserializeOwned>(route: &str, body: &impl Serialize) -> Result<T, Problem> {
    send(Request::post(&url(route, &[])).json(body)).await
}

pub async fn delete(route: &str) -> Result<(), Problem> {
    send(Request::delete(&url(route, &[])).build()).await
}

async fn send<T: DeserializeOwned>(
    request: Result<Request, gloo_net::Error>,
) -> Result<T, Problem> {
    let request = request.map_err(no_answer)?;
    let response = request.send().await.map_err(no_answer)?;
    if !response.ok() {
        return Err(response.json().await.unwrap_or_else(no_answer));
    }
    let body = response.text().await.map_err(no_answer)?;
    // An empty body stands for `()`.
    let json = if body.is_empty() { "null" } else { &body };
    serde_json::from_str(json).map_err(no_answer)
}

/// The problem to show when the network fails, or when something other than the daemon answers.
fn no_answer(cause: impl std::error::Error) -> Problem {
    leptos::logging::log!("A request to the daemon failed: {cause}");
    Problem::new(
        Code::Unreachable,
        "The daemon did not answer.",
        "Try again when the page is live.",
    )
}
