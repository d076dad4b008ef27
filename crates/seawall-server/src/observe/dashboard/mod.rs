//! The dashboard's files. They hold no data, so they need no token: the page asks `/v1/status`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::listen::App;

/// No script but its own, no request to anyone else, and no text that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($kind:literal: $($name:literal)+;)*) => {
        [$($((concat!("/dashboard/", $name), $kind, include_str!($name))),+),*]
    };
}

pub(crate) fn routes() -> Router<Arc<App>> {
    let files = files! {
        "text/javascript; charset=utf-8":
            "api.js" "chart.js" "dom.js" "explain.js" "fleet.js" "format.js" "list.js" "main.js"
            "overview.js" "panels.js" "route.js" "series.js" "sources.js" "traffic.js";
        "text/css; charset=utf-8": "theme.css" "dashboard.css" "overview.css";
        "image/svg+xml": "icon.svg";
    };
    let router = Router::new().route("/", get(page));
    files
        .into_iter()
        .fold(router, |all, (path, kind, text)| all.route(path, get((headers(kind), text))))
}

/// On a node with tokens, the page asks for one before it asks for anything else.
async fn page(State(app): State<Arc<App>>) -> impl IntoResponse {
    let body = if app.live.glance().tokens.any() { "<body data-locked>" } else { "<body>" };
    (headers("text/html; charset=utf-8"), include_str!("index.html").replace("<body>", body))
}

fn headers(kind: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (CONTENT_TYPE, kind),
        (CACHE_CONTROL, "no-cache"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ]
}
