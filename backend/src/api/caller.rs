//! Who sent a request. Loopback proves nothing on a shared machine, so each one must show who it is.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, UPGRADE};
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use cookie::Cookie;
use migdeck_shared::api::{Actor, Role};

use super::Api;
use super::openapi::{ApiDescription, Audience};
use super::reply::{Reply, blocking};
use crate::auth::accounts::Account;
use crate::auth::{self, Proof};
use crate::client::SUDO_USER_HEADER;
use crate::fleet;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub enum Peer {
    Network(IpAddr),
    /// On the Unix socket, with the ids that the kernel vouches for.
    Local {
        uid: u32,
        gid: u32,
    },
}

#[derive(Clone)]
pub struct Caller {
    pub actor: Actor,
    /// Kept so that a WebSocket or an export can check that it still holds.
    pub proof: Proof,
    /// Of the proof, which may be a hub's.
    pub(super) role: Role,
}

impl Caller {
    /// Waits for the store.
    pub fn has_lost_access(&self, api: &Api) -> bool {
        match api.auth.actor(&self.proof, None) {
            Ok(actor) => actor.role != self.role,
            Err(problem) => problem.code == migdeck_shared::Code::Unauthenticated,
        }
    }
}

/// Stands before every route, so no handler has to ask. Roles are checked further in, where the CLI meets them too.
pub async fn guard(
    State(api): State<Api>,
    Extension(description): Extension<Arc<ApiDescription>>,
    Extension(peer): Extension<Peer>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let Some(audience) = description.audience(request.method(), route.as_str()) else {
        return Err(super::wrong_method(request.method().clone()).await);
    };
    check_site(&api, peer, request.method(), request.headers())?;
    if let Audience::SignedIn = audience {
        let caller = identify(&api, peer, request.headers()).await?;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

pub fn check_site(
    api: &Api,
    peer: Peer,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), migdeck_shared::Problem> {
    let may_act = !method.is_safe() || headers.contains_key(UPGRADE);
    if may_act && matches!(peer, Peer::Network(_)) {
        api.site.check(peer, headers)
    } else {
        Ok(())
    }
}

pub async fn identify(api: &Api, peer: Peer, headers: &HeaderMap) -> Reply<Caller> {
    let token = text(headers, AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let proof = match (token, cookie(&api.cookie_name, headers), peer) {
        (Some((_, token)), ..) => Proof::Token(token.trim().to_owned()),
        (_, Some(cookie), _) => Proof::Cookie(cookie),
        (.., Peer::Local { uid, gid }) => Proof::Account(Account {
            uid,
            gid,
            sudo_user: text(headers, SUDO_USER_HEADER).map(Into::into),
        }),
        (.., Peer::Network(_)) => return Err(auth::not_signed_in().into()),
    };
    let (auth, address) = (api.auth.clone(), api.site.address(peer, headers));
    let person = text(headers, fleet::PERSON_HEADER).map(str::to_owned);
    blocking(move || {
        let own = auth.authenticate(&proof, address)?;
        Ok(Caller {
            role: own.role,
            actor: person.map_or(Ok(own.clone()), |person| fleet::person(&person, own))?,
            proof,
        })
    })
    .await
}

pub fn cookie(name: &str, headers: &HeaderMap) -> Option<String> {
    let mut all = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|value| Cookie::split_parse(String::from_utf8_lossy(value.as_bytes())))
        .flatten();
    all.find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
