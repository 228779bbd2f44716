//! Keeps the WebSocket to the daemon open, and reconnects when it closes or goes silent.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use gloo_net::websocket::futures::WebSocket;
use gloo_net::websocket::{self, WebSocketError};
use gloo_timers::future::TimeoutFuture;
use leptos::prelude::*;
use migdeck_shared::api::{Message, SIGNED_OUT_CLOSE_CODE};

use super::{Live, Status};
use crate::{address, api, browser};

/// A connection that is silent for this long is given up.
const SILENCE_TIMEOUT_MS: u32 = 10_000;
const MIN_RETRY_DELAY_MS: u32 = 500;
const MAX_RETRY_DELAY_MS: u32 = 4000;

/// Feeds `live` from the daemon's stream. Returns only if the daemon runs a new version.
pub async fn stay_connected(live: Live) {
    let mut retry_delay_ms = MIN_RETRY_DELAY_MS;
    loop {
        let status = match connect(live).await {
            Ok(socket) => receive_until_lost(socket, live).await,
            Err(status) => status,
        };
        if live.socket_status.get_untracked() == Status::Live {
            retry_delay_ms = MIN_RETRY_DELAY_MS;
        }
        live.socket_status.set(status);
        if status == Status::NewVersion {
            return;
        }
        TimeoutFuture::new(retry_delay_ms).await;
        retry_delay_ms = (retry_delay_ms * 2).min(MAX_RETRY_DELAY_MS);
    }
}

/// Opens the socket, or returns the status to show instead.
async fn connect(live: Live) -> Result<WebSocket, Status> {
    // A script can't tell a refused handshake from a network failure, so check the session first.
    let Some(Ok(session)) = with_timeout(api::session()).await else {
        return Err(Status::Disconnected);
    };
    let is_signed_in = session.actor.is_some();
    if live.session.get_untracked().as_ref() != Some(&session) {
        live.session.set(Some(session));
    }
    if !is_signed_in {
        return Err(Status::SignedOut);
    }
    let origin = location().origin().unwrap_or_default();
    let url = origin.replacen("http", "ws", 1) + &api::url("stream", &[]);
    WebSocket::open(&url).map_err(|error| {
        leptos::logging::log!("The stream could not be opened: {error}");
        Status::Disconnected
    })
}

/// Passes messages to `live` until the connection ends, and returns why it ended.
async fn receive_until_lost(mut socket: WebSocket, live: Live) -> Status {
    loop {
        let text = match with_timeout(socket.next()).await.flatten() {
            Some(Ok(websocket::Message::Text(text))) => text,
            Some(Ok(websocket::Message::Bytes(_))) => return Status::NewVersion,
            // A close event follows, with the reason.
            Some(Err(WebSocketError::ConnectionError)) => continue,
            Some(Err(WebSocketError::ConnectionClose(event)))
                if event.code == SIGNED_OUT_CLOSE_CODE =>
            {
                return Status::SignedOut;
            }
            Some(Err(_)) | None => return Status::Disconnected,
        };
        match serde_json::from_str(&text) {
            Ok(message) if is_from_another_build(&message) => return Status::NewVersion,
            Ok(message) => live.receive(message),
            Err(error) => {
                leptos::logging::log!("A message of the stream could not be read: {error}");
                return Status::NewVersion;
            }
        }
    }
}

fn is_from_another_build(message: &Message) -> bool {
    let Message::Snapshot(snapshot) = message else {
        return false;
    };
    // A hub serves its own build of the page for every node, whatever version the node runs.
    !address::is_node_of_hub() && browser::meta("build").as_ref() != Some(&snapshot.build)
}

/// Returns `None` if `future` takes longer than `SILENCE_TIMEOUT_MS`.
async fn with_timeout<T>(future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), TimeoutFuture::new(SILENCE_TIMEOUT_MS)).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}
