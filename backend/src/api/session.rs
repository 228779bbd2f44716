//! Routes that sign in with a password or a token, sign out, and change one's own password.
//! One-time links and single sign-on are in `login.rs`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use migdeck_shared::api::{Credentials, NewPassword, Session};
use migdeck_shared::{Code, Problem};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{JsonBody, RequestBody};
use super::reply::{Reply, blocking};
use super::sign_in_request::{SetCookie, Visitor};
use super::{Api, Routes};
use crate::auth::{Oidc, Proof, SignIn};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(session, sign_in, sign_out))
        .routes(routes!(change_password))
}

/// Who is signed in, and the ways to sign in
#[utoipa::path(
    get, path = "/api/v1/session", operation_id = "current", security(()),
    responses((status = OK, description = "The session", body = Session))
)]
async fn session(visitor: Visitor) -> Reply<Json<Session>> {
    let caller = visitor.caller().await?;
    let oidc = visitor.api.auth.oidc.as_ref();
    Ok(Json(Session {
        actor: caller.map(|caller| caller.actor),
        demo: visitor.api.demo,
        oidc: oidc.and_then(Oidc::provider_host).map(str::to_owned),
    }))
}

impl RequestBody for Credentials {}

/// Sign in with a password or a token, and get a cookie
#[utoipa::path(
    post, path = "/api/v1/session", security(()), request_body = Credentials,
    responses((status = NO_CONTENT, description = "Signed in"))
)]
async fn sign_in(
    visitor: Visitor,
    JsonBody(credentials): JsonBody<Credentials>,
) -> Reply<(StatusCode, SetCookie)> {
    let cookie =
        blocking(move || visitor.sign_in(&sign_in_method(&credentials, visitor.api.demo)?)).await?;
    Ok((StatusCode::NO_CONTENT, cookie))
}

fn sign_in_method(given: &Credentials, is_demo: bool) -> Result<SignIn<'_>, Problem> {
    match (&given.name, &given.password, &given.token) {
        (Some(name), Some(password), None) => Ok(SignIn::Password { name, password }),
        (None, None, Some(token)) => Ok(SignIn::Token(token)),
        (None, None, None) if is_demo => Ok(SignIn::Demo),
        _ => Err(Problem::new(
            Code::Unauthenticated,
            "Signing in needs a name and a password, or a token.",
            "Create them with `migdeck user add` or `migdeck token create`.",
        )),
    }
}

/// Sign out
#[utoipa::path(
    delete, path = "/api/v1/session", security(()),
    responses((status = NO_CONTENT, description = "Signed out"))
)]
async fn sign_out(visitor: Visitor) -> Reply<(StatusCode, SetCookie)> {
    if let Some(caller) = visitor.caller().await?
        && let Proof::Cookie(secret) = caller.proof
    {
        let auth = visitor.api.auth.clone();
        blocking(move || auth.sign_out(caller.actor, &secret)).await?;
    }
    Ok((StatusCode::NO_CONTENT, visitor.clear_session_cookie()))
}

impl RequestBody for NewPassword {}

/// Change your own password, and sign out your other browsers
#[utoipa::path(
    post, path = "/api/v1/session/password", security(("token" = ["viewer"])),
    request_body = NewPassword,
    responses((status = NO_CONTENT, description = "The password is changed"))
)]
async fn change_password(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(passwords): JsonBody<NewPassword>,
) -> Reply<StatusCode> {
    let cookie = match caller.proof {
        Proof::Cookie(secret) => Some(secret),
        Proof::Token(_) | Proof::Account(_) => None,
    };
    blocking(move || {
        api.auth
            .change_own_password(caller.actor, cookie.as_deref(), &passwords)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}
