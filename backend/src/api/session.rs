//! Signing in and out.

use axum::extract::{FromRequestParts, RawQuery, State};
use axum::http::header::SET_COOKIE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Json};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use migdeck_shared::api::{Credentials, NewPassword, Session};
use migdeck_shared::{Code, Problem};
use serde::Deserialize;

use super::Api;
use super::caller::{self, Caller, Peer};
use super::reply::{Body, Failure, QueryParams, Reply, blocking};
use crate::auth::{COOKIE_LIFE_MS, Proof, SignIn};
use crate::json;

/// How long someone may take at the OIDC provider.
const DEPARTURE_LIFE_MS: u64 = 15 * 60 * 1000;

/// Someone who may not be signed in.
#[derive(Clone)]
pub struct Visitor {
    api: Api,
    peer: Peer,
    headers: HeaderMap,
}

impl FromRequestParts<Api> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Reply<Self> {
        let peer = *parts
            .extensions
            .get()
            .ok_or_else(|| Problem::internal("a request has no peer"))?;
        Ok(Self {
            api: api.clone(),
            peer,
            headers: parts.headers.clone(),
        })
    }
}

impl Visitor {
    async fn caller(&self) -> Reply<Option<Caller>> {
        match caller::identify(&self.api, self.peer, &self.headers).await {
            Err(failure) if failure.problem.code == Code::Unauthenticated => Ok(None),
            caller => caller.map(Some),
        }
    }

    fn sign_in(&self, with: &SignIn<'_>) -> Result<[(HeaderName, String); 1], Problem> {
        let secret = self
            .api
            .auth
            .sign_in(with, self.api.site.address(self.peer, &self.headers))?;
        Ok(self.set_cookie(
            &self.api.cookie_name,
            &secret,
            COOKIE_LIFE_MS,
            SameSite::Strict,
        ))
    }

    fn set_cookie(
        &self,
        name: &str,
        value: &str,
        life_ms: u64,
        same_site: SameSite,
    ) -> [(HeaderName, String); 1] {
        let cookie = Cookie::build((name, value))
            .path(format!("{}/", self.api.site.base()))
            .http_only(true)
            .same_site(same_site)
            .secure(self.api.site.is_secure(self.peer, &self.headers))
            .max_age(Duration::milliseconds(life_ms as i64));
        [(SET_COOKIE, cookie.to_string())]
    }

    fn departure_name(&self) -> String {
        format!("{}_oidc", self.api.cookie_name)
    }

    /// The return from the provider is a link from another site, on which a strict cookie isn't sent.
    fn set_departure(&self, value: &str, life_ms: u64) -> [(HeaderName, String); 1] {
        self.set_cookie(&self.departure_name(), value, life_ms, SameSite::Lax)
    }

    /// A browser that followed a link goes to the page either way. The page has its own words for each code, so that
    /// nobody can make it say something else.
    fn to_page(&self, way: &str, signed_in: Reply<[(HeaderName, String); 1]>) -> Response {
        let page = format!("{}/", self.api.site.base());
        match signed_in {
            Ok(cookie) => (AppendHeaders(cookie), Redirect::to(&page)).into_response(),
            Err(failure) => Redirect::to(&format!(
                "{page}?{way}={}",
                json::variant_name(failure.problem.code).unwrap_or_default()
            ))
            .into_response(),
        }
    }
}

/// Who is signed in, and the ways to sign in
#[utoipa::path(get, path = "/api/v1/session", security(()), responses((status = OK, description = "The session", body = Session)))]
pub async fn current(visitor: Visitor) -> Reply<Json<Session>> {
    let oidc = visitor
        .api
        .auth
        .oidc
        .as_ref()
        .and_then(|oidc| oidc.settings.issuer.url().host_str())
        .map(Into::into);
    Ok(Json(Session {
        actor: visitor.caller().await?.map(|caller| caller.actor),
        demo: visitor.api.demo,
        oidc,
    }))
}

/// Get a cookie for a password or a token
#[utoipa::path(
    post, path = "/api/v1/session", security(()), request_body = Credentials,
    responses((status = NO_CONTENT, description = "Signed in"))
)]
pub async fn sign_in(visitor: Visitor, Body(given): Body<Credentials>) -> Reply<impl IntoResponse> {
    let cookie = blocking(move || match (&given.name, &given.password, &given.token) {
        (Some(name), Some(password), None) => visitor.sign_in(&SignIn::Password { name, password }),
        (None, None, Some(token)) => visitor.sign_in(&SignIn::Token(token)),
        (None, None, None) if visitor.api.demo => visitor.sign_in(&SignIn::Demo),
        _ => Err(Problem::new(
            Code::Unauthenticated,
            "Signing in takes a name and a password, or a token.",
            "Get either with `migdeck user add` or `migdeck token create`.",
        )),
    });
    Ok((StatusCode::NO_CONTENT, cookie.await?))
}

/// End this cookie
#[utoipa::path(delete, path = "/api/v1/session", security(()), responses((status = NO_CONTENT, description = "Signed out")))]
pub async fn sign_out(visitor: Visitor) -> Reply<impl IntoResponse> {
    if let Some(Caller {
        actor,
        proof: Proof::Cookie(secret),
        ..
    }) = visitor.caller().await?
    {
        let auth = visitor.api.auth.clone();
        blocking(move || auth.sign_out(actor, &secret)).await?;
    }
    Ok((
        StatusCode::NO_CONTENT,
        visitor.set_cookie(&visitor.api.cookie_name, "", 0, SameSite::Strict),
    ))
}

/// Change one's own password, which signs one's other browsers out
#[utoipa::path(
    post, path = "/api/v1/session/password", security(("token" = ["viewer"])), request_body = NewPassword,
    responses((status = NO_CONTENT, description = "It is changed"))
)]
pub async fn change_password(
    State(api): State<Api>,
    Extension(Caller { actor, proof, .. }): Extension<Caller>,
    Body(passwords): Body<NewPassword>,
) -> Reply<StatusCode> {
    let cookie = if let Proof::Cookie(cookie) = proof {
        Some(cookie)
    } else {
        None
    };
    blocking(move || {
        api.auth
            .change_own_password(actor, cookie.as_deref(), &passwords)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Link {
    code: Option<String>,
}

/// Follow a one-time link
#[utoipa::path(get, path = "/login", security(()), params(Link), responses((status = SEE_OTHER, description = "To the page")))]
pub async fn follow_link(
    visitor: Visitor,
    method: Method,
    QueryParams(link): QueryParams<Link>,
) -> Response {
    // A program that only probes the link must not use it up.
    let Some(code) = link.code.filter(|_| method != Method::HEAD) else {
        return Redirect::to(&format!("{}/", visitor.api.site.base())).into_response();
    };
    let same = visitor.clone();
    visitor.to_page(
        "link",
        blocking(move || same.sign_in(&SignIn::Link(&code))).await,
    )
}

/// Begin single sign-on
#[utoipa::path(get, path = "/login/oidc", security(()), responses((status = SEE_OTHER, description = "To the provider")))]
pub async fn leave_for_provider(visitor: Visitor) -> Reply<Response> {
    let return_to = format!(
        "{}/login/oidc/callback",
        visitor.api.site.url(visitor.peer, &visitor.headers)?
    );
    let auth = visitor.api.auth.clone();
    Ok(
        match blocking(move || auth.provider()?.begin(return_to)).await {
            Ok((url, departure)) => (
                visitor.set_departure(&departure, DEPARTURE_LIFE_MS),
                Redirect::to(&url),
            )
                .into_response(),
            Err(failure) => visitor.to_page("oidc", Err(failure)),
        },
    )
}

/// Where the OIDC provider sends the browser back to
#[utoipa::path(get, path = "/login/oidc/callback", security(()), responses((status = SEE_OTHER, description = "To the page")))]
pub async fn return_from_provider(
    visitor: Visitor,
    RawQuery(query): RawQuery,
) -> impl IntoResponse {
    let (same, departure) = (
        visitor.clone(),
        caller::cookie(&visitor.departure_name(), &visitor.headers),
    );
    let signed_in = blocking(move || {
        same.sign_in(&SignIn::Oidc {
            query: &query.unwrap_or_default(),
            departure: departure.as_deref(),
        })
    });
    (
        AppendHeaders(visitor.set_departure("", 0)),
        visitor.to_page("oidc", signed_in.await),
    )
}
