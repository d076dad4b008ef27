//! The state of the node, for operators and load balancers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use seawall::{
    BudgetStats, FilterState, FollowerStatus, LimitStats, Limits, ListStats, MemoryStats, Stats,
    Store, StoreStatus,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::access::{MayRead, MayWrite};
use super::problem::Problem;
use super::shapes::CachePath;
use crate::node::Histogram;
use crate::observe::health::degraded;

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    version: &'static str,
    uptime_seconds: u64,
    /// What is wrong, in sentences. Empty while all is well.
    degraded: Vec<String>,
    #[schema(value_type = Option<Object>)]
    store: Option<StoreStatus>,
    #[schema(value_type = Option<Object>)]
    limits: Option<LimitStats>,
    #[schema(value_type = Object)]
    memory: MemoryStats,
    #[schema(value_type = BTreeMap<String, Object>)]
    origins: BTreeMap<String, BudgetStats>,
    #[schema(value_type = BTreeMap<String, Object>)]
    following: BTreeMap<String, FollowerStatus>,
    caches: BTreeMap<String, CacheStatus>,
    #[schema(value_type = BTreeMap<String, Object>)]
    lists: BTreeMap<String, ListStats>,
}

#[derive(Serialize, ToSchema)]
struct CacheStatus {
    origin: String,
    key_type: String,
    writable: bool,
    computed: bool,
    latency: Histogram,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    stats: Stats,
}

/// The node's counts and health
#[utoipa::path(
    get,
    path = "/v1/status",
    responses((status = 200, description = "How this node stands", body = Status)),
)]
pub(super) async fn status(_: MayRead, State(app): State<Arc<App>>) -> Json<Status> {
    let caches = app.node.caches.iter().map(|(name, served)| {
        let (key_type, writable) = (served.key.to_string(), served.writable);
        let (origin, latency) = (served.origin.clone(), served.latency.histogram());
        let (computed, stats) = (served.computed().is_ok(), served.cache.stats());
        (name.clone(), CacheStatus { origin, key_type, writable, computed, latency, stats })
    });
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: app.started.elapsed().as_secs(),
        degraded: degraded(&app.node),
        store: app.node.store.as_ref().map(Store::status),
        limits: app.node.limits.as_ref().map(Limits::stats),
        memory: app.node.memory.stats(),
        origins: app.node.budgets.iter().map(|(name, it)| (name.clone(), it.stats())).collect(),
        following: app.node.followers.status(),
        caches: caches.collect(),
        lists: app.node.lists.iter().map(|(name, it)| (name.clone(), it.list.stats())).collect(),
    })
}

/// Prometheus metrics
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = 200, description = "In the text format", body = String)),
)]
pub(super) async fn metrics(_: MayRead, State(app): State<Arc<App>>) -> impl IntoResponse {
    let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let text = crate::observe::metrics::render(app);
    text.map(|text| (kind, text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// The liveness probe
#[utoipa::path(
    get,
    path = "/healthz",
    responses((status = 200, description = "The process answers", body = String)),
)]
pub(super) async fn alive() -> &'static str {
    "ok\n"
}

/// The readiness probe
///
/// A node with no filter yet, or with its origin or store down, still serves all that any could.
#[utoipa::path(
    get,
    path = "/readyz",
    responses((status = 200, description = "The node serves", body = String)),
)]
pub(super) async fn ready(State(app): State<Arc<App>>) -> Result<&'static str, Problem> {
    if app.draining.is_cancelled() {
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting_down",
            "the node is draining",
        ));
    }
    Ok("ready\n")
}

/// Rebuild a cache's filter
#[utoipa::path(
    post,
    path = "/v1/caches/{cache}/filter/rebuild",
    params(CachePath),
    responses((status = 202, description = "The rebuild has been asked for")),
)]
pub(super) async fn rebuild(
    _: MayWrite,
    State(app): State<Arc<App>>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    let cache = &app.cache(&uri)?.cache;
    if cache.stats().filter.state == FilterState::Off {
        return Err(Problem::new(StatusCode::CONFLICT, "no_filter", "this cache has no filter"));
    }
    cache.rebuild_filter();
    Ok(StatusCode::ACCEPTED)
}

/// Wait until every commit shows
///
/// It returns once all that the followed databases had committed is applied, as if each of those rows
/// had been invalidated.
#[utoipa::path(
    post,
    path = "/v1/sync",
    responses((status = 204, description = "Every commit before the request is applied")),
)]
pub(super) async fn sync(_: MayRead, State(app): State<Arc<App>>) -> Result<StatusCode, Problem> {
    app.node.sync(crate::node::SYNC_WAIT).await?;
    Ok(StatusCode::NO_CONTENT)
}
