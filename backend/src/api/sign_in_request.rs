//! The extractor for the routes that sign people in and out, and the cookies that those set.

use axum::extract::FromRequestParts;
use axum::http::header::SET_COOKIE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use axum::response::AppendHeaders;
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use migdeck_shared::{Code, Problem};

use super::Api;
use super::caller::{self, Caller, Peer};
use super::reply::{Failure, Reply};
use crate::auth::{COOKIE_LIFETIME_MS, SignIn};

/// How long someone may take to sign in at the OIDC provider.
const OIDC_COOKIE_LIFETIME_MS: u64 = 15 * 60 * 1000;

/// A `Set-Cookie` header, as a part of a response.
pub type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

/// The sender of a request, who need not be signed in.
#[derive(Clone)]
pub struct Visitor {
    pub api: Api,
    peer: Peer,
    headers: HeaderMap,
}

impl FromRequestParts<Api> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Reply<Self> {
        Ok(Self {
            api: api.clone(),
            peer: Peer::of(parts)?,
            headers: parts.headers.clone(),
        })
    }
}

impl Visitor {
    /// `None` if the visitor is not signed in.
    pub async fn caller(&self) -> Reply<Option<Caller>> {
        match caller::identify(&self.api, self.peer, &self.headers).await {
            Ok(caller) => Ok(Some(caller)),
            Err(failure) if failure.problem.code == Code::Unauthenticated => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// The page's URL as this visitor's browser knows it, without a final slash.
    pub fn page_url(&self) -> Result<String, Problem> {
        self.api.origins.page_url(self.peer, &self.headers)
    }

    /// Returns the new session's cookie. It blocks.
    pub fn sign_in(&self, with: &SignIn<'_>) -> Result<SetCookie, Problem> {
        let address = self.api.origins.client_address(self.peer, &self.headers);
        let secret = self.api.auth.sign_in(with, address)?;
        let name = &self.api.cookie_name;
        Ok(self.set_cookie(name, &secret, COOKIE_LIFETIME_MS, SameSite::Strict))
    }

    pub fn clear_session_cookie(&self) -> SetCookie {
        self.set_cookie(&self.api.cookie_name, "", 0, SameSite::Strict)
    }

    /// The cookie that holds the state of a single sign-on while the browser is at the provider.
    pub fn oidc_cookie(&self) -> Option<String> {
        caller::cookie(&self.headers, &self.oidc_cookie_name())
    }

    /// It is `Lax`, because a browser sends no `Strict` cookie when another site redirects it here.
    pub fn set_oidc_cookie(&self, value: &str) -> SetCookie {
        let name = self.oidc_cookie_name();
        self.set_cookie(&name, value, OIDC_COOKIE_LIFETIME_MS, SameSite::Lax)
    }

    pub fn clear_oidc_cookie(&self) -> SetCookie {
        self.set_cookie(&self.oidc_cookie_name(), "", 0, SameSite::Lax)
    }

    fn oidc_cookie_name(&self) -> String {
        format!("{}_oidc", self.api.cookie_name)
    }

    fn set_cookie(
        &self,
        name: &str,
        value: &str,
        lifetime_ms: u64,
        same_site: SameSite,
    ) -> SetCookie {
        let cookie = Cookie::build((name, value))
            .path(format!("{}/", self.api.origins.base()))
            .http_only(true)
            .same_site(same_site)
            .secure(self.api.origins.is_secure(self.peer, &self.headers))
            .max_age(Duration::milliseconds(lifetime_ms as i64));
        AppendHeaders([(SET_COOKIE, cookie.to_string())])
    }
}
