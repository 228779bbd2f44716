//! The WebSocket. Each client has a task of its own that sends the newest frame, so a slow one delays nobody.

use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use migdeck_shared::api::SIGNED_OUT_CLOSE_CODE;
use migdeck_shared::{Code, Problem};
use serde::Deserialize;
use tokio::time::{interval, timeout};

use super::Api;
use super::caller::Caller;
use super::listener::ConnectionPermit;
use super::reply::{QueryParams, Reply, blocking};

/// A client that takes nothing for this long is dropped.
const STALLED: Duration = Duration::from_secs(30);
const RECHECK_ACCESS: Duration = Duration::from_secs(2);
/// Clients have nothing to say: changes go over HTTP.
const MAX_INCOMING_BYTES: usize = 1024;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    /// Node names, with commas between. All by default.
    nodes: Option<String>,
}

/// A WebSocket of `Message`s: a snapshot, then what changes
#[utoipa::path(
    get, path = "/api/v1/stream", operation_id = "stream", security(("token" = ["viewer"])), params(Subscription),
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket"))
)]
pub async fn open(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(permit): Extension<ConnectionPermit>,
    QueryParams(subscription): QueryParams<Subscription>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply<Response> {
    let upgrade = upgrade.map_err(|_| {
        Problem::bad_request(
            "This route is a WebSocket.",
            "Connect with a WebSocket client, or read /api/v1/state.",
        )
    })?;
    let live = api.services.live.clone();
    let snapshot = blocking(move || Ok(live.snapshot())).await?;
    let mut named = subscription.nodes.iter().flat_map(|names| names.split(','));
    if let Some(unknown) = named.find(|name| snapshot.nodes.iter().all(|node| node.name != *name)) {
        return Err(Problem::new(
            Code::NotFound,
            format!("There is no node {unknown}."),
            "/api/v1/state lists the nodes.",
        )
        .into());
    }
    let upgrade = upgrade
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_message_size(MAX_INCOMING_BYTES)
        .max_frame_size(MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(move |socket| serve(socket, api, caller, permit)))
}

async fn serve(mut socket: WebSocket, api: Api, caller: Caller, _permit: ConnectionPermit) {
    let mut frames = api.services.live.watch();
    frames.mark_changed();
    let mut seen = None;
    let mut recheck = interval(RECHECK_ACCESS);
    let (code, reason) = loop {
        tokio::select! {
            Ok(()) = frames.changed() => {
                let frame = frames.borrow_and_update().clone();
                let Ok(text) = Bytes::from_owner(frame.message_for(caller.actor.role, seen)).try_into() else { return };
                seen = Some(frame.sequence);
                if !matches!(timeout(STALLED, socket.send(Message::Text(text))).await, Ok(Ok(()))) {
                    return;
                }
            }
            incoming = socket.recv() => if !matches!(incoming, Some(Ok(_))) { return },
            _ = recheck.tick() => if has_lost_access(&api, &caller).await { break (SIGNED_OUT_CLOSE_CODE, "signed out") },
            _ = api.stopping.cancelled() => break (close_code::AWAY, "the daemon is stopping"),
        }
    };
    let _ = timeout(
        Duration::from_secs(1),
        socket.send(Message::Close(Some(CloseFrame {
            code,
            reason: reason.into(),
        }))),
    )
    .await;
}

pub(super) async fn has_lost_access(api: &Api, caller: &Caller) -> bool {
    let (api, caller) = (api.clone(), caller.clone());
    blocking(move || Ok(caller.has_lost_access(&api)))
        .await
        .unwrap_or(false)
}
