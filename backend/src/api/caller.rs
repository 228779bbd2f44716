//! Who sent a request. Loopback proves nothing on a shared machine, so each one must show who it is.

use std::net::IpAddr;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, UPGRADE};
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::IncomingStream;
use cookie::Cookie;
use migdeck_shared::api::Actor;
use migdeck_shared::{Code, Problem};
use tokio::net::{TcpListener, UnixListener};

use super::Api;
use super::reply::{Reply, blocking};
use crate::auth::{self, Proof};
use crate::console::SUDO_USER_HEADER;

#[derive(Clone, Copy)]
pub enum Peer {
    Network(IpAddr),
    /// On the Unix socket, with the user id that the kernel vouches for.
    Local(Option<u32>),
}

impl Peer {
    pub fn address(self) -> Option<String> {
        match self {
            Self::Network(address) => Some(address.to_canonical().to_string()),
            Self::Local(_) => None,
        }
    }
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        // Frames are small and must not wait for each other.
        let _ = stream.io().set_nodelay(true);
        Self::Network(stream.remote_addr().ip())
    }
}

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self::Local(stream.io().peer_cred().ok().map(|credentials| credentials.uid()))
    }
}

#[derive(Clone)]
pub struct Caller {
    pub actor: Actor,
    /// Kept so that a WebSocket can check that it still holds.
    pub proof: Option<Proof>,
}

pub async fn authenticate(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let caller = identify(&api, peer, request.headers()).await?;
    if matches!(caller.proof, Some(Proof::Cookie(_)))
        && (request.method() != Method::GET || request.headers().contains_key(UPGRADE))
    {
        same_origin(request.headers())?;
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub async fn identify(api: &Api, peer: Peer, headers: &HeaderMap) -> Reply<Caller> {
    let token = text(headers, AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let proof = token
        .map(|(_, token)| Proof::Token(token.trim().to_owned()))
        .or_else(|| cookie(api, headers).map(Proof::Cookie));
    let (auth, sudo_user) = (api.auth.clone(), text(headers, SUDO_USER_HEADER).map(str::to_owned));
    blocking(move || {
        let actor = match (&proof, peer) {
            (Some(proof), _) => auth.actor(proof, peer.address())?,
            (None, Peer::Local(Some(uid))) => {
                auth::local::actor(uid, sudo_user.as_deref()).ok_or_else(auth::not_signed_in)?
            }
            (None, _) => return Err(auth::not_signed_in()),
        };
        Ok(Caller { actor, proof })
    })
    .await
}

pub fn cookie(api: &Api, headers: &HeaderMap) -> Option<String> {
    let mut all = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|value| Cookie::split_parse(String::from_utf8_lossy(value.as_bytes())))
        .flatten();
    all.find(|cookie| cookie.name() == &*api.cookie_name).map(|cookie| cookie.value().to_owned())
}

/// A page on another port of this host counts as the same site, and so gets the cookie sent along. It must not act with it.
pub fn same_origin(headers: &HeaderMap) -> Result<(), Problem> {
    let is_ours = |origin: &str| {
        let authority = origin.split_once("://").map(|(_, authority)| authority);
        [HOST.as_str(), "x-forwarded-host"].iter().any(|name| authority.is_some() && text(headers, name) == authority)
    };
    if text(headers, ORIGIN.as_str()).is_none_or(is_ours) {
        return Ok(());
    }
    Err(Problem::new(
        Code::Forbidden,
        "This request comes from another site's page.",
        "Use migdeck's own page. A proxy must pass the Host header on.",
    ))
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
