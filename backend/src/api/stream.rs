//! The WebSocket. Each client has its own task that sends it the newest frame, so a slow client
//! delays no other.

use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use migdeck_shared::api::{SIGNED_OUT_CLOSE_CODE, Snapshot};
use migdeck_shared::{Code, Problem};
use serde::Deserialize;
use tokio::time::{interval, timeout};
use utoipa_axum::routes;

use super::caller::{ACCESS_CHECK_INTERVAL, Caller};
use super::extract::QueryParams;
use super::listener::ConnectionPermit;
use super::reply::{Reply, blocking};
use super::{Api, Routes};

/// A client that reads nothing for this long is disconnected.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Clients send their changes over HTTP, so they have no reason to send much here.
const MAX_INCOMING_BYTES: usize = 1024;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(stream))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct StreamQuery {
    /// Node names, separated by commas. All by default.
    nodes: Option<String>,
}

/// A WebSocket of `Message`s: a snapshot, then what changes
#[utoipa::path(
    get, path = "/api/v1/stream", security(("token" = ["viewer"])), params(StreamQuery),
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket"))
)]
async fn stream(
    State(api): State<Api>,
    caller: Caller,
    Extension(permit): Extension<ConnectionPermit>,
    QueryParams(query): QueryParams<StreamQuery>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply<Response> {
    let upgrade = upgrade.map_err(|cause| {
        Problem::bad_request(
            "This route is a WebSocket.",
            "Connect with a WebSocket client, or read /api/v1/state.",
        )
        .caused_by(cause)
    })?;
    let live = api.services.live.clone();
    let snapshot = blocking(move || Ok(live.snapshot())).await?;
    if let Some(names) = &query.nodes {
        check_nodes_exist(&snapshot, names)?;
    }
    let upgrade = upgrade
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_message_size(MAX_INCOMING_BYTES)
        .max_frame_size(MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(move |socket| serve(socket, api, caller, permit)))
}

fn check_nodes_exist(snapshot: &Snapshot, names: &str) -> Result<(), Problem> {
    for name in names.split(',') {
        if !snapshot.nodes.iter().any(|node| node.name == name) {
            return Err(Problem::new(
                Code::NotFound,
                format!("There is no node {name}."),
                "/api/v1/state lists the nodes.",
            ));
        }
    }
    Ok(())
}

/// Sends frames until the client leaves, stalls or loses access, or the daemon stops.
async fn serve(mut socket: WebSocket, api: Api, caller: Caller, _permit: ConnectionPermit) {
    let mut frames = api.services.live.watch();
    frames.mark_changed();
    let mut last_sequence = None;
    let mut access_checks = interval(ACCESS_CHECK_INTERVAL);
    loop {
        tokio::select! {
            Ok(()) = frames.changed() => {
                let frame = frames.borrow_and_update().clone();
                let json = Bytes::from_owner(frame.message_for(caller.actor.role, last_sequence));
                last_sequence = Some(frame.sequence);
                if let Err(cause) = send_text(&mut socket, json).await {
                    tracing::debug!(error = %cause, "A frame could not be sent on a WebSocket");
                    return;
                }
            }
            incoming = socket.recv() => {
                if !matches!(incoming, Some(Ok(_))) {
                    return;
                }
            }
            _ = access_checks.tick() => {
                if caller.has_lost_access_async(&api).await {
                    return close(socket, SIGNED_OUT_CLOSE_CODE, "signed out").await;
                }
            }
            () = api.stopping.cancelled() => {
                return close(socket, close_code::AWAY, "the daemon is stopping").await;
            }
        }
    }
}

async fn send_text(socket: &mut WebSocket, text: Bytes) -> Result<(), axum::BoxError> {
    let message = Message::Text(text.try_into()?);
    timeout(SEND_TIMEOUT, socket.send(message)).await??;
    Ok(())
}

async fn close(mut socket: WebSocket, code: u16, reason: &str) {
    let message = Message::Close(Some(CloseFrame {
        code,
        reason: reason.into(),
    }));
    let sent = timeout(CLOSE_TIMEOUT, socket.send(message)).await;
    if !matches!(sent, Ok(Ok(()))) {
        tracing::debug!(reason, "The close frame could not be sent on a WebSocket");
    }
}
