//! The state of the node, for operators and load balancers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use seawall::{
    BudgetStats, FilterState, FollowerStatus, LimitStats, Limits, ListStats, Stats, Store,
    StoreStatus,
};
use serde::Serialize;

use super::App;
use super::access::{MayRead, MayWrite};
use super::problem::Problem;
use crate::health::degraded;

#[derive(Serialize)]
pub(super) struct Status {
    version: &'static str,
    uptime_seconds: u64,
    degraded: Vec<String>,
    store: Option<StoreStatus>,
    limits: Option<LimitStats>,
    origins: BTreeMap<String, BudgetStats>,
    following: BTreeMap<String, FollowerStatus>,
    caches: BTreeMap<String, CacheStatus>,
    lists: BTreeMap<String, ListStats>,
}

#[derive(Serialize)]
struct CacheStatus {
    key_type: String,
    writable: bool,
    #[serde(flatten)]
    stats: Stats,
}

pub(super) async fn status(_: MayRead, State(app): State<Arc<App>>) -> Json<Status> {
    let caches = app.node.caches.iter().map(|(name, served)| {
        let (key_type, writable) = (served.key.to_string(), served.writable);
        (name.clone(), CacheStatus { key_type, writable, stats: served.cache.stats() })
    });
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: app.started.elapsed().as_secs(),
        degraded: degraded(&app.node),
        store: app.node.store.as_ref().map(Store::status),
        limits: app.node.limits.as_ref().map(Limits::stats),
        origins: app.node.budgets.iter().map(|(name, it)| (name.clone(), it.stats())).collect(),
        following: app.node.followers.status(),
        caches: caches.collect(),
        lists: app.node.lists.iter().map(|(name, it)| (name.clone(), it.list.stats())).collect(),
    })
}

/// A node with no filter yet, or with its origin or store down, still serves all that any could.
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
