//! The page's files, which `build.rs` has compressed into the binary. They hold no data, so they need no sign-in.

use std::io::Read;

use axum::http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::read::GzDecoder;
use migdeck_shared::{Code, Problem};

use super::caller::text;
use super::reply::{Reply, Segment};

// Defines BUILD, a hash of the page, and FILES, each with its name, its type and its gzipped bytes.
include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub async fn index(headers: HeaderMap) -> Reply<Response> {
    file("index.html", &headers)
}

pub async fn asset(Segment(name): Segment, headers: HeaderMap) -> Reply<Response> {
    file(&name, &headers)
}

fn file(name: &str, headers: &HeaderMap) -> Reply<Response> {
    let Some(&(_, kind, compressed)) = FILES.iter().find(|(known, ..)| *known == name) else {
        let remedy = if FILES.is_empty() {
            "This binary was built without the `ui` feature. Build it with the default features."
        } else {
            "Reload the page."
        };
        return Err(Problem::new(Code::NotFound, format!("The page has no file {name}."), remedy).into());
    };
    let tag = format!("W/\"{BUILD}\"");
    let common = [(CONTENT_TYPE, kind), (ETAG, &tag), (CACHE_CONTROL, "no-cache"), (VARY, "accept-encoding")];
    if text(headers, IF_NONE_MATCH.as_str()) == Some(&tag) {
        return Ok((StatusCode::NOT_MODIFIED, common).into_response());
    }
    if text(headers, ACCEPT_ENCODING.as_str()).is_some_and(|accepted| accepted.contains("gzip")) {
        return Ok((common, [(CONTENT_ENCODING, "gzip")], compressed).into_response());
    }
    let mut plain = Vec::new();
    GzDecoder::new(compressed).read_to_end(&mut plain).map_err(Problem::internal)?;
    Ok((common, plain).into_response())
}
