//! Signing in and out. These are the only routes of the API that answer someone unknown.

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use migdeck_shared::api::Session;
use migdeck_shared::{Code, Problem};
use serde::Deserialize;

use super::Api;
use super::caller::{self, Peer};
use super::reply::{Body, Options, Reply, blocking};
use crate::auth::{COOKIE_LIFE_MS, SignIn};

pub async fn current(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
) -> Reply<Json<Session>> {
    let actor = match caller::identify(&api, peer, &headers).await {
        Err(failure) if failure.problem.code == Code::Unauthenticated => None,
        caller => Some(caller?.actor),
    };
    Ok(Json(Session { actor, demo: api.demo }))
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    code: String,
}

pub async fn follow_link(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    method: Method,
    headers: HeaderMap,
    Options(link): Options<Link>,
) -> Reply<Response> {
    // A program that only probes the link must not use it up.
    if method == Method::HEAD {
        return Ok(Redirect::to("/").into_response());
    }
    let auth = api.auth.clone();
    match blocking(move || auth.sign_in(SignIn::Link(&link.code), peer.address())).await {
        Ok(secret) => Ok((set_cookie(&api, &headers, &secret, COOKIE_LIFE_MS), Redirect::to("/")).into_response()),
        Err(failure) if failure.problem.code == Code::Unauthenticated => {
            Ok(Redirect::to("/?link=used").into_response())
        }
        Err(failure) => Err(failure),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// Only the demo does without.
    token: Option<String>,
}

pub async fn sign_in(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    headers: HeaderMap,
    Body(given): Body<Credentials>,
) -> Reply<impl IntoResponse> {
    caller::same_origin(&headers)?;
    let (auth, demo) = (api.auth.clone(), api.demo);
    let secret = blocking(move || match &given.token {
        Some(token) => auth.sign_in(SignIn::Token(token), peer.address()),
        None if demo => auth.sign_in(SignIn::Demo, peer.address()),
        None => Err(Problem::new(
            Code::Unauthenticated,
            "Signing in takes a token.",
            "Make one with `migdeck token create`.",
        )),
    });
    Ok((StatusCode::NO_CONTENT, set_cookie(&api, &headers, &secret.await?, COOKIE_LIFE_MS)))
}

pub async fn sign_out(State(api): State<Api>, headers: HeaderMap) -> Reply<impl IntoResponse> {
    caller::same_origin(&headers)?;
    if let Some(secret) = caller::cookie(&api, &headers) {
        let auth = api.auth.clone();
        blocking(move || auth.sign_out(&secret)).await?;
    }
    Ok((StatusCode::NO_CONTENT, set_cookie(&api, &headers, "", 0)))
}

fn set_cookie(api: &Api, headers: &HeaderMap, secret: &str, life_ms: u64) -> [(HeaderName, String); 1] {
    let cookie = Cookie::build((&*api.cookie_name, secret))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(caller::text(headers, "x-forwarded-proto") == Some("https"))
        .max_age(Duration::milliseconds(life_ms as i64));
    [(SET_COOKIE, cookie.to_string())]
}
