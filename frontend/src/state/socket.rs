//! Keeps the WebSocket open for as long as the page is: endless back-off, and a watchdog for one that has gone silent.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use leptos::task::spawn_local;
use migdeck_shared::api::{Message, SIGNED_OUT_CLOSE_CODE};
use wasm_bindgen::prelude::*;
use web_sys::{CloseEvent, MessageEvent, WebSocket};

use super::{Live, Status};
use crate::prelude::*;
use crate::{address, api, browser, json};

const GIVE_UP_AFTER_MS: u64 = 10_000;
const MAX_WAIT_MS: u64 = 4000;

#[derive(Default)]
struct Connection {
    socket: Option<Socket>,
    /// Rises with each attempt, so that the answer to an abandoned one is ignored.
    attempt: u64,
    /// When the current attempt began or last heard anything.
    heard_at: Option<u64>,
    failures: u32,
    retry_at: u64,
}

struct Socket {
    socket: WebSocket,
    _on_message: Closure<dyn FnMut(MessageEvent)>,
    _on_close: Closure<dyn FnMut(CloseEvent)>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.socket.set_onmessage(None);
        self.socket.set_onclose(None);
        let _ = self.socket.close();
    }
}

type Shared = Rc<RefCell<Connection>>;

pub fn keep_connected(live: Live) {
    let shared = Shared::default();
    let tick = move || {
        let now = browser::now_ms();
        live.clock.set(now);
        let (heard_at, retry_at) = (shared.borrow().heard_at, shared.borrow().retry_at);
        match heard_at {
            Some(at) if now > at + GIVE_UP_AFTER_MS => lose(&shared, live, Status::Disconnected),
            None if now >= retry_at && live.link.get_untracked() != Status::NewVersion => {
                connect(&shared, live)
            }
            _ => {}
        }
    };
    tick();
    set_interval(tick, Duration::from_millis(500));
}

fn lose(shared: &Shared, live: Live, status: Status) {
    let mut connection = shared.borrow_mut();
    connection.retry_at = browser::now_ms() + (250 << connection.failures.min(8)).min(MAX_WAIT_MS);
    connection.failures += 1;
    connection.attempt += 1;
    connection.heard_at = None;
    // This may run inside one of the socket's own handlers, which must outlive the call.
    let socket = connection.socket.take();
    spawn_local(async move { drop(socket) });
    live.link.set(status);
}

/// A refused handshake looks like any other failure to a script, so the session is asked for first.
fn connect(shared: &Shared, live: Live) {
    let (shared, attempt) = (shared.clone(), shared.borrow().attempt);
    shared.borrow_mut().heard_at = Some(browser::now_ms());
    spawn_local(async move {
        let answer = api::session().await;
        if shared.borrow().attempt != attempt {
            return;
        }
        let Ok(session) = answer else {
            return lose(&shared, live, Status::Disconnected);
        };
        let is_signed_in = session.actor.is_some();
        if live.session.get_untracked().as_ref() != Some(&session) {
            live.session.set(Some(session));
        }
        match is_signed_in.then(|| open(&shared, live)) {
            Some(Some(socket)) => shared.borrow_mut().socket = Some(socket),
            Some(None) => lose(&shared, live, Status::Disconnected),
            None => lose(&shared, live, Status::SignedOut),
        }
    });
}

fn open(shared: &Shared, live: Live) -> Option<Socket> {
    let socket = WebSocket::new(
        &(location().origin().ok()?.replacen("http", "ws", 1) + &address::of("/api/v1/stream")),
    )
    .ok()?;
    let (for_messages, for_closing) = (shared.clone(), shared.clone());
    let on_message = Closure::new(move |event: MessageEvent| {
        match json::read_message(&event.data().as_string().unwrap_or_default()) {
            // A node may be of another version than its hub, whose page this is.
            Some(Message::Snapshot(snapshot))
                if Some(&snapshot.build) != browser::meta("build").as_ref()
                    && (address::is_hub() || address::hub().is_none()) =>
            {
                lose(&for_messages, live, Status::NewVersion)
            }
            None => lose(&for_messages, live, Status::NewVersion),
            Some(message) => {
                let mut connection = for_messages.borrow_mut();
                (connection.heard_at, connection.failures) = (Some(browser::now_ms()), 0);
                live.receive(message);
                live.link.set(Status::Live);
            }
        }
    });
    let on_close = Closure::new(move |event: CloseEvent| {
        lose(
            &for_closing,
            live,
            if event.code() == SIGNED_OUT_CLOSE_CODE {
                Status::SignedOut
            } else {
                Status::Disconnected
            },
        );
    });
    socket.set_onmessage(Some(on_message.as_ref().unchecked_ref()));
    socket.set_onclose(Some(on_close.as_ref().unchecked_ref()));
    Some(Socket {
        socket,
        _on_message: on_message,
        _on_close: on_close,
    })
}
