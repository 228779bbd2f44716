//! Routes for the audit log, its export, and a GPU's timeline.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use migdeck_shared::Problem;
use migdeck_shared::api::{AuditPage, AuditQuery, Timeline, TimelineQuery};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{CallerService, PathParam, QueryParams};
use super::reply::{CSV, Reply, blocking, download};
use super::{Api, Routes};
use crate::service::{Export, Format, Service};
use crate::{auth, error_chain};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(audit))
        .routes(routes!(export))
        .routes(routes!(timeline))
}

/// A page of the audit log
#[utoipa::path(
    get, path = "/api/v1/audit", security(("token" = ["viewer"])), params(AuditQuery),
    responses((status = OK, description = "The entries that match every filter", body = AuditPage))
)]
async fn audit(
    service: CallerService,
    QueryParams(query): QueryParams<AuditQuery>,
) -> Reply<Json<AuditPage>> {
    service.json(move |service| service.audit(&query)).await
}

/// Every entry that matches, oldest first
#[utoipa::path(
    get, path = "/api/v1/audit/export/{format}", security(("token" = ["viewer"])),
    params(("format" = inline(Format), Path), AuditQuery),
    responses((
        status = OK, description = "A stream of entries",
        content(("application/jsonl"), ("text/csv"))
    ))
)]
async fn export(
    State(api): State<Api>,
    caller: Caller,
    PathParam(format): PathParam<Format>,
    QueryParams(query): QueryParams<AuditQuery>,
) -> Reply<Response> {
    let pages = ExportPages {
        api,
        caller,
        export: Export::new(query, format),
    };
    // A failure in the first page becomes an error response. A later one breaks the connection, so
    // that the client can't mistake the file for a complete one.
    let first = pages.next().await?;
    let (first, pages) = first.ok_or_else(|| Problem::internal("an export had no page"))?;
    let rest = stream::try_unfold(pages, ExportPages::next).map_err(|failure| {
        tracing::warn!(
            error = error_chain::describe(&failure.problem),
            "An export of the audit log was cut off"
        );
        failure.problem
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest));
    Ok(match format {
        Format::Jsonl => download("migdeck-audit.jsonl", "application/jsonl", body),
        Format::Csv => download("migdeck-audit.csv", CSV, body),
    })
}

/// The pages of an export that have not been sent yet.
struct ExportPages {
    api: Api,
    caller: Caller,
    export: Export,
}

impl ExportPages {
    /// An export can take long, so the caller's access is checked again for each page.
    async fn next(mut self) -> Reply<Option<(Vec<u8>, Self)>> {
        blocking(move || {
            if self.caller.has_lost_access(&self.api) {
                return Err(auth::not_signed_in());
            }
            let service = self.api.services.for_actor(self.caller.actor.clone());
            let page = self.export.next(&service)?;
            Ok(page.map(|page| (page, self)))
        })
        .await
    }
}

/// A GPU's layouts, holds, Xid errors and downtime over a range of time
#[utoipa::path(
    get, path = "/api/v1/audit/timeline", security(("token" = ["viewer"])), params(TimelineQuery),
    responses((status = OK, description = "The timeline", body = Timeline))
)]
async fn timeline(
    State(api): State<Api>,
    caller: Caller,
    QueryParams(query): QueryParams<TimelineQuery>,
) -> Reply<Json<Timeline>> {
    let timeline = blocking(move || api.services.audit.timeline(&caller.actor, &query)).await?;
    Ok(Json(timeline))
}
