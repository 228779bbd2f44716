//! On a hub, `/nodes/NAME` is that node's page and API. The hub signs people in, and the node judges what they may do.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{
    CONNECTION, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT,
    SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use migdeck_shared::{Code, Problem};

use super::Api;
use super::caller::{self, Caller, Peer};
use super::listener::{ConnectionPermit, REQUEST_TIMEOUT};
use super::reply::Reply;
use crate::fleet::Fleet;

const PASSED: [HeaderName; 7] = [
    CONTENT_TYPE,
    CONTENT_DISPOSITION,
    CONNECTION,
    UPGRADE,
    SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_VERSION,
    SEC_WEBSOCKET_ACCEPT,
];
/// What the hub answers itself, also under a node's name.
const OWN: [&str; 3] = ["/api/v1/session", "/assets/", "/login"];
const RECHECK_ACCESS: Duration = Duration::from_secs(2);

/// The node's name, and the rest of the path.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix("/nodes/")?;
    let (name, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (!name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)))
    .then_some((name, rest))
}

pub fn claim_own(mut request: Request) -> Request {
    let rest = request
        .uri()
        .path_and_query()
        .and_then(|whole| split(whole.as_str()));
    if let Some(Ok(uri)) = rest
        .filter(|(_, rest)| OWN.iter().any(|own| rest.starts_with(own)))
        .map(|(_, rest)| rest.parse())
    {
        *request.uri_mut() = uri;
    }
    request
}

pub async fn relay(
    api: &Api,
    fleet: &Fleet,
    node: &str,
    route: &str,
    request: Request,
) -> Reply<Response> {
    let (mut head, body) = request.into_parts();
    let peer: Peer = *head
        .extensions
        .get()
        .ok_or_else(|| Problem::internal("a request has no peer"))?;
    caller::check_site(api, peer, &head.method, &head.headers)?;
    let (caller, link) = (
        caller::identify(api, peer, &head.headers).await?,
        fleet.link(node)?,
    );
    let body = tokio::time::timeout(
        REQUEST_TIMEOUT,
        axum::body::to_bytes(body, super::MAX_BODY_BYTES),
    )
    .await
    .ok()
    .and_then(Result::ok);
    let body = body.ok_or_else(|| {
        Problem::new(
            Code::TooLarge,
            "The request's body is too long, or was cut off.",
            "Keep it under 256 KiB.",
        )
    })?;
    let route = format!(
        "{route}{}",
        head.uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default()
    );
    let answer = link
        .send(
            link.request(head.method, &route, Some(&caller.actor))
                .headers(passed(&head.headers))
                .body(body),
        )
        .await?;
    let (status, mut headers) = (answer.status(), passed(answer.headers()));
    // Nothing that a node sends may run as the hub's page.
    headers.insert(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox; default-src 'none'"),
    );
    match head
        .extensions
        .remove::<OnUpgrade>()
        .filter(|_| status == StatusCode::SWITCHING_PROTOCOLS)
    {
        None => Ok((status, headers, Body::from_stream(answer.bytes_stream())).into_response()),
        Some(upgrade) => {
            tokio::spawn(join(
                api.clone(),
                caller,
                upgrade,
                answer,
                head.extensions.remove(),
            ));
            Ok((status, headers).into_response())
        }
    }
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    PASSED
        .into_iter()
        .filter_map(|name| Some((name.clone(), headers.get(name)?.clone())))
        .collect()
}

/// Joins two WebSockets until either closes, or the person loses access.
async fn join(
    api: Api,
    caller: Caller,
    ours: OnUpgrade,
    theirs: reqwest::Response,
    _permit: Option<ConnectionPermit>,
) {
    let (Ok(ours), Ok(mut theirs)) = (ours.await, theirs.upgrade().await) else {
        return;
    };
    let (mut ours, stopping) = (TokioIo::new(ours), api.stopping.clone());
    let losing_access = async {
        while !super::stream::has_lost_access(&api, &caller).await {
            tokio::time::sleep(RECHECK_ACCESS).await;
        }
    };
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut ours, &mut theirs) => {}
        () = losing_access => {}
        _ = stopping.cancelled() => {}
    }
}
