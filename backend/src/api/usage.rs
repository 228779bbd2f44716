//! Routes for usage reports, the timeline of all GPUs, and the layout advisor.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use migdeck_shared::advisor::Advice;
use migdeck_shared::api::{NodeTimeline, PeriodQuery, UsageQuery, UsageReport};
use utoipa_axum::routes;

use super::caller::Caller;
use super::extract::{CallerService, QueryParams};
use super::reply::{CSV, Reply, blocking, download};
use super::{Api, Routes};
use crate::service::{Service, usage_csv};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(usage))
        .routes(routes!(export_usage))
        .routes(routes!(advice))
        .routes(routes!(node_timeline))
}

/// GPU-hours and waste in a period. Below the operator role, only the caller's own
#[utoipa::path(
    get, path = "/api/v1/usage", security(("token" = ["viewer"])), params(UsageQuery),
    responses((status = OK, description = "The report. On a hub it covers the fleet", body = UsageReport))
)]
async fn usage(
    State(api): State<Api>,
    caller: Caller,
    QueryParams(query): QueryParams<UsageQuery>,
) -> Reply<Json<UsageReport>> {
    report(api, caller, query).await.map(Json)
}

/// The rows of a usage report as CSV
#[utoipa::path(
    get, path = "/api/v1/usage/export", security(("token" = ["viewer"])), params(UsageQuery),
    responses((status = OK, description = "The rows", content_type = "text/csv"))
)]
async fn export_usage(
    State(api): State<Api>,
    caller: Caller,
    QueryParams(query): QueryParams<UsageQuery>,
) -> Reply<Response> {
    let csv = usage_csv(&report(api, caller, query).await?)?;
    Ok(download("migdeck-usage.csv", CSV, csv))
}

async fn report(api: Api, caller: Caller, query: UsageQuery) -> Reply<UsageReport> {
    match api.fleet {
        Some(fleet) => Ok(fleet.usage(&caller.actor, query).await?),
        None => blocking(move || api.services.for_actor(caller.actor).usage(&query)).await,
    }
}

/// The layout that would have served a period's demand best. By default the last 30 days
#[utoipa::path(
    get, path = "/api/v1/usage/advice", security(("token" = ["operator"])), params(PeriodQuery),
    responses((status = OK, description = "The advice", body = Advice))
)]
async fn advice(
    service: CallerService,
    QueryParams(query): QueryParams<PeriodQuery>,
) -> Reply<Json<Advice>> {
    service.json(move |service| service.advice(&query)).await
}

/// Who ran where on all GPUs, with changes, Xid errors and gaps. By default the last day
#[utoipa::path(
    get, path = "/api/v1/timeline", security(("token" = ["viewer"])), params(PeriodQuery),
    responses((status = OK, description = "The timeline", body = NodeTimeline))
)]
async fn node_timeline(
    service: CallerService,
    QueryParams(query): QueryParams<PeriodQuery>,
) -> Reply<Json<NodeTimeline>> {
    service.json(move |service| service.timeline(&query)).await
}
