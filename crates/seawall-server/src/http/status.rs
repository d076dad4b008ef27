//! The state of the node, for operators and load balancers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use seawall::{
    BudgetStats, FollowerStatus, LimitStats, Limits, ListStats, MemoryStats, Stats, Store,
    StoreStatus,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::access::Access;
use super::problem::Problem;
use crate::fleet::nodes::{self, Fleet};
use crate::node::{ConfigStatus, Histogram};
use crate::observe::health::degraded;
use crate::observe::losses::Loss;

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    /// Its host's name, and the address that it listens on.
    node: String,
    version: &'static str,
    uptime_seconds: u64,
    /// What is wrong, in sentences. Empty while all is well.
    degraded: Vec<String>,
    /// It is left out for a token that is limited to some caches.
    config: Option<ConfigStatus>,
    /// Why each cache or list that could not be opened yet was not, by its name.
    unopened: Unopened,
    /// The latest bulk loss of each cache by each cause, the latest first.
    losses: Vec<Loss>,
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
    lists: BTreeMap<String, ListStatus>,
}

#[derive(Serialize, ToSchema)]
struct Unopened {
    caches: BTreeMap<String, String>,
    lists: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct ListStatus {
    cache: String,
    /// What it ranks, in a line for people.
    summary: String,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    stats: ListStats,
}

#[derive(Serialize, ToSchema)]
struct CacheStatus {
    origin: String,
    /// What it holds, in a line for people.
    summary: String,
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
pub(super) async fn status(
    access: Access,
    State(app): State<Arc<App>>,
) -> Result<Json<Status>, Problem> {
    let node = access.view()?;
    let caches = node.caches.iter().map(|(name, served)| {
        let status = CacheStatus {
            origin: served.origin.clone(),
            summary: served.summary.clone(),
            key_type: served.key.to_string(),
            writable: served.writable,
            computed: served.computed().is_ok(),
            latency: served.latency.histogram(),
            stats: served.cache.stats(),
        };
        (name.clone(), status)
    });
    let lists = node.lists.iter().map(|(name, listed)| {
        let (cache, summary) = (listed.config.cache.clone(), listed.summary.clone());
        (name.clone(), ListStatus { cache, summary, stats: listed.list.stats() })
    });
    Ok(Json(Status {
        node: app.name.clone(),
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: app.started.elapsed().as_secs(),
        degraded: degraded(&node),
        config: access.grant.sees_all().then(|| app.live.status()),
        unopened: Unopened { caches: node.unopened.clone(), lists: node.unranked.clone() },
        losses: app.losses.of(&node),
        store: node.store.as_ref().map(Store::status),
        limits: node.limits.as_ref().map(Limits::stats),
        memory: node.memory.stats(),
        origins: node.budgets.iter().map(|(name, it)| (name.clone(), it.stats())).collect(),
        following: node.following().into_iter().map(|(name, it)| (name, it.status)).collect(),
        caches: caches.collect(),
        lists: lists.collect(),
    }))
}

/// The fleet's nodes, with their versions and counts
#[utoipa::path(
    get,
    path = "/v1/fleet",
    responses((status = 200, description = "This node, and each other as it last reported", body = Fleet)),
)]
pub(super) async fn fleet(
    access: Access,
    State(app): State<Arc<App>>,
) -> Result<Json<Fleet>, Problem> {
    Ok(Json(nodes::fleet(&app, &*access.view()?, &access.grant).await))
}

/// Prometheus metrics
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = 200, description = "In the text format", body = String)),
)]
pub(super) async fn metrics(
    access: Access,
    State(app): State<Arc<App>>,
) -> Result<Response, Problem> {
    let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let text = crate::observe::metrics::render(app, access.view()?);
    Ok(text.map(|text| (kind, text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response())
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

/// Wait until every commit shows
///
/// It returns once all that the followed databases had committed is applied, as if each of those rows
/// had been invalidated.
#[utoipa::path(
    post,
    path = "/v1/sync",
    responses((status = 204, description = "Every commit before the request is applied")),
)]
pub(super) async fn sync(access: Access) -> Result<StatusCode, Problem> {
    access.view()?.sync(crate::node::SYNC_WAIT).await?;
    Ok(StatusCode::NO_CONTENT)
}
