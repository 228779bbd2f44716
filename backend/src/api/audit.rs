//! The audit log, its export, and the time line.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, AuditQuery, Timeline, TimelineQuery};

use super::Api;
use super::caller::Caller;
use super::reply::{PathParam, QueryParams, Reply, blocking};
use crate::auth;
use crate::service::{Export, Format, Service};

/// A page of the audit log
#[utoipa::path(
    get, path = "/api/v1/audit", operation_id = "audit", security(("token" = ["viewer"])), params(AuditQuery),
    responses((status = OK, description = "The entries that match every filter", body = AuditPage))
)]
pub async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    QueryParams(query): QueryParams<AuditQuery>,
) -> Reply<Json<AuditPage>> {
    blocking(move || api.services.for_actor(caller.actor).audit(&query))
        .await
        .map(Json)
}

/// Every entry that matches, oldest first
#[utoipa::path(
    get, path = "/api/v1/audit/export/{format}", security(("token" = ["viewer"])),
    params(("format" = inline(Format), Path), AuditQuery),
    responses((status = OK, description = "A stream of entries", content(("application/jsonl"), ("text/csv"))))
)]
pub async fn export(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    PathParam(format): PathParam<Format>,
    QueryParams(query): QueryParams<AuditQuery>,
) -> Reply<impl IntoResponse> {
    let next = move |mut export: Export| {
        let (api, caller) = (api.clone(), caller.clone());
        blocking(move || {
            if caller.has_lost_access(&api) {
                return Err(auth::not_signed_in());
            }
            Ok(export
                .next(&api.services.for_actor(caller.actor))?
                .map(|bytes| (bytes, export)))
        })
    };
    // An error in the first page can still be an answer. A later one breaks the connection, so the file never looks whole.
    let (first, rest) = next(Export::new(query, format))
        .await?
        .ok_or_else(|| Problem::internal("an export had no page"))?;
    let rest = stream::try_unfold(rest, next).map(|page| page.map_err(|failure| failure.problem));
    let (kind, file) = match format {
        Format::Jsonl => (
            "application/jsonl",
            "attachment; filename=\"migdeck-audit.jsonl\"",
        ),
        Format::Csv => (
            "text/csv; charset=utf-8",
            "attachment; filename=\"migdeck-audit.csv\"",
        ),
    };
    Ok((
        [(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, file)],
        Body::from_stream(stream::iter([Ok(first)]).chain(rest)),
    ))
}

/// A GPU's layouts, holds, Xid errors and downtime over a range of time
#[utoipa::path(
    get, path = "/api/v1/audit/timeline", security(("token" = ["viewer"])), params(TimelineQuery),
    responses((status = OK, description = "The time line", body = Timeline))
)]
pub async fn timeline(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    QueryParams(query): QueryParams<TimelineQuery>,
) -> Reply<Json<Timeline>> {
    blocking(move || api.services.audit.timeline(&caller.actor, &query))
        .await
        .map(Json)
}
