//! The HTTP face. It only translates: every decision is the library's.

mod access;
mod batch;
mod cache_status;
mod connection;
mod keys;
mod lists;
mod problem;
mod request;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

pub(crate) use self::connection::Http;
pub(crate) use self::problem::Problem;
use crate::app::App;

fn router(app: Arc<App>) -> Router {
    let key = get(keys::read).put(keys::put).delete(keys::delete);
    Router::new()
        // The wildcard takes a key with a bare slash, which would otherwise look absent.
        .route("/v1/caches/{cache}/keys/{*key}", key.clone())
        .route("/v1/caches/{cache}/keys/", key)
        .route("/v1/caches/{cache}/get", post(batch::read))
        .route("/v1/caches/{cache}/invalidate", post(batch::invalidate))
        .route("/v1/caches/{cache}/filter/rebuild", post(status::rebuild))
        .route("/v1/lists/{list}", get(lists::page))
        .route("/v1/status", get(status::status))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(status::ready))
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .with_state(app)
}
