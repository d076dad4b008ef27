//! The HTTP face. It only translates: every decision is the library's.

mod access;
mod admin;
mod batch;
mod cache_status;
mod computed;
mod connection;
mod explain;
mod keys;
mod lists;
mod problem;
mod reply;
mod request;
mod shapes;
mod spec;
mod status;

use std::future::ready;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::connection::Http;
use self::spec::{guarded, open};
use crate::listen::App;
use crate::observe::dashboard;

fn router(app: Arc<App>) -> Router {
    // The wildcard in a key's path takes a bare slash, which would otherwise look absent.
    let (router, spec) = OpenApiRouter::new()
        .routes(guarded(routes!(keys::read), &[400, 404, 413, 429, 502, 504]))
        .routes(guarded(routes!(keys::put), &[400, 405, 408, 409, 413, 415, 502, 504]))
        .routes(guarded(routes!(keys::delete), &[400, 405, 409, 502, 504]))
        .routes(guarded(routes!(batch::read), &[400, 408, 413, 415, 429]))
        .routes(guarded(routes!(batch::invalidate), &[400, 408, 413, 415]))
        .routes(guarded(routes!(computed::fetch), &[400, 404, 413, 429, 502]))
        .routes(guarded(routes!(computed::fill), &[400, 408, 413, 415]))
        .routes(guarded(routes!(computed::absent), &[400]))
        .routes(guarded(routes!(computed::renew), &[400]))
        .routes(guarded(routes!(computed::release), &[400]))
        .routes(guarded(routes!(computed::set), &[400, 408, 413, 415]))
        .routes(guarded(routes!(computed::increment), &[400]))
        .routes(guarded(routes!(computed::expire), &[400]))
        .routes(guarded(routes!(explain::explain), &[400, 429]))
        .routes(guarded(routes!(admin::rebuild), &[400, 409]))
        .routes(guarded(routes!(admin::warm), &[400, 408, 409, 413, 415, 502]))
        .routes(guarded(routes!(admin::reload), &[422]))
        .routes(guarded(routes!(lists::page), &[400, 413, 429, 502, 504]))
        .routes(guarded(routes!(status::sync), &[504]))
        .routes(guarded(routes!(status::status), &[]))
        .routes(guarded(routes!(status::fleet), &[]))
        .routes(guarded(routes!(status::metrics), &[]))
        .routes(open(routes!(status::alive), &[]))
        .routes(open(routes!(status::ready), &[]))
        .split_for_parts();
    let spec = move |State(app): State<Arc<App>>| {
        ready(Json(spec::finish(spec.clone(), app.live.glance().tokens.any())))
    };
    router
        .route("/v1/caches/{cache}/keys/", get(keys::read).put(keys::put).delete(keys::delete))
        .route("/v1/caches/{cache}/explain/", get(explain::explain))
        .route("/openapi.json", get(spec))
        .merge(dashboard::routes())
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .with_state(app)
}
