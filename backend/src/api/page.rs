//! The page's files, which `build.rs` has compressed into the binary. They hold no data, so they need no sign-in.

use std::io::Read;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::read::GzDecoder;
use migdeck_shared::{Code, Problem};

use super::caller::text;
use super::reply::Reply;
use super::{Api, relay};

// Defines BUILD, a hash of the page, and FILES, each with its name, its type, and its bytes by gzip and by Brotli.
include!(concat!(env!("OUT_DIR"), "/page.rs"));

const INDEX: &str = "index.html";
/// The paths at which the page is served. It draws each itself.
const PAGES: [&str; 7] = [
    "/",
    "/rollouts",
    "/layouts",
    "/requests",
    "/audit",
    "/timeline",
    "/settings",
];

/// Answers whatever no route does.
pub async fn serve(State(api): State<Api>, request: Request) -> Reply<Response> {
    let (method, uri, site) = (
        request.method().clone(),
        request.uri().clone(),
        api.site.base(),
    );
    let (base, path) = match api.fleet.as_ref().zip(relay::split(uri.path())) {
        Some((fleet, (node, path))) => match path.strip_prefix("/api/v1/") {
            Some(route) => return relay::relay(&api, fleet, node, route, request).await,
            None => (
                format!("{site}/nodes/{node}"),
                if path.is_empty() { "/" } else { path },
            ),
        },
        None => (site.to_owned(), uri.path()),
    };
    let hub = api
        .fleet
        .as_ref()
        .map(|_| format!("{site}/"))
        .unwrap_or_default();
    let is_page = PAGES
        .iter()
        .any(|page| page.trim_end_matches('/') == path.trim_end_matches('/'));
    let name = if is_page {
        Some(INDEX)
    } else {
        path.strip_prefix("/assets/")
    };
    match name {
        Some(name) if method.is_safe() => Ok(file(
            name,
            [("{site}", site), ("{base}", &base), ("{hub}", &hub)],
            request.headers(),
        )?),
        Some(_) => Err(super::wrong_method(method).await),
        None => {
            let remedy = format!(
                "The page is at {0}/, and {0}/api/v1/openapi.json lists the routes.",
                api.site.base()
            );
            Err(Problem::new(Code::NotFound, "There is nothing at this address.", remedy).into())
        }
    }
}

/// `blanks` are filled in in the index.
fn file(name: &str, blanks: [(&str, &str); 3], headers: &HeaderMap) -> Result<Response, Problem> {
    let Some(&(_, kind, compressed, smaller)) = FILES.iter().find(|(known, ..)| *known == name)
    else {
        let remedy = if FILES.is_empty() {
            "This binary was built without the `ui` feature. Build it with the default features."
        } else {
            "Reload the page."
        };
        return Err(Problem::new(
            Code::NotFound,
            format!("The page has no file {name}."),
            remedy,
        ));
    };
    let tag = format!("W/\"{BUILD}{}\"", blanks.map(|(_, value)| value).concat());
    let common = [
        (CONTENT_TYPE, kind),
        (ETAG, &tag),
        (CACHE_CONTROL, "no-cache"),
        (VARY, "accept-encoding"),
    ];
    if text(headers, IF_NONE_MATCH.as_str()) == Some(&tag) {
        return Ok((StatusCode::NOT_MODIFIED, common).into_response());
    }
    let is_accepted = |coding: &str| {
        text(headers, ACCEPT_ENCODING.as_str())
            .is_some_and(|accepted| accepted.split(',').any(|own| own.trim() == coding))
    };
    if let Some((coding, bytes)) = [("br", smaller), ("gzip", compressed)]
        .into_iter()
        .find(|(coding, _)| name != INDEX && is_accepted(coding))
    {
        return Ok((common, [(CONTENT_ENCODING, coding)], bytes).into_response());
    }
    let mut plain = Vec::new();
    GzDecoder::new(compressed)
        .read_to_end(&mut plain)
        .map_err(Problem::internal)?;
    if name == INDEX {
        plain = blanks
            .iter()
            .fold(
                String::from_utf8_lossy(&plain).into_owned(),
                |text, (blank, value)| text.replace(blank, value),
            )
            .into();
    }
    Ok((common, plain).into_response())
}
