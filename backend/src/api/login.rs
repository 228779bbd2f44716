//! The sign-in routes that a browser navigates to: one-time links and single sign-on. They answer
//! with redirects.

use axum::extract::RawQuery;
use axum::http::Method;
use axum::response::{IntoResponse, Redirect, Response};
use migdeck_shared::Code;
use serde::Deserialize;
use utoipa_axum::routes;

use super::Routes;
use super::extract::QueryParams;
use super::reply::{Reply, blocking};
use super::sign_in_request::{SetCookie, Visitor};
use crate::auth::SignIn;
use crate::json;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(follow_link))
        .routes(routes!(begin_oidc))
        .routes(routes!(finish_oidc))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct LinkQuery {
    code: Option<String>,
}

/// Follow a one-time link
#[utoipa::path(
    get, path = "/login", security(()), params(LinkQuery),
    responses((status = SEE_OTHER, description = "Redirects to the page"))
)]
async fn follow_link(
    visitor: Visitor,
    method: Method,
    QueryParams(query): QueryParams<LinkQuery>,
) -> Response {
    let page = page_path(&visitor);
    // A program that only checks the link with HEAD must not use it up.
    if method == Method::HEAD {
        return Redirect::to(&page).into_response();
    }
    let Some(code) = query.code else {
        return Redirect::to(&page).into_response();
    };
    let result = blocking(move || visitor.sign_in(&SignIn::Link(&code))).await;
    redirect_after_sign_in(&page, "link", result)
}

/// Start single sign-on
#[utoipa::path(
    get, path = "/login/oidc", operation_id = "leave_for_provider", security(()),
    responses((status = SEE_OTHER, description = "Redirects to the identity provider"))
)]
async fn begin_oidc(visitor: Visitor) -> Reply<Response> {
    let callback_url = format!("{}/login/oidc/callback", visitor.page_url()?);
    let auth = visitor.api.auth.clone();
    match blocking(move || auth.require_oidc()?.begin(callback_url)).await {
        Ok(redirect) => {
            let cookie = visitor.set_oidc_cookie(&redirect.cookie);
            Ok((cookie, Redirect::to(&redirect.url)).into_response())
        }
        Err(failure) => {
            let page = page_path(&visitor);
            Ok(redirect_with_error(&page, "oidc", failure.problem.code))
        }
    }
}

/// Where the OIDC provider sends the browser back to
#[utoipa::path(
    get, path = "/login/oidc/callback", operation_id = "return_from_provider", security(()),
    responses((status = SEE_OTHER, description = "Redirects to the page"))
)]
async fn finish_oidc(visitor: Visitor, RawQuery(query): RawQuery) -> (SetCookie, Response) {
    let page = page_path(&visitor);
    let cleared_cookie = visitor.clear_oidc_cookie();
    let result = blocking(move || {
        visitor.sign_in(&SignIn::Oidc {
            query: &query.unwrap_or_default(),
            cookie: visitor.oidc_cookie().as_deref(),
        })
    })
    .await;
    (
        cleared_cookie,
        redirect_after_sign_in(&page, "oidc", result),
    )
}

fn page_path(visitor: &Visitor) -> String {
    format!("{}/", visitor.api.origins.base())
}

/// The browser goes to the page whether or not the sign-in worked.
fn redirect_after_sign_in(page: &str, sign_in_kind: &str, result: Reply<SetCookie>) -> Response {
    match result {
        Ok(cookie) => (cookie, Redirect::to(page)).into_response(),
        Err(failure) => redirect_with_error(page, sign_in_kind, failure.problem.code),
    }
}

/// The URL has only the error's code. The page has its own text for each code, so that nobody can
/// craft a link that makes it show another text.
fn redirect_with_error(page: &str, sign_in_kind: &str, code: Code) -> Response {
    tracing::debug!(kind = sign_in_kind, ?code, "A sign-in failed");
    let code = json::variant_name(code).unwrap_or_default();
    Redirect::to(&format!("{page}?{sign_in_kind}={code}")).into_response()
}
